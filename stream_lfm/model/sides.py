"""One side's histories with their weights: the half-iteration that training and live updates share."""

from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_lfm.maths.heads import Head
from stream_lfm.maths.loss import entry_sums
from stream_lfm.maths.solve import Floats
from stream_lfm.model.params import Params
from stream_lfm.model.rows import Rows
from stream_lfm.model.weights import activity_weights, combined, entry_weights

HeadName = Literal["ranking", "rating"]
Heads = tuple[HeadName, ...]


def heads_of(params: Params) -> Heads:
    return ("ranking", "rating") if params.explicit else ("ranking",)


def objective_of(params: Params, head: HeadName) -> tuple[Head, slice]:
    """What a head minimises, and its columns."""
    return (params.rating_head, params.rating) if head == "rating" else (params.ranking_head, params.ranking)


class TrainingSide(NamedTuple):
    rows: Rows
    weights: Floats | None  # of the rating head and the item summaries
    ranking_weights: Floats

    @classmethod
    def of_users(cls, params: Params, rows: Rows) -> "TrainingSide":
        weights = entry_weights(params, rows.value, rows.time)
        counts = rows.indptr[1:] - rows.indptr[:-1]
        return cls(rows, weights, combined(activity_weights(params, counts).repeat(counts), weights))

    @classmethod
    def of_items(cls, params: Params, rows: Rows, user_counts: NDArray[np.number]) -> "TrainingSide":
        """`user_counts` is the number of entries of each user that `rows.other` may name."""
        weights = entry_weights(params, rows.value, rows.time)
        if len(rows.other) < len(user_counts):  # a live batch must not cost more as users grow
            activity = activity_weights(params, user_counts[rows.other])
        else:
            activity = activity_weights(params, user_counts)[rows.other]
        return cls(rows, weights, combined(activity, weights))

    def without_later(self, cut: int | None) -> "TrainingSide":
        """The side with no ranking weight on entries after this time, if one is given."""
        if cut is None:
            return self
        return self._replace(ranking_weights=self.ranking_weights * (self.rows.time <= cut))

    def scaled(self, shares: Floats | None) -> "TrainingSide":
        """The side with each entry counting so many times."""
        if shares is None:
            return self
        return TrainingSide(self.rows, combined(shares.copy(), self.weights), shares * self.ranking_weights)

    def entry_sums(self, params: Params, head: HeadName, own: Floats, others: Floats) -> tuple[float, float]:
        """These entries' part of the loss, and their squared error. Either side gives the same."""
        objective, columns = objective_of(params, head)
        weights = self.weights if head == "rating" else self.ranking_weights
        return entry_sums(objective, own[:, columns], others[:, columns], *self.rows[:3], weights)

    def solve(
        self,
        params: Params,
        heads: Heads,
        others: Floats,
        gram: NDArray[np.floating],
        other_count: int,
        out: Floats,
        refine: bool = False,
    ) -> None:
        if "ranking" in heads:
            self.solve_ranking(params, others, gram, other_count, out, refine)
        if "rating" in heads:
            self.solve_rating(params, others, out, refine)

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
