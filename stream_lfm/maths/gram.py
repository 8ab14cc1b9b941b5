"""Y'Y of a table. BLAS would leave its threads spinning on the cores that the next solve needs."""

import numpy as np
from numba import float64, int64
from numpy.typing import NDArray

from stream_lfm.maths import problem, simd, tiles
from stream_lfm.maths.jit import kernel
from stream_lfm.maths.parallel import run_chunks, split_evenly
from stream_lfm.maths.problem import Floats, float_rows
from stream_lfm.maths.simd import CACHE_LINE_FLOATS, LANES
from stream_lfm.maths.tiles import BLOCK

_ROWS_PER_SUM = 16 * BLOCK  # summed in float32; those sums add up in float64


def gram_of(factors: Floats) -> NDArray[np.float64]:
    """Y'Y, good to about seven digits however many rows there are."""
    factors = float_rows(factors)
    count, size = factors.shape

    def partial_sum(start: int, stop: int) -> NDArray[np.float64]:
        gram = np.zeros((size, size))
        _add_gram(factors, gram, start, stop)
        return gram

    first, *rest = run_chunks(partial_sum, split_evenly(count, 2 + size * size / 200))
    return sum(rest, first)


@kernel((problem.TABLE, float64[:, ::1], int64, int64), uses=(simd, tiles))
def _add_gram(factors: Floats, gram: NDArray[np.float64], start: int, stop: int) -> None:
    size = factors.shape[1]
    width = (size + LANES - 1) & -LANES
    stride = tiles.stride_for(width)
    table, table_stride = simd.pointer_to(factors.ctypes.data), factors.strides[0] >> 2
    scratch = np.empty((width + BLOCK) * stride + CACHE_LINE_FLOATS, np.float32)
    matrix = simd.aligned_pointer_to(scratch.ctypes.data)
    gathered = simd.advance(matrix, width * stride)
    for begin in range(start, stop, _ROWS_PER_SUM):
        for cell in range(width * stride):
            matrix[cell] = 0
        for first in range(begin, min(begin + _ROWS_PER_SUM, stop), BLOCK):
            count = min(BLOCK, stop - first)
            for e in range(count):
                for column in range(0, width, LANES):
                    part = simd.load_first(table, (first + e) * table_stride + column, size - column)
                    simd.store(gathered, e * stride + column, part)
            for top in range(0, size, tiles.TILE_ROWS):
                tiles.update_band(matrix, top, gathered, gathered, count, width, stride)
        for i in range(size):
            for j in range(i, size):
                gram[i, j] += matrix[i * stride + j]
    for i in range(size):
        for j in range(i):
            gram[i, j] = gram[j, i]
    simd.keep_alive(scratch)
