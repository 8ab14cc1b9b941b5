"""The one weighted ridge regression behind every row solve, live or batch."""

import math
from typing import NamedTuple

import numpy as np
from numba import boolean, float32, int32, int64, types
from numpy.typing import NDArray

from stream_lfm.maths import simd, tiles
from stream_lfm.maths.jit import kernel, reads, subroutine
from stream_lfm.maths.parallel import run_chunks, split_rows
from stream_lfm.maths.simd import CACHE_LINE_FLOATS, LANES, Pointer, advance, fma, load, splat, store

Floats = NDArray[np.float32]

_BLOCK = 64  # entries gathered at a time: they stay in the L1 cache while every tile passes over them
_PREFETCH_AHEAD = 16
_NO_VALUES = np.empty(0, np.float32)
_NO_GRAM = np.empty((0, 0), np.float32)


class TargetMap(NamedTuple):
    """An entry's target is `scale * value + shift`, clipped."""

    scale: float = 1.0
    shift: float = 0.0
    low: float = -math.inf
    high: float = math.inf


AS_GIVEN = TargetMap()
TARGET_MAP = types.UniTuple(types.float64, 4)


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
) -> Floats:
    """Solve (G + sum_j w_j y_j y_j' + R) x = sum_j w_j t_j y_j for each CSR row.

    Row r has the entries j in indptr[r]:indptr[r + 1], with y_j = factors[other[j]] and t_j made from
    values[j] by `target`. `factors` and `out` may be column views of wider tables. R is diagonal: `ridge`
    (one value, or one per row) plus `ridge_per_entry` times the row's entry count. With `bias_ridge` the
    last column is a bias: it is subtracted from t_j, reads as 1 in y_j, and has that value in R.

    A row with no entries, or whose solution is not finite, comes out as zeros.
    """
    factors = float_rows(factors)
    indptr, other, values, weights = checked_entries(indptr, other, values, weights)
    count, size = len(indptr) - 1, factors.shape[1]
    solved = np.empty((count, size), np.float32) if out is None else out
    shared = _NO_GRAM if gram is None else np.ascontiguousarray(gram, np.float32)
    ridges = np.ascontiguousarray(ridge, np.float32)
    if solved.shape != (count, size) or len(ridges) not in (1, count):
        raise ValueError(f"out and ridge must fit {count} rows of {size} factors")
    if gram is not None and gram.shape != (size, size):
        raise ValueError(f"gram must be {size} x {size}")
    bias = (bias_ridge is not None, float(bias_ridge or 0))
    entries = (indptr, other, values, weights, tuple(map(float, target)))
    problem = (factors, *entries, shared, ridges, float(ridge_per_entry), *bias)
    bounds = split_rows(indptr, entry_ns=4 + size * size / 200, row_ns=size * size)
    if not all(run_chunks(lambda start, stop: _solve_range(*problem, solved, start, stop), bounds)):
        raise IndexError("an entry lies outside its arrays or names a row that the factors lack")
    return solved


def aligned_zeros(count: int, width: int) -> Floats:
    """A float32 table that starts on a cache line, so that vector loads do not straddle two."""
    padded = np.zeros(count * width + CACHE_LINE_FLOATS, np.float32)
    start = -padded.ctypes.data // 4 % CACHE_LINE_FLOATS
    return padded[start : start + count * width].reshape(count, width)


def gram_of(factors: Floats) -> NDArray[np.float64]:
    """Y'Y in float64, without a float64 copy of the whole table."""
    gram = np.zeros((factors.shape[1],) * 2)
    for start in range(0, len(factors), 4096):
        block = factors[start : start + 4096].astype(np.float64)
        gram += block.T @ block
    return gram


def float_rows(factors: NDArray[np.floating]) -> Floats:
    """The table with each row's float32 values side by side; a copy only if they are not."""
    if factors.dtype == np.float32 and factors.strides[1] == 4 and factors.strides[0] % 4 == 0:
        return factors  # type: ignore[return-value]
    return np.ascontiguousarray(factors, np.float32)


def checked_entries(
    indptr: NDArray[np.integer], other: NDArray[np.integer], values: Floats, weights: Floats | None
) -> tuple[NDArray[np.int64], NDArray[np.int32], Floats, Floats]:
    """CSR arrays in the types that kernels take. No weights becomes an empty array."""
    if len(values) != len(other) or (weights is not None and len(weights) != len(other)):
        raise ValueError("there must be one value and one weight for each entry")
    return (
        np.ascontiguousarray(indptr, np.int64),
        np.ascontiguousarray(other, np.int32),
        np.ascontiguousarray(values, np.float32),
        _NO_VALUES if weights is None else np.ascontiguousarray(weights, np.float32),
    )


