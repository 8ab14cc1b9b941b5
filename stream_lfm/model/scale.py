"""The centre, spread and range of the ratings, which one wild value must not move."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_lfm.maths.heads import mean_and_scale
from stream_lfm.maths.solve import Floats

SAMPLE = 200_000
OUTLIER_SPREADS = 4.0


class Scale(NamedTuple):
    mean: float  # for implicit feedback, the usual total of a pair
    scale: float
    low: float
    high: float

    @classmethod
    def of_ratings(cls, values: Floats) -> "Scale":
        if not len(values):
            return cls(0.0, 1.0, 0.0, 0.0)
        sample = np.sort(_sample(values))
        floor, ceiling = _fences(sample.astype(np.float64))
        kept = sample[(sample >= floor) & (sample <= ceiling)]
        return cls(*mean_and_scale(kept), float(kept[0]), float(kept[-1]))

    @classmethod
    def of_totals(cls, totals: Floats) -> "Scale":
        sample = _sample(totals)
        positive = sample[sample > 0]
        return cls(float(np.median(positive)) if len(positive) else 1.0, 1.0, 0.0, 1.0)

    @property
    def limits(self) -> tuple[float, float]:
        """The standardised range that ratings are clipped to. It leaves room for a range still growing."""
        return min((self.low - self.mean) / self.scale, -1.5), max((self.high - self.mean) / self.scale, 1.5)


def sampled_entries(count: int) -> NDArray[np.int64]:
    """Which of this many values a scale is taken from."""
    return np.arange(count) if count <= SAMPLE else np.random.default_rng(0).integers(count, size=SAMPLE)


def _sample(values: Floats) -> Floats:
    return values[sampled_entries(len(values))]


def _fences(ordered: NDArray[np.float64]) -> tuple[float, float]:
    """Bounds far outside the bulk of the sorted values."""
    if len(ordered) < 5:
        return -np.inf, np.inf
    for share in (10, 100):
        trim = max(1, len(ordered) // share)
        low, high = ordered[trim], ordered[-1 - trim]
        if high > low:
            break
    reach = OUTLIER_SPREADS * (high - low or max(abs(high), 1.0))
    return low - reach, high + reach
