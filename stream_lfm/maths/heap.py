"""A fixed-size heap of the best rows seen, with the worst of them at its root."""

import numpy as np
from numpy.typing import NDArray

from stream_lfm.maths.jit import subroutine
from stream_lfm.maths.problem import Floats

Numbers = NDArray[np.int64]


@subroutine
def worse(score: float, row: int, rival_score: float, rival: int, keys: Numbers) -> bool:
    if score != rival_score:
        return score < rival_score
    return keys[row] > keys[rival] if len(keys) else row > rival


@subroutine
def replace_worst(rows: Numbers, scores: Floats, size: int, row: int, score: float, keys: Numbers) -> None:
    """Put a row at the root and sift it down."""
    place = 0
    while 2 * place + 1 < size:
        child = 2 * place + 1
        if child + 1 < size and worse(scores[child + 1], rows[child + 1], scores[child], rows[child], keys):
            child += 1
        if not worse(scores[child], rows[child], score, row, keys):
            break
        rows[place], scores[place] = rows[child], scores[child]
        place = child
    rows[place], scores[place] = row, score


@subroutine
def sort_best_first(rows: Numbers, scores: Floats, keys: Numbers) -> None:
    for last in range(len(rows) - 1, 0, -1):
        row, score = rows[last], scores[last]
        rows[last], scores[last] = rows[0], scores[0]
        replace_worst(rows, scores, last, row, score, keys)
