"""One generation's items and the catalogue. A lookup keeps to one view, so it never mixes generations."""

import threading

import numpy as np
from numpy.typing import NDArray

from stream_lfm.lookup.catalogue import Catalogue
from stream_lfm.lookup.shelf import Shelf
from stream_lfm.lookup.titles import Titles
from stream_lfm.model.params import Params
from stream_lfm.model.scale import Scale
from stream_lfm.model.table import ItemTable
from stream_lfm.store.feed import FeedHead
from stream_lfm.store.item_cache import ItemFactorCache
from stream_lfm.store.key_index import KeyIndex
from stream_lfm.store.layout import Keys
from stream_lfm.store.store import Store

_UNTRAINED = Params("ratings", 2, Scale(0.0, 1.0, 0.0, 0.0))


class View:
    """`lock` is held to read or change the table, index, shelf or catalogue."""

    def __init__(
        self, store: Store, mirror: ItemFactorCache | None, catalogue: Catalogue, lock: threading.Lock
    ) -> None:
        self.store = store
        self.layout = store.layout
        self.lock = lock
        self.catalogue = catalogue
        self.table = mirror.table if mirror else ItemTable(_UNTRAINED)
        self.index = mirror.index if mirror else KeyIndex()
        self.shelf = Shelf(self.index, catalogue)
        self.titles = Titles(catalogue, lock)
        self.generation = mirror.generation.number if mirror else None
        self.generation_id = mirror.generation.id if mirror else None
        self.outdated = False  # the feed cannot bring it up to date; it has to be loaded anew
        self._mirror = mirror
        self._head: FeedHead | None = None

    def live_rows(self, keys: Keys) -> NDArray[np.int32]:
        """Each item's row; -1 where it has no ratings. A lookup adds no rows, whatever ids it is given."""
        rows = self.index.find(keys)
        if self.table.live_count < self.table.size:
            rows[~self.table.live[rows]] = -1
        return rows

    def follow(self, head: FeedHead) -> None:
        """Reach `head`, or become outdated. The catalogue goes on following for as long as it can."""
        if head == self._head and not self.outdated:
            return
        feed, mirror, catalogue = self.store.feed, self._mirror, self.catalogue
        with self.lock:
            if head.generation != self.generation_id and not self.outdated:
                head = feed.head()  # the caller may have read it before this view's generation went live
                self.outdated = head.generation != self.generation_id
            changes = None
            if mirror and not self.outdated:
                in_step = mirror.position == catalogue.position
                followed = mirror.follow(head)
                self.outdated = followed is None
                changes = followed if in_step else None
            if catalogue.position != head.position and not catalogue.behind:
                catalogue.follow(changes or feed.since(catalogue.position))
            self.outdated |= catalogue.behind
            self._head = FeedHead(self.generation_id, mirror.position if mirror else catalogue.position)

    @property
    def position(self) -> bytes:
        return self.catalogue.position
