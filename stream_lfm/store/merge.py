"""Folds appended records into the current state of each pair.

The latest timestamp wins, and of equal ones the later record. With implicit feedback, records add
up instead, and a delete clears the total unless the pair has a later event. Folding a folded base
with a tail gives the same result as folding every record, so compaction can happen at any time.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_lfm.maths.jit import inlined, kernel, subroutine

_SUPERSEDED = np.iinfo(np.int64).min

Ints = NDArray[np.int64]


class Entries(NamedTuple):
    """Row r holds the entries indptr[r]:indptr[r + 1]."""

    indptr: Ints
    other: Ints  # key on the other side
    time: Ints
    value: NDArray[np.float64]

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


def merge(
    records: NDArray[Any], bounds: Ints, *, implicit: bool, keep_deletes: bool, by_time: bool
) -> Entries:
    """Fold each row of `bounds`: (base start, base end, tail start, tail end) in `records`."""
    tails = bounds[:, 3] - bounds[:, 2]
    total = int((bounds[:, 1] - bounds[:, 0]).sum() + tails.sum())
    longest = int(tails.max(initial=0))
    indptr = np.zeros(len(bounds) + 1, np.int64)
    other, time, value = np.empty(total, np.int64), np.empty(total, np.int64), np.empty(total, np.float64)
    table = np.empty(
        (16 << longest.bit_length() if longest < 4096 else 2 << longest.bit_length(), 3), np.int64
    )
    spare = np.empty((longest, 3), np.int64)
    _merge(records, bounds, implicit, keep_deletes, by_time, indptr, other, time, value, table, spare)
    size = indptr[-1]
    return Entries(indptr, other[:size], time[:size], value[:size])


@inlined
def _cell(table: Ints, mask: int, other: int) -> int:
    """The cell of a pair: (key, place of its rating, place of its delete), or an empty one."""
    key = other if other >= 0 else ~other
    cell = (key >> 16) & mask
    while table[cell, 0] != key and table[cell, 0] >= 0:
        cell = (cell + 1) & mask
    return cell


@subroutine
def _merge_runs(other: Ints, time: Ints, bits: Ints, low: int, middle: int, high: int, spare: Ints) -> None:
    """Stable merge of two runs by time, from the back, so that an ordered pair costs nothing."""
    if low == middle or middle >= high or time[middle - 1] <= time[middle]:
        return
    for at in range(middle, high):
        spare[at - middle, 0], spare[at - middle, 1], spare[at - middle, 2] = other[at], time[at], bits[at]
    left, right = middle - 1, high - middle - 1
    while right >= 0:
        to = left + right + 1
        if left >= low and time[left] > spare[right, 1]:
            other[to], time[to], bits[to] = other[left], time[left], bits[left]
            left -= 1
        else:
            other[to], time[to], bits[to] = spare[right, 0], spare[right, 1], spare[right, 2]
            right -= 1


@kernel()
def _merge(
    records: NDArray[Any],
    bounds: Ints,
    implicit: bool,
    keep_deletes: bool,
    by_time: bool,
    indptr: Ints,
    other: Ints,
    time: Ints,
    value: NDArray[np.float64],
    table: Ints,
    spare: Ints,
) -> None:
    bits = value.view(np.int64)
    end = 0
    for row in range(len(bounds)):
        start = end
        tail_start, tail_end = bounds[row, 2], bounds[row, 3]
        cells = 1
        while cells < 16 * (tail_end - tail_start) and cells < len(table):  # sparse: most probes miss
            cells *= 2
        mask = cells - 1
        for cell in range(cells):
            table[cell, 0] = -1
        for at in range(tail_start, tail_end):
            key = records[at].other
            cell = _cell(table, mask, key)
            table[cell, 0], table[cell, 1], table[cell, 2] = max(key, ~key), -1, -1

        holes = False
        for at in range(bounds[row, 0], bounds[row, 1]):
            key = records[at].other
            other[end], time[end], value[end] = key, records[at].time, records[at].value
            holes |= key < 0
            cell = _cell(table, mask, key)
            if table[cell, 0] >= 0:
                table[cell, 1 if key >= 0 else 2] = end
            end += 1

        appended = end
        for at in range(tail_start, tail_end):
            key, when, amount = records[at].other, records[at].time, float(records[at].value)
            cell = _cell(table, mask, key)
            rated, deleted = table[cell, 1], table[cell, 2]
            if deleted >= 0 and when < time[deleted]:
                continue
            if rated >= 0 and when < time[rated]:
                if implicit and key >= 0:
                    value[rated] += amount
                if key >= 0 or not implicit:
                    continue
            elif rated >= 0:
                if implicit and key >= 0:
                    amount += value[rated]
                time[rated], table[cell, 1], holes = _SUPERSEDED, -1, True
            if deleted >= 0 and (key < 0 or not implicit):
                time[deleted], table[cell, 2] = _SUPERSEDED, -1
            holes |= key < 0
            other[end], time[end], value[end] = key, when, amount
            table[cell, 1 if key >= 0 else 2] = end
            end += 1

        if holes:
            kept, kept_of_base = start, start
            for at in range(start, end):
                if time[at] != _SUPERSEDED and (keep_deletes or other[at] >= 0):
                    other[kept], time[kept], value[kept] = other[at], time[at], value[at]
                    kept += 1
                    kept_of_base += at < appended
            end, appended = kept, kept_of_base

        if by_time:
            run = 1
            while run < end - appended:
                for low in range(appended, end, 2 * run):
                    _merge_runs(other, time, bits, low, low + run, min(low + 2 * run, end), spare)
                run *= 2
            _merge_runs(other, time, bits, start, appended, end, spare)
        indptr[row + 1] = end
