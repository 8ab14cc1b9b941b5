"""Writes events, each exactly once: one script call for each shard's slice of a batch."""

import secrets
import struct
import time
from collections.abc import Callable, Sequence
from functools import partial
from hashlib import blake2b
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_lfm.errors import GapError
from stream_lfm.events.batch import EventBatch, Op, Reject
from stream_lfm.store import catalog, rejects
from stream_lfm.store.layout import Layout, Shard, Side, distinct, fields_of, key_of, keys_of, shard_numbers
from stream_lfm.store.segments import cut, pack
from stream_lfm.store.servers import Call, Servers, Started, section

_SLOT_BITS = 22  # 16 MiB, once used

Prints = NDArray[np.int64]


def prints_of(names: list[bytes]) -> Prints:
    """Hashes that owe nothing to the ids' keys, so two ids with one key still differ."""
    return np.fromiter(map(hash, names), np.int64, len(names))


def placed(prints: Prints, place: int) -> Prints:
    """Other prints for each place, such as one side of one shard."""
    return prints ^ hash(b"%d" % place)


class CheckedIds:
    """A newer print pushes an older one out of its slot, which only costs a comparison."""

    def __init__(self) -> None:
        self._tags = np.zeros(1 << _SLOT_BITS, np.int32)

    def holds(self, prints: Prints) -> NDArray[np.bool_]:
        return self._tags[prints & (len(self._tags) - 1)] == prints >> 32

    def add(self, prints: Prints) -> None:
        self._tags[prints & (len(self._tags) - 1)] = prints >> 32


_NEVER = np.iinfo(np.int64).min
EVENT_ID_BYTES = 16
_TOKEN_BYTES = 12
_TOKEN_SECONDS = 300  # far longer than a client keeps re-sending
_PACKED_ID = np.dtype([("key", "<i8"), ("end", "<u4"), ("size", "<u4")])  # its name's place among all
_SCRIPT_KEYS = (
    *("state", "positions", "seen", "forgotten", "erasing", "writers", "rejects", "catalog", "backup"),
    *("names:user", "names:item"),
)


class Column:
    """One side of the events: distinct ids, and each event's number among them (-1 for none)."""

    def __init__(self, ids: list[str], numbers: NDArray[np.int32]) -> None:
        self.number = numbers
        self.names = [name.encode() for name in ids]
        self.distinct_keys = keys_of(self.names)
        self.prints = prints_of(self.names)
        self.name_sizes = np.fromiter(map(len, self.names), np.int64, len(ids))
        self.key = np.append(self.distinct_keys, 0)[numbers]

    def name(self, row: int) -> bytes:
        return self.names[self.number[row]]


class KeyedEvents:
    """Several batches as one set of columns, with ids turned into keys.

    At most one batch per source. Writing them again, after any error, adds nothing twice.
    """

    def __init__(self, batches: Sequence[EventBatch]) -> None:
        whole = batches[0] if len(batches) == 1 else EventBatch.join(list(batches))
        self.spans = [batch.span for batch in batches]
        self.user = Column(whole.user_ids, whole.user)
        self.item = Column(whole.item_ids, whole.item)
        self.op, self.value, self.time, self.position = whole.op, whole.value, whole.time, whole.position
        self.details = whole.details
        self.batch = np.repeat(np.arange(len(batches)), [len(batch) for batch in batches])
        self.subject = np.where(self.op == Op.SET_ITEM, self.item.key, self.user.key)
        self._homes: dict[int, NDArray[np.int64]] = {}
        self.token = secrets.token_bytes(_TOKEN_BYTES) if None in self.spans else b""
        self.ids = {row: self._id(row, text) for row, text in whole.event_ids.items()}
        # Each with its batch, and the key that gives it a shard.
        self.rejects = [
            (number, key_of(reject.user) if reject.user else reject.position, reject)
            for number, batch in enumerate(batches)
            for reject in batch.rejects
        ]

    def homes(self, shard_count: int) -> NDArray[np.int64]:
        """Each event's shard."""
        if shard_count not in self._homes:
            self._homes[shard_count] = shard_numbers(self.subject, shard_count)
        return self._homes[shard_count]

    def _id(self, row: int, event_id: str) -> bytes:
        """Scoped to the pair, so an order number shared by several lines loses none of them."""
        pair = struct.pack("<bqq", self.op[row], self.user.key[row], self.item.key[row])
        bucket = struct.pack("<q", self.subject[row])[:2]  # lets a restore find its new shard
        return bucket + blake2b(pair + event_id.encode(), digest_size=EVENT_ID_BYTES - len(bucket)).digest()


