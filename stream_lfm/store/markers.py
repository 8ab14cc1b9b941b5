"""Markers and watermarks, which decide the time at which an event is stored and whether it is kept out.

A *marker* says up to what time a user was forgotten or an item deleted.

A *watermark* lets a write without a timestamp outrank stored events that were stamped ahead of their
arrival. It is a line that starts at such an event's time and rises at an eighth of the clock's speed, and
the write takes the later of its arrival and the line. So those writes keep their order among themselves,
the clock soon catches up, and a replay of the same records gives the same times.
"""

import struct
import time
from collections import defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_lfm.events.batch import WITHOUT_ITEM, WITHOUT_USER, Op
from stream_lfm.store.hashes import read_fields, remove_unchanged, scan, swap
from stream_lfm.store.layout import Keys, Layout, Shard, distinct, keys_from
from stream_lfm.store.merge import Ints
from stream_lfm.store.servers import Servers

if TYPE_CHECKING:
    from stream_lfm.store.keyed_events import KeyedEvents

SLOWDOWN = 8
FORGOTTEN, DELETED = "forgotten", "deleted"
USER_AHEAD, ITEM_AHEAD, LISTING_AHEAD = "ahead:user", "ahead:item", "ahead:listing"
HASHES = [FORGOTTEN, DELETED, USER_AHEAD, ITEM_AHEAD, LISTING_AHEAD]

_MILLISECOND = 1_000  # the precision of Kafka's times
_ENTRY = struct.Struct("<4q")
# The watermarks that an op without a timestamp must outrank, and those that an op stamped ahead raises.
_READS = defaultdict(
    lambda: [USER_AHEAD], {Op.SET_ITEM: [LISTING_AHEAD], Op.DELETE_ITEM: [ITEM_AHEAD, LISTING_AHEAD]}
)
_RAISED_BY = {
    USER_AHEAD: [Op.RATE, Op.DELETE, Op.MERGE_USERS],
    ITEM_AHEAD: [Op.RATE, Op.DELETE],
    LISTING_AHEAD: [Op.SET_ITEM],
}
_SETS_MARKER = {Op.FORGET_USER: FORGOTTEN, Op.DELETE_ITEM: DELETED}

Rows = NDArray[np.intp]


class Marker(NamedTuple):
    covers: int  # events up to this time
    stored: int
    arrival: int
    arrived_before: int  # one that had no timestamp also covers what arrived before it, however stamped

    @classmethod
    def of(cls, packed: bytes) -> "Marker":
        if len(packed) == _ENTRY.size:
            return cls(*_ENTRY.unpack(packed))
        covers, stored = struct.unpack("<qq", packed)  # as format 1 wrote it
        return cls(covers, stored, min(covers, stored), 0)

    @property
    def intercept(self) -> int:
        """A marker is also a watermark, so that a later write without a timestamp starts a new history."""
        return self.covers + 1 - self.arrival // SLOWDOWN


def subjects(events: "KeyedEvents", rows: Rows, other_users: Keys) -> list[bytes]:
    """For each of HASHES, the keys whose entries matter to these rows."""
    if not (len(rows) or len(other_users)):
        return [b""] * len(HASHES)
    users, items, ops = events.user.key[rows], events.item.key[rows], events.op[rows]
    untimed = ~events.whole.timed[rows]
    wanted = [np.append(users, other_users), items, users[untimed]]
    wanted += items[untimed & (ops == Op.DELETE_ITEM)], items[untimed & (events.user.number[rows] < 0)]
    return [distinct(keys).tobytes() if len(keys) else b"" for keys in wanted]


