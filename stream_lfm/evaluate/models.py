"""The product's model in memory: updated as a worker updates it, left as trained, or with one signal."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_lfm.evaluate.dataset import LiveRows, Log, RowEntries
from stream_lfm.evaluate.system import Items, System, Training
from stream_lfm.model.content import terms_of
from stream_lfm.model.fold_in import solve_items, solve_users
from stream_lfm.model.params import COUNT
from stream_lfm.model.rows import transpose
from stream_lfm.model.scorer import UserScorer
from stream_lfm.model.signals import SIGNALS, weights_alone
from stream_lfm.model.table import ItemTable
from stream_lfm.model.train import train
from stream_lfm.settings.model import ModelSettings


class LiveModel(System):
    name = "stream-lfm"

    def __init__(self, settings: ModelSettings) -> None:
        self._settings = settings

    def fit(self, training: Training) -> None:
        dataset, item_count = training.dataset, len(training.dataset.item_ids)
        listings = dataset.catalog.values()
        titles, tags = [one.title for one in listings], [one.tags or () for one in listings]
        self._terms = terms_of(np.array(list(dataset.catalog), np.int32), titles, tags)
        self.trained = train(training.rows, item_count, dataset.feedback, self._settings, terms=self._terms)
        self.table = self.table_as_trained()
        # Items are numbered as they first appear, so ties broken by number would favour the next new one.
        self.keys = np.random.default_rng(0).permutation(item_count)
        self._user_rows = self.trained.user_rows.copy()
        self._user_count = self.trained.params.user_count
        self._users = LiveRows(training.rows, dataset)
        self._items = LiveRows(transpose(training.rows, item_count), dataset)

    def table_as_trained(self) -> ItemTable:
        table = ItemTable(self.trained.params, self.trained.item_rows, self.trained.associations)
        table.put_terms(np.arange(table.size), self._terms)
        return table

    def learn(self, events: Log) -> None:
        self._users.add(events.user, events.item, events)
        self._items.add(events.item, events.user, events)
        table, users, items = self.table, np.unique(events.user), np.unique(events.item)
        table.reserve(items, items.astype(np.int64))
        self._user_count += int(np.count_nonzero(self._user_rows[users, COUNT] == 0))
        self._user_rows[users] = solve_users(table, self._users.rows(users))
        rows = self._items.rows(items)
        table.put(items, solve_items(table.params, rows, self._user_rows, self._user_count))
        table.refresh_trends()  # a large table would keep them by the clock, and the figures would vary

    def predict(self, user: int, history: RowEntries, items: NDArray[np.int32]) -> NDArray[np.floating]:
        return UserScorer(self.table, *history).predict(items)

    def recommend(self, user: int, history: RowEntries, n: int, exclude: Items) -> Items:
        return UserScorer(self.table, *history).top(n, exclude=exclude, keys=self.keys)[0]

    def facts(self) -> dict[str, str]:
        """What the training chose, in words."""
        params = self.trained.params
        strengths = f"ranking x{params.ranking_strength:.2g}"
        if params.explicit:
            strengths += f", rating x{params.rating_strength:.2g}"
        shares = sorted(params.signal_shares.items(), key=lambda pair: -pair[1])
        blend = ", ".join(f"{name} {share:.0%}" for name, share in shares if share >= 0.005)
        return {
            "Model": f"{params.factors} factors; regularisation: {strengths}",
            "Blend": blend or "the starting weights, as there are too few events to learn from",
        }

    def document(self) -> dict[str, Any]:
        """The same for JSON."""
        params = self.trained.params
        return {
            "factors": params.factors,
            "ranking_strength": params.ranking_strength,
            "rating_strength": params.rating_strength if params.explicit else None,
            "trending_weight": params.trending_weight,
            "trending_memory": params.timeline.memory,
            "signal_shares": params.signal_shares,
        }


class FrozenModel(System):
    """Last night's model: it knows of later events only enough to leave their items out of a list."""

    name = "frozen model"

    def __init__(self, live: LiveModel) -> None:
        self._live = live

    def fit(self, training: Training) -> None:
        """Takes the training of the live model, which must be fitted first."""
        self._table = self._live.table_as_trained()
        self._users = LiveRows(training.rows, training.dataset)

    def predict(self, user: int, history: RowEntries, items: NDArray[np.int32]) -> NDArray[np.floating]:
        return UserScorer(self._table, *self._users[user]).predict(items)

    def recommend(self, user: int, history: RowEntries, n: int, exclude: Items) -> Items:
        return UserScorer(self._table, *self._users[user]).top(n, exclude=exclude, keys=self._live.keys)[0]


class SignalModel(System):
    """The live model's lists by one of its signals alone. It must come after that model."""

    def __init__(self, live: LiveModel, signal: str) -> None:
        self.name, self._live, self._signal = f"{signal} alone", live, signal

    def fit(self, training: Training) -> None:
        self._weights = weights_alone(self._live.trained.params, self._signal)

    def recommend(self, user: int, history: RowEntries, n: int, exclude: Items) -> Items:
        return UserScorer(self._live.table, *history, weights=self._weights).top(
            n, exclude=exclude, keys=self._live.keys
        )[0]


def single_signals(live: LiveModel) -> list[System]:
    return [SignalModel(live, name) for name in SIGNALS if name not in ("new items", "dislikes")]
