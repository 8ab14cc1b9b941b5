"""A byte-per-factor copy of a table, which lets a top-n search rule rows out cheaply."""

import numpy as np
from numpy.typing import NDArray

from stream_lfm.maths.simd import LANES
from stream_lfm.maths.solve import Floats, aligned_zeros

_BLOCK_ROWS = 8192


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
        for start in range(0, len(numbers), _BLOCK_ROWS):
            chosen = numbers[start : start + _BLOCK_ROWS]
            block = rows[start : start + _BLOCK_ROWS].astype(np.float64)
            steps = np.abs(block).max(axis=1) / 127
            self.codes[chosen, : block.shape[1]] = np.rint(block / np.maximum(steps, 1e-300)[:, None])
            self.steps[chosen] = steps
            self.norms[chosen] = np.sqrt(np.einsum("ij,ij->i", block, block))

    def _grow(self, capacity: int) -> None:
        count, width = self.codes.shape
        codes = aligned_zeros(capacity, width // 4).view(np.int8)
        codes[:count] = self.codes
        self.codes = codes
        self.steps = np.pad(self.steps, (0, capacity - count))
        self.norms = np.pad(self.norms, (0, capacity - count))  # last: its length says what a search may read
