"""Alternating least squares over whole rows, one head at a time."""

import copy
from typing import Literal

import numpy as np

from stream_lfm.maths.loss import Fit, measure_fit
from stream_lfm.maths.solve import Floats, aligned_zeros, gram_of
from stream_lfm.model.params import COUNT, Params
from stream_lfm.model.reshape import transpose
from stream_lfm.model.rows import Rows
from stream_lfm.model.sides import Side

HeadName = Literal["ranking", "rating"]


def heads_of(params: Params) -> tuple[HeadName, ...]:
    return ("ranking", "rating") if params.explicit else ("ranking",)


class Alternation:
    """Both sides of a set of ratings. Each step may use other ridges, but not other weights."""

    def __init__(self, params: Params, ratings: Rows, item_rows: Floats) -> None:
        counts = np.diff(ratings.indptr)
        self.users = Side.of_users(params, ratings)
        self.items = Side.of_items(params, transpose(ratings, len(item_rows)), counts)
        self.user_count = int(np.count_nonzero(counts))
        rated = np.diff(self.items.rows.indptr) > 0
        self.item_count = int(np.count_nonzero(rated))
        self.user_rows = aligned_zeros(len(counts), params.width)
        self.user_rows[:, COUNT] = counts
        self.item_rows = item_rows
        self.item_rows[~rated] = 0
        self.user_gram = np.zeros((params.factors, params.factors))

    def step(self, params: Params, head: HeadName, rough: bool = False) -> None:
        """Solve the users, then the items. A `rough` step only moves the rows towards their solutions."""
        users, items = self.user_rows, self.item_rows
        if head == "rating":
            self.users.solve_rating(params, items, users, rough)
            self.items.solve_rating(params, users, items, rough)
        else:
            self.users.solve_ranking(
                params, items, gram_of(items[:, params.ranking]), self.item_count, users, rough
            )
            self.user_gram = gram_of(users[:, params.ranking])
            self.items.solve_ranking(params, users, self.user_gram, self.user_count, items, rough)

    def without_later(self, cut: int) -> "Alternation":
        """A copy in whose ranking head the entries after this time have no weight."""
        clone = copy.copy(self)
        clone.user_rows, clone.item_rows = self.user_rows.copy(), self.item_rows.copy()
        clone.users, clone.items = (
            side._replace(ranking_weights=side.ranking_weights * (side.rows.time <= cut))
            for side in (self.users, self.items)
        )
        return clone

    def fit(self, params: Params, head: HeadName) -> Fit:
        """The loss, and the RMSE: in rating units for the rating head, in target units for the other."""
        if head == "rating":
            objective, columns, weights, unit = (
                params.rating_head,
                params.rating,
                self.users.weights,
                params.scale,
            )
        else:
            objective, columns, weights, unit = (
                params.ranking_head,
                params.ranking,
                self.users.ranking_weights,
                1,
            )
        users, items, rows = self.user_rows[:, columns], self.item_rows[:, columns], self.users.rows
        fit = measure_fit(objective, users, items, rows.indptr, rows.other, rows.value, weights)
        return Fit(fit.loss, fit.rmse * unit)
