"""95% intervals for rates and means. One user's events are not independent, so the user is the unit."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit

from stream_lfm.quality.results import Rate

PerUser = NDArray[Any]


def influences(totals: PerUser, counts: PerUser) -> PerUser:
    """Each user's share of the error of sum(totals) / sum(counts), by the delta method."""
    count = counts.sum()
    return (totals - totals.sum() / count * counts) / count


def margin(errors: PerUser) -> float:
    """Half the interval's width, from the influences of the users who took part. One user bounds nothing."""
    users = len(errors)
    if users < 2:
        return math.inf
    return _quantile(users) * math.sqrt(float(errors @ errors) * users / (users - 1))


def proportion(successes: PerUser, trials: PerUser) -> Rate:
    """Wilson's interval, on as many independent trials as the users' spread is worth.

    Unlike a plain margin, it stays honest when few or none of the trials succeeded.
    """
    users, count = len(trials), float(trials.sum())
    rate = float(successes.sum()) / count
    if users < 2:
        return Rate(rate, 0.0, 1.0)
    variance = (margin(influences(successes, trials)) / _quantile(users)) ** 2
    worth = rate * (1 - rate) / variance if variance else users
    return wilson(rate, min(worth, count), _quantile(users))


def wilson(rate: float, trials: float, quantile: float = 1.96) -> Rate:
    pull = quantile**2 / trials
    centre = (rate + pull / 2) / (1 + pull)
    half = math.sqrt(pull * rate * (1 - rate) + pull**2 / 4) / (1 + pull)
    return Rate(rate, max(min(centre - half, rate), 0.0), min(max(centre + half, rate), 1.0))


def difference(first: Rate, second: Rate, correlation: float) -> Rate:
    """Newcombe's interval for first minus second. Users who count in both make their errors correlated."""

    def reach(one: float, other: float) -> float:
        return float(np.sqrt(max(one**2 + other**2 - 2 * correlation * one * other, 0.0)))

    value = first.value - second.value
    down = reach(first.value - first.low, second.high - second.value)
    up = reach(first.high - first.value, second.value - second.low)
    return Rate(value, value - down, value + up)


def _quantile(users: int) -> float:
    return float(stdtrit(users - 1, 0.975))
