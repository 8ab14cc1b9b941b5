"""Solves rows exactly: builds each row's normal equations and factorises them."""

import numpy as np
from numpy.typing import NDArray

from stream_lfm.maths import problem, simd, tiles
from stream_lfm.maths.jit import kernel, subroutine
from stream_lfm.maths.problem import Floats, TargetMap, target_of
from stream_lfm.maths.simd import CACHE_LINE_FLOATS, LANES, Pointer, advance, fma, load, splat, store
from stream_lfm.maths.tiles import BLOCK

_PREFETCH_AHEAD = 16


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


@kernel(problem.ROW_SOLVER, uses=(simd, tiles, problem))
def solve_range(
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
    stride = tiles.stride_for(width)
    table, table_stride = simd.pointer_to(factors.ctypes.data), factors.strides[0] >> 2
    shared = simd.pointer_to(gram.ctypes.data)
    weighted = len(weights) > 0

    scratch = np.empty((2 * width + 2 * BLOCK + 2) * stride + BLOCK + CACHE_LINE_FLOATS, np.float32)
    matrix = simd.aligned_pointer_to(scratch.ctypes.data)
    vector = advance(matrix, width * stride)
    spare = advance(vector, stride)
    scales = advance(spare, stride)
    gathered = advance(scales, BLOCK)
    multipliers = advance(gathered, BLOCK * stride)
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

        for first in range(begin, end, BLOCK):
            count = min(BLOCK, end - first)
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
            finite &= bool(np.isfinite(vector[j]))
        for j in range(size):
            out[row, j] = vector[j] if finite else np.float32(0)
    simd.keep_alive(scratch)
    return True
