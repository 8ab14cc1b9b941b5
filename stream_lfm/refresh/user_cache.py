"""A bounded, disposable cache of the user rows that item solves read."""

import time

import numpy as np
from numpy.typing import NDArray

from stream_lfm.model.live import empty_rows
from stream_lfm.store.factors import FactorRows
from stream_lfm.store.generations import Generation
from stream_lfm.store.key_index import KeyIndex
from stream_lfm.store.layout import Keys, Side, distinct
from stream_lfm.store.store import Store

_INDEX_BYTES_PER_ROW = 112  # the key index at its emptiest, and the row's time
_ROWS_PER_READ = 50_000
# While other workers write too, a solve of more entries than this may read rows a few seconds old.
_ALWAYS_CURRENT_ENTRIES = 2_000
_TOLERATED_AGE = 5.0


class UserCache:
    def __init__(self, store: Store, generation: Generation) -> None:
        self._store = store
        self._generation = generation
        row_bytes = 4 * generation.params.width + _INDEX_BYTES_PER_ROW
        self._capacity = (store.settings.cache_mb << 20) // row_bytes
        self._others_wrote_at = 0.0
        self._index = KeyIndex()
        self._allocate(self._capacity)

    def others_wrote(self) -> None:
        self._others_wrote_at = time.monotonic()

    def put(self, rows: FactorRows) -> None:
        numbers = self._numbers(rows.keys)
        self._rows[numbers] = rows.vectors
        self._read_at[numbers] = time.monotonic()

    def get(self, keys: Keys) -> tuple[NDArray[np.float32], NDArray[np.int32]]:
        """A table, and each key's row in it; valid until the next call."""
        numbers = self._numbers(keys)
        now = time.monotonic()
        slack = _TOLERATED_AGE if len(keys) > _ALWAYS_CURRENT_ENTRIES else 0.0
        trusted_since = max(0.0, min(self._others_wrote_at, now - slack))
        outdated = distinct(numbers[self._read_at[numbers] <= trusted_since])
        for start in range(0, len(outdated), _ROWS_PER_READ):
            piece = outdated[start : start + _ROWS_PER_READ]
            width = self._generation.params.width
            stored = self._store.factors.read(self._generation.id, Side.USER, self._index.keys[piece], width)
            self._rows[piece], self._read_at[piece] = stored.vectors, now
        return self._rows[: len(self._index)], numbers

    def _numbers(self, keys: Keys) -> NDArray[np.int32]:
        numbers = self._index.add(keys)
        if len(self._index) > self._capacity:
            # Start again. One item with more users than fit overruns the bound until the next call.
            self._index = KeyIndex()
            numbers = self._index.add(keys)
            self._allocate(max(self._capacity, len(self._index)))
        return numbers

    def _allocate(self, capacity: int) -> None:
        self._rows = empty_rows(capacity, self._generation.params.width)  # pages cost nothing until used
        self._read_at = np.zeros(capacity)
