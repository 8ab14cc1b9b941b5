"""The product's model in memory: updated as a worker updates it, or left as trained."""

import numpy as np
from numpy.typing import NDArray

from stream_lfm.evaluate.dataset import Log
from stream_lfm.evaluate.histories import Histories, History
from stream_lfm.evaluate.system import System, Training
from stream_lfm.model.fold_in import solve_items, solve_users
from stream_lfm.model.params import COUNT
from stream_lfm.model.rows import transpose
from stream_lfm.model.scorer import UserScorer
from stream_lfm.model.table import ItemTable
from stream_lfm.model.train import train
from stream_lfm.settings.model import ModelSettings


class LiveModel(System):
    name = "stream-lfm"

    def __init__(self, settings: ModelSettings) -> None:
        self._settings = settings

    def fit(self, training: Training) -> None:
        dataset, item_count = training.dataset, len(training.dataset.item_ids)
        self.trained = train(training.rows, item_count, dataset.feedback, self._settings)
        self._table = ItemTable(self.trained.params, self.trained.item_rows)
        self._user_rows = self.trained.user_rows.copy()
        self._user_count = self.trained.params.user_count
        self._users = Histories(training.rows, dataset)
        self._items = Histories(transpose(training.rows, item_count), dataset)

    def learn(self, events: Log) -> None:
        self._users.add(events.user, events.item, events)
        self._items.add(events.item, events.user, events)
        table, users, items = self._table, np.unique(events.user), np.unique(events.item)
        table.reserve(items, items.astype(np.int64))
        self._user_count += int(np.count_nonzero(self._user_rows[users, COUNT] == 0))
        self._user_rows[users] = solve_users(table, self._users.rows(users))
        rows = self._items.rows(items)
        table.put(items, solve_items(table.params, rows, self._user_rows, self._user_count))

    def predict(self, user: int, history: History, items: NDArray[np.int32]) -> NDArray[np.floating]:
        return UserScorer(self._table, *history).predict(np.where(self._table.live[items], items, -1))

    def recommend(self, user: int, history: History, n: int) -> NDArray[np.integer]:
        return UserScorer(self._table, *history).top(n, exclude=history.items)[0]


class FrozenModel(System):
    """Last night's model: it knows of later events only enough to leave their items out of a list."""

    name = "frozen model"

    def __init__(self, live: LiveModel) -> None:
        self._live = live

    def fit(self, training: Training) -> None:
        """Takes the training of the live model, which must be fitted first."""
        self._table = ItemTable(self._live.trained.params, self._live.trained.item_rows)
        self._users = Histories(training.rows, training.dataset)

    def predict(self, user: int, history: History, items: NDArray[np.int32]) -> NDArray[np.floating]:
        return UserScorer(self._table, *self._users[user]).predict(items)

    def recommend(self, user: int, history: History, n: int) -> NDArray[np.integer]:
        return UserScorer(self._table, *self._users[user]).top(n, exclude=history.items)[0]