@subroutine
def target_of(value: float, target: TargetMap) -> np.float32:
    scale, shift, low, high = target
    return np.float32(min(max(scale * value + shift, low), high))


@subroutine
def _add_rows(vector: Pointer, rows: Pointer, scales: Pointer, count: int, width: int, stride: int) -> None:
    """vector += sum over e < count of scales[e] * rows[e]."""
    for column in range(0, width, LANES):
        even = odd = splat(0)
        for e in range(0, count - 1, 2):
            even = fma(splat(scales[e]), load(rows, e * stride + column), even)
            odd = fma(splat(scales[e + 1]), load(rows, (e + 1) * stride + column), odd)
        if count & 1:
            even = fma(splat(scales[count - 1]), load(rows, (count - 1) * stride + column), even)
        store(vector, column, simd.add(load(vector, column), simd.add(even, odd)))


@kernel(
    (
        *(reads(float32, 2, "A"), reads(int64), reads(int32), reads(float32), reads(float32), TARGET_MAP),
        *(reads(float32, 2), reads(float32), float32, boolean, float32, float32[:, :], int64, int64),
    ),
    uses=(simd, tiles),
)
def _solve_range(
    factors: Floats,
    indptr: NDArray[np.int64],
    other: NDArray[np.int32],
    values: Floats,
    weights: Floats,
    target: TargetMap,
    gram: Floats,
    ridges: Floats,
    ridge_per_entry: float,
    has_bias: bool,
    bias_ridge: float,
    out: Floats,
    start: int,
    stop: int,
) -> bool:
    """Solve rows start:stop into `out`. False if an index is out of range."""
    size = factors.shape[1]
    width = (size + LANES - 1) & -LANES
    last = width - LANES
    stride = width + LANES if width % 128 == 0 else width  # long power-of-two rows share cache sets
    table, table_stride = simd.pointer_to(factors.ctypes.data), factors.strides[0] >> 2
    shared = simd.pointer_to(gram.ctypes.data)
    weighted = len(weights) > 0

    scratch = np.empty((2 * width + 2 * _BLOCK + 2) * stride + _BLOCK + CACHE_LINE_FLOATS, np.float32)
    matrix = simd.pointer_to((np.int64(scratch.ctypes.data) + 63) & -64)
    vector = advance(matrix, width * stride)
    spare = advance(vector, stride)
    scales = advance(spare, stride)
    gathered = advance(scales, _BLOCK)
    multipliers = advance(gathered, _BLOCK * stride)
    scaled = advance(multipliers, width * stride) if weighted else gathered

    for row in range(start, stop):
        begin, end = indptr[row], indptr[row + 1]
        if begin < 0 or end < begin or end > len(other):
            return False
        if begin == end:
            for j in range(size):
                out[row, j] = 0
            continue

        ridge = ridges[row if len(ridges) > 1 else 0] + ridge_per_entry * np.float32(end - begin)
        for i in range(width):
            for column in range(i & -LANES, width, LANES):
                known = size - column if i < len(gram) else 0
                store(matrix, i * stride + column, simd.load_first(shared, i * size + column, known))
        for column in range(0, width, LANES):
            store(vector, column, splat(0))

        for first in range(begin, end, _BLOCK):
            count = min(_BLOCK, end - first)
            for e in range(count):
                entry = np.uint64(first + e)
                number = other[entry]
                if number < 0 or number >= len(factors):
                    return False
                y = advance(table, number * table_stride)
                upcoming = other[np.uint64(min(first + e + _PREFETCH_AHEAD, len(other) - 1))] * table_stride
                weight = weights[entry] if weighted else np.float32(1)
                wanted = target_of(values[entry], target)
                scales[e] = weight * (wanted - y[size - 1] if has_bias else wanted)
                for column in range(0, width, LANES):
                    simd.prefetch(table, upcoming + column)
                    if column < last:
                        part = load(y, column)
                    else:
                        part = simd.load_first(y, last, size - last)
                        part = simd.with_lane(part, size - 1 - last if has_bias else -1, 1)
                    store(gathered, e * stride + column, part)
                    if weighted:
                        store(scaled, e * stride + column, simd.multiply(part, splat(weight)))
            _add_rows(vector, gathered, scales, count, width, stride)
            for top in range(0, size, tiles.TILE_ROWS):
                tiles.update_band(matrix, top, scaled, gathered, count, width, stride)

        for j in range(size):
            matrix[j * stride + j] += bias_ridge if has_bias and j == size - 1 else ridge
        tiles.solve_symmetric(matrix, vector, multipliers, spare, size, width, stride)
        finite = True
        for j in range(size):
            finite &= np.isfinite(vector[j])
        for j in range(size):
            out[row, j] = vector[j] if finite else np.float32(0)
    return scratch.size > 0  # naming the scratch array keeps it alive until here
