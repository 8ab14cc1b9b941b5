"""Dense row numbers for keys. They live only in one process: Redis never stores them."""

import numpy as np
from numpy.typing import NDArray

from stream_lfm.maths import simd
from stream_lfm.maths.jit import kernel
from stream_lfm.store.layout import Keys

_PREFETCH_AHEAD = 24  # keys
_FLOATS_PER_CELL = 4


@kernel(uses=(simd,))
def _probe(
    table: Keys, known: Keys, size: int, keys: Keys, add: bool, numbers: NDArray[np.int32]
) -> tuple[int, int]:
    """Fill `numbers` until done or `known` is full; returns (keys handled, new size)."""
    mask = len(table) - 1
    cells = simd.pointer_to(table.ctypes.data)
    for at in range(len(keys)):
        upcoming = keys[min(at + _PREFETCH_AHEAD, len(keys) - 1)]
        simd.prefetch(cells, ((upcoming >> 16) & mask) * _FLOATS_PER_CELL)
        key = keys[at]
        cell = (key >> 16) & mask  # the low bits choose the shard, so they are not uniform in one
        while table[cell, 0] != key and table[cell, 0] >= 0:
            cell = (cell + 1) & mask
        if add and table[cell, 0] < 0:
            if size == len(known):
                return at, size
            table[cell, 0] = key
            table[cell, 1] = size
            known[size] = key
            size += 1
        numbers[at] = table[cell, 1]
    return len(keys), size


class KeyIndex:
    """Numbers keys 0, 1, 2... in order of first appearance."""

    def __init__(self) -> None:
        self._size = 0
        self._allocate(256)

    def __len__(self) -> int:
        return self._size

    @property
    def keys(self) -> Keys:
        """The key of each number."""
        return self._known[: self._size]

    def find(self, keys: Keys) -> NDArray[np.int32]:
        """Each key's number, or -1."""
        return self._numbers(keys, add=False)

    def add(self, keys: Keys) -> NDArray[np.int32]:
        """Each key's number, giving new keys the next ones."""
        return self._numbers(keys, add=True)

    def _numbers(self, keys: Keys, add: bool) -> NDArray[np.int32]:
        keys = np.require(keys, np.int64, ["C", "W"])  # one array type, so one compilation
        numbers = np.empty(len(keys), np.int32)
        done = 0
        while True:
            handled, self._size = _probe(
                self._table, self._known, self._size, keys[done:], add, numbers[done:]
            )
            done += handled
            if done == len(keys):
                return numbers
            known = self.keys
            self._size = 0
            self._allocate(2 * len(known))
            self.add(known)

    def _allocate(self, capacity: int) -> None:
        self._table = np.full((2 * capacity, 2), -1, np.int64)
        self._known = np.empty(capacity, np.int64)
