"""Dense symmetric matrices in register tiles: rank updates and the LDL' solve built on them.

Matrices are row-major, `stride` floats a row, padded with zeros to `width`, a whole number of
vectors. Only the upper triangle means anything.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types

from stream_lfm.maths import simd
from stream_lfm.maths.jit import subroutine
from stream_lfm.maths.simd import LANES, POINTER, Pointer, advance, fma, load, multiply, splat, store

# A tile of three vectors by this many rows, with its operands, just fills the vector registers.
TILE_ROWS = 8 if LANES == 16 else 4
BLOCK = 64  # rows gathered at a time: they stay in the L1 cache while every tile passes over them

# A pivot this far below its diagonal entry is float32 rounding noise.
_NOISE = np.float32(1e-6)
_TINY = np.float32(1e-30)


def _tile_update(vectors: int) -> Any:
    """Make `tile[i, j] += sum over e < count of left[e, i] * right[e, j]`, unrolled into registers."""

    @simd.operation(types.void(POINTER, POINTER, POINTER, types.intp, types.intp))
    def update(builder: ir.IRBuilder, tile: Any, left: Any, right: Any, count: Any, stride: Any) -> None:
        number = stride.type
        cells = [(i, j) for i in range(TILE_ROWS) for j in range(vectors)]
        sums = {cell: cgutils.alloca_once_value(builder, simd.FLOATS(None)) for cell in cells}
        with cgutils.for_range(builder, count) as loop:
            start = builder.mul(loop.index, stride)
            left_row, right_row = builder.gep(left, [start]), builder.gep(right, [start])
            columns = [simd.emit_load(builder, right_row, number(j * LANES)) for j in range(vectors)]
            for i in range(TILE_ROWS):
                scale = simd.emit_splat(builder, builder.load(builder.gep(left_row, [number(i)])))
                for j, column in enumerate(columns):
                    builder.store(simd.emit_fma(builder, scale, column, builder.load(sums[i, j])), sums[i, j])
        for i, j in cells:
            offset = builder.add(builder.mul(stride, number(i)), number(j * LANES))
            updated = builder.fadd(simd.emit_load(builder, tile, offset), builder.load(sums[i, j]))
            simd.emit_store(builder, tile, offset, updated)

    return update


_update_one, _update_two, _update_three = (_tile_update(vectors) for vectors in (1, 2, 3))


@subroutine
def stride_for(width: int) -> int:
    return width + LANES if width % 128 == 0 else width  # long power-of-two rows would share cache sets


@subroutine
def update_band(
    matrix: Pointer, top: int, left: Pointer, right: Pointer, count: int, width: int, stride: int
) -> None:
    """Add left' right, over their first `count` rows, to the TILE_ROWS rows of `matrix` from `top`."""
    band, scales = advance(matrix, top * stride), advance(left, top)
    column = top & -LANES
    while column < width:
        tile, columns = advance(band, column), advance(right, column)
        remaining = width - column
        if remaining == LANES:
            _update_one(tile, scales, columns, count, stride)
            column += LANES
        elif remaining == 2 * LANES or remaining == 4 * LANES:
            _update_two(tile, scales, columns, count, stride)
            column += 2 * LANES
        else:
            _update_three(tile, scales, columns, count, stride)
            column += 3 * LANES


@subroutine
def solve_symmetric(
    matrix: Pointer, vector: Pointer, multipliers: Pointer, spare: Pointer, size: int, width: int, stride: int
) -> None:
    """Overwrite `vector` with x such that matrix x = vector. The other arguments are overwritten too.

    An unknown that the earlier ones already determine is left at zero, so a singular positive
    semi-definite system still gets one of its least-squares solutions.
    """
    for j in range(size):
        spare[j] = matrix[j * stride + j] * _NOISE + _TINY
    for top in range(0, size, TILE_ROWS):
        if top:
            update_band(matrix, top, multipliers, matrix, top, width, stride)
        bottom = min(top + TILE_ROWS, size)
        for j in range(top, bottom):
            pivot_row = advance(matrix, j * stride)
            inverse = np.float32(1) / pivot_row[j] if pivot_row[j] > spare[j] else np.float32(0)
            known = vector[j]
            spare[j] = known * inverse
            for column in range(top & -LANES, width, LANES):
                scaled = multiply(load(pivot_row, column), splat(-inverse))
                for i in range(j + 1, bottom):
                    cell = i * stride + column
                    store(matrix, cell, fma(splat(pivot_row[i]), scaled, load(matrix, cell)))
                store(multipliers, j * stride + column, scaled)
                store(vector, column, fma(splat(known), scaled, load(vector, column)))

    for first in range(width - LANES, -1, -LANES):
        solved = splat(0)
        for j in range(min(first + LANES, size) - 1, first - 1, -1):
            row = advance(multipliers, j * stride)
            products = splat(0)
            for column in range(first + LANES, width, LANES):
                products = fma(load(row, column), load(vector, column), products)
            products = fma(load(row, first), solved, products)
            solved = simd.with_lane(solved, j - first, spare[j] + simd.total(products))
        store(vector, first, solved)
