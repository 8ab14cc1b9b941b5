"""Keeps a view in step with the store, and replaces it when the feed is not enough."""

import logging
import threading
from collections.abc import Callable
from typing import TypeVar

from stream_lfm.errors import StreamLfmError
from stream_lfm.lookup.catalogue import Catalogue
from stream_lfm.lookup.view import View
from stream_lfm.store.feed import FeedHead
from stream_lfm.store.item_cache import ItemFactorCache
from stream_lfm.store.store import Store

T = TypeVar("T")

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.1
QUICK_RELOAD = 1_000  # items; fewer load in a few milliseconds, so a lookup never leaves it to the follower


class Replica:
    """Thread-safe. With `background`, a thread loads each new view while the old one answers."""

    def __init__(self, store: Store, *, background: bool = False) -> None:
        self._store = store
        self._view: View | None = None
        self._lock = threading.Lock()
        self._loading = threading.Lock()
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

    def view(self) -> View:
        """A view that reflects everything stored before this call."""
        return self._at(self._store.feed.head(), wait=False)

    def read(self, fetch: Callable[[], tuple[FeedHead, T]]) -> tuple[View, T]:
        """What `fetch` reads along with the feed's head, and a view that has reached that head."""
        while True:
            layout = self._store.layout
            head, found = fetch()
            view = self._at(head, wait=False)
            if view.layout is layout:  # else the namespace has appeared, with other shards or feedback
                return view, found

    def await_follower(self) -> None:
        """Make the next lookup use the live generation, which without a follower it does anyway."""
        if self._follower:
            self._refresh()

    def _refresh(self) -> None:
        """Catch up, and wait for a new view if one has to be loaded."""
        self._at(self._store.feed.head(), wait=True)

    def _at(self, head: FeedHead, wait: bool) -> View:
        view, store = self._view, self._store
        if view and not view.generation and head.position != view.position:
            store.attach(create=False)
        if view and view.layout is store.layout:
            view.follow(head)
            if not view.outdated:
                return view
            following = self._follower and self._follower.is_alive()  # a thread does not survive a fork
            if following and not wait and head.generation and view.table.size >= QUICK_RELOAD:
                return view
        with self._loading:
            if self._view is view:
                self._view = self._load(view)
                return self._view
        # Another thread's load may have begun before the writes that this caller must see.
        return self._at(store.feed.head(), wait)

    def _load(self, old: View | None) -> View:
        store = self._store
        store.attach(create=False)
        mirror = ItemFactorCache.load(store)
        reusable = old and old.layout is store.layout and not old.catalogue.behind
        view = View(store, mirror, old.catalogue if old and reusable else Catalogue(store), self._lock)
        _ = (
            view.table.prior,
            view.table.sketch,
        )  # worked out here, rather than by a lookup that holds the lock
        view.follow(store.feed.head())
        return view

    def _keep_up(self) -> None:
        failing = False
        while not self._closed.wait(_POLL_SECONDS):
            try:
                self._refresh()
                failing = False
            except Exception as error:  # the follower must outlive any outage
                if not failing:
                    unexpected = not isinstance(error, StreamLfmError)
                    log.warning("Lookups cannot follow the store: %s", error, exc_info=unexpected)
                failing = True
