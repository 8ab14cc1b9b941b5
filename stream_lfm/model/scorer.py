"""One user's, or one basket's, served scores, solved from the history on the spot."""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_lfm.maths.solve import Floats, solve_rows
from stream_lfm.maths.topk import search
from stream_lfm.model.fold_in import predict_pairs, solve_user_side
from stream_lfm.model.params import DRIFT
from stream_lfm.model.recency import presence, recent_targets
from stream_lfm.model.rows import Rows
from stream_lfm.model.sides import TrainingSide
from stream_lfm.model.table import ItemTable, Numbers

MAX_HISTORY = 10_000  # the latest entries that shape a list, which bounds the cost of a bot
AWAY_SHARE = 0.2  # of the trending weight, for a user long away
TUNED_LENGTH, LENGTH_EXPONENT = 10, -0.3
FAINT = 1e-3  # personal scores shorter than this are noise, and are not scaled up in full


class ScoreParts(NamedTuple):
    """The parts of one item's score."""

    contributions: NDArray[np.float64]  # one for each entry of the history
    trending: float


class UserScorer:
    """A score is `(1 + presence * momentum) * (ranking factors . query) + trending_weight * prior`.

    The history is oldest first and names rows of the table. An empty one gives the fallback list.
    `now` is the table's clock unless given.
    """

    def __init__(
        self,
        table: ItemTable,
        items: Numbers,
        values: Floats,
        times: NDArray[np.int64],
        now: int | None = None,
    ) -> None:
        self.table = table
        self._length = len(items)
        self._history = Rows(
            np.array([0, min(len(items), MAX_HISTORY)]),
            np.ascontiguousarray(items[-MAX_HISTORY:], np.int32),
            np.ascontiguousarray(values[-MAX_HISTORY:], np.float32),
            np.ascontiguousarray(times[-MAX_HISTORY:], np.int64),
        )
        self.presence = presence(table.clock if now is None else now, int(times[-1])) if len(items) else 1.0
        self.trending_weight = trending_weight(table.params.trending_weight, len(items), self.presence)
        self._lift = self.presence if table.params.trending_weight else 0.0

    def top(
        self,
        n: int,
        allowed: NDArray[np.bool_] | None = None,
        exclude: Numbers | None = None,
        keys: NDArray[np.int64] | None = None,
    ) -> tuple[NDArray[np.int64], Floats]:
        """The n best live rows and their scores. Ties go to the lower key, or else the lower row."""
        table = self.table
        return search(
            table.rows[:, table.params.ranking],
            self.query,
            n,
            allowed=table.live if allowed is None else allowed[: table.size] & table.live,
            exclude=exclude,
            lift=table.momentum,
            lift_weight=self._lift,
            boost=table.prior,
            boost_weight=self.trending_weight,
            keys=keys,
            sketch=table.sketch,
        )

    def scores(self, rows: Numbers | None = None) -> Floats:
        table, chosen = self.table, slice(None) if rows is None else rows
        personal = np.vecdot(table.rows[chosen, table.params.ranking], self.query)
        return (1 + self._lift * table.momentum[chosen]) * personal + self.trending_weight * table.prior[
            chosen
        ]

    def predict(self, rows: Numbers | None = None) -> Floats:
        """Predicted ratings. Row -1 is an unknown item, which has the user's bias alone."""
        table = self.table
        if rows is None:
            items = table.rows
        elif table.size:
            items = table.rows[rows]
            items[rows < 0] = 0
        else:
            items = np.zeros((len(rows), table.params.width), np.float32)
        return predict_pairs(table.params, self._predictor, items)

    def explain(self, row: int) -> ScoreParts:
        """Split a score by entry: x = A^-1 sum_j w_j t_j y_j, so x.y = sum_j w_j t_j y_j' A^-1 y."""
        table, head = self.table, self.table.params.ranking_head
        _, targets, weights, gain = self._solved
        y = table.rows[self._history.other, table.params.ranking].astype(np.float64)
        ridge = head.base_ridge(table.live_count) + head.ridge_per_entry * len(y)
        system = head.unobserved * table.gram + (y.T * weights) @ y + ridge * np.eye(y.shape[1])
        pulls = y @ np.linalg.solve(system, table.rows[row, table.params.ranking])
        gain *= 1 + self._lift * float(table.momentum[row])
        contributions = np.pad(pulls * weights * targets * gain, (self._length - len(y), 0))
        return ScoreParts(contributions, self.trending_weight * float(table.prior[row]))

    @property
    def row(self) -> Floats:
        """The user's row, as an update would store it."""
        return solve_user_side(self.table, self._side)[0]

    @cached_property
    def _predictor(self) -> Floats:
        rows = solve_user_side(self.table, self._side, ranking=not self.table.params.explicit)
        rows[0, DRIFT] *= self.presence
        return rows

    @cached_property
    def _side(self) -> TrainingSide:
        return TrainingSide.of_users(self.table.params, self._history)

    @property
    def query(self) -> Floats:
        return self._solved[0]

    @cached_property
    def _solved(self) -> tuple[Floats, Floats, Floats, float]:
        """The query, the targets and weights behind it, and what scaled its scores to length 1."""
        table, history, params = self.table, self._history, self.table.params
        head = params.ranking_head
        targets, conviction = recent_targets(params, history.value, history.time, self.presence)
        weights = self._side.ranking_weights
        x = solve_rows(
            table.rows[:, params.ranking],
            history.indptr,
            history.other,
            targets,
            ridge=head.base_ridge(table.live_count),
            ridge_per_entry=head.ridge_per_entry,
            weights=weights,
            gram=head.unobserved * table.gram,
        )[0]
        gain = conviction / (math.sqrt(max(x @ table.gram @ x, 0.0)) + FAINT)
        return x * gain, targets, weights, gain


def trending_weight(tuned: float, length: int, present: float) -> float:
    """The tuned weight, lowered for a user with a long history and for one who has been away."""
    if not length:
        return 1.0
    return tuned * (length / TUNED_LENGTH) ** LENGTH_EXPONENT * (AWAY_SHARE + (1 - AWAY_SHARE) * present)
