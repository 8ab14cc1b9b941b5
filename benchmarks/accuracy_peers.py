"""The library implicit as a system under test."""

import numpy as np
from implicit.cpu.als import AlternatingLeastSquares
from scipy import sparse
from threadpoolctl import threadpool_limits

from stream_lfm.evaluate.baselines import Popularity
from stream_lfm.evaluate.dataset import LiveRows
from stream_lfm.evaluate.system import Baseline
from stream_lfm.maths.heads import implicit_weights
from stream_lfm.model.params import Scale
from stream_lfm.model.rows import Rows, transpose


class Implicit(Baseline):
    """ALS with `partial_fit` of each batch's users and items. An unknown user gets popular items.

    The confidence of a pair is 1 + alpha times its rating over the mean, or times the log of its total.
    """

    def __init__(self, factors: int, regularization: float, alpha: float) -> None:
        self.name = f"implicit {factors}, {regularization:g}, {alpha:g}"
        self._settings = {"factors": factors, "regularization": regularization}
        self._alpha = alpha

    def fit(self, training):
        dataset, rows = training.dataset, training.rows
        self._explicit = dataset.explicit
        self._unit = (Scale.of_ratings if dataset.explicit else Scale.of_totals)(rows.value).mean
        self._user_count, self._item_count = len(dataset.user_ids), len(dataset.item_ids)
        self._users = LiveRows(rows, dataset)
        self._items = LiveRows(transpose(rows, self._item_count), dataset)
        self._fallback = Popularity()
        self._fallback.fit(training)
        threadpool_limits(1, "blas")
        self._model = AlternatingLeastSquares(**self._settings, random_state=0)
        self._model.fit(self._matrix(rows, self._item_count), show_progress=False)

    def learn(self, events):
        self._fallback.learn(events)
        self._users.add(events.user, events.item, events)
        self._items.add(events.item, events.user, events)
        users, items = np.unique(events.user), np.unique(events.item)
        self._model.partial_fit_users(users, self._matrix(self._users.rows(users), self._item_count))
        self._model.partial_fit_items(items, self._matrix(self._items.rows(items), self._user_count))

    def recommend(self, user, history, n, exclude):
        if not len(history.items):
            return self._fallback.recommend(user, history, n, exclude)
        return self._model.recommend(user, None, n, filter_already_liked_items=False, filter_items=exclude)[0]

    def _matrix(self, rows: Rows, columns: int):
        strength = rows.value / self._unit if self._explicit else implicit_weights(rows.value, self._unit)
        entries = (1 + self._alpha * strength, rows.other, rows.indptr.astype(np.int32))
        return sparse.csr_matrix(entries, shape=(len(rows.indptr) - 1, columns))
