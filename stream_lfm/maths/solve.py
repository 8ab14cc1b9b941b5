"""The one weighted ridge regression behind every row solve, live or batch."""

import numpy as np
from numpy.typing import NDArray

from stream_lfm.maths import conjugate, exact
from stream_lfm.maths.gram import gram_of
from stream_lfm.maths.parallel import run_chunks, split_rows
from stream_lfm.maths.problem import AS_GIVEN, OUT_OF_RANGE, Floats, TargetMap, entry_arguments, float_rows
from stream_lfm.maths.simd import CACHE_LINE_FLOATS

__all__ = ["Floats", "TargetMap", "aligned_zeros", "gram_of", "solve_rows"]

_NO_GRAM = np.empty((0, 0), np.float32)
_REFINE_FROM_FACTORS = 17  # narrower rows are solved exactly in about the same time


def solve_rows(
    factors: Floats,
    indptr: NDArray[np.int64],
    other: NDArray[np.int32],
    values: Floats,
    *,
    target: TargetMap = AS_GIVEN,
    ridge: float | Floats,
    ridge_per_entry: float = 0.0,
    weights: Floats | None = None,
    gram: NDArray[np.floating] | None = None,
    bias_ridge: float | None = None,
    out: Floats | None = None,
    refine: bool = False,
) -> Floats:
    """Solve (G + sum_j w_j y_j y_j' + R) x = sum_j w_j t_j y_j for each CSR row.

    Row r has the entries j in indptr[r]:indptr[r + 1], with y_j = factors[other[j]] and t_j made from
    values[j] by `target`. `factors` and `out` may be column views of wider tables. R is diagonal: `ridge`
    (one value, or one per row) plus `ridge_per_entry` times the row's entry count. With `bias_ridge` the
    last column is a bias: it is subtracted from t_j, reads as 1 in y_j, and has that value in R.

    With `refine`, the rows already in `out` are only moved towards the solution, which is all that an
    ALS iteration needs and several times faster.

    A row with no entries, or whose solution is not finite, comes out as zeros.
    """
    factors = float_rows(factors)
    entries = entry_arguments(indptr, other, values, weights, target)
    count, size = len(indptr) - 1, factors.shape[1]
    solved = np.zeros((count, size), np.float32) if out is None else out
    shared = _NO_GRAM if gram is None else np.ascontiguousarray(gram, np.float32)
    ridges = np.ascontiguousarray(ridge, np.float32)
    if solved.shape != (count, size) or len(ridges) not in (1, count):
        raise ValueError(f"out and ridge must fit {count} rows of {size} factors")
    if gram is not None and gram.shape != (size, size):
        raise ValueError(f"gram must be {size} x {size}")
    if refine and size >= _REFINE_FROM_FACTORS:
        solver, bounds = conjugate.refine_range, split_rows(entries[0], size / 6, size * size / 10)
    else:
        solver, bounds = exact.solve_range, split_rows(entries[0], 6 + size * size / 200, size * size / 2)
    bias = (bias_ridge is not None, float(bias_ridge or 0))
    problem = (factors, *entries, shared, ridges, float(ridge_per_entry), *bias, solved)
    if not all(run_chunks(lambda start, stop: solver(*problem, start, stop), bounds)):
        raise IndexError(OUT_OF_RANGE)
    return solved


def aligned_zeros(count: int, width: int) -> Floats:
    """A float32 table that starts on a cache line, so that vector loads do not straddle two."""
    padded = np.zeros(count * width + CACHE_LINE_FLOATS, np.float32)
    start = -padded.ctypes.data // 4 % CACHE_LINE_FLOATS
    return padded[start : start + count * width].reshape(count, width)
