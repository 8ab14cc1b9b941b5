"""Opens a namespace, and gathers the parts of its store."""

import secrets
from collections import Counter
from collections.abc import Iterable
from typing import Literal, NamedTuple, Self

import msgspec

from stream_lfm.errors import StreamLfmError, UsageError
from stream_lfm.events.types import EventTypes
from stream_lfm.settings import Settings
from stream_lfm.store import event_types
from stream_lfm.store.catalog import Catalog
from stream_lfm.store.dirty_flags import DirtyFlags
from stream_lfm.store.erasure import Erasure
from stream_lfm.store.event_writer import EventWriter, RestoreOffsets
from stream_lfm.store.factors import Factors
from stream_lfm.store.feed import Feed
from stream_lfm.store.generations import Generations
from stream_lfm.store.hashes import as_dict, swap
from stream_lfm.store.histories import Histories
from stream_lfm.store.impressions import Impressions
from stream_lfm.store.layout import FORMAT_VERSION, Layout
from stream_lfm.store.leases import Leases
from stream_lfm.store.markers import Markers
from stream_lfm.store.migration import migrate
from stream_lfm.store.namespaces import require_scripts
from stream_lfm.store.pairs import PairEditor
from stream_lfm.store.rejects import Rejects
from stream_lfm.store.servers import Servers
from stream_lfm.store.sources import Sources
from stream_lfm.store.traffic import LookupTraffic
from stream_lfm.store.user_merges import UserMerges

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
    restore_offsets: RestoreOffsets


class Store:
    """Thread-safe. Calls raise UnavailableError rather than wait for Redis."""

    def __init__(self, servers: Servers, settings: Settings) -> None:
        self.servers = servers
        self.settings = settings
        self.exists = False
        self.id = ""  # random, made with the namespace
        self._configured = ""  # the id of the namespace in which this process has stored its settings
        self._restoring: str | None = None  # the one backup that this process may find half restored
        shards = settings.shards or (_CLUSTER_SHARDS if servers.is_cluster else _SHARDS)
        self._shape(Description(settings.feedback or "ratings", shards, {}))

    @classmethod
    def open(cls, settings: Settings, *, create: bool = True, restoring: str | None = None) -> Self:
        """Without `create`, a namespace that does not exist reads as empty. An older format is migrated."""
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

        With `create`, also check that Redis is fit to write to, describe a new namespace, and store the
        `event_types` and `retention` that this process sets.
        """
        control, namespace = self.layout.control, self.settings.namespace
        if create:
            self._refuse_eviction()
        if create and not self._configured:
            require_scripts(self.servers, self.layout)
        stored = as_dict(self.servers.one(control.call("HGETALL", "description")))
        if b"dropping" in stored:
            raise StreamLfmError(f"namespace {namespace!r} is being dropped: run `stream-lfm drop` again")
        if create and not stored:
            stored = self._describe_anew()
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
        if int(stored[b"format"]) < FORMAT_VERSION:
            stored = self._describe_anew()
        if b"migrating" in stored:
            migrate(self)
        self.id, self.exists = stored[b"id"].decode(), True
        self.types.take(stored.get(event_types.FIELD, b""))
        if create and self._configured != self.id:
            self._store_settings()

    @property
    def event_types(self) -> EventTypes:
        """The namespace's, unless this process sets others that its first write will store."""
        if self.settings.event_types and not self._configured:
            return EventTypes(self.settings.event_types)
        return self.types.table

    def type_mask(self, names: Iterable[str]) -> int:
        return self.types.mask(names)

    def described(self, name: str) -> str | None:
        """One field of the namespace's description."""
        value = self.servers.one(self.layout.control.call("HGET", "description", name))
        return None if value is None else value.decode()

    def describe(self, **fields: str | None) -> None:
        """Set fields of the description, or remove them with None; also on a full Redis."""
        for name, value in fields.items():
            while not swap(
                self.servers,
                self.layout.control,
                "description",
                {name.encode(): ((self.described(name) or "").encode(), (value or "").encode())},
            ):
                pass
        self.types.reload()

    def stored_settings(self) -> dict[str, str]:
        """What a backup must give to `describe`, before it restores any event."""
        return {
            name: value
            for name in (event_types.FIELD.decode(), "retention")
            if (value := self.described(name))
        }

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

    def recount(self, *, repair: bool) -> int:
        """How many of the shards' totals differ from their rows' counts."""
        keys = ["state", "counts:user", "counts:item"]
        return sum(
            len(self.servers.one(shard.script("recount", keys, int(repair)))) for shard in self.layout.shards
        )

    def server_facts(self, section: str, name: str) -> list[str]:
        """One field of INFO from each shard's server; empty where the server does not tell."""
        shards = self.layout.shards if self.servers.is_cluster else [self.layout.control]
        try:
            replies = self.servers.run([(shard.slot, ("INFO", section)) for shard in shards])
        except StreamLfmError as error:
            if type(error) is StreamLfmError:  # refused, rather than unavailable
                return []
            raise
        lines = (line.partition(":") for reply in replies for line in reply.decode().splitlines())
        return [value for field, _, value in lines if field == name]

    def _describe_anew(self) -> dict[bytes, bytes]:
        """Give a new namespace, or one of an older format, its description."""
        call = self.layout.control.script(
            "describe",
            ["description"],
            format=FORMAT_VERSION,
            id=secrets.token_hex(8),
            feedback=self.feedback,
            shards=len(self.layout.shards),
        )
        return as_dict(self.servers.one(call))

    def _store_settings(self) -> None:
        """Only once, so that two processes that differ do not take turns."""
        if self.settings.event_types:
            self.types.replace(EventTypes(self.settings.event_types))
        if self.settings.retention is not None:
            self.describe(retention=str(self.settings.retention) if self.settings.retention else None)
        self._configured = self.id

    def _refuse_eviction(self) -> None:
        for policy in self.server_facts("memory", "maxmemory_policy"):
            if policy.startswith("allkeys"):
                raise StreamLfmError(
                    f"Redis has maxmemory-policy {policy}, which can drop ratings: set it to noeviction"
                )

    def _shape(self, description: Description) -> None:
        self.description = description
        self.feedback = description.feedback
        servers, settings = self.servers, self.settings
        self.layout = layout = Layout(settings.namespace, description.shards)
        self.types = types = event_types.StoredTypes(servers, layout, description.feedback == "implicit")
        self.sources = Sources(servers, layout)
        self.catalog = Catalog(servers, layout)
        self.rejects = Rejects(servers, layout)
        self.factors = Factors(servers, layout)
        self.generations = Generations(servers, layout)
        self.feed = Feed(servers, layout)
        self.dirty_flags = DirtyFlags(servers, layout)
        self.leases = Leases(servers, layout)
        self.markers = markers = Markers(servers, layout)
        self.impressions = impressions = Impressions(servers, layout, settings)
        self.histories = histories = Histories(servers, layout, types)
        self.pairs = pairs = PairEditor(servers, layout, histories)
        self.event_writer = writer = EventWriter(
            servers,
            layout,
            types,
            impressions,
            LookupTraffic(self.server_facts),
            settings.event_id_memory,
            description.restore_offsets,
        )
        merges = UserMerges(servers, layout, histories, pairs, writer, markers, types, impressions)
        self.erasure = Erasure(
            servers,
            layout,
            settings,
            histories,
            self.factors,
            pairs,
            markers,
            merges,
            self.rejects,
            impressions,
        )
