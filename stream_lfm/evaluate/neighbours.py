"""The item-based nearest-neighbour baseline."""

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from stream_lfm.evaluate.histories import History
from stream_lfm.evaluate.system import System, Training
from stream_lfm.maths.topk import top_n
from stream_lfm.model.rows import Rows, take_rows
from stream_lfm.model.scale import Scale

NEIGHBOURS = 100
SHRINKAGE = 10.0  # added to the cosine's denominator, as items with one rater in common prove little
MOST_PAIRS = 300_000_000  # of items in one user's history; a larger file is sampled by user
BLOCK = 512  # items compared at a time


class ItemNeighbours(System):
    """Each item's neighbours are found once, by the cosine of who rated them; histories follow the stream.

    A prediction is the similarity-weighted mean of the user's ratings of the item's neighbours, or the
    user's mean if there are none. A list ranks items by their summed similarity to the history.
    """

    name = "item neighbours"

    def __init__(self, neighbours: int = NEIGHBOURS) -> None:
        self._count = neighbours

    def fit(self, training: Training) -> None:
        rows, item_count = _affordable(training.rows), len(training.dataset.item_ids)
        self._scale = Scale.of_ratings(training.rows.value)
        ones = np.ones(len(rows.other), np.float32)
        by_user = sparse.csr_array((ones, rows.other, rows.indptr), shape=(len(rows.indptr) - 1, item_count))
        by_item = by_user.T.tocsr()
        lengths = np.sqrt(np.diff(by_item.indptr), dtype=np.float32)
        self._neighbours = np.zeros((item_count, self._count), np.int32)
        self._similarities = np.zeros((item_count, self._count), np.float32)
        for start in range(0, item_count, BLOCK):
            shared = by_item[start : start + BLOCK] @ by_user
            for row, item in enumerate(range(start, start + shared.shape[0])):
                entries = slice(shared.indptr[row], shared.indptr[row + 1])
                others = shared.indices[entries]
                cosines = shared.data[entries] / (lengths[item] * lengths[others] + SHRINKAGE)
                best = top_n(cosines, self._count, others != item)
                self._neighbours[item, : len(best)] = others[best]
                self._similarities[item, : len(best)] = cosines[best]

    def predict(self, user: int, history: History, items: NDArray[np.int32]) -> NDArray[np.floating]:
        if not len(history.items):
            return np.full(len(items), self._scale.mean)
        order = np.argsort(history.items)
        rated, ratings = history.items[order], history.values[order].clip(self._scale.low, self._scale.high)
        places = np.minimum(np.searchsorted(rated, self._neighbours[items]), len(rated) - 1)
        weights = self._similarities[items] * (rated[places] == self._neighbours[items])
        totals, fallback = weights.sum(axis=1), np.full(len(items), ratings.mean())
        return np.divide((weights * ratings[places]).sum(axis=1), totals, out=fallback, where=totals > 0)

    def recommend(self, user: int, history: History, n: int) -> NDArray[np.integer]:
        neighbours, similarities = self._neighbours[history.items], self._similarities[history.items]
        scores = np.bincount(neighbours.ravel(), similarities.ravel(), len(self._neighbours))
        return top_n(scores.astype(np.float32), n, scores > 0, exclude=history.items)


def _affordable(rows: Rows) -> Rows:
    pairs = np.square(np.diff(rows.indptr))
    users = np.random.default_rng(0).permutation(np.flatnonzero(pairs < MOST_PAIRS // 10))
    return take_rows(rows, users[np.cumsum(pairs[users]) <= MOST_PAIRS])
