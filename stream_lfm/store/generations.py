"""Trained generations: their records, which one is live, and the lease that guards switching."""

import secrets
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, Literal, NamedTuple

import msgspec

from stream_lfm.errors import StreamLfmError, UnavailableError
from stream_lfm.model.params import Params
from stream_lfm.store.hashes import as_dict, remove_unchanged
from stream_lfm.store.layout import Layout
from stream_lfm.store.servers import Servers, section

_LEASE_SECONDS = 10.0
_RECORDS_KEPT = 20


class Generation(msgspec.Struct, kw_only=True):
    id: str  # random, so a Redis that lost one cannot hand out its id again
    number: int
    created: float  # seconds since 1970
    seconds: float  # how long the retrain took
    ratings: int
    users: int
    items: int
    trigger: Literal["manual", "schedule", "growth"]
    settings: dict[str, Any]
    history: list[dict[str, Any]]
    params: Params
    refused: str | None = None  # why it was not promoted


class Pointers(NamedTuple):
    live: str | None
    previous: str | None
    retrain_at: int  # the number of ratings at which the data has outgrown the live generation
    trained_events: int  # the event count that the last retrain or rollback saw


class LeaseLostError(StreamLfmError):
    def __init__(self) -> None:
        super().__init__("another retrain took over while this one was paused; its result was discarded")


class Generations:
    def __init__(self, servers: Servers, layout: Layout) -> None:
        self._servers = servers
        self._shards = layout.shards
        self._control = layout.control

    def pointers(self) -> Pointers:
        live, previous, retrain_at, events = self._servers.one(
            self._control.call("HMGET", "control", *Pointers._fields)
        )
        return Pointers(
            live.decode() if live else None,
            previous.decode() if previous else None,
            int(retrain_at or 0),
            int(events or 0),
        )

    def get(self, generation: str | None) -> Generation | None:
        stored = self._servers.one(self._control.call("HGET", "records", generation or ""))
        return msgspec.json.decode(stored, type=Generation) if stored else None

    def live(self) -> Generation | None:
        return self.get(self.pointers().live)

    def recent(self) -> list[Generation]:
        """The latest retrains, refused ones included; newest first."""
        stored = self._servers.one(self._control.call("HVALS", "records"))
        return sorted(
            (msgspec.json.decode(one, type=Generation) for one in stored), key=lambda one: -one.number
        )

    def mark(self, generation: str, state: Literal["writing", "complete"]) -> None:
        """Shards take factors only for generations they list."""
        self._servers.run([shard.call("HSET", "generations", generation, state) for shard in self._shards])

    def all_are(self, generation: str, state: Literal["writing", "complete"]) -> bool:
        """Generations are not in the log, so only this shows that a shard has lost one."""
        replies = self._servers.run([shard.call("HGET", "generations", generation) for shard in self._shards])
        return all(reply == state.encode() for reply in replies)

    @contextmanager
    def lease(self) -> Iterator[str | None]:
        """Hold the right to switch generations; gives the fencing token, or None if another has it."""
        token = secrets.token_hex(8)
        if not self._renew(token, _LEASE_SECONDS, taking=True):
            yield None
            return
        released = threading.Event()

        def keep() -> None:
            while not released.wait(_LEASE_SECONDS / 4):
                with suppress(UnavailableError):
                    self._renew(token, _LEASE_SECONDS)

        keeper = threading.Thread(target=keep, name="retrain-lease", daemon=True)
        keeper.start()
        try:
            yield token
        finally:
            released.set()
            keeper.join()
            with suppress(UnavailableError):  # it runs out by itself
                self._renew(token, 0)

    def switch(
        self, token: str, record: Generation | None = None, **pointers: str | int
    ) -> list[bytes | None]:
        """Set fields of `Pointers` and store a record, together, if the lease is still ours."""
        fields = [value for pair in pointers.items() for value in pair]
        records = [record.id, msgspec.json.encode(record)] if record else []
        call = self._control.script(
            "switch", ["control", "records"], token, *section(fields), *section(records)
        )
        if (kept := self._servers.one(call)) is None:
            raise LeaseLostError
        return kept

    def collect(self, token: str) -> None:
        """Drop the factors of all but the live and previous generations."""
        # List before confirming the lease: a paused collector then cannot drop its successor's work.
        listed = self._servers.run([shard.call("HKEYS", "generations") for shard in self._shards])
        records = as_dict(self._servers.one(self._control.call("HGETALL", "records")))
        kept = self.switch(token)
        self._servers.run(
            [
                shard.script(
                    "drop_generation", ["generations", f"factors:{name}:user", f"factors:{name}:item"], name
                )
                for shard, generations in zip(self._shards, listed, strict=True)
                for name in (generation.decode() for generation in generations if generation not in kept)
            ]
        )
        oldest_first = sorted(records, key=lambda name: msgspec.json.decode(records[name])["number"])
        outdated = {name: records[name] for name in oldest_first[:-_RECORDS_KEPT] if name not in kept}
        remove_unchanged(self._servers, self._control, "records", outdated)

    def _renew(self, token: str, seconds: float, taking: bool = False) -> bool:
        return bool(
            self._servers.one(self._control.script("lease", ["control"], token, seconds, int(taking)))
        )
