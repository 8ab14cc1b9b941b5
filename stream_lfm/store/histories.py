"""Reads users' and items' current ratings."""

from collections import deque
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_lfm.store.feed import FeedHead, head_call
from stream_lfm.store.hashes import ROWS_PER_CALL, read_all, read_fields
from stream_lfm.store.layout import RECORD, Keys, Layout, Shard, Side, fields_of, keys_from
from stream_lfm.store.merge import Entries, merge
from stream_lfm.store.read_ahead import started_early
from stream_lfm.store.segments import Segments, read_call
from stream_lfm.store.servers import Call, Servers

_ENTRIES_PER_PIECE = 250_000
_ENTRIES_PER_SCAN = 80_000  # one shard's, so one call's
_TAIL_SLACK = 24

_Groups = list[tuple[Shard, NDArray[np.intp]]]  # shards, with the places of the keys that each holds


class History(NamedTuple):
    """One row of entries for each key; a user's are oldest first. An unknown key has version 0."""

    keys: Keys
    versions: NDArray[np.int64]
    entries: Entries


def pieces(sizes: NDArray[np.int64], limit: int = _ENTRIES_PER_PIECE) -> list[NDArray[np.intp]]:
    """Places of rows, split into runs of about `limit` entries, to bound memory and Redis's pauses."""
    if not len(sizes):
        return []
    run = np.cumsum(sizes + 32) // limit
    return np.split(np.arange(len(sizes)), np.flatnonzero(np.diff(run)) + 1)


class Histories:
    def __init__(self, servers: Servers, layout: Layout, implicit: bool) -> None:
        self._servers = servers
        self._layout = layout
        self.implicit = implicit

    def read(self, side: Side, keys: Keys) -> History:
        return self.start_reading(side, keys)()

    def start_reading(
        self, side: Side, keys: Keys, compactions: list[Call] | None = None
    ) -> Callable[[], History]:
        """Ask now, and take the answer later. That fills `compactions` with calls that fold long tails."""
        groups = self._holders(side, keys)
        started = self._servers.start(read_call(shard, (side, keys[places])) for shard, places in groups)
        return lambda: self._assemble(side, keys, groups, started.replies(), compactions)

    def read_user(self, key: int) -> tuple[FeedHead, Entries]:
        """What a lookup needs, in one round trip. `Segments` would cost more than the fold of one row."""
        read = read_call(self._layout.home(key), (Side.USER, np.array([key])))
        head, parts = self._servers.run([head_call(self._layout), read])
        record = RECORD[Side.USER]
        base, tail = (part[: len(part) - len(part) % record.itemsize] if part else b"" for part in parts)
        records, middle = np.frombuffer(base + tail, record), len(base) // record.itemsize
        bounds = np.array([[min(middle, 1), middle, middle, len(records)]])  # a base starts with its header
        return FeedHead.of(head), merge(
            records, bounds, implicit=self.implicit, keep_deletes=False, by_time=True
        )

    def scan(
        self, side: Side, shard: Shard, *, compact: bool = False, keys: Keys | None = None
    ) -> Iterator[Segments]:
        """Every segment of a shard, or those of these keys; in pieces."""
        keys = self.keys(side, shard) if keys is None else keys
        work = self.split(side, shard, keys)
        reads = (self._servers.start([read_call(shard, (side, keys[places]))]) for places in work)
        for places, reading in zip(work, started_early(reads), strict=True):
            segments = Segments(side, keys[places], reading.replies()[0])
            if compact:
                self._servers.run(self._compactions(segments, np.full(len(places), shard.number), slack=0))
            yield segments

    def split(self, side: Side, shard: Shard, keys: Keys) -> list[NDArray[np.intp]]:
        """Places of these keys, in runs whose segments one call can read or rewrite."""
        return pieces(self._measure(side, shard, keys)[:, 1], _ENTRIES_PER_SCAN)

    def compact(self, side: Side, shard: Shard) -> None:
        deque(self.scan(side, shard, compact=True), maxlen=0)

    def keys(self, side: Side, shard: Shard) -> Keys:
        return np.sort(keys_from(list(read_all(self._servers, shard, f"names:{side.value}"))))

    def survey(self, side: Side) -> tuple[Keys, NDArray[np.int64], NDArray[np.int64]]:
        """Every key in order, its version, and how many records it has, without reading them."""
        held = [self.keys(side, shard) for shard in self._layout.shards]
        measures = [
            self._measure(side, shard, keys) for shard, keys in zip(self._layout.shards, held, strict=True)
        ]
        keys, rows = np.unique(np.concatenate(held), return_inverse=True)
        totals = np.zeros((len(keys), 2), np.int64)
        np.add.at(totals, rows, np.concatenate(measures))
        return keys, totals[:, 0], totals[:, 1]

    def names(self, side: Side, keys: Keys) -> list[str | None]:
        """The id behind each key; None for one that is not in the store."""
        if side is Side.USER:
            found = read_fields(self._servers, self._layout, "names:user", keys)
        elif len(keys):
            fields = fields_of(keys)
            replies = self._servers.run(
                [shard.call("HMGET", "names:item", *fields) for shard in self._layout.shards]
            )
            found = [next(filter(None, copies), None) for copies in zip(*replies, strict=True)]
        else:
            found = []
        return [name.decode() if name else None for name in found]

    def _assemble(
        self, side: Side, keys: Keys, groups: _Groups, replies: list[Any], compactions: list[Call] | None
    ) -> History:
        rows = np.concatenate([places for _, places in groups] or [np.empty(0, np.intp)])
        segments = Segments(side, keys[rows], [part for reply in replies for part in reply])
        if compactions is not None:
            shards = np.repeat([shard.number for shard, _ in groups], [len(places) for _, places in groups])
            compactions += self._compactions(segments, shards, _TAIL_SLACK)
        order = np.argsort(rows, kind="stable")
        per_row = 1 if side is Side.USER else len(self._layout.shards)
        entries = segments.merge(self.implicit, order)
        versions = segments.versions[order].reshape(-1, per_row).sum(axis=1)
        return History(keys, versions, entries._replace(indptr=entries.indptr[::per_row].copy()))

    def _holders(self, side: Side, keys: Keys) -> _Groups:
        if side is Side.USER or not len(keys):
            return list(self._layout.split(keys))
        return [(shard, np.arange(len(keys))) for shard in self._layout.shards]

    def _measure(self, side: Side, shard: Shard, keys: Keys) -> NDArray[np.int64]:
        """(version, records) of each segment."""
        names = (
            shard.history_keys(side, keys[at : at + ROWS_PER_CALL])
            for at in range(0, len(keys), ROWS_PER_CALL)
        )
        asked = (
            self._servers.start([shard.script("measure", [], RECORD[side].itemsize, rows=some)])
            for some in names
        )
        return np.frombuffer(b"".join(one.replies()[0] for one in started_early(asked)), "<i8").reshape(-1, 2)

    def _compactions(self, segments: Segments, shards: NDArray[np.int64], slack: int) -> list[Call]:
        overgrown = segments.overgrown(slack)
        calls = []
        for number in set(shards[overgrown].tolist()):
            places = overgrown[shards[overgrown] == number]
            folded = segments.merge(self.implicit, places, keep_deletes=True)
            calls.append(segments.rewrite_call(self._layout.shards[number], places, folded, "compact"))
        return calls
