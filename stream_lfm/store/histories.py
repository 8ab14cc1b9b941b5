"""Reads users' and items' histories."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_lfm.store.event_types import StoredTypes
from stream_lfm.store.feed import FeedHead, head_call
from stream_lfm.store.hashes import chunks, read_all, read_fields
from stream_lfm.store.layout import RECORD, Keys, Layout, Shard, Side, fields_of, keys_from
from stream_lfm.store.merge import Entries, Ints, MergeRule, SingleEvents
from stream_lfm.store.read_ahead import started_early
from stream_lfm.store.segments import Replacement, Segments, read_call, rewrite_call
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
    def __init__(self, servers: Servers, layout: Layout, types: StoredTypes) -> None:
        self._servers = servers
        self._layout = layout
        self._types = types

    @property
    def rule(self) -> MergeRule:
        return self._types.rule

    def read(self, side: Side, keys: Keys) -> History:
        return self.start_reading(side, keys)()

    def start_reading(
        self, side: Side, keys: Keys, compactions: list[Call] | None = None
    ) -> Callable[[], History]:
        """Ask now, and take the answer later. That fills `compactions` with calls that merge long tails."""
        groups = self._holders(side, keys)
        started = self._servers.start(read_call(shard, (side, keys[places])) for shard, places in groups)
        return lambda: self._assemble(side, keys, groups, started.replies(), compactions)

    def read_events(self, users: Keys) -> SingleEvents:
        return self.rule.events(*self._read_users(users, ())[1])

    def read_users(
        self, users: Keys, calls: Iterable[Call] = (), events: bool = False
    ) -> tuple[FeedHead, Entries, SingleEvents | None, list[Any]]:
        """What a lookup needs, with the replies to further calls, in one round trip."""
        head, survivors, replies = self._read_users(users, calls)
        return head, self._entries(*survivors), self.rule.events(*survivors) if events else None, replies

    def entries(self, segments: Segments, places: NDArray[np.intp] | None = None) -> Entries:
        return self._entries(segments.records, *segments.survivors(self.rule, places, keep_deletes=False))

    def any(self) -> bool:
        return any(self._servers.run([shard.call("EXISTS", "names:user") for shard in self._layout.shards]))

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
        return pieces(self.measure(side, shard, keys)[:, 1], _ENTRIES_PER_SCAN)

    def compact(self, side: Side, shard: Shard) -> None:
        deque(self.scan(side, shard, compact=True), maxlen=0)

    def keys(self, side: Side, shard: Shard) -> Keys:
        return np.sort(keys_from(list(read_all(self._servers, shard, f"names:{side.value}"))))

    def survey(self, side: Side) -> tuple[Keys, NDArray[np.int64], NDArray[np.int64]]:
        """Every key in order, its version, and how many records it has, without reading them."""
        held = [self.keys(side, shard) for shard in self._layout.shards]
        measures = [
            self.measure(side, shard, keys) for shard, keys in zip(self._layout.shards, held, strict=True)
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

    def item_names(self, shard: Shard, keys: Keys) -> list[str | None]:
        """The ids of items that this shard's users have events on."""
        replies = self._servers.run(
            shard.call("HMGET", "names:item", *fields_of(some)) for some in chunks(keys)
        )
        return [name.decode() if name else None for reply in replies for name in reply]

    def measure(self, side: Side, shard: Shard, keys: Keys) -> NDArray[np.int64]:
        """(version, records) of each segment."""
        size = RECORD[side].itemsize
        asked = (
            self._servers.start([shard.script("measure", [], size, rows=shard.history_keys(side, some))])
            for some in chunks(keys)
        )
        return np.frombuffer(b"".join(one.replies()[0] for one in started_early(asked)), "<i8").reshape(-1, 2)

    def _read_users(
        self, users: Keys, calls: Iterable[Call]
    ) -> tuple[FeedHead, tuple[NDArray[Any], Ints, Ints], list[Any]]:
        groups = self._holders(Side.USER, users)
        reads = [read_call(shard, (Side.USER, users[places])) for shard, places in groups]
        head, *replies = self._servers.run([head_call(self._layout), *reads, *calls])
        if len(users) == 1:  # `Segments` would cost more than the merge of one row
            record = RECORD[Side.USER]
            base, tail = (
                part[: len(part) - len(part) % record.itemsize] if part else b"" for part in replies[0]
            )
            records, middle = np.frombuffer(base + tail, record), len(base) // record.itemsize
            bounds = np.array([[min(middle, 1), middle, len(records)]])  # a base starts with its header
        else:
            segments, order = _joined(Side.USER, users, groups, replies[: len(reads)])
            records, bounds = segments.records, segments.bounds[order]
        indptr, places = self.rule.survivors(records, bounds, keep_deletes=False, by_time=True)
        return FeedHead.of(head), (records, indptr, places), replies[len(reads) :]

    def _entries(self, records: NDArray[Any], indptr: Ints, places: Ints) -> Entries:
        rule, known = self.rule, len(self._types.names)
        entries = rule.entries(records, indptr, places)
        if rule.implicit and int(entries.types.max(initial=0)) >> known:  # another process met a new type
            self._types.reload()
            return self.rule.entries(records, indptr, places)
        return entries

    def _assemble(
        self, side: Side, keys: Keys, groups: _Groups, replies: list[Any], compactions: list[Call] | None
    ) -> History:
        segments, order = _joined(side, keys, groups, replies)
        if compactions is not None:
            shards = np.repeat([shard.number for shard, _ in groups], [len(places) for _, places in groups])
            compactions += self._compactions(segments, shards, _TAIL_SLACK)
        per_row = 1 if side is Side.USER else len(self._layout.shards)
        entries = self.entries(segments, order)
        versions = segments.versions[order].reshape(-1, per_row).sum(axis=1)
        return History(keys, versions, entries._replace(indptr=entries.indptr[::per_row].copy()))

    def _holders(self, side: Side, keys: Keys) -> _Groups:
        if side is Side.USER or not len(keys):
            return list(self._layout.split(keys))
        return [(shard, np.arange(len(keys))) for shard in self._layout.shards]

    def _compactions(self, segments: Segments, shards: NDArray[np.int64], slack: int) -> list[Call]:
        overgrown = segments.overgrown(slack)
        return [
            rewrite_call(
                self._layout.shards[number], "compact", Replacement.compacting(segments, some, self.rule)
            )
            for number in set(shards[overgrown].tolist())
            for some in chunks(overgrown[shards[overgrown] == number])
        ]


def _joined(side: Side, keys: Keys, groups: _Groups, replies: list[Any]) -> tuple[Segments, NDArray[np.intp]]:
    """All shards' segments, and their places in the order of the keys."""
    rows = np.concatenate([places for _, places in groups] or [np.empty(0, np.intp)])
    return Segments(side, keys[rows], [part for reply in replies for part in reply]), np.argsort(
        rows, kind="stable"
    )
