import math

import numpy as np
import pytest

from stream_lfm.store.layout import Side
from stream_lfm.update.deferred import GIANT_ROW, LIGHT_ROW, DeferredRows


def test_waiting_bounds_the_work_per_event_however_large_the_row():
    for size in (300, 30_000, 1_000_000):
        deferred, one = DeferredRows(Side.ITEM), np.ones(1, np.int64)
        work = sum(deferred.touch(one, 10 * one, size * one).sizes.sum() for _ in range(2_000))
        assert 0 < work / 20_000 <= 101


@pytest.mark.parametrize("seed", range(5))
def test_a_touched_row_is_due_or_waits_with_under_one_percent_of_change(seed):
    random, deferred, waiting = np.random.default_rng(seed), DeferredRows(Side.USER), {}
    sizes = random.integers(1, 3_000, 700)
    for _ in range(60):
        keys = random.choice(len(sizes), random.integers(100), replace=False)
        events = random.integers(1, 8, len(keys)).astype(np.float64)
        for key, count in zip(keys, events, strict=True):
            waiting[key] = waiting.get(key, 0) + count
        due = {key for key in keys if sizes[key] <= LIGHT_ROW or 100 * waiting[key] >= sizes[key]}
        assert set(deferred.touch(keys, events, sizes[keys]).keys) == due
        for key in [*due, *deferred.take(random.choice([0, 5_000])).keys]:
            del waiting[key]
        assert len(deferred) == len(waiting)
    assert set(deferred.take(math.inf).keys) == set(waiting)


def test_a_waiting_row_that_has_become_light_is_solved_once():
    deferred, key = DeferredRows(Side.ITEM), np.array([7])
    deferred.touch(key, np.ones(1), np.array([1_000]))
    assert deferred.touch(key, np.ones(1), np.array([3])).keys.tolist() == [7]
    assert not len(deferred.take(math.inf).keys)


def test_busy_rows_do_not_keep_a_quiet_one_waiting():
    deferred, keys, taken = DeferredRows(Side.ITEM), np.arange(10), []
    deferred.touch(keys, np.ones(10), np.full(10, 10_000))
    for _ in range(10):
        taken += deferred.take(1).keys.tolist()
        deferred.touch(keys[:3], np.ones(3), np.full(3, 10_000))
    assert taken == keys.tolist()


def test_a_giant_rests_until_it_is_asked_for():
    deferred = DeferredRows(Side.ITEM)
    deferred.touch(np.arange(2), np.ones(2), np.array([1_000 * GIANT_ROW, 1_000]))
    assert deferred.take(math.inf).keys.tolist() == [1]
    assert deferred.take(math.inf, rest_giants=False).keys.tolist() == [0]
