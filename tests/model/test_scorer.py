import numpy as np
import pytest

from stream_lfm.model import signals
from stream_lfm.model.rows import history_of
from stream_lfm.model.scorer import UserScorer
from tests.support.tastes import DAY, SECOND, grouped_log, log_of, model_of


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


def test_an_empty_history_gets_the_prior_and_the_biases():
    model = model_of(grouped_log(users=90))
    taste, params = basket(model, []), model.params
    assert taste.top(5)[0].tolist() == np.argsort(-model.table.prior)[:5].tolist()
    expected = params.mean + params.scale * np.array([model.table.rows[3, params.bias], 0])
    np.testing.assert_allclose(taste.predict(np.array([3, -1])), expected, atol=1e-5)


def test_only_the_latest_entries_of_a_huge_history_count(model, monkeypatch):
    monkeypatch.setattr(signals, "MAX_HISTORY", 4)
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


@pytest.mark.parametrize("users", [50, 200], ids=["starting weights", "learned weights"])
def test_the_trending_weight_sets_the_trending_part_of_known_users_scores(users):
    models = [model_of(grouped_log(users), trending_weight=weight) for weight in (0, 0.3, 3)]
    none, usual, tenfold = (model.taste(0).explain(7).trending for model in models)
    assert none == 0 < usual == pytest.approx(tenfold / 10)
    assert basket(models[0], []).explain(7).trending > 0


def test_the_queries_equal_an_independent_solve(model):
    table, (items, values, times) = model.table, history_of(model.rows, 3)
    head, y = model.params.ranking_head, table.rows[:, :32].astype(np.float64)
    z = (values - model.params.mean) / model.params.scale
    weight = (len(items) / model.params.usual_history) ** -0.4
    ridge = 0.5 + head.ridge_per_entry * (len(items) + 0.3 * len(y))
    system = 0.3 * y.T @ y + weight * y[items].T @ y[items] + ridge * np.eye(32)
    ages, liked = np.arange(len(items))[::-1], np.clip(z + 0.8, 0, 1)
    features = signals.factors(signals.Profile(table, items, values, times)).features(np.arange(120))
    for scores, decay in zip(features, (0.35**ages, (1 + ages) ** -0.7, (1 + ages) ** -0.2), strict=True):
        expected = y @ np.linalg.solve(system, y[items].T @ (decay * liked * np.maximum(1 + z / 2, 0)))
        np.testing.assert_allclose(
            scores / np.linalg.norm(scores), expected / np.linalg.norm(expected), atol=1e-4
        )


def test_pages_of_any_length_are_one_order(model):
    taste = model.taste(9)
    everything = taste.top(1_000)[0].tolist()
    assert sorted(everything) == list(range(120))
    assert all(taste.top(n)[0].tolist() == everything[:n] for n in (1, 7, 60))


def test_the_best_predictions_come_in_their_order(model):
    table = model.table.copy()
    table.reserve(np.array([120]), np.array([5]))
    table.describe(np.array([120]), ["new"], [()])
    taste = UserScorer(table, *history_of(model.rows, 4))
    rows, scores = taste.top_predicted(200)
    assert len(rows) == 121 and (np.diff(taste.predict(rows)) <= 1e-5).all()
    np.testing.assert_array_equal(scores, taste.scores(rows))


def test_a_dislike_raises_nothing_and_lowers_its_neighbours(model):
    disliker = basket(model, [1], 1)
    assert all(disliker.explain(row).contributions[0] <= 0 for row in range(120))
    assert disliker.informed and 1 not in disliker.top(10, exclude=np.array([1]))[0] % 4


def test_a_user_whose_items_nobody_else_has_gets_an_unknown_users_list():
    log = grouped_log()
    model = model_of(log_of([*zip(log.user, log.item, log.value, strict=True), (200, 120, 5), (200, 121, 5)]))
    assert model.taste(0).informed and not model.taste(200).informed
    np.testing.assert_array_equal(model.taste(200).scores(), basket(model, []).scores())


def test_an_item_with_only_a_title_is_listed_for_those_who_like_such_items():
    titles = [f"{'abcd'[item % 4]}genre film{item}" for item in range(124)]
    model, new = model_of(grouped_log(), titles=titles), np.arange(124) >= 120
    for user in range(20):
        taste = model.taste(user)
        rows, scores = taste.top(4, new)
        assert rows[0] == 120 + user % 4
        contributions, rest = taste.explain(rows[0])
        assert contributions.sum() + rest == pytest.approx(scores[0], rel=1e-4)
    assert set(basket(model, [121]).top(5, ~new)[0] % 4) == {1}


@pytest.mark.parametrize("feedback", ["ratings", "implicit"])
def test_a_few_rows_score_by_themselves_as_they_do_among_all(feedback, monkeypatch):
    """The last twenty items have only a title."""
    model = model_of(
        grouped_log(), feedback, titles=[f"kind{item % 4} word{item % 7}" for item in range(140)]
    )
    monkeypatch.setattr("stream_lfm.model.scorer._FEW_AMONG", 0)
    rows, weights = np.arange(139, 0, -3), signals.starting_weights(model.params)
    for user in range(10):
        taste = UserScorer(model.table, *history_of(model.rows, user), weights=weights)
        assert "new items" in taste.blend.evidence
        np.testing.assert_allclose(taste.scores(rows), taste.scores()[rows], atol=1e-4)
