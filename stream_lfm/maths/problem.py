"""The arguments that the kernels over CSR rows share."""

import math
from typing import NamedTuple

import numpy as np
from numba import boolean, float32, float64, int32, int64, types
from numpy.typing import NDArray

from stream_lfm.maths.jit import reads, subroutine

Floats = NDArray[np.float32]

TABLE = reads(float32, 2, "A")
# indptr, other, values, weights, target
ENTRIES = (reads(int64), reads(int32), reads(float32), reads(float32), types.UniTuple(float64, 4))
# factors, the entries, gram, ridges, ridge_per_entry, has_bias, bias_ridge, out, start, stop
ROW_SOLVER = (
    TABLE,
    *ENTRIES,
    reads(float32, 2),
    reads(float32),
    float32,
    boolean,
    float32,
    float32[:, :],
    int64,
    int64,
)
OUT_OF_RANGE = "an entry lies outside its arrays or names a row that the factors lack"

_NO_WEIGHTS = np.empty(0, np.float32)


class TargetMap(NamedTuple):
    """An entry's target is `scale * value + shift`, clipped."""

    scale: float = 1.0
    shift: float = 0.0
    low: float = -math.inf
    high: float = math.inf


AS_GIVEN = TargetMap()


@subroutine
def target_of(value: float, target: TargetMap) -> np.float32:
    scale, shift, low, high = target
    return np.float32(min(max(scale * value + shift, low), high))


def float_rows(factors: NDArray[np.floating]) -> Floats:
    """The table with each row's float32 values side by side; a copy only if they are not."""
    if factors.dtype == np.float32 and factors.strides[1] == 4 and factors.strides[0] % 4 == 0:
        return factors
    return np.ascontiguousarray(factors, np.float32)


def entry_arguments(
    indptr: NDArray[np.integer],
    other: NDArray[np.integer],
    values: Floats,
    weights: Floats | None,
    target: TargetMap,
) -> tuple[NDArray[np.int64], NDArray[np.int32], Floats, Floats, tuple[float, ...]]:
    """The entries in the types of ENTRIES. No weights becomes an empty array."""
    if len(values) != len(other) or (weights is not None and len(weights) != len(other)):
        raise ValueError("there must be one value and one weight for each entry")
    return (
        np.ascontiguousarray(indptr, np.int64),
        np.ascontiguousarray(other, np.int32),
        np.ascontiguousarray(values, np.float32),
        _NO_WEIGHTS if weights is None else np.ascontiguousarray(weights, np.float32),
        tuple(map(float, target)),
    )
