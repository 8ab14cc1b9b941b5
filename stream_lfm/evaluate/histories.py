"""One side's histories in memory, folded as the store folds them."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_lfm.evaluate.dataset import Dataset, Log
from stream_lfm.maths.solve import Floats
from stream_lfm.model.rows import Rows, history_of, offsets


class History(NamedTuple):
    """One user's entries, oldest first."""

    items: NDArray[np.int32]
    values: Floats
    times: NDArray[np.int64]


def folded(log: Log, dataset: Dataset) -> Log:
    """One event for each pair: the latest rating, or the implicit total at the latest time."""
    pairs = log.user.astype(np.int64) << 32 | log.item
    order = np.argsort(pairs, kind="stable")
    pairs = pairs[order]
    starts = np.flatnonzero(np.diff(pairs, prepend=-1))
    latest = order[np.append(starts[1:], len(pairs))[: len(starts)] - 1]
    if len(latest) == len(pairs):
        return log
    if not dataset.explicit:
        totals = log.value.copy()
        totals[latest] = np.add.reduceat(log.value[order], starts, dtype=np.float64)
        log = log._replace(value=totals)
    return log.take(np.sort(latest))


def by_user(log: Log, user_count: int) -> Rows:
    """A folded log as rows."""
    order = np.argsort(log.user, kind="stable")
    counts = np.bincount(log.user, minlength=user_count)
    return Rows(offsets(counts), log.item[order], log.value[order], log.time[order])


class Histories:
    """Rows as trained, which stay untouched, and those that have changed since."""

    def __init__(self, rows: Rows, dataset: Dataset) -> None:
        self._trained = rows
        self._changed: dict[int, History] = {}
        self._adds_up = not dataset.explicit

    def __getitem__(self, row: int) -> History:
        return self._changed.get(row) or History(*history_of(self._trained, row))

    def add(self, rows: NDArray[np.int32], others: NDArray[np.int32], log: Log) -> None:
        """Append the log's events, which are no older than any held, to these rows."""
        for event, row in enumerate(rows.tolist()):
            old, new = self[row], slice(event, event + 1)
            same = old.items == others[event]
            value = log.value[new] + old.values[same].sum() if self._adds_up else log.value[new]
            self._changed[row] = History(
                np.append(old.items[~same], others[new]),
                np.append(old.values[~same], value),
                np.append(old.times[~same], log.time[new]),
            )

    def rows(self, numbers: NDArray[np.int32]) -> Rows:
        chosen = [self[row] for row in numbers.tolist()]
        items, values, times = map(np.concatenate, zip(*chosen, strict=True))
        return Rows(offsets(np.array([len(history.items) for history in chosen])), items, values, times)
