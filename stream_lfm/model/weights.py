"""How much each entry counts in a solve."""

import numpy as np
from numpy.typing import NDArray

from stream_lfm.maths.heads import implicit_weights
from stream_lfm.maths.solve import Floats, TargetMap
from stream_lfm.model.params import Params

MICROSECONDS = 1e6
ACTIVITY_EXPONENT = -0.4
PRESENCE_SHARE = 0.75  # of an implicit weight: that an item was used says more than how much


def entry_weights(params: Params, values: Floats, times: NDArray[np.int64]) -> Floats | None:
    """The weight from an entry's implicit total and its age; None where every entry counts 1."""
    fading = _fading(params, times)
    if params.explicit:
        return fading
    weights = implicit_weights(values, params.mean)
    weights *= 1 - PRESENCE_SHARE
    np.add(weights, PRESENCE_SHARE, out=weights, where=values > 0)
    return combined(weights, fading)


def activity_weights(params: Params, counts: NDArray[np.number]) -> Floats:
    """The ranking head's weight for users with this many entries, so that a few heavy ones do not rule it."""
    return (np.maximum(counts, 1, dtype=np.float32) / params.usual_history) ** ACTIVITY_EXPONENT


def combined(weights: Floats, more: Floats | None) -> Floats:
    """The product, written over `weights`."""
    if more is not None:
        weights *= more
    return weights


def targets_of(target: TargetMap, values: Floats) -> Floats:
    mapped = values * np.float64(target.scale) + target.shift
    return np.minimum(np.maximum(mapped, target.low), target.high).astype(np.float32)


def _fading(params: Params, times: NDArray[np.int64]) -> Floats | None:
    """What the half-life and maximum age leave of each entry, as of training."""
    if params.half_life is None and params.max_age is None:
        return None
    age = np.maximum(params.timeline.clock - times, 0, dtype=np.float32)
    weights = np.exp2(age * np.float32(-1 / (MICROSECONDS * (params.half_life or np.inf))))
    if params.max_age is not None:
        weights[age > params.max_age * MICROSECONDS] = 0
    weights[weights < 1e-6] = 0  # denormal products would slow every solve
    return weights
