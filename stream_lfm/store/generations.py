"""Trained generations: their records, their arrays, and which one is live."""

from collections.abc import Iterable, Mapping
from io import BytesIO
from typing import Any, Literal, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from stream_lfm.errors import StreamLfmError
from stream_lfm.model.params import Params
from stream_lfm.store.hashes import as_dict, remove_unchanged
from stream_lfm.store.layout import Layout, Shard
from stream_lfm.store.read_ahead import started_early
from stream_lfm.store.servers import Servers, section

_CHUNK_BYTES = (1 << 20) - 64  # of an array; with its header, Redis allocates no more than 1 MiB for one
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
    settings: dict[str, Any]  # the model settings that someone gave, which the next retrain keeps
    history: list[dict[str, Any]]
    params: Params
    refused: str | None = None  # why it was not promoted


class Pointers(NamedTuple):
    live: str | None
    previous: str | None
    trained_ratings: int  # how many the store had at the last retrain or rollback
    trained_events: int  # likewise
    trained_settings: int  # a checksum of the event types and retention at the last retrain
    attempts: int  # automatic retrains that have begun since a retrain last finished
    retry_at: int  # the earliest time of the next one, in seconds since 1970


class LeaseLostError(StreamLfmError):
    def __init__(self) -> None:
        super().__init__("another retrain took over while this one was paused; its result was discarded")


class Generations:
    def __init__(self, servers: Servers, layout: Layout) -> None:
        self._servers = servers
        self._shards = layout.shards
        self._control = layout.control

    def pointers(self) -> Pointers:
        live, previous, *numbers = self._servers.one(
            self._control.call("HMGET", "control", *Pointers._fields)
        )
        return Pointers(
            live.decode() if live else None,
            previous.decode() if previous else None,
            *(int(number or 0) for number in numbers),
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

    def save_arrays(self, generation: str, arrays: Mapping[str, NDArray[Any]]) -> None:
        """Keep the parts of a model that are not rows. They are dropped with their generation."""
        for name, array in arrays.items():
            file = BytesIO()
            np.save(file, array, allow_pickle=False)
            whole = file.getbuffer()
            starts = range(0, len(whole), _CHUNK_BYTES)
            for number, start in enumerate(starts):
                chunk = bytes(whole[start : start + _CHUNK_BYTES])
                self._save_chunk(self._home(number), generation, f"{name}:{number}", chunk)
            self._save_chunk(self._control, generation, f"{name}:chunks", len(starts))

    def load_arrays(self, generation: str, names: Iterable[str] | None = None) -> dict[str, NDArray[Any]]:
        """Those of the named arrays, or of all, that the store has whole."""
        key, arrays = f"arrays:{generation}", {}
        if names is None:
            fields = (field.decode() for field in self._servers.one(self._control.call("HKEYS", key)))
            names = [field.removesuffix(":chunks") for field in fields if field.endswith(":chunks")]
        for name in names:
            count = int(self._servers.one(self._control.call("HGET", key, f"{name}:chunks")) or 0)
            reads = (
                self._servers.start([self._home(number).call("HGET", key, f"{name}:{number}")])
                for number in range(count)
            )
            file = BytesIO()
            written = [file.write(read.replies()[0] or b"") for read in started_early(reads)]
            if written and all(written):
                file.seek(0)
                arrays[name] = np.load(file, allow_pickle=False)
        return arrays

    def switch(
        self, token: str, record: Generation | None = None, **pointers: str | int
    ) -> list[bytes | None]:
        """Set fields of `Pointers` and store a record, together, if the retrain lease is still ours."""
        fields = [value for pair in pointers.items() for value in pair]
        records = [record.id, msgspec.json.encode(record)] if record else []
        call = self._control.script(
            "switch", ["control", "records"], token, *section(fields), *section(records)
        )
        if (kept := self._servers.one(call)) is None:
            raise LeaseLostError
        return kept

    def collect(self, token: str) -> None:
        """Drop the factors and arrays of all but the live and previous generations."""
        # List before confirming the lease: a paused collector then cannot drop its successor's work.
        listed = self._servers.run([shard.call("HKEYS", "generations") for shard in self._shards])
        records = as_dict(self._servers.one(self._control.call("HGETALL", "records")))
        kept = self.switch(token)
        self._servers.run(
            [
                shard.script("drop_generation", ["generations", *_keys_of(name)], name)
                for shard, generations in zip(self._shards, listed, strict=True)
                for name in (generation.decode() for generation in generations if generation not in kept)
            ]
        )
        oldest_first = sorted(records, key=lambda name: msgspec.json.decode(records[name])["number"])
        outdated = {name: records[name] for name in oldest_first[:-_RECORDS_KEPT] if name not in kept}
        remove_unchanged(self._servers, self._control, "records", outdated)

    def _home(self, chunk: int) -> Shard:
        return self._shards[chunk % len(self._shards)]

    def _save_chunk(self, shard: Shard, generation: str, field: str, value: bytes | int) -> None:
        keys = ["generations", f"arrays:{generation}"]
        self._servers.one(shard.script("save_array", keys, generation, field, value))


def _keys_of(generation: str) -> list[str]:
    return [f"factors:{generation}:user", f"factors:{generation}:item", f"arrays:{generation}"]
