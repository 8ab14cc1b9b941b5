"""The model that lookups are answered from, and how it is kept in step with the store."""

import copy
import logging
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import compress
from operator import ne
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_lfm.errors import StreamLfmError
from stream_lfm.lookup.catalog import CatalogIndex, Mask, Numbers, PackedListings
from stream_lfm.lookup.shared_model import ModelFile
from stream_lfm.model.content import NO_TERMS, Terms, terms_of
from stream_lfm.model.params import Params, Scale
from stream_lfm.model.scorer import UserScorer
from stream_lfm.model.table import ItemTable
from stream_lfm.store.catalog import Listing, unpack_columns
from stream_lfm.store.factors import FactorRows
from stream_lfm.store.feed import NO_KEYS, FeedHead
from stream_lfm.store.item_cache import ItemFactorCache
from stream_lfm.store.key_index import KeyIndex
from stream_lfm.store.layout import Keys, Side
from stream_lfm.store.store import Store

log = logging.getLogger(__name__)

QUICK_RELOAD = 1_000  # items; fewer load in a few milliseconds, so a lookup never leaves it to the follower
_POLL_SECONDS = 0.1
_UNTRAINED = Params("ratings", 2, Scale(0.0, 1.0, 0.0, 0.0))


class ModelUpdate(NamedTuple):
    """What has changed in the store since a serving model's position in the feed."""

    began: float  # before it was read, by the monotonic clock
    position: bytes | None  # None: the feed no longer reaches back far enough
    factors: FactorRows | None = None
    listed: Keys = NO_KEYS
    listings: list[bytes | None] = []  # noqa: RUF012
    superseded: bool = False  # another generation is live


class _ScannedCatalog:
    """Every listing and its terms, by place in a scan, which may give an item twice."""

    def __init__(self, store: Store) -> None:
        self.buffer = bytearray()
        keys, sizes, available, terms = [NO_KEYS], [NO_KEYS], [np.empty(0, np.bool_)], [NO_TERMS]
        count = 0
        for some, packed in store.catalog.scan():
            columns = unpack_columns([*packed])
            self.buffer += b"".join(packed)
            keys.append(some)
            sizes.append(np.fromiter(map(len, packed), np.int64, len(packed)))
            available.append(np.array(columns.available, np.bool_))
            terms.append(
                terms_of(np.arange(count, count := count + len(packed)), columns.titles, columns.tags)
            )
        self.keys, self.sizes = np.concatenate(keys), np.concatenate(sizes)
        self.available = np.concatenate(available)
        self.terms = Terms(*map(np.concatenate, zip(*terms, strict=True)))


