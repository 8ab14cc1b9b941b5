import numpy as np
import pytest

from stream_lfm.model.fold_in import empty_rows, predict_pairs, solve_items, solve_users
from stream_lfm.model.rows import Rows, history_of, transpose
from tests.support.reference_solve import solve_item, solve_user
from tests.support.tastes import START, grouped_log, log_of, model_of


def assert_matches(params, row, expected):
    ranking, rating = expected
    assert np.abs(ranking).max() > 1e-3
    np.testing.assert_allclose(row[params.ranking], ranking, atol=1e-4)
    if params.explicit:
        np.testing.assert_allclose(row[params.rating], rating, atol=1e-4)


@pytest.mark.parametrize("feedback", ["ratings", "implicit"])
@pytest.mark.parametrize("factors", [1, 5, 32, 40])
def test_rows_equal_an_independent_solve(feedback, factors):
    model = model_of(grouped_log(), feedback, factors=factors)
    by_item = transpose(model.rows, model.table.size)
    users = solve_users(model.table, model.rows)
    items = solve_items(model.params, by_item, users, 250)
    for row in (0, 7, 119):
        assert_matches(model.params, users[row], solve_user(model.table, *history_of(model.rows, row)[:2]))
        raters, values, _ = history_of(by_item, row)
        assert_matches(model.params, items[row], solve_item(model.params, users[raters], values, 250))


def test_a_live_solve_of_unchanged_items_gives_the_trained_rows():
    model = model_of(grouped_log())
    items = solve_items(model.params, transpose(model.rows, 120), model.trained.user_rows, 200)
    np.testing.assert_allclose(items, model.trained.item_rows, atol=1e-5)


def test_the_order_of_an_items_entries_does_not_matter():
    model = model_of(grouped_log())
    clock, pace = model.params.timeline.clock, int(model.params.timeline.pace)
    times = clock + np.linspace(-pace, pace, 9).astype(np.int64)
    forward = Rows(np.array([0, 9]), np.arange(9, dtype=np.int32), np.full(9, 4, np.float32), times)
    backward = Rows(forward.indptr, *(column[::-1] for column in forward[1:]))
    first, second = (
        solve_items(model.params, rows, model.trained.user_rows, 200) for rows in (forward, backward)
    )
    np.testing.assert_allclose(first, second, atol=1e-5)


def test_a_new_user_rating_new_items_does_not_stay_at_zero():
    model = model_of(log_of([(0, 0, 5)]))
    model.table.reserve(np.array([1, 2]), np.array([12345, 678]))
    entries = Rows(np.array([0, 2]), np.array([1, 2], np.int32), np.full(2, 5, np.float32), np.full(2, START))
    user = solve_users(model.table, entries)
    items = solve_items(model.params, transpose(entries, 3), user, 2)
    assert (items[1:, model.params.ranking] @ user[0, model.params.ranking] > 0).all()


@pytest.mark.parametrize("feedback", ["ratings", "implicit"])
def test_rows_with_one_entry_move_no_ranking_factors(feedback):
    log = grouped_log()
    events = list(zip(log.user, log.item, log.value, strict=True))
    model = model_of(log_of([*events, (0, 120, 5), (200, 0, 5)]), feedback)
    users, by_item = solve_users(model.table, model.rows), transpose(model.rows, 121)
    items = solve_items(model.params, by_item, users, 201)
    assert_matches(model.params, users[0], solve_user(model.table, *history_of(model.rows, 0)[:2]))
    raters, values, _ = history_of(by_item, 0)
    assert_matches(model.params, items[0], solve_item(model.params, users[raters], values, 201))
    assert (model.table.core.size, model.params.core_users) == (120, 200 / 201)


def test_unknown_ids_get_the_mean():
    params = model_of(grouped_log()).params
    nobody = empty_rows(1, params.width)
    assert predict_pairs(params, nobody, nobody) == pytest.approx([params.mean])


def test_a_wild_rating_counts_little_more_than_the_best_one():
    model = model_of(grouped_log())
    by_item = transpose(model.rows, 120)
    rows = []
    for value in (5, 9999):
        by_item.value[0] = value
        rows.append(solve_items(model.params, by_item, model.trained.user_rows, 200)[0])
    np.testing.assert_allclose(rows[0][:64], rows[1][:64], atol=0.05)
