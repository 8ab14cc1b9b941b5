"""The merge rule: which of a history's records count, and what they add up to for each pair.

Records are ordered by time, and equal times by arrival. A rating or a delete replaces the pair's earlier
records. An implicit event replaces nothing, so a late delete removes exactly the events before it. Merging
some records first and the rest later gives the same result, so compaction can happen at any time.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_lfm.maths.jit import inlined, kernel, subroutine
from stream_lfm.store.layout import MOST_TYPES, TIME_MASK, TYPE_SHIFT, Side, pack

Ints = NDArray[np.int64]
Floats = NDArray[np.float64]

_SPREAD = 0x2545F4914F6CDD1D  # keys may be small row numbers, so they are hashed again
_PURCHASE, _RETURN = 1, 2
_UNTYPED = (1).to_bytes(8, "little")  # the one mask that all ratings share


class Entries(NamedTuple):
    """One entry for each pair. Row r holds the entries indptr[r]:indptr[r + 1]."""

    indptr: Ints
    other: Ints  # key on the other side
    time: Ints  # of the pair's latest event
    value: Floats  # the rating, or the implicit total under today's weights
    types: Ints  # bit c is set if the pair has an event of type code c

    @property
    def counts(self) -> Ints:
        return np.diff(self.indptr)

    @property
    def latest(self) -> Ints:
        """The time of each row's last entry; meaningless for an empty row."""
        return self.time[self.indptr[1:] - 1] if len(self.time) else np.zeros_like(self.counts)

    def repeat(self, per_row: NDArray[Any]) -> NDArray[Any]:
        """Each entry's value of a per-row array."""
        return np.repeat(per_row, self.counts)


class SingleEvents(NamedTuple):
    """The events that count, oldest first. Row r holds the events indptr[r]:indptr[r + 1]."""

    indptr: Ints
    other: Ints
    time: Ints
    type: Ints  # code; 0 is untyped
    value: Floats  # the rating or quantity
    weight: Floats  # the value times today's weight of its type


class MergeRule:
    """`weights` holds the weight of each type code, starting with the 1 of untyped events.

    The type of the highest weight counts as the purchase, and a type that takes away at least half as much
    as a return. Once as many are returned as were bought, the views and carts before count for nothing.
    """

    def __init__(self, implicit: bool, weights: Sequence[float] = (1.0,)) -> None:
        self.implicit = implicit
        self.weights = np.ones(MOST_TYPES + 1)
        self.weights[: len(weights)] = weights
        self._roles = np.zeros(len(self.weights), np.int64)
        if (highest := max(weights[1:], default=0)) > 0:
            typed = self.weights[1 : len(weights)]
            self._roles[1 : len(weights)] = _PURCHASE * (typed == highest) + _RETURN * (typed <= -highest / 2)

    def survivors(
        self, records: NDArray[Any], bounds: Ints, *, keep_deletes: bool, by_time: bool
    ) -> tuple[Ints, Ints]:
        """The indptr and the places of the records that count.

        A row of `bounds` is a start, a middle and an end. The records before the middle are merged already.
        """
        sizes = bounds[:, 2] - bounds[:, 0]
        indptr, places = np.zeros(len(bounds) + 1, np.int64), np.empty(sizes.sum(), np.int64)
        longest = int(sizes.max(initial=0))
        spare = np.empty(longest, np.int64)
        _survivors(
            records, bounds, self.implicit, keep_deletes, by_time, indptr, places, _table(longest), spare
        )
        return indptr, places[: indptr[-1]]

    def entries(self, records: NDArray[Any], indptr: Ints, places: Ints) -> Entries:
        """The pairs of these survivors, each at the place of its last one."""
        other, time, value = np.empty_like(places), np.empty_like(places), np.empty(len(places))
        if not self.implicit:
            _gather(records, places, other, time, value)
            return Entries(
                indptr, other, time, value, np.ndarray(len(places), np.int64, _UNTYPED, strides=(0,))
            )
        types = np.empty_like(places)
        longest, merged = int((indptr[1:] - indptr[:-1]).max(initial=0)), np.zeros_like(indptr)
        scratch = _table(longest), np.empty((longest, 4))
        _add_up(
            records, indptr, places, self.weights, self._roles, merged, other, time, value, types, *scratch
        )
        size = merged[-1]
        return Entries(merged, other[:size], time[:size], value[:size], types[:size])

    def events(self, records: NDArray[Any], indptr: Ints, places: Ints) -> SingleEvents:
        chosen = records[places]
        other, stamp, value = (np.ascontiguousarray(chosen[name]) for name in ("other", "time", "value"))
        codes = stamp >> TYPE_SHIFT & MOST_TYPES
        return SingleEvents(indptr, other, stamp & TIME_MASK, codes, value, self.weigh(codes, value))

    def weigh(self, codes: Ints, values: Floats) -> Floats:
        """A return takes away whether its quantity is written as 2 or as -2."""
        weights = self.weights[codes]
        return weights * np.where(weights < 0, np.abs(values), values)

    def merge_rows(
        self, indptr: Ints, other: Ints, time: Ints, value: Floats, codes: Ints | None = None
    ) -> Entries:
        """The entries of rows of events in order of arrival. `~other` is a delete."""
        records = pack(Side.USER, other, time, value, 0 if codes is None else codes)
        records.flags.writeable = False  # as when read from Redis, so the same compiled code serves
        bounds = np.stack([indptr[:-1], indptr[:-1], indptr[1:]], axis=1).astype(np.int64)
        return self.entries(records, *self.survivors(records, bounds, keep_deletes=False, by_time=True))


