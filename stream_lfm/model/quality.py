"""The promotion gate: whether a new generation is clearly worse than the live one."""

import numpy as np
from numpy.typing import NDArray

from stream_lfm.model.metrics import TOP, is_relevant, ndcg, standard_errors
from stream_lfm.model.rows import Rows, history_of
from stream_lfm.model.scorer import UserScorer
from stream_lfm.model.table import ItemTable

LEAST_USERS = 50
MOST_USERS = 1_000
SURE = 4.0  # standard errors, over users: one user's events are not independent
WORST_RMSE = 1.1  # times the live generation's
WORST_NDCG = 0.6


def clearly_worse(candidate: ItemTable, live: ItemTable, known: Rows, later: Rows) -> str | None:
    """Why the candidate must not be promoted, or None.

    `known` and `later` hold the same users' entries up to and after the training position. The candidate
    must be worse both by a wide margin and beyond chance, so with few events only sanity is checked.
    """
    if not (np.isfinite(candidate.rows).all() and np.isfinite(candidate.gram).all()):
        return "its factors are not all finite"
    users = np.flatnonzero(np.diff(later.indptr))
    if len(users) < LEAST_USERS or not np.isfinite(live.rows).all():
        return None
    users = np.random.default_rng(0).permutation(users)[:MOST_USERS]
    new_errors, new_gains = _scores(candidate, live, known, later, users)
    old_errors, old_gains = _scores(live, live, known, later, users)
    if _sure(new_errors - old_errors) and new_errors.mean() > WORST_RMSE**2 * old_errors.mean():
        new, old = np.sqrt([new_errors.mean(), old_errors.mean()])
        return f"its RMSE on {len(new_errors)} users' later ratings is {new:.3f}, against {old:.3f} now"
    if _sure(old_gains - new_gains) and new_gains.mean() < WORST_NDCG * old_gains.mean():
        new, old = new_gains.mean(), old_gains.mean()
        return f"its nDCG@{TOP} on {len(new_gains)} users' later events is {new:.3f}, against {old:.3f} now"
    return None


def _sure(harm: NDArray[np.float64]) -> bool:
    return len(harm) >= LEAST_USERS and standard_errors(harm) > SURE


def _scores(
    table: ItemTable, judge: ItemTable, known: Rows, later: Rows, users: NDArray[np.int64]
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Each user's mean squared error and nDCG. The `judge` says what is relevant and what is a wild value."""
    errors, gains = [], []
    low, high = judge.params.mean + judge.params.scale * np.array(judge.params.values.limits)
    for user in users:
        items, values, times = history_of(known, user)
        held = items < table.size
        taste = UserScorer(table, items[held], values[held], times[held])
        wanted, ratings, _ = history_of(later, user)
        if table.params.explicit:
            predicted = taste.predict(np.where(wanted < table.size, wanted, -1))
            errors.append(np.square(predicted - ratings.clip(low, high)).mean())
        relevant = np.setdiff1d(wanted[is_relevant(judge.params, ratings)], items)
        if len(relevant):
            gains.append(ndcg(taste.top(TOP, exclude=items)[0], relevant))
    return np.array(errors), np.array(gains)
