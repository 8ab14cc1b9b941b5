"""All the ratings as training sees them: through counts and bounded samples, so they may live elsewhere."""

from typing import NamedTuple, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from stream_lfm.maths.solve import Floats
from stream_lfm.model.alternation import Alternating, Alternation
from stream_lfm.model.params import Params
from stream_lfm.model.rows import Rows, take_rows

Solver_co = TypeVar("Solver_co", bound=Alternating, covariant=True)


class Events(NamedTuple):
    """Entries in time order."""

    user: NDArray[np.int64]
    place: NDArray[np.int64]  # in the user's history
    item: NDArray[np.int32]
    value: Floats
    time: NDArray[np.int64]


class Corpus(Protocol[Solver_co]):
    counts: NDArray[np.int64]  # entries of each user
    rated: NDArray[np.bool_]  # whether each item has any

    def users(self, numbers: NDArray[np.int64]) -> Rows:
        """The histories of these users, who are in ascending order."""

    def values(self, entries: NDArray[np.int64]) -> Floats:
        """The values of these entries, counted through all users' histories; in any order."""

    def latest(self, count: int) -> Events:
        """The latest entries."""

    def alternation(self, params: Params, item_rows: Floats) -> Solver_co:
        """ALS on these ratings, from these item rows."""


class MemoryCorpus:
    def __init__(self, ratings: Rows, item_count: int) -> None:
        self._ratings = ratings
        self.counts = np.diff(ratings.indptr)
        self.rated = np.zeros(item_count, np.bool_)
        self.rated[ratings.other] = True

    def users(self, numbers: NDArray[np.int64]) -> Rows:
        return take_rows(self._ratings, numbers)

    def values(self, entries: NDArray[np.int64]) -> Floats:
        return self._ratings.value[entries]

    def latest(self, count: int) -> Events:
        return latest_events(self._ratings, count)

    def alternation(self, params: Params, item_rows: Floats) -> Alternation:
        return Alternation(params, self._ratings, item_rows)


def latest_events(ratings: Rows, count: int) -> Events:
    entries = latest_places(ratings.time, count)
    users = np.searchsorted(ratings.indptr, entries, "right") - 1
    places = entries - ratings.indptr[users]
    return Events(users, places, ratings.other[entries], ratings.value[entries], ratings.time[entries])


def latest_places(times: NDArray[np.int64], count: int) -> NDArray[np.intp]:
    """Where the latest times are, oldest first. Among equal times, earlier places are kept and come first."""
    if len(times) <= count:
        return np.argsort(times, kind="stable")
    # Any `count` times bound the answer from below, and a spread sample's latest leave few to look at.
    sample = times[:: max(int((len(times) / count) ** 0.5), 1)]
    places = np.flatnonzero(times >= np.partition(sample, -count)[-count])
    near = times[places]
    oldest = np.partition(near, -count)[-count]
    later, tied = places[near > oldest], places[near == oldest]
    places = np.concatenate([tied[: count - len(later)], later])
    return places[np.argsort(times[places], kind="stable")]
