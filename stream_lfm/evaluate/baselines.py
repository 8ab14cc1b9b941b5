"""Simple recommenders that the model has to beat. They share no code with its signals."""

import re
from collections import defaultdict
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from stream_lfm.evaluate.dataset import Dataset, Log, RowEntries
from stream_lfm.evaluate.models import FrozenModel, LiveModel
from stream_lfm.evaluate.system import Baseline, Items, System, Training
from stream_lfm.maths.descent import descend
from stream_lfm.maths.topk import top_n
from stream_lfm.model.params import Scale
from stream_lfm.model.rows import Rows, owners, take_rows

TRENDING_HALF_LIFE, FAST_HALF_LIFE = 1_500, 200  # events
LIST_LENGTH = 100  # of an item's followers or neighbours
FOLLOW_DISTANCE = 10
FOLLOW_ENTRIES = 2_000_000  # a larger file is counted from its latest
SHRINKAGE = 10.0  # added to the cosine's denominator, as items with one rater in common prove little
MOST_PAIRS = 300_000_000  # of items in one user's history; a larger file is sampled by user
BLOCK = 512  # items compared at a time
BIAS_RIDGE = 3.0
DESCENT_FACTORS = 8
DESCENT_UPDATES = 30_000_000  # bounds the passes on a large file


def with_baselines(model: LiveModel, dataset: Dataset, *, streamed: bool) -> list[System]:
    """The model first. Without a stream it is frozen already."""
    return [model, *([FrozenModel(model)] if streamed else []), *baselines(dataset)]


def baselines(dataset: Dataset) -> list[System]:
    return [
        Popularity(),
        Popularity("trending", TRENDING_HALF_LIFE),
        Popularity("fast trending", FAST_HALF_LIFE),
        Follows(),
        ItemNeighbours(),
        *([SimilarContent()] if dataset.catalog else []),
        *([Biases(), GradientDescent()] if dataset.explicit else []),
    ]


class Popularity(Baseline):
    """The items with the most events, each event fading with a half-life counted in events."""

    def __init__(self, name: str = "popularity", half_life: float = np.inf) -> None:
        self.name = name
        self._half_life = half_life

    def fit(self, training: Training) -> None:
        self.counts = np.zeros(len(training.dataset.item_ids))
        self.learn(training.log)

    def learn(self, events: Log) -> None:
        count = len(events.item)
        self.counts *= 0.5 ** (count / self._half_life)
        np.add.at(self.counts, events.item, 0.5 ** (np.arange(count, 0, -1) / self._half_life))

    def recommend(self, user: int, history: RowEntries, n: int, exclude: Items) -> Items:
        return _best(self.counts, n, exclude, self.counts > 0)


class _ItemBased(Baseline):
    """Scores items by the user's latest ones. Trending breaks ties, and fills a list that would be short."""

    def fit(self, training: Training) -> None:
        self._trending = Popularity(half_life=TRENDING_HALF_LIFE)
        self._trending.fit(training)
        self._item_count = len(training.dataset.item_ids)

    def learn(self, events: Log) -> None:
        self._trending.learn(events)

    def recommend(self, user: int, history: RowEntries, n: int, exclude: Items) -> Items:
        scores = self._scores(history.items[::-1]) if len(history.items) else 0.0
        with_trend = scores + 1e-6 * np.sqrt(self._trending.counts)
        return _best(with_trend, n, exclude, with_trend > 0)

    def _scores(self, latest_first: Items) -> NDArray[np.number]:
        raise NotImplementedError


class Follows(_ItemBased):
    """Counts what came next: two of a user's items d apart count 1/d forwards, and half that backwards."""

    name = "what follows"

    def fit(self, training: Training) -> None:
        super().fit(training)
        rows, size = training.rows, self._item_count
        self._rows = rows
        counted = np.sort(np.argsort(rows.time, kind="stable")[-FOLLOW_ENTRIES:])
        users, items = owners(rows)[counted], rows.other[counted]
        counts = sparse.csr_array((size, size))
        for distance in range(1, FOLLOW_DISTANCE + 1):
            first = np.flatnonzero(users[:-distance] == users[distance:])
            pairs = np.full(len(first), 1 / distance), (items[first], items[first + distance])
            counts += sparse.csr_array(pairs, shape=(size, size))
        counts = (counts + counts.T / 2).tocsr()
        self._totals = counts.sum(axis=1)
        self._lists = [_strongest(*_row(counts, item)) for item in range(size)]
        self._latest: dict[int, list[int]] = {}

    def learn(self, events: Log) -> None:
        super().learn(events)
        for user, item in zip(events.user.tolist(), events.item.tolist(), strict=True):
            trained = self._rows.other[self._rows.indptr[user] : self._rows.indptr[user + 1]]
            latest = self._latest.get(user) or trained[::-1][:FOLLOW_DISTANCE].tolist()
            earlier = [other for other in latest if other != item]
            weights = 1 / np.arange(1, len(earlier) + 1)
            self._count(item, earlier, weights / 2)
            for place, other in enumerate(earlier):
                self._count(other, [item], weights[place : place + 1])
            self._latest[user] = [item, *earlier][:FOLLOW_DISTANCE]

    def _count(self, item: int, others: list[int], weights: NDArray[np.floating]) -> None:
        if others:
            listed, counts = self._lists[item]
            self._lists[item] = np.concatenate([listed, others]), np.concatenate([counts, weights])
            self._totals[item] += weights.sum()

    def _scores(self, latest_first: Items) -> NDArray[np.number]:
        items = latest_first[:30]
        weights = (1 / np.arange(1, len(items) + 1)) / (self._totals[items] + 3) ** 0.75
        listed, counts = zip(*map(self._lists.__getitem__, items.tolist()), strict=True)
        shares = np.concatenate(counts) * weights.repeat(list(map(len, counts)))
        return np.bincount(np.concatenate(listed), shares, self._item_count)


