"""A block of one side's histories, and how users' blocks become items' blocks. Runs on executors."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from stream_lfm.maths.solve import Floats
from stream_lfm.model.rows import Rows, keep_entries, offsets, take_rows, transpose
from stream_lfm.retrain.local import read_users
from stream_lfm.store.item_cache import as_rows
from stream_lfm.store.key_index import KeyIndex
from stream_lfm.store.layout import Keys
from stream_lfm.store.store import Store

Numbers = NDArray[np.int32]

NO_ROWS = Rows(np.zeros(1, np.int64), np.zeros(0, np.int32), np.zeros(0, np.float32), np.zeros(0, np.int64))


@dataclass(frozen=True)
class Block:
    """`rows.other` indexes `needs`, so a solve takes only those rows of the other side."""

    numbers: Numbers  # of its own rows, ascending
    needs: Numbers  # ascending
    rows: Rows

    def __reduce__(self) -> tuple[Any, ...]:
        """Spark holds a block as an Arrow batch. Every job copies it to Python, so it is kept narrow."""
        indptr, other, value, time = self.rows
        other = other.astype(np.uint16) if len(self.needs) <= 2**16 else other
        arrays: list[NDArray[Any]] = [self.numbers, self.needs, indptr, other, time, *_coded(value)]
        names = ["numbers", "needs", "indptr", "other", "time", "levels", "codes"]
        return _from_arrow, (pa.record_batch(list(map(_column, arrays)), names),)

    def timeless(self) -> "Block":
        """Most solves never look at the times, which are most of a block."""
        return Block(self.numbers, self.needs, self.rows._replace(time=NO_ROWS.time))


def _column(array: NDArray[Any]) -> pa.Array:
    # From buffers, as pyarrow's converters would have each worker import pandas.
    def flat(values: NDArray[Any]) -> pa.Array:
        buffer = pa.py_buffer(np.ascontiguousarray(values))
        return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [None, buffer])

    return pa.LargeListArray.from_arrays(flat(np.array([0, len(array)])), flat(array))


def _view(array: pa.Array) -> NDArray[Any]:
    return np.from_dlpack(array)


def _coded(values: Floats) -> tuple[Floats, NDArray[np.uint8]]:
    """Stars and the like as their few levels and a byte each; anything else as it is, with no codes."""
    if len(np.unique(values[:4096])) <= 256:
        coded = _column(values).values.dictionary_encode()
        if len(coded.dictionary) <= 256:
            return _view(coded.dictionary), _view(coded.indices).astype(np.uint8)
    return values, np.zeros(0, np.uint8)


def _from_arrow(batch: pa.RecordBatch) -> Block:
    numbers, needs, indptr, other, time, levels, codes = (_view(one.values) for one in batch.columns)
    value = levels[codes] if len(codes) else levels
    return Block(numbers, needs, Rows(indptr, other.astype(np.int32, copy=False), value, time))


def stacked(pieces: Sequence[Rows]) -> Rows:
    indptrs, *columns = zip(NO_ROWS, *pieces, strict=True)
    return Rows(offsets(np.concatenate(list(map(np.diff, indptrs)))), *map(np.concatenate, columns))


def read_block(store: Store, first: int, users: Keys, items: Keys) -> Block:
    """The current histories of these users, who are in shard order, less any item not in `items`."""
    seen = KeyIndex()
    rows = stacked(
        [
            as_rows(history.entries, seen.add(history.entries.other))
            for shard, places in store.layout.split(users)
            for history in read_users(store, shard, users[places])
        ]
    )
    places = seen.find(items)
    needs = np.flatnonzero(places >= 0).astype(np.int32)
    ranks = np.full(len(seen), -1, np.int32)
    ranks[places[needs]] = np.arange(len(needs))
    rows = rows._replace(other=ranks[rows.other])
    if len(needs) < len(seen):
        rows = keep_entries(rows, rows.other >= 0)
    return Block(np.arange(first, first + len(users), dtype=np.int32), needs, rows)


def turn_over(block: Block, bounds: Sequence[int]) -> Iterator[tuple[int, Block]]:
    """The block's entries as rows of the other side, in one piece for each of its blocks that has any."""
    indptr, other, value, time = transpose(block.rows, len(block.needs))
    for target, part in parts_of(block.needs, bounds):
        entries = slice(indptr[part.start], indptr[part.stop])
        used = np.zeros(len(block.numbers), np.bool_)
        used[other[entries]] = True
        ranks = np.cumsum(used, dtype=np.int32) - 1
        starts = indptr[part.start : part.stop + 1] - entries.start
        rows = Rows(starts, ranks[other[entries]], value[entries], time[entries])
        yield target, Block(block.needs[part], block.numbers[used], rows)


def merge(first: int, stop: int, pieces: Sequence[Block]) -> Block:
    """One block of the rows first:stop, from pieces that `turn_over` made of different blocks."""
    numbers = np.arange(first, stop, dtype=np.int32)
    if not pieces:
        return Block(numbers, NO_ROWS.other, NO_ROWS._replace(indptr=np.zeros(len(numbers) + 1, np.int64)))
    pieces = sorted(pieces, key=lambda piece: piece.needs[0])  # a shuffle delivers them in any order
    shifts = offsets(np.array([len(piece.needs) for piece in pieces])).tolist()
    rows = stacked(
        [one.rows._replace(other=one.rows.other + shift) for one, shift in zip(pieces, shifts, strict=False)]
    )
    owners = np.concatenate([piece.numbers for piece in pieces])
    order = np.argsort(owners, kind="stable")
    rows = take_rows(rows, order)
    indptr = rows.indptr[np.searchsorted(owners[order], np.arange(first, stop + 1))]
    return Block(numbers, np.concatenate([piece.needs for piece in pieces]), rows._replace(indptr=indptr))


def parts_of(ascending: NDArray[np.integer], bounds: Sequence[int]) -> Iterator[tuple[int, slice]]:
    """Each block that holds some of these numbers, with their places."""
    for block, (start, stop) in enumerate(pairwise(np.searchsorted(ascending, bounds).tolist())):
        if start < stop:
            yield block, slice(start, stop)
