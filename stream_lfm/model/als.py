"""Alternating least squares over whole rows, and the view of the ratings that each training engine offers."""

import copy
from typing import NamedTuple, Protocol, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from stream_lfm.maths.loss import Fit, fit_of
from stream_lfm.maths.solve import Floats, aligned_zeros
from stream_lfm.model.fold_in import Core, HeadName, Heads, TrainingSide, objective_of
from stream_lfm.model.params import COUNT, Params
from stream_lfm.model.rows import Rows, other_counts, take_rows, transpose
from stream_lfm.model.trending import summarise_items


class Alternating(Protocol):
    """Both sides of a set of ratings, with their rows. A solve may use other ridges, but not other weights.

    A `rough` solve only moves the rows towards their solutions.
    """

    @property
    def user_core(self) -> Core:
        """Of the ranking head."""

    def solve_users(self, params: Params, heads: Heads, rough: bool = False) -> None: ...

    def solve_items(self, params: Params, heads: Heads, rough: bool = False) -> None: ...

    def fit(self, params: Params, head: HeadName) -> Fit:
        """Of a head whose items have just been solved."""

    def without_later(self, cut: int) -> Self:
        """A copy in whose ranking head the entries after this time have no weight."""

    def summarised_items(self, params: Params) -> Floats:
        """The item rows, with their summaries filled."""


class Alternation:
    """`Alternating` in this process's memory. The item rows come with their counts."""

    def __init__(self, params: Params, ratings: Rows, item_rows: Floats) -> None:
        counts = np.diff(ratings.indptr)
        self.users = TrainingSide.of_users(params, ratings, item_rows[:, COUNT])
        self.items = TrainingSide.of_items(params, transpose(ratings, len(item_rows)), counts)
        self.user_rows = aligned_zeros(len(counts), params.width)
        self.user_rows[:, COUNT] = counts
        self.item_rows = item_rows
        self.user_core = Core(np.zeros((params.factors, params.factors)), 0)
        self._cut: int | None = None

    def solve_users(self, params: Params, heads: Heads, rough: bool = False) -> None:
        users = self.users.without_later(self._cut)
        users.solve(params, heads, self.item_rows, Core.of(params, self.item_rows), self.user_rows, rough)
        self.user_core = Core.of(params, self.user_rows)

    def solve_items(self, params: Params, heads: Heads, rough: bool = False) -> None:
        items = self.items.without_later(self._cut)
        items.solve(params, heads, self.user_rows, self.user_core, self.item_rows, rough)

    def fit(self, params: Params, head: HeadName) -> Fit:
        users, items = self.user_rows, self.item_rows
        sums = self.items.entry_sums(params, head, items, users)
        cores = Core.of(params, users, head), Core.of(params, items, head)
        return whole_fit(params, head, sums, len(self.users.rows.value), *cores)

    def without_later(self, cut: int) -> Self:
        clone = copy.copy(self)
        clone.user_rows, clone.item_rows, clone._cut = self.user_rows.copy(), self.item_rows.copy(), cut
        return clone

    def summarised_items(self, params: Params) -> Floats:
        items = self.items
        summarise_items(params, items.rows, items.weights, self.user_rows[:, COUNT].copy(), self.item_rows)
        return self.item_rows


def whole_fit(
    params: Params, head: HeadName, sums: tuple[float, float], entry_count: int, users: Core, items: Core
) -> Fit:
    """The loss, and the RMSE: in rating units for the rating head, in target units for the other.

    `sums` are the `TrainingSide.entry_sums` of all items' entries.
    """
    fit = fit_of(objective_of(params, head)[0], sums, entry_count, *users, *items)
    return Fit(fit.loss, fit.rmse * (params.scale if head == "rating" else 1))


Solver_co = TypeVar("Solver_co", bound=Alternating, covariant=True)


class LatestEntries(NamedTuple):
    """Entries in time order."""

    user: NDArray[np.int64]
    place: NDArray[np.int64]  # in the user's history
    item: NDArray[np.int32]
    value: Floats
    time: NDArray[np.int64]


class Corpus(Protocol[Solver_co]):
    """All the ratings as training sees them: through counts and bounded samples, so they may be anywhere."""

    counts: NDArray[np.int64]  # entries of each user
    last_times: NDArray[np.int64]  # of each user's latest entry
    item_counts: NDArray[np.int64]

    def users(self, numbers: NDArray[np.int64]) -> Rows:
        """The histories of these users, who are in ascending order."""

    def values(self, entries: NDArray[np.int64]) -> Floats:
        """The values of these entries, counted through all users' histories; in any order."""

    def latest(self, count: int, until: int) -> LatestEntries:
        """The latest entries that are dated no later than `until`."""

    def alternation(self, params: Params, item_rows: Floats) -> Solver_co:
        """ALS on these ratings, from these item rows."""


class MemoryCorpus:
    def __init__(self, ratings: Rows, item_count: int) -> None:
        self._ratings = ratings
        self.counts = np.diff(ratings.indptr)
        self.last_times = ratings.time[ratings.indptr[1:] - 1] if len(ratings.time) else 0 * self.counts
        self.item_counts = other_counts(ratings, item_count)

    def users(self, numbers: NDArray[np.int64]) -> Rows:
        return take_rows(self._ratings, numbers)

    def values(self, entries: NDArray[np.int64]) -> Floats:
        return self._ratings.value[entries]

    def latest(self, count: int, until: int) -> LatestEntries:
        return latest_events(self._ratings, count, until)

    def alternation(self, params: Params, item_rows: Floats) -> Alternation:
        return Alternation(params, self._ratings, item_rows)


def latest_events(ratings: Rows, count: int, until: int) -> LatestEntries:
    ahead = int(np.count_nonzero(ratings.time > until))
    entries = latest_places(ratings.time, count + ahead)
    entries = entries[: len(entries) - ahead]
    users = np.searchsorted(ratings.indptr, entries, "right") - 1
    places = entries - ratings.indptr[users]
    return LatestEntries(users, places, ratings.other[entries], ratings.value[entries], ratings.time[entries])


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
