"""How well a pair of factor tables fits the entries, without an array per entry."""

from typing import NamedTuple

import numpy as np
from numba import boolean, float32, int64
from numpy.typing import NDArray

from stream_lfm.maths import groups, problem, simd
from stream_lfm.maths.gram import gram_of
from stream_lfm.maths.groups import GROUP
from stream_lfm.maths.heads import Head
from stream_lfm.maths.jit import kernel, reads
from stream_lfm.maths.parallel import run_chunks, split_rows
from stream_lfm.maths.problem import OUT_OF_RANGE, Floats, TargetMap, entry_arguments, float_rows
from stream_lfm.maths.simd import CACHE_LINE_FLOATS, LANES, advance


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
    sums = entry_sums(head, users, items, indptr, other, values, weights)
    entry_count = int(indptr[-1] - indptr[0])
    return fit_of(head, sums, entry_count, gram_of(users), len(users), gram_of(items), len(items))


def fit_of(
    head: Head,
    sums: tuple[float, float],
    entry_count: int,
    user_gram: NDArray[np.floating],
    user_count: int,
    item_gram: NDArray[np.floating],
    item_count: int,
) -> Fit:
    """Complete the `entry_sums` of all users with the terms that follow from each side's Y'Y."""
    loss, squared_error = sums
    for gram, other_count in ((user_gram, item_count), (item_gram, user_count)):
        ridges = np.full(len(gram), head.base_ridge(other_count), np.float64)
        if head.bias_ridge is not None:
            ridges[-1] = head.bias_ridge
        loss += float(ridges @ gram.diagonal())
    loss += head.unobserved * float((user_gram * item_gram).sum())
    return Fit(loss / max(entry_count, 1), (squared_error / max(entry_count, 1)) ** 0.5)


def entry_sums(
    head: Head,
    users: Floats,
    items: Floats,
    indptr: NDArray[np.int64],
    other: NDArray[np.int32],
    values: Floats,
    weights: Floats | None = None,
) -> tuple[float, float]:
    """The part of the loss due to these users' entries, and their squared error. Blocks of users add up."""
    users, items = float_rows(users), float_rows(items)
    entries = entry_arguments(indptr, other, values, weights, head.target)
    if users.shape != (len(indptr) - 1, items.shape[1]):
        raise ValueError("there must be one row of factors for each user, as wide as the items' rows")
    has_bias = head.bias_ridge is not None
    user_norms, item_norms = _squared_norms(users, has_bias), _squared_norms(items, has_bias)
    sums = run_chunks(
        lambda start, stop: _sum_errors(users, items, *entries, item_norms, has_bias, start, stop),
        split_rows(entries[0], entry_ns=1 + items.shape[1] / 32, row_ns=30),
    )
    if any(squared_error < 0 for _, squared_error, _ in sums):
        raise IndexError(OUT_OF_RANGE)
    loss, squared_error, item_norms_by_entry = np.sum(sums, axis=0).tolist()
    loss += head.ridge_per_entry * (float((np.diff(indptr) * user_norms).sum()) + item_norms_by_entry)
    return loss, squared_error


def _squared_norms(table: Floats, has_bias: bool) -> Floats:
    factors = table[:, :-1] if has_bias else table
    return np.einsum("ij,ij->i", factors, factors)


@kernel(
    (problem.TABLE, problem.TABLE, *problem.ENTRIES, reads(float32), boolean, int64, int64),
    uses=(simd, groups, problem),
)
def _sum_errors(
    users: Floats,
    items: Floats,
    indptr: NDArray[np.int64],
    other: NDArray[np.int32],
    values: Floats,
    weights: Floats,
    target: TargetMap,
    item_norms: Floats,
    has_bias: bool,
    start: int,
    stop: int,
) -> tuple[float, float, float]:
    """Sums over the entries of rows start:stop: weighted squared error, squared error, and `item_norms`.

    They are negative if an index is out of range.
    """
    size = items.shape[1]
    width = (size + LANES - 1) & -LANES
    table, table_stride = simd.pointer_to(items.ctypes.data), items.strides[0] >> 2
    user_table, user_stride = simd.pointer_to(users.ctypes.data), users.strides[0] >> 2
    longest = groups.longest_row(indptr, start, stop, len(other))
    if longest < 0:
        return -1.0, -1.0, -1.0
    room = longest + LANES
    scratch = np.empty(width + 4 * room + CACHE_LINE_FLOATS, np.float32)
    x = simd.aligned_pointer_to(scratch.ctypes.data)
    numbers, targets = advance(x, width), advance(x, width + room)
    entry_weights, predictions = advance(x, width + 2 * room), advance(x, width + 3 * room)

    weighted_error = squared_error = norms = 0.0
    for row in range(start, stop):
        begin, count = indptr[row], indptr[row + 1] - indptr[row]
        if not count:
            continue
        if not groups.stage(
            other, values, weights, target, begin, count, len(items), numbers, targets, entry_weights
        ):
            return -1.0, -1.0, -1.0
        for column in range(0, width, LANES):
            simd.store(x, column, simd.load_first(user_table, row * user_stride + column, size - column))
        own_bias = np.float32(0)
        if has_bias:
            own_bias, x[size - 1] = x[size - 1], 1
        for e in range(0, count, GROUP):
            simd.store(
                predictions, e, groups.dots(groups.rows_at(table, table_stride, advance(numbers, e)), x, size)
            )
        for e in range(count):
            error = np.float64(targets[e] - own_bias - predictions[e]) ** 2
            squared_error += error
            weighted_error += entry_weights[e] * error
            norms += item_norms[np.uint32(simd.as_int32(numbers)[e])]
    simd.keep_alive(scratch)
    return weighted_error, squared_error, norms
