"""Explicit float32 vectors and raw pointers for numba kernels.

Left to the auto-vectoriser, loops over 32 or 64 floats run several times slower. These intrinsics
emit portable LLVM vector operations, which LLVM lowers to the host's instructions. Nothing here
checks bounds.
"""

from collections.abc import Callable
from typing import Any, TypeAlias

import numba
from llvmlite import ir
from numba.core import cgutils, codegen, types
from numba.extending import intrinsic, models, register_model

from stream_lfm.maths.jit import subroutine

_features = vars(numba.config)["CPU_FEATURES"]
_features = (codegen.get_host_cpu_features() if _features is None else _features).split(",")
LANES = 16 if "+avx512f" in _features else 8 if "+avx" in _features else 4
CACHE_LINE_FLOATS = 16

FLOATS = ir.VectorType(ir.FloatType(), LANES)
INT32 = ir.IntType(32)
INTS = ir.VectorType(INT32, LANES)
_FUSABLE = ("contract",)


class _VectorType(types.Type):
    pass


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: types.Type) -> None:
        super().__init__(manager, numba_type, FLOATS)


VECTOR = _VectorType(f"float32x{LANES}")
POINTER = types.CPointer(types.float32)
Pointer: TypeAlias = Any  # for annotations


def operation(signature: Any) -> Callable[[Callable[..., Any]], Any]:
    """Turn `emit(builder, *llvm_values)` into a function that kernels can call."""

    def decorate(emit: Callable[..., Any]) -> Any:
        def generate(context: Any, builder: ir.IRBuilder, call: Any, arguments: Any) -> Any:
            packed = cgutils.unpack_tuple(builder, arguments[0])
            values = [
                context.cast(builder, value, given, wanted)
                for value, given, wanted in zip(packed, call.args[0], signature.args, strict=True)
            ]
            result = emit(builder, *values)
            return context.get_dummy_value() if result is None else result

        def declare(typing_context: Any, *arguments: types.Type) -> Any:
            return signature.return_type(types.StarArgTuple(arguments)), generate

        declare.__name__, declare.__doc__ = emit.__name__, emit.__doc__
        return intrinsic(declare)

    return decorate


def _call(builder: ir.IRBuilder, name: str, returns: ir.Type, *values: Any, flags: Any = ()) -> Any:
    signature = ir.FunctionType(returns, [value.type for value in values])
    function = cgutils.get_or_insert_function(builder.module, signature, name)
    return builder.call(function, values, fastmath=flags)


def _vector_at(builder: ir.IRBuilder, pointer: Any, offset: Any, vector: ir.Type = FLOATS) -> Any:
    return builder.bitcast(builder.gep(pointer, [offset]), vector.as_pointer())


def emit_load(builder: ir.IRBuilder, pointer: Any, offset: Any) -> Any:
    return builder.load(_vector_at(builder, pointer, offset), align=4)


def emit_load_int8(builder: ir.IRBuilder, pointer: Any, offset: Any) -> Any:
    """Load signed bytes, `offset` bytes on, as floats."""
    byte = ir.IntType(8)
    source = _vector_at(
        builder, builder.bitcast(pointer, byte.as_pointer()), offset, ir.VectorType(byte, LANES)
    )
    return builder.sitofp(builder.load(source, align=1), FLOATS)


def emit_store(builder: ir.IRBuilder, pointer: Any, offset: Any, vector: Any) -> None:
    builder.store(vector, _vector_at(builder, pointer, offset), align=4)


def emit_splat(builder: ir.IRBuilder, value: Any) -> Any:
    blank = ir.VectorType(value.type, LANES)(ir.Undefined)
    return builder.shuffle_vector(builder.insert_element(blank, value, INT32(0)), blank, INTS(None))


def emit_fma(builder: ir.IRBuilder, a: Any, b: Any, c: Any) -> Any:
    return builder.fadd(builder.fmul(a, b, flags=_FUSABLE), c, flags=_FUSABLE)


