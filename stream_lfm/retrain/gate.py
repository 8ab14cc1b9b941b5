"""The promotion gate: whether a new generation is broken, or clearly worse than the live one."""

import math

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from stream_lfm.model.metrics import TOP, is_relevant, ndcg, standard_errors
from stream_lfm.model.params import POPULARITY, UNPROVEN, Params
from stream_lfm.model.rows import Rows, history_of, keep_entries
from stream_lfm.model.scorer import UserScorer
from stream_lfm.model.table import ItemTable
from stream_lfm.retrain.engine import Built, TrainedUsers
from stream_lfm.store.item_cache import ItemFactorCache, catalog_terms
from stream_lfm.store.key_index import KeyIndex
from stream_lfm.store.layout import Side
from stream_lfm.store.store import Store

LEAST_USERS, MOST_USERS = 50, 1_000
LARGEST_HISTORY = 5_000  # a bot should not decide
SURE = 4.0  # standard errors, over users: one user's events are not independent
WORST_RMSE = 1.1  # times the live generation's
WORST_NDCG = 0.6
LEAST_SHARED = 20  # items that several established users like, from which the factors must be alive
DEAD = 1e-3  # the summed squares of all predicted preferences

Split = tuple[Rows, Rows]  # the same users' entries up to and after the training position


def defect(built: Built, candidate: ItemFactorCache) -> str | None:
    """What makes a generation unfit to serve, whatever is live now."""
    figures = [value for step in built.history for value in step.values() if isinstance(value, float)]
    return defect_of(candidate.table) if all(map(math.isfinite, figures)) else "its factors are not finite"


def defect_of(table: ItemTable) -> str | None:
    params, rows = table.params, table.rows
    if not np.isfinite(rows).all():
        return "its factors are not finite"
    if not all(np.isfinite(weights).all() for weights in params.learned_weights.values()):
        return "its blend's weights are not finite"
    shared = np.count_nonzero(rows[:, POPULARITY] - rows[:, UNPROVEN] > 1.5)
    if shared >= LEAST_SHARED and np.vdot(table.core.gram, params.gram_per_user) * params.user_count < DEAD:
        return "its ranking factors have all shrunk to zero; lower the regularisation, or leave it unset"
    return None


def objection(
    store: Store, trained: TrainedUsers, candidate: ItemFactorCache, live: ItemFactorCache
) -> str | None:
    """Compare two generations' whole models, both as of the start of training, on the ratings after it."""
    keys, versions, sizes = store.histories.survey(Side.USER)
    index = KeyIndex()
    index.add(trained.keys)
    places = index.find(keys)  # -1, for a new user, picks the value appended below
    changed = (versions != np.append(trained.versions, 0)[places]) & (sizes <= LARGEST_HISTORY)
    chosen = np.flatnonzero(changed)[:MOST_USERS]  # in key order, so a fair sample
    if len(chosen) < LEAST_USERS:
        return None
    entries = store.histories.read(Side.USER, keys[chosen]).entries
    later = entries.time > entries.repeat(np.append(trained.latest, -1)[places[chosen]])

    def served(cache: ItemFactorCache) -> tuple[ItemTable, Split]:
        rows, associations = cache.rows(entries), cache.read_associations()
        table = cache.table.copy()  # the cache goes on to be used for solves
        table.associate(associations)
        terms = catalog_terms(store, cache.index)
        table.grow(terms.item_count)
        table.put_terms(np.arange(table.size), terms)
        return table, (keep_entries(rows, ~later), keep_entries(rows, later))

    return clearly_worse(*served(candidate), *served(live))


def clearly_worse(candidate: ItemTable, its_split: Split, live: ItemTable, live_split: Split) -> str | None:
    """Why the candidate must not be promoted, or None. Each table has the entries in its own item numbers.

    The candidate must be worse both by a wide margin and beyond chance, so few events never refuse it.
    """
    if defect_of(live):
        return None
    judge = replace(live.params, relevant_from=candidate.params.relevant_from)  # format 1 has none
    new_errors, new_gains = _scores(candidate, judge, *its_split)
    old_errors, old_gains = _scores(live, judge, *live_split)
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
    table: ItemTable, judge: Params, known: Rows, later: Rows
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Each user's mean squared error and nDCG. The `judge` says what is relevant and what is a wild value."""
    errors, gains = [], []
    low, high = judge.mean + judge.scale * np.array(judge.values.limits)
    for user in np.flatnonzero(np.diff(later.indptr)).tolist():
        items, values, times = history_of(known, user)
        scorer = UserScorer(table, items, values, times)
        wanted, ratings, _ = history_of(later, user)
        if table.params.explicit:
            errors.append(np.square(scorer.predict(wanted) - ratings.clip(low, high)).mean())
        relevant = np.setdiff1d(wanted[is_relevant(judge, ratings)], items)
        if len(relevant):
            gains.append(ndcg(scorer.top(TOP, exclude=items)[0], relevant))
    return np.array(errors), np.array(gains)
