import numpy as np
import pytest

from stream_lfm.model.similarity import item_similarity, liking, taste_vectors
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
    assert set(np.argsort(-item_similarity(model.table, np.array([2, 6])))[:6] % 4) == {2}
    vectors = taste_vectors(model.table, model.trained.user_rows)
    assert set(np.argsort(-vectors @ vectors[3])[:10] % 4) == {3}


def test_liking_starts_near_the_mean():
    liked = liking(model_of(grouped_log()).params, np.arange(1, 6, dtype=np.float32))
    assert liked[0] == liked[1] == 0 < liked[3] < liked[4]
