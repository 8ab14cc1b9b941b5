import numpy as np

from stream_lfm.model.tuning import standard_strengths
from tests.support.tastes import grouped_log, log_of, model_of


def crazes(count=20_000):
    """Everyone takes whichever few items are in fashion, whatever they took before."""
    random = np.random.default_rng(0)
    items = np.arange(count) // 40 + random.integers(8, size=count)
    return log_of(
        [(user, item, 1) for user, item in zip(random.integers(3_000, size=count), items, strict=True)]
    )


def test_trending_counts_more_and_fades_faster_where_fashion_rules():
    fashion = model_of(crazes(), "implicit").params
    taste = model_of(grouped_log(users=1_500, items=400, each=12, groups=10), "implicit").params
    assert fashion.trending_weight > taste.trending_weight
    assert fashion.timeline.memory < taste.timeline.memory


def test_noise_is_regularised_more_than_structure():
    log = grouped_log(users=400, items=200, each=60)
    noise = log._replace(value=np.random.default_rng(0).permutation(log.value))
    assert model_of(noise).params.rating_strength > model_of(log).params.rating_strength


def test_settings_override_tuning():
    params = model_of(crazes(), regularisation=3, trending_weight=0.25).params
    assert (params.rating_strength, params.trending_weight) == (3, 0.25)


def test_the_ranking_ridge_is_lower_on_sparse_data():
    dense, sparse = (standard_strengths(5_000_000, users, users // 5)[0] for users in (20_000, 1_000_000))
    assert sparse < dense / 20
