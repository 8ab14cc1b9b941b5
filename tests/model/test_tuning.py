import numpy as np
import pytest

from stream_lfm.model.tuning import standard_strengths
from tests.support.tastes import grouped_log, log_of, model_of


def crazes(count=20_000):
    """Everyone takes whichever few items are in fashion, whatever they took before."""
    random = np.random.default_rng(0)
    items = np.arange(count) // 40 + random.integers(8, size=count)
    return log_of(
        [(user, item, 1) for user, item in zip(random.integers(3_000, size=count), items, strict=True)]
    )


def test_trending_counts_more_where_fashion_rules():
    fashion = model_of(crazes(), "implicit").params.signal_shares
    taste = model_of(grouped_log(users=1_500, items=400, each=12, groups=10), "implicit").params.signal_shares
    assert fashion["trend"] > 2 * taste["trend"]
    assert sum(fashion.values()) == pytest.approx(1)


def test_noise_is_regularised_more_than_structure():
    log = grouped_log(users=400, items=200, each=60)
    noise = log._replace(value=np.random.default_rng(0).permutation(log.value))
    assert model_of(noise).params.rating_strength > model_of(log).params.rating_strength


def test_settings_override_tuning():
    params = model_of(crazes(), regularisation=3, trending_weight=0.25).params
    assert (params.rating_strength, params.trending_weight) == (3, 0.25)


def test_the_ranking_ridge_is_lower_on_sparse_data():
    dense, sparse = (
        standard_strengths(np.full(users, 5_000_000 // users), np.full(users // 5, 25_000_000 // users))[0]
        for users in (20_000, 1_000_000)
    )
    assert sparse < dense / 20


def cliques(count, size):
    """Each few users have the same few items, and share none with the rest."""
    pairs = [(user, user // size * size + item) for user in range(count * size) for item in range(size)]
    return log_of([(*pairs[at], 1) for at in np.random.default_rng(0).permutation(len(pairs))])


def test_factors_stay_alive_on_very_sparse_data():
    table = model_of(cliques(2_000, 3), "implicit", factors=32).table
    assert (np.linalg.eigvalsh(table.core.gram) > 0.1).all()


def test_the_factors_are_doubled_only_where_that_pays():
    assert model_of(cliques(1_000, 4), "implicit").params.factors == 64
    assert model_of(cliques(16, 20), "implicit").params.factors == 32


def test_one_off_items_leave_the_lists_as_good():
    log = grouped_log(users=400, items=400, each=12, groups=10)
    events = list(zip(log.user, log.item, log.value, log.time, strict=True))
    times = np.linspace(log.time[0], log.time[-1], 20_000).astype(np.int64)
    one_offs = [(at % 400, 400 + at, 1, when) for at, when in enumerate(times)]

    def precision(model):
        return np.mean(
            [item < 400 and item % 10 == user % 10 for user in range(200) for item in model.top(user, 10)]
        )

    clean, flooded = (precision(model_of(log_of(some), "implicit")) for some in (events, events + one_offs))
    assert flooded > 0.97 * clean > 0.6
