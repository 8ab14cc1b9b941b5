"""A byte-per-factor copy of a table, which lets a top-n search rule rows out cheaply."""

import numpy as np
from numba import float32, int8, int64
from numpy.typing import NDArray

from stream_lfm.maths.jit import kernel, reads
from stream_lfm.maths.problem import TABLE, float_rows
from stream_lfm.maths.simd import LANES
from stream_lfm.maths.solve import Floats, aligned_zeros


class Sketch:
    """Row r has length `norms[r]`, and each of its factors is within half a step of `steps[r] * codes[r]`."""

    def __init__(self, factors: int, capacity: int = 0) -> None:
        self.codes = np.zeros((0, -(-factors // LANES) * LANES), np.int8)
        self.steps = np.zeros(0, np.float32)
        self.norms = np.zeros(0, np.float32)
        self._grow(capacity)

    def put(self, numbers: NDArray[np.integer], rows: Floats) -> None:
        """Record the new values of these rows, growing to fit. Rows never put count as zeros."""
        if len(numbers) and (needed := int(numbers.max()) + 1) > len(self.norms):
            self._grow(max(needed, len(self.norms) * 3 // 2))
        _encode(float_rows(rows), numbers.astype(np.int64), self.codes, self.steps, self.norms)

    def _grow(self, capacity: int) -> None:
        count, width = self.codes.shape
        codes = aligned_zeros(capacity, width // 4).view(np.int8)
        codes[:count] = self.codes
        self.codes = codes
        self.steps = np.pad(self.steps, (0, capacity - count))
        self.norms = np.pad(self.norms, (0, capacity - count))  # last: its length says what a search may read


@kernel((TABLE, reads(int64), int8[:, ::1], float32[::1], float32[::1]))
def _encode(
    rows: Floats, numbers: NDArray[np.int64], codes: NDArray[np.int8], steps: Floats, norms: Floats
) -> None:
    for at, number in enumerate(numbers):
        largest = squares = 0.0
        for value in rows[at]:
            largest, squares = max(largest, abs(value)), squares + np.float64(value) ** 2
        per_step = 127 / max(largest, 1e-300)
        for column in range(rows.shape[1]):
            codes[number, column] = np.rint(rows[at, column] * per_step)
        steps[number], norms[number] = largest / 127, np.sqrt(squares)
