import numpy as np
import pytest

from stream_lfm.model import scorer as taste_module
from stream_lfm.model.rows import history_of
from stream_lfm.model.scorer import UserScorer
from tests.support.tastes import DAY, SECOND, grouped_log, model_of


@pytest.fixture(scope="module")
def model():
    return model_of(grouped_log())


def basket(model, items, values=5, *, days_ago=0, step=SECOND):
    times = model.table.clock - days_ago * DAY + step * np.arange(-len(items), 0)
    return UserScorer(model.table, np.array(items, np.int32), np.broadcast_to(values, len(items)), times)


@pytest.mark.parametrize("feedback", ["ratings", "implicit"])
@pytest.mark.parametrize("settings", [{}, {"half_life": 86_400}, {"factors": 3}])
def test_explanations_add_up_to_the_served_score(feedback, settings):
    model = model_of(grouped_log(), feedback, **settings)
    for user in range(10):
        taste = model.taste(user)
        for row, score in zip(*taste.top(5), strict=True):
            contributions, trending = taste.explain(row)
            assert len(contributions) == 20
            assert contributions.sum() + trending == pytest.approx(score, abs=1e-5)


def test_the_main_reason_is_an_item_of_the_same_kind(model):
    assert basket(model, [1, 2, 3]).explain(6).contributions.argmax() == 1


def test_the_top_is_that_of_all_scores_within_the_mask(model):
    taste, allowed, seen = model.taste(5), np.arange(120) % 3 > 0, history_of(model.rows, 5)[0]
    expected = [row for row in np.argsort(-taste.scores()) if allowed[row] and row not in seen][:10]
    rows, scores = taste.top(10, allowed, seen)
    assert rows.tolist() == expected
    np.testing.assert_allclose(scores, taste.scores(rows), atol=1e-6)


def test_the_latest_ratings_lead(model):
    first, second = [0, 4, 8, 12], [1, 5, 9, 13]
    for older, newer in ((first, second), (second, first)):
        rows = basket(model, older + newer).top(5, exclude=np.array(older + newer))[0]
        assert set(rows % 4) == {newer[0]}


def test_the_order_within_one_instant_matters_only_where_timestamps_are_fine(model):
    log = grouped_log()
    timeless = model_of(log._replace(time=log.time * 0))
    items, values = [0, 4, 1, 5, 2], [5, 4, 1, 2, 3]
    for trained, matters in ((timeless, False), (model, True)):
        one, other = (basket(trained, items[::way], values[::way], step=0) for way in (1, -1))
        assert (np.abs(one.scores() - other.scores()).max() > 1e-5) == matters
        np.testing.assert_allclose(one.predict(), other.predict(), atol=1e-5)


def test_a_harsh_spell_lowers_predictions_until_the_user_has_been_away(model):
    items, values = list(range(0, 120, 4)), [5] * 20 + [2] * 10

    def level(order, days_ago):
        return basket(model, items[::order], values[::order], days_ago=days_ago).predict().mean()

    assert level(1, 0) < level(-1, 0) - 0.3
    assert level(1, 1_000) == pytest.approx(level(-1, 1_000), abs=1e-3)


def test_an_empty_history_gets_the_prior_and_the_biases(model):
    taste, params = basket(model, []), model.params
    assert taste.top(5)[0].tolist() == np.argsort(-model.table.prior)[:5].tolist()
    expected = params.mean + params.scale * np.array([model.table.rows[3, params.bias], 0])
    np.testing.assert_allclose(taste.predict(np.array([3, -1])), expected, atol=1e-5)


def test_only_the_latest_entries_of_a_huge_history_count(model, monkeypatch):
    monkeypatch.setattr(taste_module, "MAX_HISTORY", 4)
    taste = basket(model, [0, 4, 8, 1, 5, 9, 13])
    contributions, trending = taste.explain(17)
    assert (contributions != 0).tolist() == [False] * 3 + [True] * 4
    assert contributions.sum() + trending == pytest.approx(taste.scores()[17], abs=1e-5)


def test_implicit_predictions_are_preferences_and_returns_cancel():
    model = model_of(grouped_log(), "implicit")
    predicted = model.taste(0).predict()
    assert 0 <= predicted.min() < predicted.max() <= 1
    assert predicted[::4].mean() > 2 * predicted[1::4].mean()
    assert basket(model, [0, 1, 2], [3, 0, -2]).explain(5).contributions[1:].tolist() == [0, 0]


def test_a_trending_weight_of_zero_leaves_personal_scores_alone():
    model = model_of(grouped_log(), trending_weight=0)
    taste = model.taste(0)
    np.testing.assert_allclose(taste.scores(), model.table.rows[:, :32] @ taste.query, atol=1e-6)
