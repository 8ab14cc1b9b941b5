"""Everything a generation holds besides its rows."""

from functools import cached_property
from typing import Literal

import msgspec
import numpy as np

from stream_lfm.maths import heads
from stream_lfm.maths.heads import Head
from stream_lfm.maths.solve import Floats, TargetMap
from stream_lfm.model.scale import Scale

Feedback = Literal["ratings", "implicit"]

LINE = 16  # float32 columns in a cache line
LEAST_RANKING_RIDGE = 0.5  # without it, more factors than items would only memorise them

# The last line of a row summarises its history; these are columns counted from the row's end.
COUNT = -16  # entries
DRIFT = -15  # users: how far their latest ratings lie above the model
POPULARITY = -15  # items: all their liked events
PAST = -14  # items: decayed liked events up to `Timeline.clock`
FRESH = -13  # items: liked events since then, undecayed
RECENT = -12  # items: the same, decayed to the item's latest event
LATEST, LATEST_REST = -11, -10  # items: that event's time since the clock, split to keep its precision


class Timeline(msgspec.Struct, frozen=True):
    """Turns event times into ages counted in events, as of training."""

    memory: float = 1.0  # events over which an event's weight in trending falls to 1/e
    clock: int = 0  # the present, in microseconds since 1970
    pace: float = 1.0  # microseconds that `memory` events took lately
    times: tuple[int, ...] = (0,)  # ascending; earlier events no longer count as trending
    ages: tuple[float, ...] = (0.0,)  # events that came after each of those times
    fine: bool = False  # few events share a timestamp, so those that do came in a meaningful order


class Params(msgspec.Struct, frozen=True, dict=True):
    """A row is [ranking factors | rating factors, the last a bias | summary], each part in whole lines."""

    feedback: Feedback
    factors: int
    values: Scale
    ranking_strength: float = 1.0  # multiples of each head's standard ridge
    rating_strength: float = 1.0
    trending_weight: float = 0.1
    timeline: Timeline = Timeline()
    usual_history: float = 1.0  # a user with this many entries has weight 1 in the ranking head
    half_life: float | None = None  # seconds
    max_age: float | None = None  # seconds
    user_gram: tuple[float, ...] = ()  # X'X of the users' ranking factors, flattened
    user_count: int = 0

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
        return TargetMap(1 / self.scale, 0.8 - self.mean / self.scale, 0.0, 1.5)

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
    def liked_value(self) -> float:
        """The value of a basket entry that has none."""
        return min(self.mean + self.scale, self.high) if self.explicit else self.mean
