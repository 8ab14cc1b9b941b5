"""The systems' answers, and the figures and intervals that sum them up."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_lfm.quality.intervals import influences, margin, wilson

LOWER_IS_BETTER = {"rmse", "mae", "cold_rmse"}

Interval = tuple[float, float]


@dataclass(frozen=True)
class Figures:
    """None where the system cannot answer, or nothing was asked."""

    name: str
    training_seconds: float
    coverage: float | None  # the share of all items that were in some list
    intervals: dict[str, Interval]  # 95%, of each measure below that covers two users or more
    rmse: float | None = None
    mae: float | None = None
    ndcg: float | None = None
    hit_rate: float | None = None
    cold_rmse: float | None = None
    cold_ndcg: float | None = None


@dataclass(frozen=True)
class Lead:
    """A system's figure minus the best baseline's, on the same cases."""

    baseline: str
    difference: float
    interval: Interval | None


class _Mean(NamedTuple):
    value: float
    errors: NDArray[np.float64]  # each user's share of its error


@dataclass
class Answers:
    """One system's errors and gains in the order they were scored, each as (value, user, is cold)."""

    name: str
    is_baseline: bool
    training_seconds: float
    errors: list[tuple[float, int, bool]] = field(default_factory=list)
    gains: list[tuple[float, int, bool]] = field(default_factory=list)
    listed: set[int] = field(default_factory=set)

    def figures(self, item_count: int) -> Figures:
        means, intervals = self.means(), {}
        for measure, mean in means.items():
            if interval := _interval(measure, mean):
                highest = math.inf if measure in LOWER_IS_BETTER else 1.0
                intervals[measure] = max(interval[0], 0.0), min(interval[1], highest)
        coverage = len(self.listed) / item_count if self.gains else None
        values = {measure: mean.value for measure, mean in means.items()}
        return Figures(self.name, self.training_seconds, coverage, intervals, **values)

    def means(self) -> dict[str, _Mean]:
        errors, raters, cold_errors = np.reshape(self.errors, (-1, 3)).T
        gains, askers, cold_gains = np.reshape(self.gains, (-1, 3)).T
        cases = {
            "rmse": (errors**2, raters),
            "mae": (np.abs(errors), raters),
            "ndcg": (gains, askers),
            "hit_rate": (gains > 0, askers),
            "cold_rmse": (errors[cold_errors > 0] ** 2, raters[cold_errors > 0]),
            "cold_ndcg": (gains[cold_gains > 0], askers[cold_gains > 0]),
        }
        means = {measure: _mean(values, users) for measure, (values, users) in cases.items() if len(values)}
        return {measure: _root(mean) if measure.endswith("rmse") else mean for measure, mean in means.items()}


def leads(ours: Answers, others: list[Answers]) -> dict[str, Lead]:
    """For each measure that some baseline has too."""
    baselines = {other.name: other.means() for other in others if other.is_baseline}
    found = {}
    for measure, mean in ours.means().items():
        if rivals := {name: means[measure] for name, means in baselines.items() if measure in means}:
            choose = min if measure in LOWER_IS_BETTER else max
            name, best = choose(rivals.items(), key=lambda rival: rival[1].value)
            gap = _Mean(mean.value - best.value, mean.errors - best.errors)
            found[measure] = Lead(name, gap.value, _interval(measure, gap))
    return found


def _mean(values: NDArray[np.generic], users: NDArray[np.float64]) -> _Mean:
    groups = np.unique(users, return_inverse=True)[1]
    totals, counts = np.bincount(groups, values.astype(np.float64)), np.bincount(groups)
    return _Mean(float(totals.sum() / len(values)), influences(totals, counts))


def _root(mean: _Mean) -> _Mean:
    root = math.sqrt(mean.value)
    return _Mean(root, mean.errors / (2 * root or 1.0))


def _interval(measure: str, mean: _Mean) -> Interval | None:
    half = margin(mean.errors)
    if not half and measure not in LOWER_IS_BETTER:  # no hit among these users is no proof of none
        half = wilson(0.0, len(mean.errors)).high
    return (mean.value - half, mean.value + half) if half < math.inf else None