class ItemNeighbours(_ItemBased):
    """Each item's neighbours are found once, by the cosine of who rated them; histories follow the stream.

    A prediction is the similarity-weighted mean of the user's ratings of the item's neighbours, or the
    user's mean if there are none. A list ranks items by their summed similarity to the history, in which
    later items weigh more if there are timestamps.
    """

    name = "item neighbours"

    def fit(self, training: Training) -> None:
        super().fit(training)
        rows, size = _affordable(training.rows), self._item_count
        self._scale = Scale.of_ratings(training.rows.value)
        self._fading = 0.5 if training.log.timed else 0.0
        ones = np.ones(len(rows.other), np.float32)
        by_user = sparse.csr_array((ones, rows.other, rows.indptr), shape=(len(rows.indptr) - 1, size))
        by_item = by_user.T.tocsr()
        lengths = np.sqrt(np.diff(by_item.indptr), dtype=np.float32)
        self._neighbours = np.zeros((size, LIST_LENGTH), np.int32)
        self._similarities = np.zeros((size, LIST_LENGTH), np.float32)
        for start in range(0, size, BLOCK):
            shared = by_item[start : start + BLOCK] @ by_user
            for row, item in enumerate(range(start, start + shared.shape[0])):
                others, counts = _row(shared, row)
                cosines = counts * (others != item) / (lengths[item] * lengths[others] + SHRINKAGE)
                others, cosines = _strongest(others, cosines)
                self._neighbours[item, : len(others)] = others
                self._similarities[item, : len(others)] = cosines

    def predict(self, user: int, history: RowEntries, items: NDArray[np.int32]) -> NDArray[np.floating]:
        if not len(history.items):
            return np.full(len(items), self._scale.mean)
        order = np.argsort(history.items)
        rated, ratings = history.items[order], history.values[order].clip(self._scale.low, self._scale.high)
        places = np.minimum(np.searchsorted(rated, self._neighbours[items]), len(rated) - 1)
        weights = self._similarities[items] * (rated[places] == self._neighbours[items])
        totals, fallback = weights.sum(axis=1), np.full(len(items), ratings.mean())
        return np.divide((weights * ratings[places]).sum(axis=1), totals, out=fallback, where=totals > 0)

    def _scores(self, latest_first: Items) -> NDArray[np.number]:
        weights = np.arange(1, len(latest_first) + 1)[:, None] ** -self._fading
        shares = self._similarities[latest_first] * weights
        return np.bincount(self._neighbours[latest_first].ravel(), shares.ravel(), self._item_count)


class SimilarContent(_ItemBased):
    """The TF-IDF cosine of an item's tags and title words with those of the user's latest items."""

    name = "similar content"

    def __init__(self, latest: int | None = 10, fading: float = 0.7) -> None:
        self._latest, self._fading = latest, fading

    def fit(self, training: Training) -> None:
        super().fit(training)
        numbers: defaultdict[str, int] = defaultdict(lambda: len(numbers))
        pairs = [
            (item, numbers[term])
            for item, details in training.dataset.catalog.items()
            for term in sorted({*re.findall(r"\w+", (details.title or "").casefold()), *(details.tags or ())})
        ]
        items, terms = np.array(pairs, np.int64).reshape(-1, 2).T
        rarity = np.log1p(self._item_count / np.bincount(terms)[terms])
        weights = rarity / np.sqrt(np.bincount(items, rarity**2))[items]
        self._terms = sparse.csr_array((weights, (items, terms)), shape=(self._item_count, len(numbers)))

    def _scores(self, latest_first: Items) -> NDArray[np.number]:
        profile = np.zeros(self._terms.shape[1])
        for age, item in enumerate(latest_first[: self._latest].tolist()):
            terms, weights = _row(self._terms, item)
            profile[terms] += self._fading**age * weights
        return self._terms @ profile


