"""One generation's item rows in memory, kept current through the change feed."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_lfm.model.content import NO_TERMS, TermFactors, Terms, terms_of
from stream_lfm.model.links import Lists
from stream_lfm.model.rows import Rows
from stream_lfm.model.table import Associations, ItemTable
from stream_lfm.store.catalog import unpack_columns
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


def catalog_terms(store: Store, items: KeyIndex) -> Terms:
    """The terms of the whole catalogue. Items that the index lacks are numbered after its own."""
    pieces, others = [], KeyIndex()
    for keys, listings in store.catalog.scan():
        numbers = items.find(keys)
        numbers[numbers < 0] = len(items) + others.add(keys[numbers < 0])
        titles, tags, _ = unpack_columns([*listings])
        pieces.append((numbers, terms_of(numbers, titles, tags)))
    return NO_TERMS.replaced(pieces, len(items) + len(others))


def save_associations(
    store: Store, generation: str, keys: Keys, counts: NDArray[np.number], associations: Associations
) -> None:
    """`keys` and `counts` are those of the item numbers in the links.

    A serving model takes its numbering from here. With the most rated items first, the rows that change most
    share pages, and a search meets its best rows early.
    """
    order = np.argsort(-counts, kind="stable")
    arrays, numbers = {"keys": keys[order]}, np.argsort(order).astype(np.int32)
    for kind, lists in associations.links.items():
        lists = lists.renumbered(numbers)
        items = lists.items.astype(np.min_scalar_type(len(keys)))
        packed = Lists(lists.indptr, items, lists.values.astype(np.float16))
        arrays |= {f"{kind}.{part}": array for part, array in packed._asdict().items()}
    if associations.term_factors:
        arrays |= {f"terms.{part}": array for part, array in associations.term_factors._asdict().items()}
    store.generations.save_arrays(generation, arrays)


class ItemFactorCache:
    """Not thread-safe. Row numbers are this cache's own; `index` maps them to keys.

    Only a cache for `serving` holds the links and the terms' factors, which solves do not need.
    """

    def __init__(self, store: Store, generation: Generation, serving: bool = False) -> None:
        self._store = store
        self.generation = generation
        self.table = ItemTable(generation.params)
        self.index = KeyIndex()
        self.position = store.feed.head().position  # first, so that changes during the scan are followed
        stored = store.factors.scan(generation.id, Side.ITEM, generation.params.width)
        pieces: Iterable[FactorRows] = (rows.take(rows.counts > 0) for rows in stored)
        if serving:
            room = max(store.totals().items, store.catalog.size())
            self.table.grow(0, room + room // 20)
            self.table.associate(self.read_associations())
        else:
            # Each Redis scans in its own order; numbering by key makes a warm start reproducible.
            pieces = list(pieces)
            self._add(np.sort(np.concatenate([NO_KEYS, *(rows.keys for rows in pieces)])))
        for rows in pieces:
            self.table.put(self._add(rows.keys), rows.vectors)

    @classmethod
    def load(cls, store: Store, serving: bool = False) -> "ItemFactorCache | None":
        """The live generation, if there is one."""
        generation = store.generations.live()
        return cls(store, generation, serving) if generation else None

    def read_associations(self) -> Associations:
        """A generation of format 1 has none, and ranks without them."""
        arrays = self._store.generations.load_arrays(self.generation.id)

        def parts(name: str, fields: tuple[str, ...]) -> list[NDArray[Any]]:
            names = [f"{name}.{field}" for field in fields]
            return [arrays[one] for one in names] if arrays.keys() >= {"keys", *names} else []

        numbers = self._add(arrays.get("keys", NO_KEYS))
        links = {
            kind: Lists(found[0], found[1].astype(np.int32), found[2].astype(np.float32)).renumbered(numbers)
            for kind in {name.partition(".")[0] for name in arrays}
            if (found := parts(kind, Lists._fields))
        }
        terms = parts("terms", TermFactors._fields)
        return Associations(links, TermFactors(*terms) if terms else None)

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
        """Catch up with `head`, but for what `reader` wrote itself. None means: load a new cache."""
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

    def _add(self, keys: Keys) -> NDArray[np.int32]:
        numbers = self.index.add(keys)
        self.table.grow(len(self.index))
        return numbers