def _table(longest: int) -> Ints:
    """Room for a hash table of one row's pairs."""
    return np.empty((max(2 << longest.bit_length(), min(16 << longest.bit_length(), 1 << 16)), 2), np.int64)


@inlined
def _clear(table: Ints, wanted: int) -> int:
    """Empty about this many cells, and give their mask."""
    cells = 1
    while cells < wanted and cells < len(table):
        cells *= 2
    for cell in range(cells):
        table[cell, 0] = -1
    return cells - 1


@inlined
def _cell(table: Ints, mask: int, key: int) -> int:
    """The cell that holds a key, or the empty one where it belongs."""
    cell = (key * _SPREAD >> 32) & mask
    while table[cell, 0] != key and table[cell, 0] >= 0:
        cell = (cell + 1) & mask
    return cell


@inlined
def _time(records: NDArray[Any], at: int) -> int:
    return records[at].time & TIME_MASK


@subroutine
def _merge_runs(records: NDArray[Any], places: Ints, low: int, middle: int, high: int, spare: Ints) -> None:
    """Stable merge of two runs by time, from the back, so that an ordered pair costs nothing."""
    if (
        low == middle
        or middle >= high
        or _time(records, places[middle - 1]) <= _time(records, places[middle])
    ):
        return
    for at in range(middle, high):
        spare[at - middle] = places[at]
    left, right = middle - 1, high - middle - 1
    while right >= 0:
        if left >= low and _time(records, places[left]) > _time(records, spare[right]):
            places[left + right + 1] = places[left]
            left -= 1
        else:
            places[left + right + 1] = spare[right]
            right -= 1


