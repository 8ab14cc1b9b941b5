"""Improves rows by a few conjugate-gradient steps, never forming their normal equations.

An entry costs O(k) a step instead of O(k^2), and no step raises the row's objective.
"""

import numpy as np
from numpy.typing import NDArray

from stream_lfm.maths import groups, problem, simd
from stream_lfm.maths.groups import GROUP
from stream_lfm.maths.jit import inlined, kernel, subroutine
from stream_lfm.maths.problem import Floats, TargetMap
from stream_lfm.maths.simd import (
    CACHE_LINE_FLOATS,
    LANES,
    Pointer,
    advance,
    fma,
    load,
    multiply,
    splat,
    store,
)

STEPS = 3
_CACHED_FLOATS = 50_000
_USUAL_SIZE = 32  # gets its own copy of the inner loop, in which the rows stay in registers


@inlined
def _rows_at(entries: tuple, first: int, size: int) -> tuple:
    """A group of entries' rows. If they are too many to stay in the cache, later ones are prefetched."""
    table, table_stride, numbers, _, _, count = entries
    if count * size > _CACHED_FLOATS:
        for e in range(first + 2 * GROUP, min(first + 3 * GROUP, count)):
            for column in range(0, size, CACHE_LINE_FLOATS):
                simd.prefetch(table, simd.as_int32(numbers)[e] * table_stride + column)
    return groups.rows_at(table, table_stride, advance(numbers, first))


@inlined
def _add_entries(
    result: Pointer, vector: Pointer, offset: float, target_share: float, entries: tuple, size: int
) -> float:
    """result += sum_j s_j y_j, with s_j = w_j (y_j.vector + offset - target_share t_j). Returns sum_j s_j."""
    _, _, _, targets, weights, count = entries
    scale_sums = splat(0)
    for e in range(0, count, GROUP):
        rows = _rows_at(entries, e, size)
        shifts = fma(splat(-target_share), load(targets, e), splat(offset))
        errors = simd.add(groups.dots(rows, vector, size), shifts)
        scales = multiply(errors, simd.load_first(weights, e, GROUP))
        scale_sums = simd.add(scale_sums, scales)
        groups.add_scaled(result, rows, scales, size)
    return simd.total(scale_sums)


@inlined
def _curvature(vector: Pointer, offset: float, entries: tuple, size: int) -> float:
    """sum_j w_j (y_j.vector + offset)^2, which is all that the last step needs of the entries."""
    _, _, _, _, weights, count = entries
    sums = splat(0)
    for e in range(0, count, GROUP):
        rows = _rows_at(entries, e, size)
        products = simd.add(groups.dots(rows, vector, size), splat(offset))
        sums = fma(multiply(products, simd.load_first(weights, e, GROUP)), products, sums)
    return simd.total(sums)


@subroutine
def _add_scaled(result: Pointer, a: Pointer, scale: float, b: Pointer, width: int) -> None:
    """result = a + scale * b."""
    for column in range(0, width, LANES):
        store(result, column, fma(splat(scale), load(b, column), load(a, column)))


@kernel(problem.ROW_SOLVER, uses=(simd, groups, problem))
def refine_range(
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
    """Improve rows start:stop of `out` in place. False if an index is out of range."""
    size = factors.shape[1]
    width, bias = (size + LANES - 1) & -LANES, size - 1
    table, table_stride = simd.pointer_to(factors.ctypes.data), factors.strides[0] >> 2
    longest = groups.longest_row(indptr, start, stop, len(other))
    if longest < 0:
        return False
    room = (longest + 2 * LANES) & -LANES
    scratch = np.zeros((width + 6) * width + 3 * room + CACHE_LINE_FLOATS, np.float32)
    x = simd.aligned_pointer_to(scratch.ctypes.data)
    gradient, direction, product = advance(x, width), advance(x, 2 * width), advance(x, 3 * width)
    probe, in_order, shared = advance(x, 4 * width), advance(x, 5 * width), advance(x, 6 * width)
    numbers = advance(shared, width * width)
    targets, entry_weights = advance(numbers, room), advance(numbers, 2 * room)
    for i in range(len(gram)):
        simd.as_int32(in_order)[i] = i
        for j in range(size):
            shared[i * width + j] = gram[i, j]

    for row in range(start, stop):
        begin, count = indptr[row], indptr[row + 1] - indptr[row]
        if not count:
            for j in range(size):
                out[row, j] = 0
            continue
        if not groups.stage(
            other, values, weights, target, begin, count, len(factors), numbers, targets, entry_weights
        ):
            return False
        entries = (table, table_stride, numbers, targets, entry_weights, count)
        ridge = ridges[row if len(ridges) > 1 else 0] + ridge_per_entry * np.float32(count)
        for j in range(width):
            x[j] = out[row, j] if j < size else np.float32(0)

        # With A x = b the row's equations, pass 0 finds the gradient A x - b and the others A direction.
        steepness = np.float32(0)
        for step in range(STEPS + 1):
            vector, result = (direction, product) if step else (x, gradient)
            target_share = np.float32(step == 0)
            own_bias = vector[bias] if has_bias else np.float32(0)
            for column in range(0, width, LANES):
                # The other side's bias counts only as part of the target.
                bias_lane = bias - column if has_bias else -1
                store(probe, column, simd.with_lane(load(vector, column), bias_lane, target_share))
                store(result, column, multiply(splat(ridge), load(vector, column)))
            bias_part = curvature = np.float32(0)
            if step == STEPS and size == _USUAL_SIZE:
                curvature = _curvature(probe, own_bias, entries, _USUAL_SIZE)
            elif step == STEPS:
                curvature = _curvature(probe, own_bias, entries, size)
            elif size == _USUAL_SIZE:
                bias_part = _add_entries(result, probe, own_bias, target_share, entries, _USUAL_SIZE)
            else:
                bias_part = _add_entries(result, probe, own_bias, target_share, entries, size)
            if has_bias:
                last = width - LANES
                store(
                    result,
                    last,
                    simd.with_lane(load(result, last), bias - last, bias_part + bias_ridge * own_bias),
                )
            for i in range(0, len(gram), GROUP):
                groups.add_scaled(
                    result,
                    groups.rows_at(shared, width, advance(in_order, i)),
                    simd.load_first(vector, i, GROUP),
                    width,
                )

            if step:
                curvature += simd.dot(direction, product, width)
                if not curvature > 0:
                    break
                _add_scaled(x, x, -steepness / curvature, direction, width)
                if step == STEPS:
                    break
                _add_scaled(gradient, gradient, -steepness / curvature, product, width)
            previous, steepness = steepness, simd.dot(gradient, gradient, width)
            if not steepness > 1e-20:
                break
            if step:
                _add_scaled(direction, gradient, steepness / previous, direction, width)
            else:
                _add_scaled(direction, gradient, np.float32(0), gradient, width)

        finite = np.isfinite(steepness + simd.dot(x, x, width))
        for j in range(size):
            out[row, j] = x[j] if finite else np.float32(0)
    simd.keep_alive(scratch)
    return True
