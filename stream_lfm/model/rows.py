"""Histories of several rows of one side, in compressed sparse form."""

from typing import NamedTuple

import numpy as np
from numba import float32, int32, int64
from numpy.typing import NDArray

from stream_lfm.maths.jit import kernel, reads
from stream_lfm.maths.parallel import run_chunks, split_evenly
from stream_lfm.maths.solve import Floats


class Rows(NamedTuple):
    """Row r holds the entries indptr[r]:indptr[r + 1], one per pair. A user's entries are oldest first."""

    indptr: NDArray[np.int64]
    other: NDArray[np.int32]  # row number on the other side
    value: NDArray[np.float32]  # the rating as given, or the pair's implicit total
    time: NDArray[np.int64]  # microseconds since 1970 of the pair's latest event


Numbers = NDArray[np.integer]

NEVER = np.iinfo(np.int64).max  # a time later than any entry's
_SCATTER_NS = 10


def offsets(counts: NDArray[np.integer] | NDArray[np.bool_]) -> NDArray[np.int64]:
    return np.concatenate(([0], np.cumsum(counts, dtype=np.int64)))


def owners(rows: Rows) -> NDArray[np.int32]:
    """The row that each entry belongs to."""
    return np.arange(len(rows.indptr) - 1, dtype=np.int32).repeat(np.diff(rows.indptr))


def take_rows(rows: Rows, numbers: NDArray[np.integer]) -> Rows:
    counts = rows.indptr[numbers + 1] - rows.indptr[numbers]
    indptr = offsets(counts)
    entries = (rows.indptr[numbers] - indptr[:-1]).repeat(counts) + np.arange(indptr[-1])
    return Rows(indptr, rows.other[entries], rows.value[entries], rows.time[entries])


def keep_entries(rows: Rows, kept: NDArray[np.bool_]) -> Rows:
    return Rows(offsets(kept)[rows.indptr], rows.other[kept], rows.value[kept], rows.time[kept])


def history_of(rows: Rows, row: int) -> tuple[NDArray[np.int32], Floats, NDArray[np.int64]]:
    entries = slice(rows.indptr[row], rows.indptr[row + 1])
    return rows.other[entries], rows.value[entries], rows.time[entries]


def other_counts(rows: Rows, other_count: int) -> NDArray[np.int64]:
    """How many entries name each row of the other side."""
    counts = np.zeros(other_count, np.int64)
    _count(np.ascontiguousarray(rows.other), counts)
    return counts


def transpose(rows: Rows, other_count: int) -> Rows:
    """The same entries as rows of the other side; a counting sort, in which each thread has some rows."""
    indptr, other, value, time = map(np.ascontiguousarray, rows)
    shares = np.array(split_evenly(len(other), _SCATTER_NS)[1:-1], np.int64)
    bounds = [0, *np.searchsorted(indptr, shares).tolist(), len(indptr) - 1]
    parts, counts = range(len(bounds)), np.zeros((len(bounds) - 1, other_count), np.int64)

    def count(part: int, following: int) -> bool:
        return _count(other[indptr[bounds[part]] : indptr[bounds[following]]], counts[part])

    if not all(run_chunks(count, parts)):
        raise IndexError(f"an entry names a row outside the {other_count} of the other side")
    turned = Rows(offsets(counts.sum(axis=0)), *map(np.empty_like, (other, value, time)))
    places = turned.indptr[:-1] + counts.cumsum(axis=0) - counts

    def scatter(part: int, following: int) -> None:
        _scatter(indptr, other, value, time, bounds[part], bounds[following], places[part], *turned[1:])

    run_chunks(scatter, parts)
    return turned


@kernel((reads(int32), int64[::1]))
def _count(other: NDArray[np.int32], counts: NDArray[np.int64]) -> bool:
    for entry in range(len(other)):
        if not 0 <= other[entry] < len(counts):
            return False
        counts[other[entry]] += 1
    return True


_ROWS = reads(int64), reads(int32), reads(float32), reads(int64)


@kernel((*_ROWS, int64, int64, int64[::1], int32[::1], float32[::1], int64[::1]))
def _scatter(
    indptr: NDArray[np.int64],
    other: NDArray[np.int32],
    value: Floats,
    time: NDArray[np.int64],
    start: int,
    stop: int,
    next_places: NDArray[np.int64],
    new_other: NDArray[np.int32],
    new_value: Floats,
    new_time: NDArray[np.int64],
) -> None:
    for row in range(start, stop):
        for entry in range(indptr[row], indptr[row + 1]):
            place = next_places[other[entry]]
            next_places[other[entry]] = place + 1
            new_other[place], new_value[place], new_time[place] = row, value[entry], time[entry]
