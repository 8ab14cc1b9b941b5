"""A bounded, disposable cache of the user rows that item solves read."""

import time

import numpy as np
from numpy.typing import NDArray

from stream_lfm.model.fold_in import empty_rows
from stream_lfm.model.params import COUNT
from stream_lfm.store.factors import FactorRows
from stream_lfm.store.generations import Generation
from stream_lfm.store.key_index import KeyIndex
from stream_lfm.store.layout import Keys, Side, distinct
from stream_lfm.store.servers import PendingWrites
from stream_lfm.store.store import Store

_INDEX_BYTES_PER_ROW = 116  # the key index at its emptiest, and the row's count and time
_ROWS_AT_ONCE = 20_000
_KEPT_WHEN_FULL = 0.8
# While other workers write too, a solve of more entries than this may read rows a few seconds old.
_ALWAYS_CURRENT_ENTRIES = 2_000
_TOLERATED_AGE = 5.0


class UserCache:
    """The numbers that `numbers` gives are places in `rows` and `counts`, until the next call or `put`."""

    _index: KeyIndex
    _rows: NDArray[np.float32]
    _counts: NDArray[np.float32]
    _read_at: NDArray[np.float64]

    def __init__(self, store: Store, generation: Generation, saves: PendingWrites) -> None:
        self._store = store
        self._generation = generation
        self._saves = saves
        row_bytes = 4 * generation.params.width + _INDEX_BYTES_PER_ROW
        self.capacity = (store.settings.cache_mb << 20) // row_bytes
        self._others_wrote_at = 0.0
        self._made_at = time.monotonic()
        self._allocate(self.capacity)

    @property
    def rows(self) -> NDArray[np.float32]:
        return self._rows[: len(self._index)]

    @property
    def counts(self) -> NDArray[np.float32]:
        """A copy of the rows' count column, small enough to stay in the processor's cache."""
        return self._counts[: len(self._index)]

    def others_wrote(self) -> None:
        self._others_wrote_at = time.monotonic()

    def put(self, rows: FactorRows) -> int:
        """Returns how many more users have ratings now, among those that were here."""
        numbers, first_new = self._place(rows.keys)
        held = numbers < first_new
        joined = np.count_nonzero(rows.counts[held]) - np.count_nonzero(self._counts[numbers[held]])
        self._fill(numbers, rows.vectors, time.monotonic())
        return int(joined)

    def numbers(self, keys: Keys) -> NDArray[np.int32]:
        """Each key's row, read from the store if it is not here or may be out of date."""
        numbers, first_new = self._place(keys)
        now = time.monotonic()
        slack = _TOLERATED_AGE if len(keys) > _ALWAYS_CURRENT_ENTRIES else 0.0
        trusted_since = min(self._others_wrote_at, now - slack)
        if trusted_since < self._made_at:  # so every row here can be trusted
            wanted = np.arange(first_new, len(self._index))
        else:
            wanted = distinct(numbers[self._read_at[numbers] <= trusted_since])
        self._read(wanted, now)
        return numbers

    def reload(self, keys: Keys) -> None:
        numbers = self._index.find(keys)
        self._read(numbers[numbers >= 0], time.monotonic())

    def _read(self, numbers: NDArray[np.integer], now: float) -> None:
        for start in range(0, len(numbers), _ROWS_AT_ONCE):
            piece = numbers[start : start + _ROWS_AT_ONCE]
            width = self._generation.params.width
            stored = self._store.factors.read(self._generation.id, Side.USER, self._index.keys[piece], width)
            self._fill(piece, stored.vectors, now)

    def _fill(self, numbers: NDArray[np.integer], rows: NDArray[np.float32], read_at: float) -> None:
        self._rows[numbers], self._counts[numbers], self._read_at[numbers] = rows, rows[:, COUNT], read_at

    def _place(self, keys: Keys) -> tuple[NDArray[np.int32], int]:
        """Each key's number, and the first of the numbers that are new and have no row yet."""
        held = len(self._index)
        numbers = self._index.add(keys)
        if len(self._index) > self.capacity:
            held = self._make_room(numbers, held)
            numbers = self._index.add(keys)
        self._read_at[held : len(self._index)] = 0
        return numbers, held

    def _make_room(self, needed: NDArray[np.int32], held: int) -> int:
        """Drop the users with the fewest ratings, whom item solves read least. Returns how many stay."""
        self._saves.wait()  # or a dropped row could be read back as it was before
        needed = distinct(needed)
        if len(needed) > self.capacity or len(self._rows) > self.capacity:
            # One item with more users than fit overruns the bound until the next call.
            self._allocate(max(self.capacity, len(needed)))
            return 0
        worth = self._counts[:held].copy()
        in_use = needed[needed < held]
        worth[in_use] = np.inf
        arriving = len(needed) - len(in_use)
        kept = max(int(self.capacity * _KEPT_WHEN_FULL) - arriving, len(in_use))
        stays = np.zeros(held, np.bool_)
        stays[np.argpartition(worth, -kept)[held - kept :]] = True

        holes, movers = np.flatnonzero(~stays[:kept]), kept + np.flatnonzero(stays[kept:])
        keys = self._index.keys[:held].copy()
        for column in (keys, self._rows, self._counts, self._read_at):
            for start in range(0, len(holes), _ROWS_AT_ONCE):
                column[holes[start : start + _ROWS_AT_ONCE]] = column[movers[start : start + _ROWS_AT_ONCE]]
        self._index = KeyIndex()
        self._index.add(keys[:kept])
        return kept

    def _allocate(self, capacity: int) -> None:
        self._index = KeyIndex()
        self._rows = empty_rows(capacity, self._generation.params.width)  # pages cost nothing until used
        self._counts = np.zeros(capacity, np.float32)
        self._read_at = np.zeros(capacity)
