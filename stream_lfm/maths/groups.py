"""Works on GROUP scattered rows of a table at once.

Their loads overlap, and one shuffle tree finishes all their dot products, where a single row would
spend most of its time summing lanes.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numpy.typing import NDArray

from stream_lfm.maths import simd
from stream_lfm.maths.jit import subroutine
from stream_lfm.maths.problem import Floats, TargetMap, target_of
from stream_lfm.maths.simd import FLOATS, INT32, INTS, LANES, POINTER, VECTOR, Pointer

GROUP = min(8, LANES)

_ROWS = types.UniTuple(POINTER, GROUP)


@simd.operation(_ROWS(POINTER, types.intp, POINTER))
def rows_at(builder: ir.IRBuilder, table: Any, stride: Any, numbers: Any) -> Any:
    """Pointers to the rows with these int32 numbers."""
    numbers = builder.bitcast(numbers, INT32.as_pointer())
    loaded = (builder.load(builder.gep(numbers, [INT32(i)])) for i in range(GROUP))
    offsets = (builder.mul(builder.sext(number, stride.type), stride) for number in loaded)
    return cgutils.pack_array(builder, [builder.gep(table, [offset]) for offset in offsets])


def _forbid_unrolling(back_edge: ir.Instruction) -> None:
    """Unrolled, a loop of a few turns costs more to set up than to run."""
    module = back_edge.module
    hint = module.add_metadata(["llvm.loop.unroll.runtime.disable"])
    loop = ir.MDValue(module, [], name=str(len(module.metadata)))
    loop.operands = (loop, hint)
    back_edge.set_metadata("llvm.loop", loop)


def _each_column(
    builder: ir.IRBuilder, rows: Any, size: Any, emit: Callable[[Any, list[Any]], None], int8: bool = False
) -> None:
    """Emit `emit(column, the rows' vectors there)` along the rows, which must not be empty."""
    number, pointers = size.type, cgutils.unpack_tuple(builder, rows)
    load = simd.emit_load_int8 if int8 else simd.emit_load
    unmasked = size if int8 else builder.and_(builder.sub(size, number(1)), number(-LANES))
    with cgutils.for_range_slice(builder, number(0), unmasked, number(LANES)) as (column, _):
        emit(column, [load(builder, row, column) for row in pointers])
        body = builder.block
    _forbid_unrolling(body.terminator)
    if not int8:
        rest = builder.sub(size, unmasked)
        emit(unmasked, [simd.emit_load_first(builder, row, unmasked, rest) for row in pointers])


@simd.operation(VECTOR(_ROWS, POINTER, types.intp))
def dots(builder: ir.IRBuilder, rows: Any, vector: Any, size: Any) -> Any:
    """Lane i is rows[i] . vector, which is padded to whole vectors. Lanes past GROUP are zero."""
    return _emit_dots(builder, rows, vector, size, int8=False)


@simd.operation(VECTOR(_ROWS, POINTER, types.intp))
def int8_dots(builder: ir.IRBuilder, rows: Any, vector: Any, width: Any) -> Any:
    """The same for rows of signed bytes, padded like the vector."""
    return _emit_dots(builder, rows, vector, width, int8=True)


def _emit_dots(builder: ir.IRBuilder, rows: Any, vector: Any, size: Any, int8: bool) -> Any:
    sums = [cgutils.alloca_once_value(builder, FLOATS(None)) for _ in range(GROUP)]

    def multiply(column: Any, parts: list[Any]) -> None:
        factor = simd.emit_load(builder, vector, column)
        for part, total in zip(parts, sums, strict=True):
            builder.store(simd.emit_fma(builder, part, factor, builder.load(total)), total)

    _each_column(builder, rows, size, multiply, int8)
    even, odd = (INTS([INT32(lane) for lane in range(first, 2 * LANES, 2)]) for first in (0, 1))
    level = [builder.load(total) for total in sums]
    for _ in range(LANES.bit_length() - 1):
        pairs = zip(level[::2], level[1::2] or [FLOATS(None)], strict=True)
        level = [
            builder.fadd(builder.shuffle_vector(a, b, even), builder.shuffle_vector(a, b, odd))
            for a, b in pairs
        ]
    return level[0]


@simd.operation(types.void(POINTER, _ROWS, VECTOR, types.intp))
def add_scaled(builder: ir.IRBuilder, vector: Any, rows: Any, scales: Any, size: Any) -> None:
    """vector += sum_i scales[i] * rows[i]."""
    spread = [simd.emit_splat(builder, builder.extract_element(scales, INT32(i))) for i in range(GROUP)]

    def accumulate(column: Any, parts: list[Any]) -> None:
        total = builder.fmul(parts[0], spread[0])
        for part, scale in zip(parts[1:], spread[1:], strict=True):
            total = simd.emit_fma(builder, part, scale, total)
        simd.emit_store(builder, vector, column, builder.fadd(total, simd.emit_load(builder, vector, column)))

    _each_column(builder, rows, size, accumulate)


@subroutine
def longest_row(indptr: NDArray[np.int64], start: int, stop: int, entry_count: int) -> int:
    """The most entries in one of rows start:stop, or -1 if their bounds are out of order or range."""
    longest = 0
    for row in range(start, stop):
        if not 0 <= indptr[row] <= indptr[row + 1] <= entry_count:
            return -1
        longest = max(longest, indptr[row + 1] - indptr[row])
    return longest


@subroutine
def stage(
    other: NDArray[np.int32],
    values: Floats,
    weights: Floats,
    target: TargetMap,
    begin: int,
    count: int,
    table_rows: int,
    staged_numbers: Pointer,
    staged_targets: Pointer,
    staged_weights: Pointer,
) -> bool:
    """Copy out a row's entries, then LANES of weight zero to fill its last group. False if out of range."""
    numbers = simd.as_int32(staged_numbers)
    in_range = True
    for e in range(count):
        entry = np.uint64(begin + e)
        numbers[e] = other[entry]
        in_range &= bool(np.uint32(other[entry]) < np.uint32(table_rows))
        staged_targets[e] = target_of(values[entry], target)
        staged_weights[e] = weights[entry] if len(weights) else np.float32(1)
    first = other[begin]
    for e in range(LANES):
        numbers[count + e] = first
    simd.store(staged_targets, count, simd.splat(0))
    simd.store(staged_weights, count, simd.splat(0))
    return in_range
