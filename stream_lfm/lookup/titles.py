"""Finds items by words of their titles."""

import re
import threading
import unicodedata

import numpy as np
from numpy.typing import NDArray

from stream_lfm.lookup.catalogue import Catalogue
from stream_lfm.store.layout import Keys

_strip_accents = re.compile("[\u0300-\u036f]").sub


class Titles:
    """Thread-safe. A search reads every title, so it has its own copy and holds up no other lookup."""

    def __init__(self, catalogue: Catalogue, catalogue_lock: threading.Lock) -> None:
        self._catalogue = catalogue
        self._catalogue_lock = catalogue_lock
        self._lock = threading.Lock()
        self._titles: dict[int, str] = {}
        self._revision: int | None = None

    def holding(self, text: str) -> tuple[Keys, NDArray[np.bool_]]:
        """The items whose title holds every word of the text, and whether each title starts with it."""
        text = _searchable(text)
        with self._lock:
            self._catch_up()
            titles = self._titles
            for word in sorted(set(text.split()), key=len, reverse=True) or [text]:
                titles = {key: title for key, title in titles.items() if word in title}
        leading = np.fromiter((title.startswith(text) for title in titles.values()), np.bool_, len(titles))
        return np.fromiter(titles, np.int64, len(titles)), leading

    def _catch_up(self) -> None:
        with self._catalogue_lock:
            changed, revision = self._catalogue.listings_since(self._revision), self._catalogue.revision
        self._titles |= {key: _searchable(one.title) for key, one in changed.items() if one.title is not None}
        self._revision = revision


def _searchable(text: str) -> str:
    return _strip_accents("", unicodedata.normalize("NFKD", text)).casefold()
