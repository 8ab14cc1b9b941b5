"""What a protocol asks of a recommender under test."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_lfm.evaluate.dataset import Dataset, Log, RowEntries
from stream_lfm.model.rows import Rows

Items = NDArray[np.integer]


class Training(NamedTuple):
    dataset: Dataset
    log: Log
    rows: Rows  # the log merged, by user


class System:
    """Override what the recommender can do. `history` is all that the user has done so far."""

    name: str

    def fit(self, training: Training) -> None:
        raise NotImplementedError

    def learn(self, events: Log) -> None:
        """Take in events that have just been scored."""

    def predict(
        self, user: int, history: RowEntries, items: NDArray[np.int32]
    ) -> NDArray[np.floating] | None:
        return None

    def recommend(self, user: int, history: RowEntries, n: int, exclude: Items) -> Items | None:
        """The best n items outside `exclude`, which holds the history's unless repeats count."""
        return None


class Baseline(System):
    """A system that is not ours. The model's figures are compared with the best of these."""
