"""One side's histories with their weights: the half-iteration that training and live updates share."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_lfm.maths.solve import Floats
from stream_lfm.model.params import Params
from stream_lfm.model.rows import Rows
from stream_lfm.model.weights import activity_weights, combined, entry_weights


class Side(NamedTuple):
    rows: Rows
    weights: Floats | None  # of the rating head and the item summaries
    ranking_weights: Floats

    @classmethod
    def of_users(cls, params: Params, rows: Rows) -> "Side":
        weights = entry_weights(params, rows.value, rows.time)
        counts = rows.indptr[1:] - rows.indptr[:-1]
        return cls(rows, weights, combined(activity_weights(params, counts).repeat(counts), weights))

    @classmethod
    def of_items(cls, params: Params, rows: Rows, user_counts: NDArray[np.number]) -> "Side":
        """`user_counts` is the number of entries of each user that `rows.other` may name."""
        weights = entry_weights(params, rows.value, rows.time)
        return cls(rows, weights, combined(activity_weights(params, user_counts).take(rows.other), weights))

    def solve_ranking(
        self,
        params: Params,
        others: Floats,
        gram: NDArray[np.floating],
        other_count: int,
        out: Floats,
        refine: bool = False,
    ) -> None:
        """Fill the ranking columns of `out`, given whole rows of the other side and their Y'Y."""
        params.ranking_head.solve(
            others[:, params.ranking],
            *self.rows[:3],
            weights=self.ranking_weights,
            gram=gram,
            other_count=other_count,
            out=out[:, params.ranking],
            refine=refine,
        )

    def solve_rating(self, params: Params, others: Floats, out: Floats, refine: bool = False) -> None:
        """Fill the rating columns of `out`, given whole rows of the other side."""
        params.rating_head.solve(
            others[:, params.rating],
            *self.rows[:3],
            weights=self.weights,
            out=out[:, params.rating],
            refine=refine,
        )