class Ordering:
    """Gives rows their final times, and drops those that a marker covers.

    `held` is what the shard holds for the rows' `subjects`: a run of key, size and value for each hash.
    """

    def __init__(self, events: "KeyedEvents", rows: Rows, held: Sequence[bytes]) -> None:
        self.rows, self.times = rows, events.time[rows]
        self.markers: dict[str, dict[int, Marker]] = {FORGOTTEN: {}, DELETED: {}}
        self.new_markers: dict[str, dict[int, bytes]] = {FORGOTTEN: {}, DELETED: {}}
        self._events = events
        self._lines: defaultdict[tuple[str, int], list[tuple[int, int]]] = defaultdict(list)
        for name, packed in zip(HASHES, held, strict=True):
            start = 0
            while start < len(packed):
                key, size = struct.unpack_from("<qB", packed, start)
                value, start = packed[start + 9 : start + 9 + size], start + 9 + size
                if name in self.markers:
                    self.markers[name][key] = Marker.of(value)
                else:
                    intercept, _, since, _ = _ENTRY.unpack(value)
                    self._lines[name, key].append((intercept, since))
        if any(held) or not events.is_plain:
            self._order(self._affected())

    def watermarks(self) -> list[bytes]:
        """For each of HASHES, the lines that the rows raise, as the apply script takes them."""
        events, arrival = self._events, self._events.arrival[self.rows]
        if not (self.times > arrival).any():
            return [b""] * len(HASHES)
        # A lead that is only Kafka's rounding matters to nothing but the same millisecond's records.
        batches, latest = events.batch[self.rows], np.zeros(len(events.spans), np.int64)
        np.maximum.at(latest, batches, arrival)
        ahead = self.times > np.minimum(arrival + _MILLISECOND - 1, latest[batches])
        raised = dict.fromkeys(HASHES, b"")
        for name, ops in _RAISED_BY.items():
            chosen = ahead & np.isin(events.op[self.rows], ops)
            keys = (events.user if name == USER_AHEAD else events.item).key[self.rows[chosen]]
            raised[name] = _lines(keys, self.times[chosen], arrival[chosen]).tobytes()
        return list(raised.values())

    def _affected(self) -> Rows:
        """The places of the rows whose user or item has, or is about to get, a marker or a watermark."""
        events, rows = self._events, self.rows
        users, items, ops = events.user.key[rows], events.item.key[rows], events.op[rows]
        untimed, ahead = ~events.whole.timed[rows], self.times > events.arrival[rows]
        of_item = events.user.number[rows] < 0
        known_users = [*self.markers[FORGOTTEN], *(key for name, key in self._lines if name == USER_AHEAD)]
        known_items = [*self.markers[DELETED], *(key for name, key in self._lines if name != USER_AHEAD)]
        sets_item = (ops == Op.DELETE_ITEM) | (of_item & ahead)
        by_item = np.isin(items, np.append(np.array(known_items, np.int64), items[sets_item]))
        sets_user = (ops == Op.FORGET_USER) | by_item | ahead & np.isin(users, users[untimed])
        by_user = np.isin(users, np.append(np.array(known_users, np.int64), users[sets_user]))
        return np.flatnonzero(by_item | by_user & ~of_item)

    def _order(self, places: Rows) -> None:
        events, rows = self._events, self.rows[places]
        columns = events.op, events.user.key, events.item.key, events.time, events.arrival, events.whole.timed
        kept = np.ones(len(self.rows), np.bool_)
        for place, *row in zip(places.tolist(), *(column[rows].tolist() for column in columns), strict=True):
            when = self._final_time(*row)
            kept[place], self.times[place] = when is not None, when or 0
        self.rows, self.times = self.rows[kept], self.times[kept]

    def _final_time(self, op: Op, user: int, item: int, when: int, arrival: int, timed: bool) -> int | None:
        """None if the event is kept out."""
        keys = {FORGOTTEN: user, USER_AHEAD: user, DELETED: item, ITEM_AHEAD: item, LISTING_AHEAD: item}
        names = [FORGOTTEN] * (op not in WITHOUT_USER) + [DELETED] * (
            op not in (*WITHOUT_ITEM, Op.IMPRESSION)
        )
        markers = [marker for name in names if (marker := self.markers[name].get(keys[name]))]
        if not timed:
            lines = [(marker.intercept, marker.arrival) for marker in markers]
            for name in _READS[op]:
                lines += next(
                    ([line] for line in self._lines[name, keys[name]][::-1] if line[1] <= arrival), []
                )
            when = max(
                [when, *(intercept + arrival // SLOWDOWN for intercept, since in lines if since <= arrival)]
            )
        if any(when <= marker.covers for marker in markers):
            return None
        arrived_before = max((marker.arrived_before for marker in markers), default=0)
        if name := _SETS_MARKER.get(op, ""):
            arrived_before = arrived_before if timed else max(arrived_before, arrival)
            self.markers[name][keys[name]] = Marker(when, 0, arrival, arrived_before)
            self.new_markers[name][keys[name]] = _ENTRY.pack(keys[name], when, arrival, arrived_before)
        elif arrival < arrived_before:
            return None
        elif when > arrival:
            for name, ops in _RAISED_BY.items():
                lines, intercept = self._lines[name, keys[name]], when - arrival // SLOWDOWN
                if op in ops and (not lines or intercept > lines[-1][0]):
                    lines.append((intercept, arrival))
        return when


def _lines(keys: Keys, times: Ints, arrivals: Ints) -> Ints:
    """For each key: itself, the highest intercept, the first arrival, and how far back the line may reach."""
    order = np.argsort(keys)
    keys, times, arrivals = keys[order], times[order], arrivals[order]
    starts = np.flatnonzero(np.diff(keys, prepend=-1))
    intercepts = np.maximum.reduceat(times - arrivals // SLOWDOWN, starts)
    earliest = np.maximum.reduceat(2 * arrivals - times, starts)
    return np.stack([keys[starts], intercepts, np.minimum.reduceat(arrivals, starts), earliest], axis=1)


class Markers:
    # What a backup copies from each shard besides its events.
    TABLES = (FORGOTTEN, DELETED, USER_AHEAD, LISTING_AHEAD, "merged", "moved")

    def __init__(self, servers: Servers, layout: Layout) -> None:
        self._servers = servers
        self._layout = layout

    def forgotten(self, users: Keys) -> dict[int, Marker]:
        stored = read_fields(self._servers, self._layout, FORGOTTEN, users)
        return {key: Marker.of(value) for key, value in zip(users.tolist(), stored, strict=True) if value}

    def expire(self, memory: float) -> None:
        """Drop what was stored more than `memory` seconds ago, once the clock has passed it."""
        now = time.time_ns() // 1000

        def has_expired(name: str, value: bytes) -> bool:
            first, stored = struct.unpack_from("<qq", value)
            reach = first if name in (FORGOTTEN, DELETED) else first + now // SLOWDOWN
            return stored <= now - memory * 1e6 and reach < now

        for shard in self._layout.shards:
            for name in HASHES:
                for piece in scan(self._servers, shard, name):
                    expired = {field: value for field, value in piece.items() if has_expired(name, value)}
                    remove_unchanged(self._servers, shard, name, expired)

    def add_watermarks(self, shard: Shard, name: str, keys: Keys, times: Ints) -> None:
        """For events that were stored without them."""
        now = time.time_ns() // 1000
        lines = _lines(keys[times > now], times[times > now], np.full((times > now).sum(), now)).tolist()
        new = {
            struct.pack("<q", key): (b"", _ENTRY.pack(intercept, now, now, 0)) for key, intercept, *_ in lines
        }
        swap(self._servers, shard, name, new)

    def restore(self, name: str, fields: list[bytes], values: list[bytes]) -> None:
        """Write entries of one of TABLES, from any number of shards. A resumed restore changes none."""
        everywhere = [(shard, np.arange(len(fields))) for shard in self._layout.shards]
        homes = everywhere if name == DELETED else list(self._layout.split(keys_from(fields)))
        for target in [name, "moving"] if name == "merged" else [name]:  # a merge may have been under way
            self._servers.run(
                shard.call("HSETNX", target, fields[at], values[at])
                for shard, places in homes
                for at in places
            )

    def restore_event_ids(self, ids: list[bytes], expiries: list[bytes]) -> None:
        homes = self._layout.split(keys_from([one[:8] for one in ids]))
        self._servers.run(
            shard.call("ZADD", "seen", expiries[at], ids[at]) for shard, places in homes for at in places
        )
