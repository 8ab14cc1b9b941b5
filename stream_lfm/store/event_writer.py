"""Writes events, each exactly once.

A write is cut into slices: by shard, and then in order into runs that keep the apply script short. Each
script stores its slice together with the positions that the slice ends at.
"""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from stream_lfm.errors import GapError
from stream_lfm.events.batch import Op, Reject
from stream_lfm.store import catalog, markers, rejects
from stream_lfm.store.event_types import StoredTypes
from stream_lfm.store.impressions import Impressions
from stream_lfm.store.keyed_events import IdColumn, KeyedEvents
from stream_lfm.store.layout import TIME_MASK, Layout, Shard, Side, distinct, pack, shard_numbers
from stream_lfm.store.markers import Ordering, Rows
from stream_lfm.store.merge import Ints
from stream_lfm.store.servers import Call, Servers
from stream_lfm.store.traffic import LookupTraffic

# Lookups wait behind a script, whose time goes by the histories it appends to rather than by its events.
_HISTORIES_BESIDE_LOOKUPS = 700  # about 2 ms
_HISTORIES_PER_SCRIPT = 7_000
# A load into a large store gains most from long scripts, so it makes them as long as Redis's speed allows.
_HISTORIES_PER_BULK_SCRIPT = 60_000, 300_000  # at least, and at most
_BULK_SCRIPT_SECONDS = 1.2
_SMALL_WRITE = 1_000  # events, whose scripts are short enough as they are
_EVENTS_PER_HISTORY = 32  # as far as a script's time goes
_COST_OF_OTHER_OPS = 4  # in histories; also that of an event id
_COST_OF_REJECT = 8
_REJECT_BYTES_PER_COST = 16
_POSITION_BITS = 48

_TOKEN_SECONDS = 300  # far longer than a client keeps re-sending
_MOST_MERGES = 16  # remembered for one user
_ROW = np.dtype([("key", "<i8"), ("id_end", "<u4"), ("id_size", "<u4"), ("records_end", "<u4")])
_SIDE_ARGUMENTS = {
    side: [f"{side.value}_{name}" for name in ("rows", "ids", "unchecked", "records")] for side in Side
}
_SCRIPT_KEYS = [
    *("positions", "seen", "writers", "backup", "names:user", "names:item", "listings"),
    *("erasing", "erasing:item", "merged", "moving", *markers.HASHES, *rejects.SCRIPT_KEYS),
]

# For each source, the positions of the shards of a restored backup, where those were not level.
RestoreOffsets = dict[str, list[list[int]]]
_Rejects = list[tuple[int, int, Reject]]  # each with its batch and its subject


class Written(NamedTuple):
    rows: Rows  # the events that were new to the store
    rejects: list[Reject]  # likewise
    unfinished: bool  # whether erasures or merges wait for `Erasure.finish`


class CheckedIds:
    """The fingerprints of ids that a shard has accepted, so that it need not compare them again.

    A newer one pushes an older one out of its slot, which only costs a comparison.
    """

    def __init__(self) -> None:
        self._tags = np.zeros(1 << 22, np.int32)  # 16 MiB, once used

    def holds(self, fingerprints: Ints) -> NDArray[np.bool_]:
        return self._tags[fingerprints & (len(self._tags) - 1)] == fingerprints >> 32

    def add(self, fingerprints: Ints) -> None:
        self._tags[fingerprints & (len(self._tags) - 1)] = fingerprints >> 32


@dataclass
class _Write:
    """What the slices of one write share."""

    events: KeyedEvents
    writer: str
    id_memory: float
    follow_merges: bool
    shard_count: int
    type_codes: Ints  # by the batch's number for a type; the last, for -1, is 0
    checked: CheckedIds
    impressions: Impressions