class Biases(Baseline):
    """The mean, plus the item's offset from it, plus the user's. Both follow the stream."""

    name = "biases only"

    def fit(self, training: Training) -> None:
        rows, item_count = training.rows, len(training.dataset.item_ids)
        self._scale = Scale.of_ratings(rows.value)
        users, offsets = owners(rows), self._offsets(rows.value)
        self._counts = np.bincount(rows.other, minlength=item_count) + BIAS_RIDGE
        self._sums = np.zeros(item_count)
        user_counts = np.diff(rows.indptr) + BIAS_RIDGE
        for _ in range(5):
            residuals = offsets - (self._sums / self._counts)[rows.other]
            self._user_biases = np.bincount(users, residuals, len(user_counts)) / user_counts
            self._sums[:] = np.bincount(rows.other, offsets - self._user_biases[users], item_count)

    def learn(self, events: Log) -> None:
        np.add.at(self._sums, events.item, self._offsets(events.value) - self._user_biases[events.user])
        np.add.at(self._counts, events.item, 1)

    def predict(self, user: int, history: RowEntries, items: NDArray[np.int32]) -> NDArray[np.floating]:
        residuals = self._offsets(history.values) - self._sums[history.items] / self._counts[history.items]
        self._user_biases[user] = residuals.sum() / (len(residuals) + BIAS_RIDGE)
        predicted = self._scale.mean + self._user_biases[user] + self._sums[items] / self._counts[items]
        return predicted.clip(self._scale.low, self._scale.high)

    def recommend(self, user: int, history: RowEntries, n: int, exclude: Items) -> Items:
        return _best(self._sums / self._counts, n, exclude, self._counts > BIAS_RIDGE)

    def _offsets(self, ratings: NDArray[np.float32]) -> NDArray[np.floating]:
        return ratings.clip(self._scale.low, self._scale.high) - self._scale.mean


class GradientDescent(Baseline):
    """The textbook factorisation, trained once. It predicts the mean for users and items it has not seen."""

    name = "gradient descent"

    def fit(self, training: Training) -> None:
        rows, item_count = training.rows, len(training.dataset.item_ids)
        self._scale = scale = Scale.of_ratings(rows.value)
        self._unit = (max(abs(scale.low), abs(scale.high)) or 5) / 5  # the fixed step suits ratings up to 5
        order = np.random.default_rng(0).permutation(len(rows.value))
        fitted = descend(
            owners(rows)[order],
            rows.other[order],
            rows.value[order].clip(scale.low, scale.high) / self._unit,
            (len(rows.indptr) - 1, item_count),
            factors=DESCENT_FACTORS,
            iterations=int(np.clip(DESCENT_UPDATES // len(order), 3, 50)),
        )
        self._users, self._items = fitted.user_factors, fitted.item_factors
        self._known_users = np.diff(rows.indptr) > 0
        self._known_items = np.bincount(rows.other, minlength=item_count) > 0

    def predict(self, user: int, history: RowEntries, items: NDArray[np.int32]) -> NDArray[np.floating]:
        predicted = (self._items[items] @ self._users[user] * self._unit).clip(
            self._scale.low, self._scale.high
        )
        return np.where(self._known_items[items] & self._known_users[user], predicted, self._scale.mean)

    def recommend(self, user: int, history: RowEntries, n: int, exclude: Items) -> Items:
        scores = np.einsum("ij,j->i", self._items, self._users[user])
        return _best(scores, n, exclude, self._known_items)


def _best(scores: NDArray[np.number], n: int, exclude: Items, allowed: NDArray[np.bool_]) -> Items:
    """Ties go by a random key. Items are numbered in the file's order, which tells the next new one."""
    return top_n(scores.astype(np.float32), n, allowed, exclude=exclude, keys=_random_keys(len(scores)))


@lru_cache(1)
def _random_keys(count: int) -> NDArray[np.int64]:
    return np.random.default_rng(0).permutation(count)


def _row(matrix: sparse.csr_array, row: int) -> tuple[Items, NDArray[np.floating]]:
    entries = slice(matrix.indptr[row], matrix.indptr[row + 1])
    return matrix.indices[entries], matrix.data[entries]


def _strongest(items: Items, weights: NDArray[np.floating]) -> tuple[Items, NDArray[np.floating]]:
    if len(items) <= LIST_LENGTH:
        return items, weights
    best = np.argpartition(-weights, LIST_LENGTH)[:LIST_LENGTH]
    return items[best], weights[best]


def _affordable(rows: Rows) -> Rows:
    pairs = np.square(np.diff(rows.indptr))
    users = np.random.default_rng(0).permutation(np.flatnonzero(pairs < MOST_PAIRS // 10))
    return take_rows(rows, users[np.cumsum(pairs[users]) <= MOST_PAIRS])
