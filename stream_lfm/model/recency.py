"""What a user's latest events add to their long-term taste.

Ages are counted in the user's own events. Where timestamps are coarse or missing, events of one instant
share the age of the middle one, so the order of such a file does not matter.
"""

import numpy as np
from numba import boolean, float32, float64, int64
from numpy.typing import NDArray

from stream_lfm.maths import problem, simd
from stream_lfm.maths.jit import kernel, reads, subroutine
from stream_lfm.maths.problem import ENTRIES, TABLE, Floats, TargetMap, entry_arguments, target_of
from stream_lfm.model.params import DRIFT, Params
from stream_lfm.model.rows import Rows

ABSENCE_HALF_LIFE = 25 * 86_400e6
RECENCY_EXPONENT = 0.7
DRIFT_STEP = 0.05
DRIFT_GAIN = 1.2  # residuals measured after the solve are smaller than the next one will be
DRIFT_REACH = 64


def presence(clock: int, last_event: int) -> float:
    """1 for a user who is active now, halving with every 25 days away."""
    return 0.5 ** (max(clock - last_event, 0) / ABSENCE_HALF_LIFE)


def recent_targets(
    params: Params, values: Floats, times: NDArray[np.int64], present: float
) -> tuple[Floats, float]:
    """Ranking targets that lean towards the latest entries, and how strong a liking they show, up to 1."""
    targets = np.empty(len(values), np.float32)
    target = tuple(map(float, params.ranking_head.target))
    return targets, _lean(values, times, params.timeline.fine, target, RECENCY_EXPONENT * present, targets)


def add_drift(params: Params, rows: Rows, item_rows: Floats, user_rows: Floats) -> None:
    """Fill each solved user row's drift: a running mean of their latest residuals."""
    entries = entry_arguments(rows.indptr, rows.other, rows.value, None, params.rating_head.target)
    time = np.ascontiguousarray(rows.time, np.int64)
    columns = params.rating
    _drift(*entries, time, item_rows[:, columns], user_rows[:, columns], user_rows[:, DRIFT])


@subroutine
def _instant_start(times: NDArray[np.int64], first: int, end: int) -> int:
    """Where the run of equal times that ends before `end` begins."""
    start = end - 1
    while start > first and times[start - 1] == times[start]:
        start -= 1
    return start


@kernel((reads(float32), reads(int64), boolean, ENTRIES[-1], float64, float32[::1]), uses=(problem,))
def _lean(
    values: Floats, times: NDArray[np.int64], in_order: bool, target: TargetMap, exponent: float, out: Floats
) -> float:
    count = end = len(values)
    total = squares = 0.0
    while end > 0:
        start = end - 1 if in_order else _instant_start(times, 0, end)
        weight = float(np.float32(count - (start + end - 1) / 2) ** np.float32(-exponent))
        for entry in range(start, end):
            wanted = target_of(values[entry], target)
            out[entry] = weight * wanted
            total += weight
            squares += weight * wanted * wanted
        end = start
    for entry in range(count):
        out[entry] *= count / total
    return min(np.sqrt(squares / total), 1.0) if count else 0.0


@kernel((*ENTRIES, reads(int64), TABLE, TABLE, float32[:]), uses=(simd, problem))
def _drift(
    indptr: NDArray[np.int64],
    other: NDArray[np.int32],
    values: Floats,
    _weights: Floats,
    target: TargetMap,
    times: NDArray[np.int64],
    items: Floats,
    users: Floats,
    out: Floats,
) -> None:
    bias = users.shape[1] - 1
    for row in range(len(indptr) - 1):
        first, end = indptr[row], indptr[row + 1]
        x = simd.pointer_to(np.int64(users.ctypes.data) + row * users.strides[0])
        drift, remaining = 0.0, 1.0
        while end > max(first, indptr[row + 1] - DRIFT_REACH):
            start = _instant_start(times, first, end)
            residuals = 0.0
            for entry in range(start, end):
                y = simd.pointer_to(np.int64(items.ctypes.data) + other[entry] * items.strides[0])
                residuals += target_of(values[entry], target) - simd.dot(x, y, bias) - x[bias] - y[bias]
            share = remaining * (1 - (1 - DRIFT_STEP) ** (end - start))
            drift += share * residuals / (end - start)
            remaining -= share
            end = start
        out[row] = DRIFT_GAIN * drift
