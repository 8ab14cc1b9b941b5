"""Keeps the cost per event flat: heavy rows wait until solving them is worth it, or there is time.

A solve costs in proportion to the row's size, and one event moves a row in inverse proportion. So a
heavy row that waits for 1% of change costs 100 entries per event. A surprising rating moves a row
further, so it counts as several events.
"""

import time

import numpy as np
from numpy.typing import NDArray

from stream_lfm.store.key_index import KeyIndex
from stream_lfm.store.layout import Keys, Side
from stream_lfm.update.solver import DueRows

LIGHT_ROW = 256  # entries; solved in every batch that touches it
_ENTRIES_PER_EVENT = 100
GIANT_ROW = 50_000  # entries; solving one is a pause that lookups would notice
_GIANT_SECONDS_PER_ENTRY = 1e-5


class DeferredRows:
    """One side's deferred rows, which take turns."""

    def __init__(self, side: Side) -> None:
        self._side = side
        self.clear()

    def __len__(self) -> int:
        return int(np.count_nonzero(self._waiting))

    def clear(self) -> None:
        self._index = KeyIndex()
        self._rows = np.zeros(0, [("events", "f8"), ("size", "i8"), ("since", "f8")])
        self._waiting = np.zeros(0, np.bool_)
        self._turn = 0

    def touch(self, keys: Keys, events: NDArray[np.float64], sizes: NDArray[np.int64]) -> DueRows:
        """Count events against distinct rows, and return those that cannot wait."""
        due = sizes <= LIGHT_ROW
        heavy, shrunk = np.flatnonzero(~due), self._index.find(keys[due])
        self._waiting[shrunk[shrunk >= 0]] = False
        numbers = self._index.add(keys[heavy])
        if len(self._index) > len(self._rows):
            self._rows = np.resize(self._rows, 2 * len(self._index))
            self._waiting = np.pad(self._waiting, (0, len(self._rows) - len(self._waiting)))
        rows = self._rows.take(numbers)
        rows[~self._waiting[numbers]] = 0, 0, time.monotonic()
        rows["events"] += events[heavy]
        rows["size"] = sizes[heavy]
        due[heavy] = rows["events"] * _ENTRIES_PER_EVENT >= rows["size"]
        self._rows[numbers], self._waiting[numbers] = rows, ~due[heavy]
        return DueRows(self._side, keys, sizes + events.astype(np.int64)).take(due)

    def take(self, entries: float, *, rest_giants: bool = True) -> DueRows:
        """Waiting rows of about this many entries in all. A giant first rests, the larger the longer."""
        numbers = np.flatnonzero(self._waiting) if entries > 0 else np.empty(0, np.intp)
        numbers = np.roll(numbers, -np.searchsorted(numbers, self._turn))
        sizes = self._rows["size"][numbers]
        if rest_giants:
            giants = np.flatnonzero(sizes > GIANT_ROW)
            rested = time.monotonic() - self._rows["since"][numbers[giants]]
            sizes[giants[rested < sizes[giants] * _GIANT_SECONDS_PER_ENTRY]] = 0
        taken = (sizes > 0) & (np.cumsum(sizes) - sizes < entries)
        numbers = numbers[taken]
        if len(numbers):
            self._waiting[numbers], self._turn = False, int(numbers[-1]) + 1
        return DueRows(self._side, self._index.keys[numbers], sizes[taken])
