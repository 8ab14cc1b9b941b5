"""Chooses the regularisation and the number of factors by holding out ratings from a sample of users."""

import functools
from collections.abc import Callable

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from stream_lfm.maths.heads import implicit_head
from stream_lfm.maths.solve import Floats
from stream_lfm.maths.topk import search
from stream_lfm.model.als import Alternation, Corpus
from stream_lfm.model.fold_in import HeadName, predict_pairs, seeded_rows
from stream_lfm.model.metrics import TOP, is_relevant, ndcg, standard_errors
from stream_lfm.model.params import COUNT, Params
from stream_lfm.model.rows import Rows, history_of, keep_entries, other_counts, owners
from stream_lfm.settings.model import ModelSettings

LEAST_RATINGS = 5_000
SAMPLE_RATINGS = 200_000
SAMPLE_USERS = 20_000
RANKED_USERS = 2_000
HELD_OUT = 0.15
ITERATIONS = 4
LEAST_TRIED = 100  # held-out users or ratings
STEP, MOST_STEPS = 2.0, 3
MOST_RANKING_DOUBLINGS = 2  # more could leave no factor alive
WORTH_DOUBLING = 1.1  # times the nDCG: twice the factors make every event and lookup cost more
RELIEF_EXPONENT, MOST_RELIEF = 0.15, 0.5
CONVINCING = 2.0  # standard errors
STRONGEST = 1.5  # of the standard ranking strengths
RIDGE_SHARE = 0.5  # of the weakest factor's singular value, at the standard strength
SPECTRUM_RANK = 32


def tune(params: Params, corpus: Corpus, settings: ModelSettings) -> Params:
    """The parameters with both strengths and the number of factors: as set, or the best that are found."""
    ranking, rating = standard_strengths(corpus.counts, corpus.item_counts)
    ranking_multiple = rating_multiple = settings.regularisation or 1.0
    factors, sample = params.factors, _sample_users(corpus)
    if len(sample.value) >= LEAST_RATINGS and not (settings.regularisation and settings.factors):
        trial = _Trial(params, sample)
        if not settings.regularisation:
            ranking_multiple = _climb(trial.ranking_gains, MOST_RANKING_DOUBLINGS)
        if not settings.regularisation and params.explicit:
            # Items have fewer ratings in the sample than in the whole, so it asks for too much ridge.
            relief = max(MOST_RELIEF, (len(sample.value) / corpus.counts.sum()) ** RELIEF_EXPONENT)
            rating_multiple = float(relief) * _climb(trial.rating_gains, MOST_STEPS)
        if not settings.factors and len(gains := trial.ranking_gains(ranking_multiple)) >= LEAST_TRIED:
            wider = _Trial(replace(params, factors=2 * factors), sample).ranking_gains(ranking_multiple)
            if standard_errors(wider - gains) >= CONVINCING and wider.sum() >= WORTH_DOUBLING * gains.sum():
                factors *= 2
    strengths = {"ranking_strength": ranking * ranking_multiple, "rating_strength": rating * rating_multiple}
    return replace(params, factors=factors, **strengths)


def standard_strengths(user_counts: NDArray[np.int64], item_counts: NDArray[np.int64]) -> tuple[float, float]:
    """The ranking and rating strengths for data with these many entries in each row.

    A factor dies out when its singular value is below the ridge. The k-th singular value is at least about
    the root of the k-th largest item's count, so the ranking ridge is held well under that. The rating ridge
    is lowered for data so small that no pattern could outweigh it.
    """
    users, shared = int(np.count_nonzero(user_counts > 1)), np.sort(item_counts[item_counts > 1])
    ratings = int(user_counts.sum())
    rating = min(1.0, max(0.2, (ratings / LEAST_RATINGS) ** 0.5))
    if not users or not len(shared):
        return STRONGEST, rating
    # One-event accounts swell the items' counts, but have no weight in the ranking head.
    weakest = (shared[-SPECTRUM_RANK:][0] * user_counts[user_counts > 1].sum() / ratings) ** 0.5
    head = implicit_head()
    ridge = (head.base_ridge(users) * head.base_ridge(len(shared))) ** 0.5
    return min(STRONGEST, float(RIDGE_SHARE * weakest / ridge)), rating


