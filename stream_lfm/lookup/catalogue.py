"""Items' ids, titles, tags and availability, in memory."""

from collections import defaultdict

from stream_lfm.store.catalog import Listing, unpack
from stream_lfm.store.feed import Changes
from stream_lfm.store.layout import Keys, Side
from stream_lfm.store.store import Store

Label = str | None  # a tag in folded case, or UNAVAILABLE
UNAVAILABLE = None

_REMEMBERED_CHANGES = 10_000


class Catalogue:
    """Keyed by item, so it outlives generations. All but `listing` and `listings` need the view's lock."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self.position = store.feed.head().position  # before reading, so that no change is missed
        self.behind = False  # it has lost the feed, so any listing may be out of date
        self.revision = 0
        self.labelled: defaultdict[Label, set[int]] = defaultdict(set)
        self._listings = store.catalog.read()
        self._changed: list[int] = []
        for key, listing in self._listings.items():
            for label in _labels(listing):
                self.labelled[label].add(key)

    def follow(self, changes: Changes | None) -> None:
        if changes is None:
            self.behind = True
            return
        if len(changes.listings):
            self.reread(changes.listings)
        self.position = changes.position

    def reread(self, keys: Keys) -> bool:
        """Take these items' listings from the store. Returns whether any differed."""
        revision = self.revision
        for key, listing in (
            (key, unpack(one))
            for key, one in zip(keys.tolist(), self._store.catalog.packed(keys), strict=True)
            if one
        ):
            if listing != self._listings.get(key):
                self._replace(key, listing)
        del self._changed[:-_REMEMBERED_CHANGES]
        return self.revision != revision

    def changed_since(self, revision: int) -> list[int] | None:
        """The keys whose listing changed; None if that is too long ago."""
        first = len(self._changed) - (self.revision - revision)
        return self._changed[first:] if first >= 0 else None

    def listings_since(self, revision: int | None) -> dict[int, Listing]:
        """A copy of at least the listings that changed after a revision; with none, of all."""
        changed = None if revision is None else self.changed_since(revision)
        return self._listings.copy() if changed is None else {key: self._listings[key] for key in changed}

    def listing(self, key: int, item: str) -> Listing:
        """For an id that the caller knows, and that need not exist."""
        return self._listings.get(key) or Listing(item)

    def listings(self, keys: Keys) -> list[Listing | None]:
        """An item that no `set_item` named has only its id. None is an item that has left the store."""
        wanted = keys.tolist()
        found = list(map(self._listings.get, wanted))
        if all(found):
            return found
        unnamed = keys[[listing is None for listing in found]]
        for key, name in zip(unnamed.tolist(), self._store.histories.names(Side.ITEM, unnamed), strict=True):
            if name is not None:
                self._listings.setdefault(key, Listing(name))
        return list(map(self._listings.get, wanted))

    def _replace(self, key: int, listing: Listing) -> None:
        for label in _labels(self.listing(key, listing.item)):
            self.labelled[label].discard(key)
            if not self.labelled[label]:
                del self.labelled[label]
        for label in _labels(listing):
            self.labelled[label].add(key)
        self._listings[key] = listing
        self._changed.append(key)
        self.revision += 1


def _labels(listing: Listing) -> set[Label]:
    labels: set[Label] = {tag.casefold() for tag in listing.tags}
    return labels if listing.available else labels | {UNAVAILABLE}
