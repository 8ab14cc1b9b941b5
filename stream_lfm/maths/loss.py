"""How well a pair of factor tables fits the entries, without an array per entry."""

from typing import NamedTuple

import numpy as np
from numba import boolean, float32, float64, int32, int64
from numpy.typing import NDArray

from stream_lfm.maths import simd, solve
from stream_lfm.maths.heads import Head
from stream_lfm.maths.jit import kernel, reads
from stream_lfm.maths.parallel import run_chunks, split_rows
from stream_lfm.maths.solve import Floats, TargetMap, checked_entries, float_rows, gram_of, target_of


class Fit(NamedTuple):
    loss: float  # the objective that the half-iterations minimise, per entry
    rmse: float  # over the entries, unweighted, in units of the head's targets


def measure_fit(
    head: Head,
    users: Floats,
    items: Floats,
    indptr: NDArray[np.int64],
    other: NDArray[np.int32],
    values: Floats,
    weights: Floats | None = None,
) -> Fit:
    """Measure both tables against the entries, which are given by user."""
    users, items = float_rows(users), float_rows(items)
    indptr, other, values, weights = checked_entries(indptr, other, values, weights)
    if users.shape != (len(indptr) - 1, items.shape[1]):
        raise ValueError("there must be one row of factors for each user, as wide as the items' rows")
    problem = (users, items, indptr, other, values, weights, tuple(map(float, head.target)))
    item_ridges = head.ridge_per_entry * _squared_norms(head, items)
    sums = run_chunks(
        lambda start, stop: _sum_errors(*problem, item_ridges, head.bias_ridge is not None, start, stop),
        split_rows(indptr, entry_ns=2 + items.shape[1] / 16, row_ns=10),
    )
    loss, squared_error = np.sum(sums, axis=0).tolist()
    loss += head.ridge_per_entry * float((np.diff(indptr) * _squared_norms(head, users)).sum())
    for own, opposite in ((users, items), (items, users)):
        loss += head.base_ridge(len(opposite)) * float(_squared_norms(head, own).sum())
        if head.bias_ridge is not None:
            loss += head.bias_ridge * float(np.square(own[:, -1], dtype=np.float64).sum())
    if head.unobserved:
        loss += head.unobserved * float((gram_of(users) * gram_of(items)).sum())
    entries = max(int(indptr[-1] - indptr[0]), 1)
    return Fit(loss / entries, (squared_error / entries) ** 0.5)


def _squared_norms(head: Head, table: Floats) -> NDArray[np.float64]:
    factors = table if head.bias_ridge is None else table[:, :-1]
    return np.einsum("ij,ij->i", factors, factors).astype(np.float64)


@kernel(
    (
        *(reads(float32, 2, "A"), reads(float32, 2, "A"), reads(int64), reads(int32), reads(float32)),
        *(reads(float32), solve.TARGET_MAP, reads(float64), boolean, int64, int64),
    ),
    uses=(simd, solve),
)
def _sum_errors(
    users: Floats,
    items: Floats,
    indptr: NDArray[np.int64],
    other: NDArray[np.int32],
    values: Floats,
    weights: Floats,
    target: TargetMap,
    item_ridges: NDArray[np.float64],
    has_bias: bool,
    start: int,
    stop: int,
) -> tuple[float, float]:
    """Over rows start:stop, the weighted squared error plus each entry's item ridge, and the plain one."""
    size = items.shape[1] - has_bias
    user_table, item_table = simd.pointer_to(users.ctypes.data), simd.pointer_to(items.ctypes.data)
    loss = squared_error = 0.0
    for row in range(start, stop):
        x = simd.advance(user_table, row * (users.strides[0] >> 2))
        for entry in range(max(indptr[row], 0), min(indptr[row + 1], len(other))):
            item = other[entry]
            if item < 0 or item >= len(items):
                return np.nan, np.nan
            y = simd.advance(item_table, item * (items.strides[0] >> 2))
            predicted = simd.dot(x, y, size) + (x[size] + y[size] if has_bias else np.float32(0))
            error = np.float64(target_of(values[entry], target) - predicted) ** 2
            squared_error += error
            loss += (weights[entry] * error if len(weights) else error) + item_ridges[item]
    return loss, squared_error
