"""Remembers which ids a shard has accepted, so that it need not compare their names again."""

import numpy as np
from numpy.typing import NDArray

_SLOT_BITS = 22  # 16 MiB, once used

Prints = NDArray[np.int64]


def prints_of(names: list[bytes]) -> Prints:
    """Hashes that owe nothing to the ids' keys, so two ids with one key still differ."""
    return np.fromiter(map(hash, names), np.int64, len(names))


def placed(prints: Prints, place: int) -> Prints:
    """Other prints for each place, such as one side of one shard."""
    return prints ^ hash(b"%d" % place)


class CheckedIds:
    """A newer print pushes an older one out of its slot, which only costs a comparison."""

    def __init__(self) -> None:
        self._tags = np.zeros(1 << _SLOT_BITS, np.int32)

    def holds(self, prints: Prints) -> NDArray[np.bool_]:
        return self._tags[prints & (len(self._tags) - 1)] == prints >> 32

    def add(self, prints: Prints) -> None:
        self._tags[prints & (len(self._tags) - 1)] = prints >> 32
