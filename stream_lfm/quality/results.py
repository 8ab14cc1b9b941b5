"""What `quality` returns."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Rate:
    """An estimate with its 95% interval."""

    value: float
    low: float
    high: float


@dataclass(frozen=True)
class HitRates:
    """How often a sampled event's item was in the user's top ten just before it, and in trending's."""

    time: float  # when the period began, in seconds since 1970
    events: int
    hit_rate: Rate
    trending_hit_rate: Rate


@dataclass(frozen=True)
class LabelRates:
    """What became of one label's impressions. Rates are per item shown."""

    label: str
    day: str | None  # of the impressions, in UTC; None for all days together
    users: int
    impressions: int
    items_shown: int
    clicks: int
    click_rate: Rate
    type_rates: dict[str, Rate]


@dataclass(frozen=True)
class Difference:
    """The rates of `label` minus those of `baseline`."""

    label: str
    baseline: str
    click_rate: Rate
    type_rates: dict[str, Rate]
    significant: bool  # the click rate's interval does not hold 0


@dataclass(frozen=True)
class Quality:
    live: HitRates | None  # this hour and the one before
    hours: list[HitRates]  # oldest first
    dropped: bool  # `live` is clearly far below the day before
    labels: list[LabelRates]  # most shown first
    days: list[LabelRates]
    differences: list[Difference]
    click_window: float  # seconds
    sampled: float  # the share of the users with impressions that the counts cover
