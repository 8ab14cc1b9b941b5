"""Alternating least squares over whole rows."""

import copy
from typing import Protocol, Self

import numpy as np
from numpy.typing import NDArray

from stream_lfm.maths.loss import Fit, fit_of
from stream_lfm.maths.solve import Floats, aligned_zeros, gram_of
from stream_lfm.model.params import COUNT, Params
from stream_lfm.model.rows import Rows, transpose
from stream_lfm.model.sides import HeadName, Heads, TrainingSide, objective_of
from stream_lfm.model.trending import summarise_items

Gram = NDArray[np.float64]


class Alternating(Protocol):
    """Both sides of a set of ratings, with their rows. A solve may use other ridges, but not other weights.

    A `rough` solve only moves the rows towards their solutions.
    """

    user_count: int  # of those with entries
    user_gram: Gram  # of the ranking head

    def solve_users(self, params: Params, heads: Heads, rough: bool = False) -> None: ...

    def solve_items(self, params: Params, heads: Heads, rough: bool = False) -> None: ...

    def fit(self, params: Params, head: HeadName) -> Fit:
        """Of a head whose items have just been solved."""

    def without_later(self, cut: int) -> Self:
        """A copy in whose ranking head the entries after this time have no weight."""

    def summarised_items(self, params: Params) -> Floats:
        """The item rows, with their summaries filled."""


class Alternation:
    """`Alternating` in this process's memory."""

    def __init__(self, params: Params, ratings: Rows, item_rows: Floats) -> None:
        counts = np.diff(ratings.indptr)
        self.users = TrainingSide.of_users(params, ratings)
        self.items = TrainingSide.of_items(params, transpose(ratings, len(item_rows)), counts)
        self.user_count = int(np.count_nonzero(counts))
        rated = np.diff(self.items.rows.indptr) > 0
        self.item_count = int(np.count_nonzero(rated))
        self.user_rows = aligned_zeros(len(counts), params.width)
        self.user_rows[:, COUNT] = counts
        self.item_rows = item_rows
        self.item_rows[~rated] = 0
        self.user_gram = np.zeros((params.factors, params.factors))
        self._cut: int | None = None

    def solve_users(self, params: Params, heads: Heads, rough: bool = False) -> None:
        gram = gram_of(self.item_rows[:, params.ranking])
        users = self.users.without_later(self._cut)
        users.solve(params, heads, self.item_rows, gram, self.item_count, self.user_rows, rough)
        self.user_gram = gram_of(self.user_rows[:, params.ranking])

    def solve_items(self, params: Params, heads: Heads, rough: bool = False) -> None:
        items = self.items.without_later(self._cut)
        items.solve(params, heads, self.user_rows, self.user_gram, self.user_count, self.item_rows, rough)

    def fit(self, params: Params, head: HeadName) -> Fit:
        users, items, columns = self.user_rows, self.item_rows, objective_of(params, head)[1]
        return whole_fit(
            params,
            head,
            self.users.entry_sums(params, head, users, items),
            len(self.users.rows.value),
            (gram_of(users[:, columns]), self.user_count),
            (gram_of(items[:, columns]), self.item_count),
        )

    def without_later(self, cut: int) -> Self:
        clone = copy.copy(self)
        clone.user_rows, clone.item_rows, clone._cut = self.user_rows.copy(), self.item_rows.copy(), cut
        return clone

    def summarised_items(self, params: Params) -> Floats:
        summarise_items(params, self.items.rows, self.items.weights, self.item_rows)
        return self.item_rows


def whole_fit(
    params: Params,
    head: HeadName,
    sums: tuple[float, float],
    entry_count: int,
    users: tuple[Gram, int],
    items: tuple[Gram, int],
) -> Fit:
    """The loss, and the RMSE: in rating units for the rating head, in target units for the other.

    `sums` are the `Side.entry_sums` of all entries; each side comes as the head's Gram and its row count.
    """
    fit = fit_of(objective_of(params, head)[0], sums, entry_count, *users, *items)
    return Fit(fit.loss, fit.rmse * (params.scale if head == "rating" else 1))
