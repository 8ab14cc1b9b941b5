import pickle
from itertools import pairwise

import numpy as np
import pytest

from stream_lfm.model.rows import Rows, offsets, take_rows, transpose
from stream_lfm.spark.blocks import Block, merge, stacked, turn_over


@pytest.mark.parametrize("seed", range(20))
def test_blocks_turned_over_and_merged_are_the_transpose(seed):
    random = np.random.default_rng(seed)
    users, items = random.integers(1, 30, 2).tolist()
    rated = random.random((users, items)) < random.random() ** 2
    count = rated.sum()
    other = np.nonzero(rated)[1].astype(np.int32)
    rows = Rows(offsets(rated.sum(axis=1)), other, random.random(count, np.float32), np.arange(count))
    user_bounds, item_bounds = (
        [0, *sorted(random.integers(0, n + 1, 3).tolist()), n] for n in (users, items)
    )

    pieces = []
    for first, stop in pairwise(user_bounds):
        numbers = np.arange(first, stop, dtype=np.int32)
        own = take_rows(rows, numbers)
        needs, places = np.unique(own.other, return_inverse=True)
        block = Block(numbers, needs, own._replace(other=places.astype(np.int32)))
        pieces += turn_over(pickle.loads(pickle.dumps(block)), item_bounds)
    merged = [
        merge(first, stop, [piece for target, piece in reversed(pieces) if target == number])
        for number, (first, stop) in enumerate(pairwise(item_bounds))
    ]

    assert all((np.diff(block.needs) > 0).all() for block in merged)
    found = stacked([block.rows._replace(other=block.needs[block.rows.other]) for block in merged])
    for ours, expected in zip(found, transpose(rows, items), strict=True):
        np.testing.assert_array_equal(ours, expected)


@pytest.mark.parametrize("others", [2**16, 2**16 + 1])
@pytest.mark.parametrize("levels", [1, 256, 257, 50_000])
def test_narrowing_a_block_loses_nothing(others, levels):
    entries = np.arange(others, dtype=np.int32)
    values = np.sort(entries % levels).astype(np.float32) / 7  # sorted, so its start shows few levels
    block = Block(entries[:1], entries, Rows(np.array([0, others]), entries, values, np.arange(others) << 40))
    for ours, expected in zip(pickle.loads(pickle.dumps(block)).rows, block.rows, strict=True):
        np.testing.assert_array_equal(ours, expected, strict=True)