@kernel()
def _survivors(
    records: NDArray[Any],
    bounds: Ints,
    implicit: bool,
    keep_deletes: bool,
    by_time: bool,
    indptr: Ints,
    places: Ints,
    table: Ints,
    spare: Ints,
) -> None:
    size = 0
    for row in range(len(bounds)):
        start, middle, end = bounds[row, 0], bounds[row, 1], bounds[row, 2]
        # Merged ratings are one to a pair, so only the rest need a cell.
        first, replacing = (start, 0) if implicit else (middle, end - middle)
        if implicit:
            for at in range(start, end):
                replacing += records[at].other < 0
        mask = _clear(table, 16 * replacing)  # sparse: most probes miss
        for at in range(first, end if replacing else first):
            key = records[at].other
            if key < 0 or not implicit:
                cell = _cell(table, mask, max(key, ~key))
                if table[cell, 0] < 0 or _time(records, at) >= _time(records, table[cell, 1]):
                    table[cell, 0], table[cell, 1] = max(key, ~key), at

        row_start = size
        for at in range(start, end):
            key = records[at].other
            cell = _cell(table, mask, max(key, ~key))
            if table[cell, 0] >= 0:
                latest = table[cell, 1]
                lead = _time(records, at) - _time(records, latest)
                if lead < 0 or (lead == 0 and at < latest):
                    continue
                if not implicit:
                    table[cell, 1] = at
            if key >= 0 or keep_deletes:
                places[size] = at
                size += 1

        if by_time:
            unsorted, run = size, 1
            while unsorted > row_start and places[unsorted - 1] >= middle:
                unsorted -= 1
            while run < size - unsorted:
                for low in range(unsorted, size, 2 * run):
                    _merge_runs(records, places, low, low + run, min(low + 2 * run, size), spare)
                run *= 2
            _merge_runs(records, places, row_start, unsorted, size, spare)
        indptr[row + 1] = size


@kernel()
def _gather(records: NDArray[Any], places: Ints, other: Ints, time: Ints, value: Floats) -> None:
    for to in range(len(places)):
        at = places[to]
        other[to], time[to], value[to] = records[at].other, _time(records, at), records[at].value


@kernel()
def _add_up(
    records: NDArray[Any],
    indptr: Ints,
    places: Ints,
    weights: Floats,
    roles: Ints,
    merged: Ints,
    other: Ints,
    time: Ints,
    value: Floats,
    types: Ints,
    table: Ints,
    trades: Floats,
) -> None:
    """Each event takes over the entry of its pair's previous one, which leaves a hole with no types."""
    amount, bought, returned, price = 0, 1, 2, 3  # columns of `trades`, which has a row for a traded entry
    traded = 0
    for code in range(len(roles)):
        traded |= (roles[code] > 0) << code
    size = 0
    for row in range(len(indptr) - 1):
        start, count = size, indptr[row + 1] - indptr[row]
        mask, needs_pass = _clear(table, 4 * count), False
        for number in range(count):
            record, to = records[places[indptr[row] + number]], start + number
            code, quantity = record.time >> TYPE_SHIFT & MOST_TYPES, float(record.value)
            weighted = weights[code] * (abs(quantity) if weights[code] < 0 else quantity)
            other[to], time[to], value[to], types[to] = (
                record.other,
                record.time & TIME_MASK,
                weighted,
                1 << code,
            )
            if roles[code]:
                buys, needs_pass = roles[code] == _PURCHASE and quantity > 0, True
                trades[number, amount], trades[number, price] = weighted, weights[code] * buys
                trades[number, bought], trades[number, returned] = quantity * buys, abs(quantity) * (not buys)
            cell = _cell(table, mask, record.other)
            if table[cell, 0] >= 0:
                previous, needs_pass = table[cell, 1], True
                at = start + previous
                if types[at] & traded:
                    for column in range(4):
                        mine, earlier = (
                            trades[number, column] if roles[code] else 0.0,
                            trades[previous, column],
                        )
                        trades[number, column] = max(mine, earlier) if column == price else mine + earlier
                time[to], value[to] = max(time[to], time[at]), value[at] + weighted
                types[to], types[at] = types[to] | types[at], 0
            table[cell, 0], table[cell, 1] = record.other, number

        size += 0 if needs_pass else count
        for number in range(count if needs_pass else 0):
            at = start + number
            if types[at] & traded and trades[number, bought] > 0 and trades[number, returned] > 0:
                kept = (trades[number, bought] - trades[number, returned]) * trades[number, price]
                value[at] = max(value[at], kept) if kept > 0 else min(trades[number, amount], 0.0)
            other[size], time[size], value[size], types[size] = other[at], time[at], value[at], types[at]
            size += types[at] != 0
        merged[row + 1] = size