def counted_seeds(params: Params, item_counts: NDArray[np.int64]) -> Floats:
    """Starting rows for ALS on items with these many entries."""
    rows = seeded_rows(params, np.arange(len(item_counts)))
    rows[item_counts == 0] = 0
    rows[:, COUNT] = item_counts
    return rows


def _sample_users(corpus: Corpus) -> Rows:
    counts = corpus.counts
    users = np.random.default_rng(0).permutation(
        np.flatnonzero((counts > 0) & (counts < SAMPLE_RATINGS // 20))
    )
    users = users[np.cumsum(counts[users]) <= SAMPLE_RATINGS][:SAMPLE_USERS]
    sample = corpus.users(np.sort(users))
    return sample._replace(other=np.unique(sample.other, return_inverse=True)[1].astype(np.int32))


def _climb(gains_of: Callable[[float], NDArray[np.floating]], most_doublings: int) -> float:
    """Halve or double the multiple for as long as that is convincingly better."""
    best, gains = 1.0, gains_of(1.0)
    if len(gains) < LEAST_TRIED:
        return best
    for step, most in ((STEP, most_doublings), (1 / STEP, MOST_STEPS)):
        for _ in range(most):
            tried = gains_of(best * step)
            if standard_errors(tried - gains) < CONVINCING:
                break
            best, gains = best * step, tried
        if best != 1.0:
            break
    return best


class _Trial:
    """Short trainings on the kept ratings of a sample, scored on the rest."""

    def __init__(self, params: Params, sample: Rows) -> None:
        held = np.random.default_rng(0).random(len(sample.value)) < HELD_OUT
        kept = keep_entries(sample, ~held)
        item_counts = other_counts(kept, int(sample.other.max()) + 1)
        self.params = params
        self.held = keep_entries(sample, held)
        self.relevant = keep_entries(sample, held & is_relevant(params, sample.value))
        self.start = counted_seeds(params, item_counts)
        self.alternation = Alternation(params, kept, self.start.copy())
        self.strengths = standard_strengths(np.diff(kept.indptr), item_counts)
        self.ranking_gains = functools.cache(self._ranking_gains)

    def _ranking_gains(self, multiple: float) -> NDArray[np.floating]:
        fitted, columns = self._fit("ranking", multiple), self.params.ranking
        known, factors = fitted.users.rows, fitted.item_rows[:, columns]
        users = np.flatnonzero(np.diff(self.relevant.indptr) * np.diff(known.indptr))[:RANKED_USERS]
        gains = []
        for user in users:
            listed, _ = search(
                factors, fitted.user_rows[user, columns], TOP, exclude=history_of(known, user)[0]
            )
            gains.append(ndcg(listed, history_of(self.relevant, user)[0]))
        return np.array(gains)

    def rating_gains(self, multiple: float) -> NDArray[np.floating]:
        fitted, params = self._fit("rating", multiple), self.params
        predicted = predict_pairs(
            params, fitted.user_rows[owners(self.held)], fitted.item_rows[self.held.other]
        )
        return -np.square((predicted - self.held.value.clip(params.low, params.high)) / params.scale)

    def _fit(self, head: HeadName, multiple: float) -> Alternation:
        fitted, (ranking, rating) = self.alternation, self.strengths
        params = replace(self.params, ranking_strength=ranking * multiple, rating_strength=rating * multiple)
        fitted.item_rows[:] = self.start
        for iteration in range(ITERATIONS):
            fitted.solve_users(params, (head,), rough=iteration > 0)
            fitted.solve_items(params, (head,), rough=iteration > 0)
        return fitted
