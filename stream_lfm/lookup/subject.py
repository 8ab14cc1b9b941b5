"""Whom a list is for: a user's stored history, a basket, or both."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_lfm.lookup.arguments import id_keys
from stream_lfm.lookup.selection import Numbers, Ranking, Selection, by_scores
from stream_lfm.lookup.view import View
from stream_lfm.maths.solve import Floats
from stream_lfm.model.scorer import UserScorer
from stream_lfm.model.table import ItemTable
from stream_lfm.store.layout import Keys
from stream_lfm.store.merge import Entries


class Ratings(NamedTuple):
    """One user's entries, oldest first."""

    keys: Keys
    values: NDArray[np.float64]
    times: NDArray[np.int64]

    @classmethod
    def of(cls, entries: Entries, row: int = 0) -> "Ratings":
        part = slice(entries.indptr[row], entries.indptr[row + 1])
        return cls(entries.other[part], entries.value[part], entries.time[part])

    def take(self, chosen: NDArray[np.bool_] | Numbers) -> "Ratings":
        return Ratings(self.keys[chosen], self.values[chosen], self.times[chosen])


NO_RATINGS = Ratings(np.empty(0, np.int64), np.empty(0), np.empty(0, np.int64))


class Subject:
    """Its taste is solved when first used, which needs the view's lock."""

    def __init__(self, view: View, ratings: Ratings, context: dict[str, float | None] | None = None) -> None:
        with view.lock:
            if context:
                ratings = _with_context(ratings, context, view.table)
            rows = view.live_rows(ratings.keys)
            if rows.min(initial=0) < 0:
                ratings, rows = ratings.take(rows >= 0), rows[rows >= 0]
            self.taste = UserScorer(view.table, rows, ratings.values.astype(np.float32), ratings.times)
        self.ratings = ratings
        self.seen = rows
        self.known = bool(len(rows))

    def ranking(self, selection: Selection, scores: Floats | None = None) -> Ranking:
        """Rank by `scores`, or else by taste, in the order that the selection asks for."""
        taste = self.taste
        if scores is None and selection.order == "score":
            return taste.top
        scores = np.where(taste.table.live, taste.scores() if scores is None else scores, -np.inf)
        if selection.order == "score":
            return by_scores(scores)
        order, listed = taste.predict(), scores > -np.inf
        # Predictions are clipped to the rating scale, so many can tie at its top.
        tied = listed & (order >= taste.table.params.high)
        order[tied] += (scores[tied] - scores[tied].min(initial=0)) * max(abs(taste.table.params.high), 1)
        order[~listed] = -np.inf
        return by_scores(scores, order)

    def left_out(self, selection: Selection) -> Numbers | None:
        return None if selection.include_seen else self.seen


def _with_context(ratings: Ratings, context: dict[str, float | None], table: ItemTable) -> Ratings:
    """The history as if the context had just been rated."""
    keys = id_keys(context)
    values = np.array([table.params.liked_value if value is None else value for value in context.values()])
    repeated = np.isin(ratings.keys, keys)
    if not table.params.explicit:
        totals = dict(zip(ratings.keys[repeated].tolist(), ratings.values[repeated].tolist(), strict=True))
        values += [totals.get(key, 0.0) for key in keys.tolist()]
    now = max(table.clock, int(ratings.times.max(initial=0))) + 1
    kept = ratings.take(~repeated)
    return Ratings(
        np.append(kept.keys, keys), np.append(kept.values, values), np.append(kept.times, [now] * len(keys))
    )