class Slice:
    """One shard's events, narrowed each time the shard says that some must not be applied."""

    def __init__(self, events: KeyedEvents, shard: Shard, shard_count: int, checked: CheckedIds) -> None:
        self.shard = shard
        self._checked = checked
        self._checking: dict[Side, Prints] = {}
        self._events = events
        self._shard_count = shard_count
        self._rows = np.flatnonzero(events.homes(shard_count) == shard.number)
        homes = shard_numbers(np.array([key for _, key, _ in events.rejects], np.int64), shard_count)
        self.rejects = [events.rejects[at] for at in np.flatnonzero(homes == shard.number).tolist()]
        self.starts = {number: span.start for number, span in enumerate(events.spans) if span}
        self._markers = b""
        self.sent = self._rows

    @property
    def needed(self) -> bool:
        return bool(len(self._rows) or self.rejects or self.starts)

    def skip_before(self, batch: int, position: int, among: tuple[int, int] | None = None) -> None:
        """Drop a batch's events before a position; `among` limits that to shard (number, of so many)."""
        events, rows = self._events, self._rows

        def applied(batches: Any, positions: Any, keys: Any) -> Any:
            inside = shard_numbers(keys, among[1]) == among[0] if among else True
            return (batches == batch) & (positions < position) & inside

        self._rows = rows[~applied(events.batch[rows], events.position[rows], events.subject[rows])]
        self.rejects = [entry for entry in self.rejects if not applied(entry[0], entry[2].position, entry[1])]

    def skip_repeats(self, ids: list[bytes]) -> None:
        repeats = set(ids)
        self._rows = self._rows[[self._events.ids.get(row) not in repeats for row in self._rows.tolist()]]

    def learn_markers(self, markers: bytes) -> None:
        self._markers = markers

    def reject_collision(self, side: Side, name: bytes) -> None:
        events = self._events
        column = events.user if side is Side.USER else events.item
        colliding = column.number[self._rows] == column.names.index(name)
        reason = f"{side.value} id {name.decode()!r} has the same hash as another id; give it a different one"
        for row in self._rows[colliding].tolist():
            user = events.user.name(row).decode() if events.user.number[row] >= 0 else None
            reject = Reject(
                int(events.position[row]), "id_collision", reason, b"", int(events.time[row]), user
            )
            self.rejects.append((int(events.batch[row]), int(events.subject[row]), reject))
        self._rows = self._rows[~colliding]

    def note_accepted(self) -> None:
        for prints in self._checking.values():
            self._checked.add(prints)

    def call(self, writer: str, event_id_memory: float) -> Call:
        events = self._events
        subjects = np.append(
            events.subject[self._rows], np.array([key for _, key, _ in self.rejects], np.int64)
        )
        forgotten_until = dict(np.frombuffer(self._markers, "<i8").reshape(-1, 2).tolist())
        rows, ids = self._first_of_each_id(self._after_forgetting(forgotten_until))
        self.sent, self._checking = rows, {}
        ops = events.op[rows]
        rated = rows[(ops == Op.RATE) | (ops == Op.DELETE)]
        user_keys, user_arguments = self._appends(Side.USER, events.user, events.item, rated)
        item_keys, item_arguments = self._appends(Side.ITEM, events.item, events.user, rated)
        forgets = rows[ops == Op.FORGET_USER]
        details = [
            field
            for row in rows[ops == Op.SET_ITEM].tolist()
            for field in catalog.encode(
                events.item.key[row],
                events.item.name(row),
                events.time[row],
                events.details[row],
            )
        ]
        spans = [
            (span, self.starts[number])
            for number, span in enumerate(events.spans)
            if span and number in self.starts
        ]
        kept_rejects = [
            rejects.encode(span.source if (span := events.spans[batch]) else "direct", reject)
            for batch, key, reject in self.rejects
            if reject.time > forgotten_until.get(key, _NEVER)
        ]
        return self.shard.script(
            "apply",
            _SCRIPT_KEYS,
            *(writer, events.token, _TOKEN_SECONDS, event_id_memory),
            *(len(rows), int(events.time[rated].max()) if len(rated) else ""),
            *(len(kept_rejects), rejects.BYTE_LIMIT // self._shard_count),
            *section([span.source for span, _ in spans]),
            *section([start for _, start in spans]),
            *section([int(span.end) for span, _ in spans]),
            *section(ids),
            *(distinct(subjects).tobytes(), self._markers),
            *user_arguments,
            *item_arguments,
            *section(fields_of(events.user.key[forgets])),
            *section([struct.pack("<q", events.time[row]) + events.user.name(row) for row in forgets]),
            *section([field for field, _ in details]),
            *section([value for _, value in details]),
            *section(kept_rejects),
            rows=user_keys + item_keys,
        )

    def _after_forgetting(self, forgotten_until: dict[int, int]) -> NDArray[np.intp]:
        events, rows = self._events, self._rows
        if not forgotten_until:
            return rows
        until = np.array(
            [forgotten_until.get(key, _NEVER) for key in events.subject[rows].tolist()], np.int64
        )
        return rows[(events.time[rows] > until) | (events.op[rows] == Op.SET_ITEM)]

    def _first_of_each_id(self, rows: NDArray[np.intp]) -> tuple[NDArray[np.intp], list[bytes]]:
        ids = self._events.ids
        if not ids:
            return rows, []
        first: dict[bytes, int] = {}
        kept = [row for row in rows.tolist() if row not in ids or first.setdefault(ids[row], row) == row]
        return np.array(kept, np.intp), list(first)

    def _appends(
        self, side: Side, own: Column, other: Column, rows: NDArray[np.intp]
    ) -> tuple[list[bytes], tuple[Any, ...]]:
        """The tail keys of a side's touched rows, and the script's sections for them."""
        if not len(rows):
            return [], (b"", b"", b"", 0)
        events = self._events
        # Sorting number and place as one value is stable, and quicker than a stable argsort.
        ordered = np.sort(own.number[rows].astype(np.int64) << 32 | rows)
        rows, numbers = ordered & 0xFFFFFFFF, ordered >> 32
        indptr = np.flatnonzero(np.concatenate([[True], numbers[1:] != numbers[:-1], [True]]))
        numbers = numbers[indptr[:-1]]
        records = pack(side, other.key[rows], events.time[rows], events.value[rows])
        deletes = np.flatnonzero(events.op[rows] == Op.DELETE)
        if len(deletes):
            records["other"][deletes] = ~records["other"][deletes]
            records["value"][deletes] = time.time()
        keys = own.distinct_keys[numbers]
        prints = placed(own.prints[numbers], 2 * self.shard.number + (side is Side.ITEM))
        # A forgotten user's key may have gone to another id.
        unchecked = np.flatnonzero(~self._checked.holds(prints) | bool(self._markers))
        self._checking[side] = prints[unchecked]
        ids = np.empty(len(keys), _PACKED_ID)
        ids["key"], ids["size"] = keys, own.name_sizes[numbers]
        ids["end"] = np.cumsum(ids["size"])
        names = b"".join(map(own.names.__getitem__, numbers.tolist()))
        arguments = (ids.tobytes(), names, unchecked.astype("<u4").tobytes(), *section(cut(records, indptr)))
        return self.shard.history_keys(side, keys, "t"), arguments


# For each source, the positions of the shards of a restored backup, where those were not level.
RestoreOffsets = dict[str, list[list[int]]]


class Written(NamedTuple):
    rows: NDArray[np.intp]  # the events that were new to the store
    rejects: list[Reject]  # likewise


class EventWriter:
    def __init__(
        self, servers: Servers, layout: Layout, event_id_memory: float, floors: RestoreOffsets
    ) -> None:
        self._servers = servers
        self._layout = layout
        self._event_id_memory = event_id_memory
        self._checked = CheckedIds()
        self.floors = floors

    def write(self, events: KeyedEvents, writer: str) -> Written:
        return self.start_writing(events, writer)()

    def start_writing(self, events: KeyedEvents, writer: str) -> Callable[[], Written]:
        """Send the events, and give the function that completes the write."""
        slices = [
            Slice(events, shard, len(self._layout.shards), self._checked) for shard in self._layout.shards
        ]
        for batch, span in enumerate(events.spans):
            for positions in self.floors.get(span.source, []) if span else []:
                for number, position in enumerate(positions):
                    for piece in slices if span and position > span.start else []:
                        piece.skip_before(batch, position, among=(number, len(positions)))
        return partial(self._complete, events, writer, *self._send(slices, writer))

    def _send(self, slices: list[Slice], writer: str) -> tuple[list[Slice], Started]:
        needed = [piece for piece in slices if piece.needed]
        return needed, self._servers.start(piece.call(writer, self._event_id_memory) for piece in needed)

    def _complete(self, events: KeyedEvents, writer: str, slices: list[Slice], started: Started) -> Written:
        rows, rejects = [np.empty(0, np.intp)], []
        while slices:
            refused = []
            for piece, (verdict, *facts) in zip(slices, started.replies(), strict=True):
                if verdict == b"applied":
                    rows.append(piece.sent)
                    piece.note_accepted()
                    rejects += [reject for _, _, reject in piece.rejects]
                else:
                    _narrow(piece, events, verdict, facts)
                    refused.append(piece)
            slices, started = self._send(refused, writer)
        return Written(np.concatenate(rows), rejects)


def _narrow(piece: Slice, events: KeyedEvents, verdict: bytes, facts: list[Any]) -> None:
    if verdict == b"repeats":
        piece.skip_repeats(facts[0])
    elif verdict == b"forgotten":
        piece.learn_markers(facts[0])
    elif verdict == b"collision":
        piece.reject_collision(Side(facts[0].decode()), facts[1])
    else:
        for (batch, start), stored in zip(list(piece.starts.items()), facts[0], strict=True):
            span, position = events.spans[batch], int(stored or 0)
            assert span is not None
            if position < start:
                raise GapError(
                    f"{span.source}: shard {piece.shard.number} has applied up to {position}, "
                    f"but the batch starts at {start}"
                )
            piece.skip_before(batch, position)
            piece.starts[batch] = position
            if position >= span.end:
                del piece.starts[batch]
