import copy

import numpy as np
import pytest

from stream_lfm.model import table as table_module
from stream_lfm.model.rows import history_of
from stream_lfm.model.scorer import UserScorer
from stream_lfm.model.table import ItemTable
from tests.support.tastes import grouped_log, model_of


@pytest.fixture(scope="module")
def model():
    return model_of(grouped_log())


@pytest.mark.parametrize("sketch_from", [0, 10**9])
def test_any_changes_leave_the_table_as_if_built_at_once(model, monkeypatch, sketch_from):
    monkeypatch.setattr(table_module, "SKETCH_FROM", sketch_from)
    random, table = np.random.default_rng(0), ItemTable(model.params)
    table.put(np.array([0]), model.table.rows[:1])
    history = np.array([0]), np.array([5.0]), np.array([0])
    for step in range(60):
        numbers = 1 + random.choice(10 + 5 * step, 6, replace=False)
        table.put(numbers[:4], model.table.rows[random.choice(120, 4)])
        table.remove(numbers[4:5])
        table.reserve(numbers[3:], numbers[3:])
        fresh = ItemTable(model.params, table.rows)
        assert table.live[numbers[:4]].all() and not table.live[numbers[4]]
        assert table.live_count == fresh.live_count == table.live.sum()
        np.testing.assert_allclose(table.core.gram, fresh.core.gram, atol=1e-4)
        np.testing.assert_allclose(
            UserScorer(table, *history).top(5)[1], UserScorer(fresh, *history).top(5)[1], atol=1e-4
        )


def test_reserved_and_removed_items_are_in_no_list(model):
    table = model.table.copy()
    table.reserve(np.array([0, 130]), np.array([77, 78]))
    table.remove(np.array([1]))
    listed = UserScorer(table, np.array([130]), np.array([5.0]), np.array([0])).top(1_000)[0]
    assert sorted(listed) == [0, *range(2, 120)]
    assert table.rows[130].any()
    assert (table.rows[0] == model.table.rows[0]).all()


def test_a_copy_is_independent(model):
    gram, trend = model.table.core.gram.copy(), model.table.trend.copy()
    clone = model.table.copy()
    clone.remove(np.arange(50))
    assert clone.trend[:50].sum() == 0
    assert (
        model.table.live.all()
        and (model.table.core.gram == gram).all()
        and (model.table.trend == trend).all()
    )


def test_a_large_table_keeps_its_trending_for_a_while(model, monkeypatch):
    monkeypatch.setattr(table_module, "ALWAYS_FRESH_ROWS", 10)
    for seconds, refreshed in ((1_000, False), (-1, True)):
        monkeypatch.setattr(table_module, "KEPT_SECONDS_PER_ROW", seconds)
        table = model.table.copy()
        assert table.trend[0] > 0
        table.remove(np.array([0]))
        assert (table.trend[0] == 0) == refreshed


def test_a_shallow_copy_may_grow_while_the_original_is_read(model):
    original = model.table.copy()
    before = UserScorer(original, *history_of(model.rows, 0)).top(200)
    changed = copy.copy(original)
    changed.reserve(np.arange(120, 400), np.arange(120, 400))
    changed.describe(np.array([399]), ["new"], [()])
    assert 399 in UserScorer(changed, *history_of(model.rows, 0)).top(200)[0]
    np.testing.assert_array_equal(UserScorer(original, *history_of(model.rows, 0)).top(200), before)