class ServingModel:
    """One generation's item rows and the catalogue, under one numbering of the items.

    A lookup keeps to one of these, and needs no lock. `updated` gives a new one that shares the large
    arrays, so a lookup under way may see an item's newer row, but never a change in the number of items.
    """

    def __init__(self, store: Store) -> None:
        self.store = store
        self.layout = store.layout
        self.loaded_at = self.read_at = time.monotonic()  # it reflects all that was stored before `read_at`
        self.position = store.feed.head().position  # before the scans, so that no change is missed
        self.outdated = False  # the feed cannot bring it up to date, so it has to be loaded anew
        self.lost_feed = False  # even its listings may be out of date
        with ThreadPoolExecutor(1) as pool:  # Redis works on one scan while the other's reply is parsed
            scanned = pool.submit(_ScannedCatalog, store)
            self._cache = cache = ItemFactorCache.load(store, serving=True)
        self.generation = cache.generation.number if cache else None
        self.generation_id = cache.generation.id if cache else None
        self.table = cache.table if cache else ItemTable(_UNTRAINED)
        self._index = cache.index if cache else KeyIndex()
        self._unlisted: dict[int, Listing] = {}  # the ids of items that no `set_item` named, by key
        self._departures = 0
        self._fallback_scorer: UserScorer | None = None
        self.catalog = self._put_catalog(scanned.result())

    @property
    def keys(self) -> Keys:
        """Each row's item."""
        return self._index.keys

    @property
    def fallback_scorer(self) -> UserScorer:
        """For every user with no history."""
        if self._fallback_scorer is None:
            self._fallback_scorer = UserScorer(self.table, NO_KEYS, np.empty(0, np.float32), NO_KEYS)
        return self._fallback_scorer

    def rows(self, keys: Keys) -> NDArray[np.int32]:
        """Each item's row, or -1. A lookup adds no rows, whatever ids it is given."""
        rows = self._index.find(keys)
        rows[rows >= len(self._index)] = -1  # added by a later update
        return rows

    def scored_rows(self, keys: Keys) -> NDArray[np.int32]:
        """The same, with -1 also for an item that has no ratings, title or tags."""
        rows = self.rows(keys)
        if self.table.size:
            rows[~self.table.listable[rows]] = -1
        return rows

    def in_store(self, rows: Numbers) -> Mask:
        """Whether each item has ratings or a listing. Row -1 has neither."""
        return self._rated(rows) | self.catalog.listed(rows)

    def listings(self, keys: Keys, rows: Numbers | None = None) -> list[Listing | None]:
        """An item that no `set_item` named has only its id. None is an item that has left the store."""
        rows = self.rows(keys) if rows is None else rows
        wanted, unlisted = keys.tolist(), self._unlisted
        found = [
            one or unlisted.get(key) for key, one in zip(wanted, self.catalog.listings(rows), strict=True)
        ]
        if missing := [place for place, listing in enumerate(found) if listing is None]:
            names, rated = self.store.histories.names(Side.ITEM, keys[missing]), self._rated(rows)
            for place, name in zip(missing, names, strict=True):
                if name is not None:
                    found[place] = listing = Listing(name)
                    if rated[place]:  # so that it is dropped with the item's last rating
                        unlisted[wanted[place]] = listing
        return found

    def withdrawn_since(self, rows: Numbers) -> Numbers:
        """Those of the rows that the store no longer offers. A model that has lost the feed must ask."""
        packed = self.store.catalog.packed(self.keys[rows])
        deleted = self.catalog.listed(rows) & np.array([listing is None for listing in packed], np.bool_)
        return rows[deleted | ~np.array(unpack_columns(packed).available, np.bool_)]

    def read_update(self, head: FeedHead) -> ModelUpdate:
        """Listings are followed for as long as the feed allows, even after the generation is superseded."""
        store, began, superseded = self.store, time.monotonic(), head.generation != self.generation_id
        changes = store.feed.since(self.position)
        if changes is None:
            return ModelUpdate(began, None)
        factors = None
        if self.generation_id and len(changes.items) and not (superseded or self.outdated):
            factors = store.factors.read(
                self.generation_id, Side.ITEM, changes.items, self.table.params.width
            )
        listings = store.catalog.packed(changes.listings) if len(changes.listings) else []
        return ModelUpdate(began, changes.position, factors, changes.listings, listings, superseded)

    def updated(self, update: ModelUpdate) -> "ServingModel":
        """To be called once, and only on the latest model."""
        new = copy.copy(self)
        new.read_at, new.position = update.began, update.position or self.position
        new.lost_feed = update.position is None
        if update.factors is not None or len(update.listed):
            new.table, new._index = copy.copy(self.table), copy.copy(self._index)
            if self._cache:
                new._cache = copy.copy(self._cache)
                new._cache.table, new._cache.index = new.table, new._index
            new._fallback_scorer = None
            new._put(update)
            new.table.prepare()
        # The rows of items that have left the store are freed by loading anew.
        bloated = new._departures > max(QUICK_RELOAD, len(new.keys) // 2)
        new.outdated |= new.lost_feed or update.superseded or bloated
        return new

    def _rated(self, rows: Numbers) -> Mask:
        return (rows >= 0) & self.table.live[rows] if self.table.size else rows >= 0

    def _put(self, update: ModelUpdate) -> None:
        changed, factors = update.listed, update.factors
        if factors is not None and self._cache:
            self._cache.put(factors)
            changed = np.append(changed, factors.keys[factors.counts == 0])
        self._put_listings(update.listed, update.listings)
        if len(changed):
            self._departures += int(np.count_nonzero(~self.in_store(self.rows(changed))))
            for key in changed.tolist():
                self._unlisted.pop(key, None)

    def _put_catalog(self, scanned: _ScannedCatalog) -> CatalogIndex:
        rows = self._add(scanned.keys)
        places = np.full(len(self._index) + 1, -1)  # of each row in the scan
        places[rows] = np.arange(len(rows))
        listed, ends = np.flatnonzero(places >= 0), np.cumsum(scanned.sizes)
        spans = np.zeros((len(places), 2), np.int64)
        spans[listed] = np.column_stack([ends - scanned.sizes, ends])[places[listed]]
        if self._cache:
            term_places, hashes = scanned.terms
            kept = (places[rows] == np.arange(len(rows)))[term_places]
            self.table.put_terms(listed, Terms(rows[term_places[kept]], hashes[kept]))
        catalog = CatalogIndex(PackedListings(np.frombuffer(scanned.buffer, np.uint8), spans))
        return catalog.updated(len(self._index), listed, None, listed[~scanned.available[places[listed]]])

    def _put_listings(self, keys: Keys, packed: list[bytes | None]) -> None:
        rows = self._add(keys)
        withdrawn = rows[:0]
        if len(rows):
            old, new = unpack_columns(self.catalog.packed(rows)), unpack_columns(packed)
            withdrawn = rows[~np.array(new.available, np.bool_)]
            # A new price, say, should not make the model index terms again.
            changed = [*map(ne, zip(*new[:2], strict=True), zip(*old[:2], strict=True))]
            if self._cache and any(changed):
                self.table.describe(
                    rows[changed], [*compress(new.titles, changed)], [*compress(new.tags, changed)]
                )
        self.catalog = self.catalog.updated(len(self._index), rows, packed, withdrawn)

    def _add(self, keys: Keys) -> NDArray[np.int32]:
        """These items' rows. One that has no ratings keeps a row of zeros, which takes no memory."""
        rows = self._index.add(keys)
        self.table.grow(len(self._index))
        return rows


class ModelReloader:
    """Thread-safe. With `background`, a thread loads each new serving model while the old one answers."""

    def __init__(self, store: Store, *, background: bool = False, folder: Path | None = None) -> None:
        """Processes that give the same `folder` share one copy of each model."""
        self._store = store
        self._file = ModelFile(folder, store) if folder else None
        self._model: ServingModel | None = None
        self._updating = threading.Lock()  # held only to apply what has been read already
        self._loading = threading.Lock()  # only lookups that have no model to answer from wait for it
        self._closed = threading.Event()
        self._follower = None
        if background:
            self._refresh()
            self._follower = threading.Thread(target=self._keep_up, name="lookup-follower", daemon=True)
            self._follower.start()

    def close(self) -> None:
        self._closed.set()
        if self._follower:
            self._follower.join()

    def load_live(self) -> None:
        """Make the next lookup use the live generation, which without a follower it does anyway."""
        if self._follower:
            self._refresh()

    def model(self, head: FeedHead | None = None, *, wait: bool = False) -> ServingModel:
        """A model that has reached a head of the feed, by default the present one.

        While the follower loads a new generation, this is the old one, unless the caller will `wait`.
        """
        store = self._store
        head, asked, model = head or store.feed.head(), time.monotonic(), self._model
        if model and not model.generation and head.position != model.position:
            store.attach(create=False)  # the namespace may have appeared, with other shards or feedback
        while True:
            if model and not model.outdated and head.generation != model.generation_id:
                head = store.feed.head()  # it may have been read before this generation went live
            if model is None or model.layout is not store.layout or self._must_load(model, head, wait):
                model = self._load()
                if model.read_at > asked:
                    return model
            elif model.lost_feed or _has_reached(model, head, asked):
                return model
            else:
                model = self._update(model, head)

    def _must_load(self, model: ServingModel, head: FeedHead, wait: bool) -> bool:
        if not model.outdated:
            return False
        following = self._follower and self._follower.is_alive()  # a thread does not survive a fork
        return wait or not following or not head.generation or model.table.live_count < QUICK_RELOAD

    def _update(self, model: ServingModel, head: FeedHead) -> ServingModel | None:
        update = model.read_update(head)
        with self._updating:
            if self._model is model:  # else another thread was quicker
                self._model = model.updated(update)
            return self._model

    def _load(self) -> ServingModel:
        store = self._store
        with self._loading:
            model = self._model
            if model is None or model.outdated or model.layout is not store.layout:
                store.attach(create=False)
                if self._file:
                    loaded = self._load_shared(self._file, model)
                else:
                    loaded = self._read(indexed=bool(model) and threading.current_thread() is self._follower)
                with self._updating:
                    self._model = model = loaded
            return model

    def _load_shared(self, file: ModelFile, outdated: ServingModel | None) -> ServingModel:
        with file.locked():
            shared: ServingModel | None = file.read()
            if shared and not (outdated and outdated.loaded_at >= shared.loaded_at):
                return shared
            return file.share(self._read(indexed=True))

    def _read(self, indexed: bool) -> ServingModel:
        model = ServingModel(self._store)
        model.table.prepare()  # once, rather than by each waiting lookup
        if indexed:
            model.catalog.build_indexes()
        return model

    def _refresh(self) -> ServingModel:
        return self.model(wait=True)

    def _keep_up(self) -> None:
        failing = False
        while not self._closed.wait(_POLL_SECONDS):
            try:
                self._refresh().catalog.build_indexes()
                failing = False
            except Exception as error:  # the follower must outlive any outage
                if not failing:
                    unexpected = not isinstance(error, StreamLfmError)
                    log.warning("Lookups cannot follow the store: %s", error, exc_info=unexpected)
                failing = True


def _has_reached(model: ServingModel, head: FeedHead, asked: float) -> bool:
    followed = head.position == model.position or model.read_at > asked
    return followed and (head.generation == model.generation_id or model.outdated)
