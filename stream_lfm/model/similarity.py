"""How alike two items, or two users, are."""

import numpy as np

from stream_lfm.maths.heads import implicit_weights
from stream_lfm.maths.solve import Floats
from stream_lfm.model.params import Params
from stream_lfm.model.table import ItemTable, Numbers
from stream_lfm.model.weights import targets_of

DOUBT = 2.0  # an item with this many ratings gets half its cosine: one rater's items all point one way
LIKED_FROM = -0.25  # standard deviations from the mean
FAINT = 1e-3  # a vector this short is mostly noise, and counts half


def item_similarity(table: ItemTable, rows: Numbers) -> Floats:
    """Every item's cosine to the mean direction of these, lowered for items with few ratings."""
    factors, counts = table.rows[:, table.params.ranking], table.counts
    direction = _unit(_unit(factors[rows]).sum(axis=0))
    lengths = np.sqrt(np.einsum("ij,ij->i", factors, factors))
    return np.einsum("ij,j->i", factors, direction) * counts / ((counts + DOUBT) * (lengths + 1e-12))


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
