"""Simple recommenders that a model has to beat."""

import numpy as np
from numpy.typing import NDArray

from stream_lfm.evaluate.dataset import Log
from stream_lfm.evaluate.histories import History
from stream_lfm.evaluate.system import System, Training
from stream_lfm.maths.descent import descend
from stream_lfm.maths.topk import top_n
from stream_lfm.model.rows import owners
from stream_lfm.model.scale import Scale

TRENDING_HALF_LIFE = 1_500  # events
BIAS_RIDGE = 3.0
DESCENT_FACTORS = 8
DESCENT_UPDATES = 30_000_000  # bounds the passes on a large file


class Popularity(System):
    """The items with the most events, each event fading with a half-life counted in events."""

    def __init__(self, name: str = "popularity", half_life: float = np.inf) -> None:
        self.name = name
        self._half_life = half_life

    def fit(self, training: Training) -> None:
        self._counts = np.zeros(len(training.dataset.item_ids))
        self.learn(training.log)

    def learn(self, events: Log) -> None:
        count = len(events.item)
        self._counts *= 0.5 ** (count / self._half_life)
        np.add.at(self._counts, events.item, 0.5 ** (np.arange(count, 0, -1) / self._half_life))
        self._scores = self._counts.astype(np.float32)

    def recommend(self, user: int, history: History, n: int) -> NDArray[np.integer]:
        return top_n(self._scores, n, exclude=history.items)


class Biases(System):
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

    def predict(self, user: int, history: History, items: NDArray[np.int32]) -> NDArray[np.floating]:
        residuals = self._offsets(history.values) - self._sums[history.items] / self._counts[history.items]
        self._user_biases[user] = residuals.sum() / (len(residuals) + BIAS_RIDGE)
        predicted = self._scale.mean + self._user_biases[user] + self._sums[items] / self._counts[items]
        return predicted.clip(self._scale.low, self._scale.high)

    def recommend(self, user: int, history: History, n: int) -> NDArray[np.integer]:
        return top_n((self._sums / self._counts).astype(np.float32), n, exclude=history.items)

    def _offsets(self, ratings: NDArray[np.float32]) -> NDArray[np.floating]:
        return ratings.clip(self._scale.low, self._scale.high) - self._scale.mean


class GradientDescent(System):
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

    def predict(self, user: int, history: History, items: NDArray[np.int32]) -> NDArray[np.floating]:
        predicted = (self._items[items] @ self._users[user] * self._unit).clip(
            self._scale.low, self._scale.high
        )
        return np.where(self._known_items[items] & self._known_users[user], predicted, self._scale.mean)

    def recommend(self, user: int, history: History, n: int) -> NDArray[np.integer]:
        scores = np.einsum("ij,j->i", self._items, self._users[user]).astype(np.float32)
        return top_n(scores, n, self._known_items, exclude=history.items)
