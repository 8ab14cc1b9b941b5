"""What a protocol asks of a recommender under test."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_lfm.evaluate.dataset import Dataset, Log
from stream_lfm.evaluate.histories import History
from stream_lfm.model.rows import Rows


class Training(NamedTuple):
    dataset: Dataset
    log: Log
    rows: Rows  # the log folded, by user


class System:
    """Override what the recommender can do. `history` is all that the user has done so far."""

    name: str

    def fit(self, training: Training) -> None:
        raise NotImplementedError

    def learn(self, events: Log) -> None:
        """Take in a batch that has just been scored."""

    def predict(self, user: int, history: History, items: NDArray[np.int32]) -> NDArray[np.floating] | None:
        return None

    def recommend(self, user: int, history: History, n: int) -> NDArray[np.integer] | None:
        """The best n items outside the history."""
        return None
