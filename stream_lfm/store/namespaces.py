"""Whole namespaces in a Redis: whether it can hold one, which it holds, and removing one."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from stream_lfm.errors import StreamLfmError, UnavailableError
from stream_lfm.store.layout import Layout
from stream_lfm.store.servers import Servers

_KEYS_PER_SCAN = 1_000
_PROBE_ARGUMENTS = 13_000  # what one script of a busy worker sends


def require_scripts(servers: Servers, layout: Layout) -> None:
    """Refuse a service that would fail later, half-way through a write."""
    try:
        servers.one(layout.control.script("probe", ["description"], *[b"x"] * _PROBE_ARGUMENTS))
    except UnavailableError:
        raise
    except StreamLfmError as error:
        raise StreamLfmError(
            "this Redis cannot run stream-lfm's Lua scripts, which need Redis 7.0 or Valkey, call TIME, "
            f"touch undeclared keys of their own hash slot and take {_PROBE_ARGUMENTS:,} arguments or more. "
            f"Use a server that allows those, not a serverless or proxied one. {error}"
        ) from error


def namespace_bytes(servers: Servers) -> dict[str, int]:
    """Every namespace, with Redis's estimate of the memory that its keys take."""
    sizes: Counter[str] = Counter()
    described = set()
    for slot, keys in _scan(servers, "lfm:*:{*}:*"):
        usages = servers.run([(slot, ("MEMORY", "USAGE", key)) for key in keys])
        for key, usage in zip(keys, usages, strict=True):
            name = key.split(b":")[1].decode(errors="replace")
            sizes[name] += usage or 0
            if key.endswith(b"}:description"):
                described.add(name)
    return {name: sizes[name] for name in sorted(described)}


def exists(servers: Servers, layout: Layout) -> bool:
    return bool(servers.one(layout.control.call("EXISTS", "description")))


def remove(servers: Servers, layout: Layout) -> None:
    """The description goes last, and until then tells others that the rest is incomplete."""
    control = layout.control
    description = control.key("description")
    servers.one(control.script("heartbeat", ["description"], "dropping", "set"))  # works on a full Redis too
    for slot, keys in _scan(servers, description.decode().partition("{")[0] + "{*"):
        by_tag = defaultdict(list)  # a Cluster takes several keys in one command only from one hash slot
        for key in set(keys) - {description}:
            by_tag[key.partition(b"}")[0]].append(key)
        servers.run([(slot, ("UNLINK", *some)) for some in by_tag.values()])
    servers.one(control.call("UNLINK", "description"))


def _scan(servers: Servers, pattern: str) -> Iterator[tuple[int, list[bytes]]]:
    """Matching keys in pieces, each with a hash slot of the primary that holds them."""
    for slot in servers.primary_slots():
        cursor = None
        while cursor != b"0":
            cursor, keys = servers.one(
                (slot, ("SCAN", cursor or 0, "MATCH", pattern, "COUNT", _KEYS_PER_SCAN))
            )
            yield slot, keys
