"""Starting values for rows that have not been solved."""

import numpy as np
from numpy.typing import NDArray

from stream_lfm.maths.solve import Floats, aligned_zeros
from stream_lfm.model.params import Params

START_LENGTH = 0.1


def seeded_rows(params: Params, keys: NDArray[np.int64]) -> Floats:
    """Small rows that depend on the keys alone. Zero would not do: it is a fixed point of ALS."""
    rows = aligned_zeros(len(keys), params.width)
    state = keys.astype(np.uint64)[:, None] * np.uint64(0x9E3779B97F4A7C15)
    state = state + np.arange(1, params.factors + 1, dtype=np.uint64) * np.uint64(0xD1B54A32D192ED03)
    for multiplier in (0xBF58476D1CE4E5B9, 0x94D049BB133111EB):
        state ^= state >> np.uint64(31)
        state *= np.uint64(multiplier)
    uniform = (state >> np.uint64(40)).astype(np.float32) / 2**23 - 1
    rows[:, params.ranking] = uniform * (START_LENGTH * (3 / params.factors) ** 0.5)
    if params.explicit:
        rows[:, params.rating] = rows[:, params.ranking]
        rows[:, params.bias] = 0
    return rows
