"""What a worker has written since it last solved rows."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from stream_lfm.events.batch import Span
from stream_lfm.store.feed import NO_KEYS
from stream_lfm.store.key_index import KeyIndex
from stream_lfm.store.layout import Keys, Side


class Touched:
    """One side's distinct rows, and how many ordinary events each has had."""

    def __init__(self) -> None:
        self._index = KeyIndex()
        self.events = np.zeros(0)

    @property
    def keys(self) -> Keys:
        return self._index.keys

    def add(self, keys: Keys, events: NDArray[np.float64]) -> None:
        numbers, earlier = self._index.add(keys), self.events
        self.events = np.bincount(numbers, events, len(self._index)).astype(np.float64)
        self.events[: len(earlier)] += earlier


class Unsolved:
    def __init__(self) -> None:
        self.rows = {side: Touched() for side in Side}
        self.listings = NO_KEYS  # items whose catalogue entry changed
        self.ends: dict[str, int] = {}  # each source's position after these writes

    def add(self, listings: Keys, spans: Iterable[Span | None]) -> None:
        if len(listings):
            self.listings = np.union1d(self.listings, listings)
        self.ends |= {span.source: int(span.end) for span in spans if span}
