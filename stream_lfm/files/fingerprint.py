"""A hash of what a file's rows say, so that its name, format and compression do not matter."""

import hashlib
from collections.abc import Iterable
from itertools import repeat
from zlib import crc32

import numpy as np
from numpy.typing import NDArray

from stream_lfm.events.rules import Draft

_HEAD_ROWS = 20


class Fingerprint:
    """Hashes rows in order, and keeps the hash of the first N rows for each N in `marks`."""

    def __init__(self, marks: Iterable[int]) -> None:
        self._hash = hashlib.sha256()
        self._marks = sorted(set(marks), reverse=True)
        self._first_pairs: list[int] = []
        self.rows = 0
        self.prefixes: dict[int, str] = {}

    @property
    def digest(self) -> str:
        return self._hash.hexdigest()[:32]

    @property
    def head(self) -> str | None:
        """A hash of the first users and items. Files that share it are taken for versions of one."""
        if len(self._first_pairs) < _HEAD_ROWS:
            return None
        return hashlib.sha256(repr(self._first_pairs).encode()).hexdigest()[:32]

    def add(self, draft: Draft) -> None:
        words = np.empty((len(draft.op), 4), np.uint64)
        words[:, 0] = _checksums(draft.user_ids)[draft.user] << 32 | _checksums(draft.item_ids)[draft.item]
        self._first_pairs += words[: _HEAD_ROWS - len(self._first_pairs), 0].tolist()
        words[:, 1] = np.where(np.isnan(draft.rating), np.inf, draft.rating).view(np.uint64)
        words[:, 2] = np.where(np.isnan(draft.timestamp), np.inf, draft.timestamp).view(np.uint64)
        words[:, 3] = draft.op
        for extras in (draft.event_ids, draft.details):
            words[list(extras), 3] ^= _checksums(list(map(repr, extras.values())))[:-1] << 8
        while self._marks and self._marks[-1] <= self.rows + len(words):
            count = self._marks.pop() - self.rows
            self._update(words[:count])
            self.prefixes[self.rows] = self.digest
            words = words[count:]
        self._update(words)

    def _update(self, words: NDArray[np.uint64]) -> None:
        self._hash.update(words.ravel().data)
        self.rows += len(words)


def _checksums(texts: list[str]) -> NDArray[np.uint64]:
    """With one more at the end, for the index -1."""
    encoded = map(str.encode, [*texts, ""], repeat("utf-8"), repeat("surrogatepass"))
    return np.fromiter(map(crc32, encoded), np.uint64, len(texts) + 1)
