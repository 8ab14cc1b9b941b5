"""Chooses each head's regularisation by holding out ratings from a bounded sample of users."""

from collections.abc import Callable

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from stream_lfm.maths.heads import implicit_head
from stream_lfm.maths.topk import search
from stream_lfm.model.alternation import Alternation
from stream_lfm.model.corpus import Corpus
from stream_lfm.model.fold_in import predict_pairs
from stream_lfm.model.metrics import TOP, is_relevant, ndcg, standard_errors
from stream_lfm.model.params import Params
from stream_lfm.model.rows import Rows, history_of, keep_entries, owners
from stream_lfm.model.seeding import seeded_rows
from stream_lfm.model.sides import HeadName

LEAST_RATINGS = 5_000
SAMPLE_RATINGS = 200_000
SAMPLE_USERS = 20_000
RANKED_USERS = 1_000
HELD_OUT = 0.15
ITERATIONS = 4
STEP, MOST_STEPS = 2.0, 3
RELIEF_EXPONENT, MOST_RELIEF = 0.15, 0.5
CONVINCING = 2.0  # standard errors


def tune_ridges(params: Params, corpus: Corpus, fixed: float | None) -> Params:
    """The parameters with both strengths set: `fixed` times the standard ones, or the best that are found."""
    ratings, users = int(corpus.counts.sum()), int(np.count_nonzero(corpus.counts))
    ranking, rating = standard_strengths(ratings, users, int(corpus.rated.sum()))
    ranking_multiple = rating_multiple = fixed or 1.0
    if fixed is None and ratings >= LEAST_RATINGS:
        ranking_multiple, rating_multiple = best_multiples(params, corpus)
    return replace(
        params, ranking_strength=ranking * ranking_multiple, rating_strength=rating * rating_multiple
    )


def standard_strengths(ratings: int, users: int, items: int) -> tuple[float, float]:
    """The ranking and rating strengths for data of this shape.

    A factor dies out when its singular value is below the ridge. The ranking ridge grows with users and
    items, so on sparse data it is held to four times the singular value that chance alone gives. The
    rating ridge is lowered for data so small that no pattern could outweigh it.
    """
    if not ratings:
        return 1.0, 1.0
    chance = (ratings / users) ** 0.5 + (ratings / items) ** 0.5
    head = implicit_head()
    ridge = (head.base_ridge(users) * head.base_ridge(items)) ** 0.5
    return min(1.5, 4 * chance / ridge), min(1.0, max(0.2, (ratings / LEAST_RATINGS) ** 0.5))


def best_multiples(params: Params, corpus: Corpus) -> tuple[float, float]:
    """The multiples of the standard ranking and rating strengths that do best on held-out ratings."""
    sample = _sample_users(corpus)
    if len(sample.value) < LEAST_RATINGS:
        return 1.0, 1.0
    trial = _Trial(params, sample)
    # Items have fewer ratings in the sample than in the whole, so it asks for too much ridge.
    relief = max(MOST_RELIEF, (len(sample.value) / corpus.counts.sum()) ** RELIEF_EXPONENT)
    return _climb(trial.ranking_gains), float(relief) * _climb(trial.rating_gains) if params.explicit else 1.0


def _sample_users(corpus: Corpus) -> Rows:
    counts = corpus.counts
    users = np.random.default_rng(0).permutation(
        np.flatnonzero((counts > 0) & (counts < SAMPLE_RATINGS // 20))
    )
    users = users[np.cumsum(counts[users]) <= SAMPLE_RATINGS][:SAMPLE_USERS]
    sample = corpus.users(np.sort(users))
    return sample._replace(other=np.unique(sample.other, return_inverse=True)[1].astype(np.int32))


def _climb(gains_of: Callable[[float], NDArray[np.floating]]) -> float:
    """Double or halve the multiple for as long as that is convincingly better."""
    best, gains = 1.0, gains_of(1.0)
    if len(gains) < 100:
        return best
    for step in (STEP, 1 / STEP):
        for _ in range(MOST_STEPS):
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
        self.params = params
        self.held = keep_entries(sample, held)
        self.relevant = keep_entries(sample, held & is_relevant(params, sample.value))
        item_rows = seeded_rows(params, np.arange(sample.other.max() + 1))
        self.alternation = Alternation(params, keep_entries(sample, ~held), item_rows)
        self.start = item_rows.copy()

    def ranking_gains(self, multiple: float) -> NDArray[np.floating]:
        fitted, columns = self._fit("ranking", multiple), self.params.ranking
        known = fitted.users.rows
        gains = []
        for user in np.flatnonzero(np.diff(self.relevant.indptr) * np.diff(known.indptr))[:RANKED_USERS]:
            query, seen = fitted.user_rows[user, columns], history_of(known, user)[0]
            listed, _ = search(fitted.item_rows[:, columns], query, TOP, exclude=seen)
            gains.append(ndcg(listed, history_of(self.relevant, user)[0]))
        return np.array(gains)

    def rating_gains(self, multiple: float) -> NDArray[np.floating]:
        fitted, params = self._fit("rating", multiple), self.params
        predicted = predict_pairs(
            params, fitted.user_rows[owners(self.held)], fitted.item_rows[self.held.other]
        )
        return -np.square((predicted - self.held.value.clip(params.low, params.high)) / params.scale)

    def _fit(self, head: HeadName, multiple: float) -> Alternation:
        fitted = self.alternation
        ranking, rating = standard_strengths(
            len(fitted.users.rows.value), fitted.user_count, fitted.item_count
        )
        params = replace(self.params, ranking_strength=ranking * multiple, rating_strength=rating * multiple)
        fitted.item_rows[:] = self.start
        for iteration in range(ITERATIONS):
            fitted.solve_users(params, (head,), rough=iteration > 0)
            fitted.solve_items(params, (head,), rough=iteration > 0)
        return fitted
