"""Everything a generation holds besides its rows."""

from functools import cached_property
from typing import Literal, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from stream_lfm.maths import heads
from stream_lfm.maths.heads import Head, mean_and_scale
from stream_lfm.maths.solve import Floats, TargetMap

Feedback = Literal["ratings", "implicit"]

LINE = 16  # float32 columns in a cache line
LEAST_RANKING_RIDGE = 0.5  # without it, more factors than items would only memorise them
DISLIKE = 0.8  # standard deviations below the mean
SCALE_SAMPLE = 200_000
OUTLIER_SPREADS = 4.0

# The last line of a row summarises its history; these are columns counted from the row's end.
COUNT = -16  # entries
DRIFT = -15  # users: how far their latest ratings lie above the model
POPULARITY = -15  # items: all their liked events
FRESH = -13  # items: liked events since `Timeline.clock`, undecayed
LATEST, LATEST_REST = -11, -10  # items: the latest event's time since the clock, split to keep its precision
# Items' decayed counts of liked events: the fast, medium and slow ones, then the medium one of new accounts.
PAST = (-9, -14, -8, -7)  # up to the clock
RECENT = (-6, -12, -5, -4)  # since the clock, decayed to the item's latest event
UNPROVEN = -3  # items: the part of POPULARITY that came from new accounts


class Scale(NamedTuple):
    """The centre, spread and range of the ratings, which one wild value must not move."""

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
    if count <= SCALE_SAMPLE:
        return np.arange(count)
    return np.random.default_rng(0).integers(count, size=SCALE_SAMPLE)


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


class Timeline(msgspec.Struct, frozen=True, dict=True):
    """Turns event times into ages counted in events, as of training."""

    memory: float = 1.0  # events over which an event's weight in trending falls to 1/e
    clock: int = 0  # the present, in microseconds since 1970
    pace: float = 1.0  # microseconds that `memory` events took lately
    times: tuple[int, ...] = (0,)  # ascending; earlier events no longer count as trending
    ages: tuple[float, ...] = (0.0,)  # events that came after each of those times
    fine: bool = False  # few events share a timestamp, so those that do came in a meaningful order

    @cached_property
    def knots(self) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
        """The times, and their ages in memories."""
        return np.array(self.times, np.int64), np.array(self.ages) / self.memory


class Params(msgspec.Struct, frozen=True, dict=True):
    """A row is [ranking factors | rating factors, the last a bias | summary], each part in whole lines."""

    feedback: Feedback
    factors: int
    values: Scale
    ranking_strength: float = 1.0  # multiples of each head's standard ridge
    rating_strength: float = 1.0
    trending_weight: float | None = None  # if it was fixed
    blend: dict[str, tuple[tuple[float, ...], ...]] = {}  # by signal, feature and situation
    signal_shares: dict[str, float] = {}  # how much each signal decides; empty with the starting weights
    timeline: Timeline = Timeline()
    usual_history: float = 1.0  # a user with this many entries has weight 1 in the ranking head
    half_life: float | None = None  # seconds
    max_age: float | None = None  # seconds
    user_gram: tuple[float, ...] = ()  # X'X of the users' ranking factors, flattened
    user_count: int = 0
    core_users: float = 1.0  # the share of those with two entries or more
    relevant_from: float = 0.0  # the lowest value that a list should have foreseen

    @cached_property
    def ranking_head(self) -> Head:
        if not self.explicit:
            return heads.implicit_head(self.ranking_strength)._replace(ridge=LEAST_RANKING_RIDGE)
        head = heads.ranking_head(self.mean, self.scale, self.ranking_strength)
        low, high = (1 + limit / 2 for limit in self.values.limits)
        target = head.target._replace(low=max(head.target.low, low), high=min(head.target.high, high))
        return head._replace(target=target, ridge=LEAST_RANKING_RIDGE)

    @cached_property
    def rating_head(self) -> Head:
        head = heads.rating_head(self.mean, self.scale, self.rating_strength)
        low, high = self.values.limits
        return head._replace(target=head.target._replace(low=low, high=high))

    @cached_property
    def appeal(self) -> TargetMap:
        """How much an event adds to its item's trend and popularity: nothing for a clear dislike."""
        if not self.explicit:
            return self.ranking_head.target
        return TargetMap(1 / self.scale, DISLIKE - self.mean / self.scale, 0.0, 1.5)

    @cached_property
    def learned_weights(self) -> dict[str, Floats]:
        return {name: np.array(weights, np.float32) for name, weights in self.blend.items()}

    @cached_property
    def gram_per_user(self) -> Floats:
        gram = np.array(self.user_gram or np.zeros(self.factors**2), np.float32)
        gram /= max(self.user_count, 1)
        return gram.reshape(self.factors, self.factors)

    @cached_property
    def explicit(self) -> bool:
        return self.feedback == "ratings"

    @cached_property
    def width(self) -> int:
        return self.rating.start * (2 if self.explicit else 1) + LINE

    @cached_property
    def ranking(self) -> slice:
        return slice(0, self.factors)

    @cached_property
    def rating(self) -> slice:
        start = -(-self.factors // LINE) * LINE
        return slice(start, start + self.factors)

    @property
    def predicting(self) -> slice:
        return self.rating if self.explicit else self.ranking

    @property
    def bias(self) -> int:
        return self.rating.stop - 1

    @property
    def mean(self) -> float:
        return self.values.mean

    @property
    def scale(self) -> float:
        return self.values.scale

    @property
    def low(self) -> float:
        return self.values.low

    @property
    def high(self) -> float:
        return self.values.high

    @property
    def disliked_value(self) -> float:
        """The highest rating that counts as a clear dislike."""
        return self.mean - DISLIKE * self.scale

    @property
    def liked_value(self) -> float:
        """The value of a basket entry that has none."""
        return min(self.mean + self.scale, self.high) if self.explicit else self.mean