class EventWriter:
    def __init__(
        self,
        servers: Servers,
        layout: Layout,
        types: StoredTypes,
        impressions: Impressions,
        traffic: LookupTraffic,
        id_memory: float,
        restore_offsets: RestoreOffsets,
    ) -> None:
        self._servers = servers
        self._layout = layout
        self._types = types
        self._impressions = impressions
        self._traffic = traffic
        self._id_memory = id_memory
        self._checked = CheckedIds()
        self._bulk_limit = _HISTORIES_PER_BULK_SCRIPT[0]
        self.restore_offsets = restore_offsets

    def write(
        self,
        events: KeyedEvents,
        writer: str,
        *,
        bulk: bool = False,
        id_memory: float | None = None,
        follow_merges: bool = True,
        before_sending: Callable[[], None] | None = None,
    ) -> Written:
        """`writer` names the dirty flag to set, if any. `bulk` allows long scripts, which cost less in all.

        Without `follow_merges`, forgetting a merged user leaves their account alone. `before_sending` may
        start work that is to overlap with Redis's.
        """
        names, shards = events.whole.type_names, self._layout.shards
        codes = np.array([*(self._types.codes(names) if names else []), 0], np.int64)
        id_memory = self._id_memory if id_memory is None else id_memory
        write = _Write(
            events, writer, id_memory, follow_merges, len(shards), codes, self._checked, self._impressions
        )
        homes = shard_numbers(events.subject, len(shards))
        everywhere = events.op == Op.DELETE_ITEM
        is_large = len(events.op) + len(events.rejects) > _SMALL_WRITE
        with self._traffic.watch() if is_large else nullcontext(False) as has_lookups:
            usual = self._bulk_limit if bulk else _HISTORIES_PER_SCRIPT
            limit = _HISTORIES_BESIDE_LOOKUPS if has_lookups else usual
            limit = events.slice_limit = events.slice_limit or limit
            queues = [
                list(self._slices(write, shard, (homes == shard.number) | everywhere, limit))
                for shard in shards
            ]
            # A slice of a source is refused until the one before it is applied, so all can be sent at once.
            sent = [queue[:1] if events.token else queue for queue in queues]
            calls = _calls(sent)
            if before_sending:  # what it starts needs the interpreter, and would slow the building of calls
                calls = list(calls)
                before_sending()
            began, slices = time.monotonic(), [piece for queue in queues for piece in queue]
            written = self._complete(queues, sent, calls, in_turn=has_lookups)
            if bulk:
                rate = sum(piece.history_count for piece in slices) / (time.monotonic() - began)
                self._bulk_limit = int(np.clip(rate * _BULK_SCRIPT_SECONDS, *_HISTORIES_PER_BULK_SCRIPT))
            return written

    def _slices(
        self, write: _Write, shard: Shard, wanted: NDArray[np.bool_], limit: int
    ) -> Iterator["Slice"]:
        events, rows = write.events, np.flatnonzero(wanted)
        set_aside = [
            one for one in events.rejects if shard_numbers(one[1], write.shard_count) == shard.number
        ]
        for piece in _cut(write, shard, rows, set_aside, limit):
            for batch, span in enumerate(events.spans):
                for positions in self.restore_offsets.get(span.source, []) if span else []:
                    for number, position in enumerate(positions):
                        if span and position > span.start:
                            piece.skip_before(batch, position, among=(number, len(positions)))
            if piece.needed:
                yield piece

    def _complete(
        self, queues: list[list["Slice"]], sent: list[list["Slice"]], calls: Iterable[Call], in_turn: bool
    ) -> Written:
        """Narrow each shard's first refused slice, and go on from there one slice at a time."""
        rows, new_rejects, unfinished = [np.empty(0, np.intp)], [], False
        while any(sent):
            replies = iter(self._servers.run_in_turn(calls) if in_turn else self._servers.run(calls))
            for queue, of_shard in zip(queues, sent, strict=True):
                for piece, (verdict, *facts) in zip(list(of_shard), replies, strict=False):
                    if verdict == b"applied":
                        rows.append(piece.accept())
                        new_rejects += [reject for _, _, reject in piece.rejects]
                        unfinished |= bool(facts[0])
                    elif piece is queue[0]:
                        piece.narrow(verdict, facts)
                    if verdict == b"applied" or not piece.needed:
                        queue.remove(piece)
            sent = [queue[:1] for queue in queues]
            calls = _calls(sent)
        return Written(np.concatenate(rows), new_rejects, unfinished)


def _calls(slices: list[list["Slice"]]) -> Iterable[Call]:
    return (piece.call() for of_shard in slices for piece in of_shard)


