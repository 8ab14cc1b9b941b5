"""How alike two items, or two users, are."""

import numpy as np
from numpy.typing import NDArray

from stream_lfm.maths.heads import implicit_weights
from stream_lfm.maths.solve import Floats
from stream_lfm.maths.topk import search
from stream_lfm.model.evidence import Votes
from stream_lfm.model.fold_in import targets_of
from stream_lfm.model.params import Params
from stream_lfm.model.rows import Numbers
from stream_lfm.model.scorer import Ranked
from stream_lfm.model.table import ItemTable, Mask

FACTOR_SHARE, NEIGHBOUR_SHARE = (
    0.45,
    0.25,
)  # of the similarity of items with many entries; terms have the rest
DOUBT = 2.0  # entries beyond the first, at which those shares are halved
LIKED_FROM = -0.25  # standard deviations from the mean
FAINT = 1e-3  # a vector this short is mostly noise, and counts half


class SimilarItems:
    """Every item's similarity to some given ones, at most 1.

    It mixes the cosines of ranking factors, of the items' users and of their terms. The first two count
    only as far as both items have entries, so a new item is compared by its terms alone.
    """

    def __init__(self, table: ItemTable, rows: Numbers) -> None:
        self.table, rows = table, np.asarray(rows, np.int32)
        confidence = _confidence(table.counts)
        own = confidence[rows]
        behaviour = float(own.mean()) if len(rows) else 0.0
        self._query = _unit(own @ _unit(table.factors[rows])) * np.float32(FACTOR_SHARE * behaviour)
        norms = table.sketch.norms[: table.size] if table.sketch else np.linalg.norm(table.factors, axis=1)
        self._gains = confidence / (norms + np.float32(FAINT**2))
        self._boost = np.zeros(table.size, np.float32)
        weights = np.zeros((len(rows), 2), np.float32)
        if lists := table.associations.links.get("neighbours"):
            weights[:, 0] = own / max(len(rows), 1)
            votes = Votes(lists, np.arange(len(rows)), rows, weights, table.size)
            votes.add_to(self._query, self._boost, np.array([NEIGHBOUR_SHARE, 0, 0, 0], np.float32))
            self._boost *= confidence
        if index := table.content:
            weights[:, 0] = 1
            share = 1 - behaviour * (FACTOR_SHARE + NEIGHBOUR_SHARE)
            votes = Votes(index.by_term, *index.profile(rows, weights), table.size)
            votes.add_to(self._query, self._boost, np.array([share, 0, 0, 0], np.float32))
        # Whether anything relates the items to others. If not, every score is 0.
        self.informed = bool(
            self._query.any() or np.count_nonzero(self._boost) > np.count_nonzero(self._boost[rows])
        )

    def top(
        self,
        n: int,
        allowed: Mask | None = None,
        exclude: Numbers | None = None,
        keys: NDArray[np.int64] | None = None,
    ) -> Ranked:
        """As `UserScorer.top`."""
        table = self.table
        return search(
            table.factors,
            self._query,
            n,
            allowed=table.listable_among(allowed),
            exclude=exclude,
            lift=self._gains - 1,
            boost=self._boost,
            keys=keys,
            sketch=table.sketch,
        )

    def scores(self, rows: Numbers | None = None) -> Floats:
        chosen = slice(None) if rows is None else rows
        return np.vecdot(self.table.factors[chosen], self._query) * self._gains[chosen] + self._boost[chosen]


def likeness(table: ItemTable, rows: Numbers) -> Floats:
    """How alike each two of these items are, from 0 to 1: by their factors, their terms or both."""
    directions = _unit(table.factors[rows]) * np.sqrt(_confidence(table.counts[rows]))[:, None]
    alike = np.square(np.maximum(directions @ directions.T, 0))
    if index := table.content:
        alike += (1 - alike) * index.cosines(rows)
    np.fill_diagonal(alike, 1)
    return np.minimum(alike, 1)


def _confidence(counts: Floats) -> Floats:
    """One user's items all point one way, so a single entry says nothing about an item."""
    shared = np.maximum(counts - 1, 0)
    return np.divide(shared, shared + DOUBT, dtype=np.float32)


def taste_vectors(table: ItemTable, user_rows: Floats) -> Floats:
    """Unit vectors whose dot product is nearness, from -1 to 1.

    The ranking head knows what two users watch. Only the rating head knows that they disagree about it.
    """
    params = table.params
    watched = _unit(user_rows[:, params.ranking])
    if not params.explicit:
        return watched
    return _unit(np.hstack([watched, _unit(user_rows[:, params.rating.start : params.bias], FAINT)]))


def liking(params: Params, values: Floats) -> Floats:
    """Above 0 for entries that were liked, and larger for those liked more."""
    if not params.explicit:
        return implicit_weights(values, params.mean)
    return np.maximum(targets_of(params.rating_head.target, values) - LIKED_FROM, 0)


def _unit(vectors: Floats, faint: float = 1e-12) -> Floats:
    return vectors / (np.linalg.norm(vectors, axis=-1, keepdims=True) + faint)
