"""Keeps the cost per event flat: heavy rows wait until solving them is worth it, or there is time.

A solve costs in proportion to the row's size, and one event moves a row in inverse proportion. So a
heavy row that waits for 1% of change costs 100 entries per event. A surprising rating moves a row
further, so it counts as several events.
"""

import time
from collections import OrderedDict
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_lfm.store.layout import Keys

LIGHT_ROW = 256  # entries; solved in every batch that touches it
_ENTRIES_PER_EVENT = 100
GIANT_ROW = 50_000  # entries; solving one is a pause that lookups would notice
_GIANT_SECONDS_PER_ENTRY = 1e-5


class Due(NamedTuple):
    keys: Keys
    sizes: NDArray[np.int64]


class Backlog:
    """One side's waiting rows, longest waiting first."""

    def __init__(self) -> None:
        self._waiting: OrderedDict[int, tuple[float, int, float]] = OrderedDict()  # events, size, since

    def __len__(self) -> int:
        return len(self._waiting)

    def clear(self) -> None:
        self._waiting.clear()

    def touch(self, keys: Keys, events: NDArray[np.float64], sizes: NDArray[np.int64]) -> Due:
        """Count events against distinct rows, and return those that cannot wait."""
        due = sizes <= LIGHT_ROW
        heavy = np.flatnonzero(~due)
        now = time.monotonic()
        for at, key, count, size in zip(
            heavy.tolist(), keys[heavy].tolist(), events[heavy].tolist(), sizes[heavy].tolist(), strict=True
        ):
            earlier, _, since = self._waiting.get(key, (0, 0, now))
            if (earlier + count) * _ENTRIES_PER_EVENT >= size:
                due[at] = True
                self._waiting.pop(key, None)
            else:
                self._waiting[key] = (earlier + count, size, since)
        return Due(keys[due], (sizes + events.astype(np.int64))[due])

    def take(self, entries: float, *, rest_giants: bool = True) -> Due:
        """Waiting rows of about this many entries in all. A giant first rests, the larger the longer."""
        now = time.monotonic()
        taken = []
        for key, (_, size, since) in self._waiting.items():
            if entries <= 0:
                break
            if not (rest_giants and size > GIANT_ROW and now - since < size * _GIANT_SECONDS_PER_ENTRY):
                taken.append((key, size))
                entries -= size
        for key, _ in taken:
            del self._waiting[key]
        return Due(*np.array(taken, np.int64).reshape(-1, 2).T.copy())