def _cut(write: _Write, shard: Shard, rows: Rows, set_aside: _Rejects, limit: int) -> Iterator["Slice"]:
    """A shard's slices, in order. They are cut between positions, since a record's rows belong together."""
    events = write.events
    if len(rows) * (3 + 2 * _COST_OF_OTHER_OPS) <= limit and not set_aside:
        whole = {batch: (int(span.start), int(span.end)) for batch, span in enumerate(events.spans) if span}
        yield Slice(write, shard, 0, rows, set_aside, whole)
        return
    places = np.maximum.accumulate(events.batch[rows] << _POSITION_BITS | events.position[rows])
    reject_places = np.array(
        [batch << _POSITION_BITS | one.position for batch, _, one in set_aside], np.int64
    )
    cuts = places[_run_starts(events, rows, limit)]
    if set_aside:
        costs = np.cumsum(
            [_COST_OF_REJECT + len(one.raw) // _REJECT_BYTES_PER_COST for _, _, one in set_aside]
        )
        cuts = distinct(np.append(cuts, reject_places[np.flatnonzero(np.diff(costs // limit)) + 1]))
    for number, (low, high) in enumerate(pairwise([0, *cuts.tolist(), len(events.spans) << _POSITION_BITS])):
        ranges = {}
        for batch, span in enumerate(events.spans):
            start, end = low - (batch << _POSITION_BITS), high - (batch << _POSITION_BITS)
            if span and start <= span.end and end >= span.start:
                ranges[batch] = max(start, int(span.start)), min(end, int(span.end))
        inside = [set_aside[at] for at in np.flatnonzero((low <= reject_places) & (reject_places < high))]
        yield Slice(write, shard, number, rows[slice(*places.searchsorted([low, high]))], inside, ranges)


def _run_starts(events: KeyedEvents, rows: Rows, limit: int) -> list[int]:
    """The places in `rows` at which a new run must start, for none to cost more than `limit` histories."""
    costs = 1 / _EVENTS_PER_HISTORY + _COST_OF_OTHER_OPS * (events.op[rows] > Op.DELETE)
    if events.ids:
        costs += _COST_OF_OTHER_OPS * np.isin(rows, list(events.ids))
    touched = sum(np.count_nonzero(np.bincount(one.number[rows] + 1)) for one in (events.user, events.item))
    if costs.sum() + touched <= limit:
        return []
    earlier = np.full((2, len(rows)), -1)  # the place of the last row with the same user, and the same item
    for before, column in zip(earlier, (events.user, events.item), strict=True):
        places, numbers = _grouped(column.number[rows])
        same = np.flatnonzero(numbers[1:] == numbers[:-1])
        before[places[same + 1]] = places[same]
    starts = [0]
    while (start := starts[-1]) < len(rows):
        window = slice(start, start + limit * _EVENTS_PER_HISTORY)
        spent = np.cumsum(costs[window] + (earlier[:, window] < start).sum(axis=0))
        starts.append(start + max(int(spent.searchsorted(limit, "right")), 1))
    return starts[1:-1]


def _grouped(numbers: NDArray[np.int32]) -> tuple[Ints, Ints]:
    """The places that sort the numbers stably, and the sorted numbers; quicker than a stable argsort."""
    ordered = np.sort(numbers.astype(np.int64) << 32 | np.arange(len(numbers)))
    return ordered & 0xFFFFFFFF, ordered >> 32


class Slice:
    """The events of one apply script, narrowed each time the shard says that some must not be applied."""

    def __init__(
        self,
        write: _Write,
        shard: Shard,
        number: int,
        rows: Rows,
        set_aside: _Rejects,
        ranges: dict[int, tuple[int, int]],
    ) -> None:
        self.rejects = set_aside
        self.history_count = 0  # that its last call appends to
        self._write = write
        self._events = write.events
        self._shard = shard
        self._token = write.events.token and write.events.token + number.to_bytes(3, "little")
        self._rows = self._sent = rows
        self._ranges = ranges  # the positions it covers, by batch
        self._facts = [b""] * (2 + len(markers.HASHES))  # as the script lists them
        self._checking: dict[Side, Ints] = {}

    @property
    def needed(self) -> bool:
        return bool(len(self._rows) or self.rejects or self._ranges)

    def skip_before(self, batch: int, position: int, among: tuple[int, int] | None = None) -> None:
        """Drop a batch's events before a position; `among` limits that to shard (number, of so many)."""
        events, rows = self._events, self._rows

        def applied(batches: Any, positions: Any, keys: Any) -> Any:
            inside = shard_numbers(keys, among[1]) == among[0] if among else True
            return (batches == batch) & (positions < position) & inside

        self._rows = rows[~applied(events.batch[rows], events.position[rows], events.subject[rows])]
        self.rejects = [entry for entry in self.rejects if not applied(entry[0], entry[2].position, entry[1])]

    def narrow(self, verdict: bytes, facts: list[Any]) -> None:
        if verdict == b"facts":
            self._facts = facts[0]
        elif verdict == b"repeats":
            repeats = set(facts[0])
            self._rows = self._rows[[self._events.ids.get(row) not in repeats for row in self._rows.tolist()]]
        elif verdict == b"collision":
            self._reject_collision(Side(facts[0].decode()), facts[1])
        else:
            self._move_to([int(position or 0) for position in facts[0]])

    def accept(self) -> Rows:
        """Note that the last call was applied, and give the rows that it counted."""
        for fingerprints in self._checking.values():
            self._write.checked.add(fingerprints)
        return self._sent

    def call(self) -> Call:
        write, events, shard = self._write, self._events, self._shard
        backup_runs, horizon, *held = self._facts
        rows, ids = self._first_of_each_id(self._rows)
        ordering = Ordering(events, rows, held)
        rows, times, ops = ordering.rows, ordering.times, events.op[ordering.rows]
        if ids and len(rows) < len(self._rows):
            ids = self._first_of_each_id(rows)[1]
        oldest = int(times[ops <= Op.DELETE].min(initial=TIME_MASK))
        if horizon:
            kept = (ops > Op.DELETE) | (times >= int(horizon))
            rows, times, ops = rows[kept], times[kept], ops[kept]
        self._sent = rows
        if not events.is_plain:  # every shard takes a delete_item, and its home counts it
            self._sent = rows[shard_numbers(events.subject[rows], write.shard_count) == shard.number]

        rated, forgotten = ops <= Op.DELETE, ordering.markers[markers.FORGOTTEN]
        users, user_arguments = self._appends(Side.USER, rows[rated], times[rated], recheck=bool(held[0]))
        items, item_arguments = self._appends(Side.ITEM, rows[rated], times[rated], recheck=bool(held[1]))
        self.history_count = len(users) + len(items)
        impression_keys, impressions = write.impressions.script_part(shard, events, rows, times)
        spans = [span for batch, span in enumerate(events.spans) if span and batch in self._ranges]
        reject_users = np.array([key for _, key, reject in self.rejects if reject.user], np.int64)
        return shard.script(
            "apply",
            _SCRIPT_KEYS,
            rows=[
                *shard.history_keys(Side.USER, users, "t"),
                *shard.history_keys(Side.ITEM, items, "t"),
                *(shard.history_keys(Side.USER, users, "b") if backup_runs or held[0] else []),
                *impression_keys,
            ],
            writer=write.writer,
            token=self._token,
            token_seconds=_TOKEN_SECONDS,
            sources=[span.source for span in spans],
            starts=[start for start, _ in self._ranges.values()],
            ends=[end for _, end in self._ranges.values()],
            event_ids=ids,
            id_seconds=write.id_memory,
            event_count=len(self._sent),
            oldest=oldest,
            latest=int(times[rated].max()) if len(users) else "",
            facts=self._facts,
            tables=markers.HASHES,
            subjects=markers.subjects(events, self._rows, reject_users),
            watermarks=ordering.watermarks(),
            slowdown=markers.SLOWDOWN,
            forgets=b"".join(ordering.new_markers[markers.FORGOTTEN].values()),
            item_deletes=b"".join(ordering.new_markers[markers.DELETED].values()),
            follow_merges=int(write.follow_merges),
            impression_keys=len(impression_keys),
            impressions=impressions,
            reject_byte_limit=rejects.BYTE_LIMIT // write.shard_count,
            rejects=[
                rejects.encode(span.source if (span := events.spans[batch]) else "direct", reject)
                for batch, key, reject in self.rejects
                if key not in forgotten or reject.time > forgotten[key].covers
            ],
            **user_arguments,
            **item_arguments,
            **self._listings(rows[ops == Op.SET_ITEM], times[ops == Op.SET_ITEM]),
            **self._merges(rows[ops == Op.MERGE_USERS], times[ops == Op.MERGE_USERS]),
        )

    def _move_to(self, positions: list[int]) -> None:
        for (batch, (start, end)), position in zip(list(self._ranges.items()), positions, strict=True):
            if position < start and (span := self._events.spans[batch]):
                raise GapError(
                    f"{span.source}: shard {self._shard.number} has applied up to {position}, "
                    f"but the batch starts at {start}"
                )
            self.skip_before(batch, position)
            self._ranges[batch] = position, end
            if position >= end:
                del self._ranges[batch]

    def _reject_collision(self, side: Side, name: bytes) -> None:
        events, column = self._events, self._column(side)
        colliding = column.number[self._rows] == column.names.index(name)
        reason = f"{side.value} id {name.decode()!r} has the same hash as another id; give it a different one"
        for row in self._rows[colliding].tolist():
            user = events.user.name(row) if events.user.number[row] >= 0 else None
            reject = Reject(
                int(events.position[row]), "id_collision", reason, b"", int(events.time[row]), user
            )
            self.rejects.append((int(events.batch[row]), int(events.subject[row]), reject))
        self._rows = self._rows[~colliding]

    def _first_of_each_id(self, rows: Rows) -> tuple[Rows, list[bytes]]:
        ids = self._events.ids
        if not ids:
            return rows, []
        first: dict[bytes, int] = {}
        kept = [row for row in rows.tolist() if row not in ids or first.setdefault(ids[row], row) == row]
        return np.array(kept, np.intp), list(first)

    def _column(self, side: Side) -> IdColumn:
        return self._events.user if side is Side.USER else self._events.item

    def _appends(self, side: Side, rows: Rows, times: Ints, recheck: bool) -> tuple[Ints, dict[str, Any]]:
        """The keys of a side's touched histories, and the script's arguments for them.

        `recheck` compares every id, as an erased key may have gone to another one.
        """
        if not len(rows):
            self._checking.pop(side, None)
            return rows, dict.fromkeys(_SIDE_ARGUMENTS[side], b"")
        events, own = self._events, self._column(side)
        places, numbers = _grouped(own.number[rows])
        rows, ends = rows[places], np.flatnonzero(np.concatenate([numbers[1:] != numbers[:-1], [True]])) + 1
        numbers = numbers[ends - 1]
        other = (events.item if side is Side.USER else events.user).key[rows]
        codes = self._write.type_codes[events.whole.type[rows]]
        records = pack(side, other, times[places], events.value[rows], codes)
        if len(deletes := np.flatnonzero(events.op[rows] == Op.DELETE)):
            records[deletes] = pack(
                side, ~other[deletes], times[places[deletes]], np.full(len(deletes), time.time())
            )
        fingerprints = own.fingerprints[numbers] ^ hash((self._shard.number, side))
        unchecked = np.flatnonzero(~self._write.checked.holds(fingerprints) | recheck)
        self._checking[side] = fingerprints[unchecked]
        table = np.empty(len(numbers), _ROW)
        table["key"], table["id_size"] = own.distinct_keys[numbers], own.name_sizes[numbers]
        table["id_end"], table["records_end"] = np.cumsum(table["id_size"]), ends * records.itemsize
        ids = b"".join(map(own.names.__getitem__, numbers.tolist()))
        packed = table.tobytes(), ids, unchecked.astype("<u4").tobytes(), records.tobytes()
        return own.distinct_keys[numbers], dict(zip(_SIDE_ARGUMENTS[side], packed, strict=True))

    def _listings(self, rows: Rows, times: Ints) -> dict[str, Any]:
        item, details = self._events.item, self._events.whole.details
        changes = zip(rows.tolist(), times.tolist(), strict=True)
        listings = [catalog.pack(item.name(row), when, details[row]) for row, when in changes]
        return {"listed": item.key[rows].tobytes(), "listings": listings}

    def _merges(self, rows: Rows, times: Ints) -> dict[str, Any]:
        user, into = self._events.user, self._events.whole.into
        changes = zip(rows.tolist(), times.tolist(), strict=True)
        merges = [msgspec.msgpack.encode((when, into[row], user.name(row))) for row, when in changes]
        return {"merged": user.key[rows].tobytes(), "merges": merges, "most_merges": _MOST_MERGES}
