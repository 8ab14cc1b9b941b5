"""One user's, or one basket's, lists, scores, explanations and predictions."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_lfm.maths.solve import Floats
from stream_lfm.maths.topk import search
from stream_lfm.model.fold_in import heads_of, predict_pairs, solve_user_side
from stream_lfm.model.params import DRIFT
from stream_lfm.model.rows import Numbers
from stream_lfm.model.signals import Blend, Profile, Weights, weights_of
from stream_lfm.model.table import ItemTable, Mask

ABSENCE_HALF_LIFE = 25 * 86_400e6
_FEW_AMONG = 500  # rows of a table so many times their number are quicker to score by themselves

Ranked = tuple[NDArray[np.int64], Floats]


class ScoreParts(NamedTuple):
    """The parts of one item's score."""

    contributions: NDArray[np.float64]  # one for each entry of the history
    trending: float


class UserScorer:
    """A score is the weighted sum of the signals' features, on the scale of log odds.

    The history is oldest first and names rows of the table. `now` is the table's clock unless given, and
    `weights` are the generation's.
    """

    def __init__(
        self,
        table: ItemTable,
        items: Numbers,
        values: Floats,
        times: NDArray[np.int64],
        now: int | None = None,
        weights: Weights | None = None,
    ) -> None:
        self.table = table
        self._length = len(items)
        self._idle = max((table.clock if now is None else now) - int(times[-1]), 0) if len(items) else 0
        self._profile = Profile(table, items, values, times)
        self._weights = weights
        self._blend: Blend | None = None
        self._predictor: Floats | None = None

    @property
    def informed(self) -> bool:
        """Whether the history says anything about other items. If not, the scores are an unknown user's."""
        return self.blend.informed

    @property
    def blend(self) -> Blend:
        if self._blend is None:
            self._blend = Blend(self._profile, self._idle, self._weights or weights_of(self.table.params))
        return self._blend

    def top(
        self,
        n: int,
        allowed: Mask | None = None,
        exclude: Numbers | None = None,
        keys: NDArray[np.int64] | None = None,
    ) -> Ranked:
        """The n best listable rows and their scores. Ties go to the lower key, or else the lower row."""
        table, (query, boost) = self.table, self.blend.totals
        allowed = table.listable_among(allowed)
        return search(
            table.factors,
            query,
            n,
            allowed=allowed,
            exclude=exclude,
            boost=boost,
            keys=keys,
            sketch=table.sketch,
        )

    def scores(self, rows: Numbers | None = None) -> Floats:
        if rows is not None and self.table.size > _FEW_AMONG * max(len(rows), 100):
            return self.blend.scores(rows)
        (query, boost), chosen = self.blend.totals, slice(None) if rows is None else rows
        return np.vecdot(self.table.factors[chosen], query) + boost[chosen]

    def explain(self, row: int) -> ScoreParts:
        parts = np.zeros(len(self._profile.items) + 1)
        for name, evidence in self.blend.evidence.items():
            evidence.explain(row, self.blend.weights[name], parts)
        contributions = np.zeros(self._length)
        contributions[self._length - len(self._profile.seen) + self._profile.places] = parts[:-1]
        return ScoreParts(contributions, float(parts[-1]))

    def predict(self, rows: Numbers | None = None) -> Floats:
        """Predicted ratings. Row -1, like an item without ratings, has the user's bias alone."""
        table = self.table
        rows = np.arange(table.size) if rows is None else rows
        if table.size:
            items = table.rows[rows]
            items[(rows < 0) | ~table.live[rows]] = 0
        else:
            items = np.zeros((len(rows), table.params.width), np.float32)
        return predict_pairs(table.params, self._predicting_row(), items)

    def top_predicted(
        self,
        n: int,
        allowed: Mask | None = None,
        exclude: Numbers | None = None,
        keys: NDArray[np.int64] | None = None,
    ) -> Ranked:
        """Like `top`, but in the order of the predictions before they are clipped to the rating scale."""
        table, columns = self.table, self.table.params.predicting
        query = self._predicting_row()[0, columns].copy()
        if table.params.explicit:
            query[-1] = 1  # the item's bias
        allowed = table.listable_among(allowed)
        sketch, rated = table.prediction_sketch, allowed & table.live
        rows, order = search(
            table.rows[:, columns], query, n, allowed=rated, exclude=exclude, keys=keys, sketch=sketch
        )
        if len(rows) < n or order[-1] < 0:  # an item without ratings adds 0 to the user's bias
            unrated, place = self.top(n, allowed & ~rated, exclude, keys)[0], np.count_nonzero(order >= 0)
            rows = np.concatenate([rows[:place], unrated, rows[place:]])[:n]
        return rows, self.scores(rows)

    @property
    def row(self) -> Floats:
        """The user's row, as an update would store it."""
        return solve_user_side(self.table, self._profile.side, heads_of(self.table.params))[0]

    def _predicting_row(self) -> Floats:
        if self._predictor is None:
            rows = solve_user_side(self.table, self._profile.side, heads_of(self.table.params)[-1:])
            rows[0, DRIFT] *= 0.5 ** (self._idle / ABSENCE_HALF_LIFE)
            self._predictor = rows
        return self._predictor
