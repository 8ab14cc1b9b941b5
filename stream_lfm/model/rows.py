"""Histories of several rows of one side, in compressed sparse form."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray


class Rows(NamedTuple):
    """Row r holds the entries indptr[r]:indptr[r + 1], one per pair. A user's entries are oldest first."""

    indptr: NDArray[np.int64]
    other: NDArray[np.int32]  # row number on the other side
    value: NDArray[np.float32]  # the rating as given, or the pair's implicit total
    time: NDArray[np.int64]  # microseconds since 1970 of the pair's latest event
