"""Measures of a ranked list that tuning, the promotion gate and `evaluate` share."""

import numpy as np
from numpy.typing import NDArray

from stream_lfm.maths.solve import Floats
from stream_lfm.model.params import Feedback, Params

TOP = 10
DISCOUNTS = 1 / np.log2(np.arange(TOP) + 2)


def ndcg(listed: NDArray[np.integer], relevant: NDArray[np.integer]) -> float:
    """nDCG of the first TOP listed items, given the distinct relevant ones."""
    hits = (listed[:TOP, None] == relevant).any(axis=1)
    return float(DISCOUNTS[: len(hits)] @ hits / DISCOUNTS[: len(relevant)].sum())


def relevant_from(values: Floats, feedback: Feedback) -> float:
    """The lowest value whose item a list should have held: the median rating, or any positive total."""
    if feedback == "ratings" and len(values):
        return float(np.median(values))
    return float(np.finfo(np.float32).tiny)


def is_relevant(params: Params, values: Floats) -> NDArray[np.bool_]:
    return values >= params.relevant_from


def standard_errors(differences: NDArray[np.floating]) -> float:
    """How many standard errors the mean of paired differences lies above zero."""
    return float(differences.mean() * np.sqrt(len(differences)) / (differences.std() + 1e-12))