def _lanes(builder: ir.IRBuilder, comparison: str, bound: Any) -> Any:
    numbers = INTS([INT32(lane) for lane in range(LANES)])
    return builder.icmp_signed(comparison, numbers, emit_splat(builder, builder.trunc(bound, INT32)))


def emit_load_first(builder: ir.IRBuilder, pointer: Any, offset: Any, count: Any) -> Any:
    """Load at most `count` floats, touching no memory beyond them; the other lanes are zero."""
    source, wanted = _vector_at(builder, pointer, offset), _lanes(builder, "<", count)
    return _call(builder, f"llvm.masked.load.v{LANES}f32.p0", FLOATS, source, INT32(4), wanted, FLOATS(None))


load = operation(VECTOR(POINTER, types.intp))(emit_load)
load_first = operation(VECTOR(POINTER, types.intp, types.intp))(emit_load_first)
store = operation(types.void(POINTER, types.intp, VECTOR))(emit_store)
splat = operation(VECTOR(types.float32))(emit_splat)
fma = operation(VECTOR(VECTOR, VECTOR, VECTOR))(emit_fma)


@operation(VECTOR(VECTOR, VECTOR))
def add(builder: ir.IRBuilder, a: Any, b: Any) -> Any:
    return builder.fadd(a, b)


@operation(VECTOR(VECTOR, VECTOR))
def multiply(builder: ir.IRBuilder, a: Any, b: Any) -> Any:
    return builder.fmul(a, b)


@operation(types.float32(VECTOR))
def total(builder: ir.IRBuilder, vector: Any) -> Any:
    name = f"llvm.vector.reduce.fadd.v{LANES}f32"
    return _call(builder, name, ir.FloatType(), ir.FloatType()(-0.0), vector, flags=("reassoc",))


@operation(VECTOR(VECTOR, types.intp, types.float32))
def with_lane(builder: ir.IRBuilder, vector: Any, lane: Any, value: Any) -> Any:
    """The vector with one lane replaced; unchanged if there is no such lane."""
    return builder.select(_lanes(builder, "==", lane), emit_splat(builder, value), vector)


@operation(POINTER(POINTER, types.intp))
def advance(builder: ir.IRBuilder, pointer: Any, offset: Any) -> Any:
    return builder.gep(pointer, [offset])


@operation(POINTER(types.uintp))
def pointer_to(builder: ir.IRBuilder, address: Any) -> Any:
    """A pointer from `array.ctypes.data`. It does not keep the array alive."""
    return builder.inttoptr(address, ir.FloatType().as_pointer())


@operation(POINTER(types.uintp))
def aligned_pointer_to(builder: ir.IRBuilder, address: Any) -> Any:
    """The first cache line within a scratch array that has CACHE_LINE_FLOATS to spare."""
    rounded = builder.and_(builder.add(address, address.type(63)), address.type(-64))
    return builder.inttoptr(rounded, ir.FloatType().as_pointer())


@operation(types.CPointer(types.int32)(POINTER))
def as_int32(builder: ir.IRBuilder, pointer: Any) -> Any:
    return builder.bitcast(pointer, INT32.as_pointer())


@operation(types.void(POINTER, types.intp))
def prefetch(builder: ir.IRBuilder, pointer: Any, offset: Any) -> None:
    for_reading, keep_close, data = INT32(0), INT32(3), INT32(1)
    _call(
        builder,
        "llvm.prefetch.p0",
        ir.VoidType(),
        builder.gep(pointer, [offset]),
        for_reading,
        keep_close,
        data,
    )


def _keep_alive(typing_context: Any, array: types.Array) -> Any:
    """numba frees an array after its last mention, even while pointers into it are in use."""
    return types.void(array), lambda context, *_: context.get_dummy_value()


keep_alive: Any = intrinsic(_keep_alive)


@subroutine
def dot(a: Pointer, b: Pointer, size: int) -> float:
    products = splat(0)
    whole = size & -LANES
    for column in range(0, whole, LANES):
        products = fma(load(a, column), load(b, column), products)
    if whole < size:
        products = fma(load_first(a, whole, size - whole), load_first(b, whole, size - whole), products)
    return total(products)
