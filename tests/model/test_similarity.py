import numpy as np
import pytest

from stream_lfm.model.similarity import SimilarItems, likeness, liking, taste_vectors
from tests.support.tastes import grouped_log, log_of, model_of

FOUR_USERS = [
    [9, None, None, 8.5, 7, 2, 6.5, 8, None, None],
    [None, 9.5, 9, 2, None, 9, 9.3, None, 9.5, None],
    [9.5, 2, 8, 9, None, 7, None, 8, 6, 6],
    [3, 10, None, 4, 8.5, None, 9.5, 4, None, None],
]


@pytest.mark.parametrize("factors", [3, 32])
def test_nearness_counts_dislikes(factors):
    events = [(user, item, r) for user, row in enumerate(FOUR_USERS) for item, r in enumerate(row) if r]
    model = model_of(log_of(events), factors=factors)
    vectors = taste_vectors(model.table, np.array([model.taste(user).row for user in range(4)]))
    nearness = vectors @ vectors.T
    np.testing.assert_allclose(nearness.diagonal(), 1, atol=1e-5)
    assert (nearness - 2 * np.eye(4)).argmax(axis=1).tolist() == [2, 3, 0, 1]


@pytest.mark.parametrize("feedback", ["ratings", "implicit"])
def test_similar_items_and_users_share_a_group(feedback):
    model = model_of(grouped_log(users=400), feedback)
    assert set(SimilarItems(model.table, np.array([2, 6])).top(6)[0] % 4) == {2}
    vectors = taste_vectors(model.table, model.trained.user_rows)
    assert set(np.argsort(-vectors @ vectors[3])[:10] % 4) == {3}


def test_liking_starts_near_the_mean():
    liked = liking(model_of(grouped_log()).params, np.arange(1, 6, dtype=np.float32))
    assert liked[0] == liked[1] == 0 < liked[3] < liked[4]


@pytest.fixture(scope="module")
def shop():
    """Item 120 has one view, by a user of group 1. Item 121 has none."""
    log = grouped_log()
    titles = [f"thing{item}" for item in range(120)] + ["blue teacup", "green teacup", "lonely"]
    titles[2] = "pink teacup"
    events = [*zip(log.user, log.item, log.value, strict=True), (1, 120, 1), (1, 122, 1)]
    return model_of(log_of(events), "implicit", titles=titles).table


@pytest.mark.parametrize("item", [120, 121])
def test_a_new_item_is_compared_by_its_words_whoever_viewed_it(shop, item):
    similar = SimilarItems(shop, np.array([item]))
    rows, scores = similar.top(5, exclude=np.array([item]))
    assert similar.informed and set(rows[:2]) == {2, 120, 121} - {item}
    assert (scores[2:] == 0).all()


def test_an_item_that_one_user_has_is_like_nothing(shop):
    assert not SimilarItems(shop, np.array([122])).informed


def test_the_most_similar_are_those_with_the_highest_scores(shop):
    similar = SimilarItems(shop, np.array([2]))
    rows, scores = similar.top(20)
    np.testing.assert_allclose(scores, np.sort(similar.scores())[::-1][:20], atol=1e-5)
    assert rows[0] == 2 and scores[0] <= 1


def test_likeness_sees_factors_and_words(shop):
    alike = likeness(shop, np.array([2, 6, 3, 120]))
    np.testing.assert_allclose(alike, alike.T, atol=1e-6)
    assert min(alike[0, 1], alike[0, 3]) > alike[0, 2] >= 0 and alike.max() == 1
