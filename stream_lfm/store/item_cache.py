"""One generation's item rows in memory, kept current through the change feed."""

import numpy as np
from numpy.typing import NDArray

from stream_lfm.model.rows import Rows
from stream_lfm.model.table import ItemTable
from stream_lfm.store.factors import FactorRows
from stream_lfm.store.feed import NO_KEYS, Changes, FeedHead
from stream_lfm.store.generations import Generation
from stream_lfm.store.key_index import KeyIndex
from stream_lfm.store.layout import Keys, Side
from stream_lfm.store.merge import Entries
from stream_lfm.store.store import Store


def as_rows(entries: Entries, numbers: NDArray[np.int32]) -> Rows:
    """Entries for the model, given the row number of each one's other side."""
    return Rows(entries.indptr, numbers, entries.value.astype(np.float32), entries.time)


class ItemFactorCache:
    """Not thread-safe. Row numbers are this mirror's own; `index` maps them to keys."""

    def __init__(self, store: Store, generation: Generation) -> None:
        self._store = store
        self.generation = generation
        self.table = ItemTable(generation.params)
        self.index = KeyIndex()
        self.position = store.feed.head().position  # first, so that changes during the scan are followed
        stored = store.factors.scan(generation.id, Side.ITEM, generation.params.width)
        pieces = [rows.take(rows.counts > 0) for rows in stored]
        # Each Redis scans in its own order; numbering by key makes a warm start reproducible.
        self.index.add(np.sort(np.concatenate([NO_KEYS, *(rows.keys for rows in pieces)])))
        while pieces:
            self.put(pieces.pop())

    @classmethod
    def load(cls, store: Store) -> "ItemFactorCache | None":
        """The live generation, if there is one."""
        generation = store.generations.live()
        return cls(store, generation) if generation else None

    def numbers(self, keys: Keys) -> NDArray[np.int32]:
        """Items' rows in `table`. One that has not been solved yet gets a seeded row, in no list."""
        known = len(self.index)
        numbers = self.index.add(keys)
        if len(self.index) > known:
            self.table.reserve(np.arange(known, len(self.index), dtype=np.int32), self.index.keys[known:])
        return numbers

    def rows(self, users: Entries) -> Rows:
        return as_rows(users, self.numbers(users.other))

    def put(self, rows: FactorRows) -> None:
        numbers, rated = self.numbers(rows.keys), rows.counts > 0
        self.table.put(numbers[rated], rows.vectors[rated])
        if not rated.all():
            self.table.remove(numbers[~rated])
            self.table.reserve(numbers[~rated], rows.keys[~rated])

    def follow(self, head: FeedHead, reader: str = "") -> Changes | None:
        """Catch up with `head`, but for what `reader` wrote itself. None means: load a new mirror."""
        if head.generation != self.generation.id:
            return None
        if head.position == self.position:
            return Changes(self.position, NO_KEYS, NO_KEYS, by_others=False)
        changes = self._store.feed.since(self.position, reader)
        if changes is not None:
            if len(changes.items):
                width = self.generation.params.width
                self.put(self._store.factors.read(self.generation.id, Side.ITEM, changes.items, width))
            self.position = changes.position
        return changes
