"""Rows solved from their histories while events flow."""

import numpy as np

from stream_lfm.maths.solve import Floats, aligned_zeros
from stream_lfm.model.params import COUNT, DRIFT, Params
from stream_lfm.model.recency import add_drift
from stream_lfm.model.rows import Rows
from stream_lfm.model.sides import TrainingSide, heads_of
from stream_lfm.model.table import ItemTable
from stream_lfm.model.trending import summarise_items

empty_rows = aligned_zeros


def solve_users(table: ItemTable, rows: Rows) -> Floats:
    """User rows from histories whose `other` names rows of the table."""
    return solve_user_side(table, TrainingSide.of_users(table.params, rows))


def solve_user_side(table: ItemTable, side: TrainingSide, ranking: bool = True) -> Floats:
    """The same from weighted histories. Predicting ratings does not need the `ranking` columns."""
    params, rows = table.params, side.rows
    solved = empty_rows(len(rows.indptr) - 1, params.width)
    if ranking:
        side.solve_ranking(params, table.rows, table.gram, table.live_count, solved)
    if params.explicit:
        side.solve_rating(params, table.rows, solved)
        add_drift(params, rows, table.rows, solved)
    solved[:, COUNT] = rows.indptr[1:] - rows.indptr[:-1]
    return solved


def solve_items(
    params: Params,
    rows: Rows,
    user_rows: Floats,
    user_count: int,
    shares: Floats | None = None,
    user_counts: Floats | None = None,
) -> Floats:
    """Item rows from histories whose `other` names rows of `user_rows`, out of `user_count` users in all.

    With `shares`, each entry stands for so many in the factors. Counts and trends take every entry once.
    `user_counts` may give the rows' count column in a form that is quicker to read.
    """
    solved = empty_rows(len(rows.indptr) - 1, params.width)
    side = TrainingSide.of_items(params, rows, user_rows[:, COUNT] if user_counts is None else user_counts)
    gram = params.gram_per_user * user_count
    side.scaled(shares).solve(params, heads_of(params), user_rows, gram, user_count, solved)
    summarise_items(params, rows, side.weights, solved)
    return solved


def predict_pairs(params: Params, user_rows: Floats, item_rows: Floats) -> Floats:
    """Each user's rating of the item beside it, or for implicit feedback their preference from 0 to 1.

    A row of zeros stands for an unknown user or item, and one user row may stand for every pair.
    """
    if params.explicit:
        factors, bias = slice(params.rating.start, params.bias), params.bias
        z = np.vecdot(user_rows[:, factors], item_rows[:, factors])
        z += item_rows[:, bias] + (user_rows[:, bias] + user_rows[:, DRIFT])
        predicted = z * params.scale + params.mean
    else:
        predicted = np.vecdot(user_rows[:, params.ranking], item_rows[:, params.ranking])
    return np.minimum(np.maximum(predicted, params.low), params.high)
