"""The writes whose rows a worker solves together."""

from collections import deque

import numpy as np
from numpy.typing import NDArray

from stream_lfm.events.batch import Op
from stream_lfm.store.event_writer import KeyedEvents
from stream_lfm.store.feed import NO_KEYS
from stream_lfm.store.histories import pieces
from stream_lfm.store.key_index import KeyIndex
from stream_lfm.store.layout import Keys, Side
from stream_lfm.update.solver import Due

# About half a second, after which a worker must show others that it lives, and see to new events.
_ENTRIES_PER_INSTALMENT = 5_000_000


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


class Batch:
    def __init__(self) -> None:
        self.writes = self.size = 0
        self.rows = {side: Touched() for side in Side}
        self.listings = NO_KEYS  # items whose catalogue entry changed
        self.ends: dict[str, int] = {}  # each source's position after these writes

    def add(self, events: KeyedEvents, weights: NDArray[np.float64], erased: tuple[Keys, Keys]) -> None:
        """`weights` says how many ordinary events each one counts as; `erased` are users, then items."""
        self.writes += 1
        self.size += len(events.op)
        # Replayed events count too: the shard that lost them may have lost their solves.
        rated = (events.op == Op.RATE) | (events.op == Op.DELETE)
        for side, column, more in zip(Side, (events.user, events.item), erased, strict=True):
            self.rows[side].add(
                np.append(column.key[rated], more), np.append(weights[rated], np.ones(len(more)))
            )
        if Op.SET_ITEM in events.op:
            self.listings = np.union1d(self.listings, events.item.key[events.op == Op.SET_ITEM])
        self.ends |= {span.source: int(span.end) for span in events.spans if span}


def instalments(sides: list[Due]) -> deque[list[Due]]:
    """The rows in the same order, in at least one part."""
    if sum(due.sizes.sum() for due in sides) <= _ENTRIES_PER_INSTALMENT:
        return deque([sides])
    return deque([due.take(places)] for due in sides for places in pieces(due.sizes, _ENTRIES_PER_INSTALMENT))
