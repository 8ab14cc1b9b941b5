"""Histories regrouped or cut down."""

import numpy as np
from numba import float32, int32, int64
from numpy.typing import NDArray

from stream_lfm.maths.jit import kernel, reads
from stream_lfm.maths.solve import Floats
from stream_lfm.model.rows import Rows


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


def transpose(rows: Rows, other_count: int) -> Rows:
    """The same entries as rows of the other side."""
    indptr, other, value, time = map(np.ascontiguousarray, rows)
    if len(other) and not 0 <= other.min() <= other.max() < other_count:
        raise IndexError(f"an entry names a row outside the {other_count} of the other side")
    turned = Rows(np.zeros(other_count + 1, np.int64), *map(np.empty_like, (other, value, time)))
    _scatter(indptr, other, value, time, *turned)
    return turned


@kernel(
    (
        reads(int64),
        reads(int32),
        reads(float32),
        reads(int64),
        int64[::1],
        int32[::1],
        float32[::1],
        int64[::1],
    )
)
def _scatter(
    indptr: NDArray[np.int64],
    other: NDArray[np.int32],
    value: Floats,
    time: NDArray[np.int64],
    new_indptr: NDArray[np.int64],
    new_other: NDArray[np.int32],
    new_value: Floats,
    new_time: NDArray[np.int64],
) -> None:
    """A counting sort. While it runs, new_indptr[r + 1] is where row r's next entry goes."""
    for entry in range(len(other)):
        new_indptr[other[entry] + 1] += 1
    start = 0
    for row in range(1, len(new_indptr)):
        new_indptr[row], start = start, start + new_indptr[row]
    for row in range(len(indptr) - 1):
        for entry in range(indptr[row], indptr[row + 1]):
            place = new_indptr[other[entry] + 1]
            new_indptr[other[entry] + 1] = place + 1
            new_other[place], new_value[place], new_time[place] = row, value[entry], time[entry]
