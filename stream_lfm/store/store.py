"""Opens a namespace, and gathers the parts of its store."""

from collections import Counter
from typing import Literal, NamedTuple, Self

import msgspec

from stream_lfm.errors import StreamLfmError, UsageError
from stream_lfm.settings.store import StoreSettings
from stream_lfm.store.catalog import Catalog
from stream_lfm.store.dirty_flags import DirtyFlags
from stream_lfm.store.erasure import Erasure
from stream_lfm.store.event_writer import EventWriter, RestoreOffsets
from stream_lfm.store.factors import Factors
from stream_lfm.store.feed import Feed
from stream_lfm.store.generations import Generations
from stream_lfm.store.hashes import as_dict
from stream_lfm.store.histories import Histories
from stream_lfm.store.layout import FORMAT_VERSION, Layout
from stream_lfm.store.leases import Leases
from stream_lfm.store.pairs import PairEditor
from stream_lfm.store.rejects import Rejects
from stream_lfm.store.servers import Servers
from stream_lfm.store.sources import Sources

# More shards mean shorter scripts and more primaries at work, but more keys to read for an item.
_SHARDS, _CLUSTER_SHARDS = 4, 8


class Totals(NamedTuple):
    ratings: int
    users: int
    items: int
    rejected: int
    events: int  # ever applied
    clock: int | None  # the latest event time, in microseconds


class Description(NamedTuple):
    """What shapes the stored data."""

    feedback: Literal["ratings", "implicit"]
    shards: int
    floors: RestoreOffsets


class Store:
    """Thread-safe. Calls raise UnavailableError rather than wait for Redis."""

    def __init__(self, servers: Servers, settings: StoreSettings) -> None:
        self.servers = servers
        self.settings = settings
        self.exists = False
        self._restoring: str | None = None  # the one backup that this process may find half restored
        shards = settings.shards or (_CLUSTER_SHARDS if servers.is_cluster else _SHARDS)
        self._shape(Description(settings.feedback or "ratings", shards, {}))

    @classmethod
    def open(cls, settings: StoreSettings, *, create: bool = True, restoring: str | None = None) -> Self:
        """Without `create` nothing is written, and a namespace that does not exist reads as empty."""
        if settings.redis_url is None:
            raise UsageError("redis_url is not set: pass it, or set STREAM_LFM_REDIS_URL")
        store = cls(Servers(settings.redis_url, settings.redis_timeout), settings)
        store._restoring = restoring
        try:
            store.attach(create=create)
        except BaseException:
            store.close()
            raise
        return store

    def attach(self, *, create: bool) -> None:
        """Read the namespace's description, which may have appeared or vanished since opening.

        With `create`, also check that Redis is fit to write to, and describe a new namespace.
        """
        control, namespace = self.layout.control, self.settings.namespace
        if create:
            self._refuse_eviction()
            fields = ("format", FORMAT_VERSION, "feedback", self.feedback, "shards", len(self.layout.shards))
            stored = as_dict(self.servers.one(control.script("describe", ["description"], *fields)))
        else:
            stored = as_dict(self.servers.one(control.call("HGETALL", "description")))
        if not stored:
            return
        if int(stored[b"format"]) > FORMAT_VERSION:
            raise StreamLfmError(
                f"namespace {namespace!r} has format {int(stored[b'format'])}, and this release reads up to "
                f"{FORMAT_VERSION}: upgrade stream-lfm"
            )
        if b"restoring" in stored and stored[b"restoring"].decode() != self._restoring:
            raise StreamLfmError(
                f"namespace {namespace!r} holds an unfinished restore: "
                "wait for it, or run it again with the same file"
            )
        feedback: Literal["ratings", "implicit"] = (
            "implicit" if stored[b"feedback"] == b"implicit" else "ratings"
        )
        description = Description(
            feedback, int(stored[b"shards"]), msgspec.json.decode(stored.get(b"floors", b"{}"))
        )
        for name in ("feedback", "shards"):
            wanted, actual = getattr(self.settings, name), getattr(description, name)
            if wanted not in (None, actual):
                raise UsageError(
                    f"namespace {namespace!r} was created with {name}={actual}, but this process has "
                    f"{name}={wanted}: drop that setting, or use another namespace"
                )
        if description != self.description:
            self._shape(description)
        self.exists = True

    def close(self) -> None:
        self.servers.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def totals(self) -> Totals:
        """Ratings, users and items are counted as their rows are solved."""
        replies = self.servers.run(
            [shard.call("HMGET", "state", *Totals._fields) for shard in self.layout.shards]
        )
        sums: Counter[str] = Counter()
        for reply in replies:
            sums.update({name: int(value or 0) for name, value in zip(Totals._fields, reply, strict=True)})
        clock = max((int(reply[-1]) for reply in replies if reply[-1]), default=None)
        return Totals(sums["ratings"], sums["users"], sums["items"], sums["rejected"], sums["events"], clock)

    def revision(self) -> object:
        """Equal at two moments only if no history changed in between."""
        calls = [shard.call("HMGET", "state", "events", "edits") for shard in self.layout.shards]
        return self.servers.run(calls), self.server_facts("server", "run_id")

    def server_facts(self, section: str, name: str) -> list[str]:
        """One field of INFO from each shard's server; empty where the server does not tell."""
        try:
            replies = self.servers.run([(shard.slot, ("INFO", section)) for shard in self.layout.shards])
        except StreamLfmError as error:
            if type(error) is StreamLfmError:  # refused, rather than unavailable
                return []
            raise
        lines = (line.partition(":") for reply in replies for line in reply.decode().splitlines())
        return [value for field, _, value in lines if field == name]

    def _refuse_eviction(self) -> None:
        for policy in self.server_facts("memory", "maxmemory_policy"):
            if policy.startswith("allkeys"):
                raise StreamLfmError(
                    f"Redis has maxmemory-policy {policy}, which can drop ratings: set it to noeviction"
                )

    def _shape(self, description: Description) -> None:
        self.description = description
        self.feedback = description.feedback
        servers, implicit = self.servers, description.feedback == "implicit"
        self.layout = layout = Layout(self.settings.namespace, description.shards)
        self.event_writer = EventWriter(servers, layout, self.settings.event_id_memory, description.floors)
        self.sources = Sources(servers, layout)
        self.histories = Histories(servers, layout, implicit)
        self.catalog = Catalog(servers, layout)
        self.rejects = Rejects(servers, layout)
        self.factors = Factors(servers, layout)
        self.generations = Generations(servers, layout)
        self.feed = Feed(servers, layout)
        self.dirty_flags = DirtyFlags(servers, layout)
        self.leases = Leases(servers, layout)
        self.pairs = PairEditor(servers, self.histories)
        self.erasure = Erasure(servers, layout, self.histories, self.pairs, self.rejects)
