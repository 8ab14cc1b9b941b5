"""Numbered items, with a mask over them for each tag and for availability."""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from stream_lfm.lookup.catalogue import Catalogue, Label
from stream_lfm.store.key_index import KeyIndex
from stream_lfm.store.layout import Keys

Mask = NDArray[np.bool_]

_MASKS_KEPT = 64


class _Cached(NamedTuple):
    mask: Mask
    revision: int


class Shelf:
    """Masks are built when first asked for, then patched as items are added and listings change."""

    def __init__(self, index: KeyIndex, catalogue: Catalogue) -> None:
        self.index = index
        self.catalogue = catalogue
        self._cache: dict[Label, _Cached] = {}

    @classmethod
    def of(cls, keys: Keys, catalogue: Catalogue) -> Self:
        """A shelf of just these distinct items, numbered in their order."""
        index = KeyIndex()
        index.add(keys)
        return cls(index, catalogue)

    def rows(self, keys: Keys) -> NDArray[np.int32]:
        """The numbers of those keys that are on the shelf."""
        rows = self.index.find(keys)
        return rows[rows >= 0]

    def holding(self, keys: Keys) -> Mask:
        mask = np.zeros(len(self.index), np.bool_)
        mask[self.rows(keys)] = True
        return mask

    def labelled(self, label: Label) -> Mask:
        """Shared between calls, so not to be written to."""
        members = self.catalogue.labelled.get(label, set())
        cached = self._cache.pop(label, None)
        changed = None if cached is None else self.catalogue.changed_since(cached.revision)
        if cached is not None and changed is not None:
            mask = self._patched(cached.mask, changed, members)
        elif len(members) > len(self.index):
            mask = self._patched(np.zeros(0, np.bool_), [], members)
        else:
            mask = self.holding(np.fromiter(members, np.int64, len(members)))
        self._cache[label] = _Cached(mask, self.catalogue.revision)
        if len(self._cache) > _MASKS_KEPT:
            del self._cache[next(iter(self._cache))]
        return mask

    def _patched(self, mask: Mask, changed: list[int], members: set[int]) -> Mask:
        if len(mask) < len(self.index):
            mask = np.append(mask, [key in members for key in self.index.keys[len(mask) :].tolist()])
        if changed:
            rows = self.rows(np.array(changed, np.int64))
            mask[rows] = [key in members for key in self.index.keys[rows].tolist()]
        return mask
