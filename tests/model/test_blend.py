import numpy as np
import pytest

from stream_lfm.model import blend
from stream_lfm.model.blend import Examples, fit_softmax
from stream_lfm.model.evidence import ItemFeatures
from stream_lfm.model.rows import history_of
from stream_lfm.model.signals import SIGNALS, Signal
from tests.support.tastes import grouped_log, log_of, model_of


def playlists(users=600, items=500, length=8):
    """Each user plays a run of consecutive items."""
    starts = np.random.default_rng(0).integers(items, size=users)
    return log_of(
        [(user, (start + step) % items, 1) for user, start in enumerate(starts) for step in range(length)]
    )


def test_the_fit_finds_the_weights_that_made_the_choices():
    random, truth = np.random.default_rng(0), np.array([[1.0, 0.5], [-1.0, 0.0], [0.3, 0.3]])
    features = random.normal(size=(4_000, 3, 20)).astype(np.float32)
    situations = np.column_stack([np.ones(4_000), random.integers(2, size=4_000)]).astype(np.float32)
    odds = np.einsum("cf,cfi->ci", situations @ truth.T, features)
    for case, taken in enumerate((odds + random.gumbel(size=odds.shape)).argmax(axis=1)):
        features[case, :, [0, taken]] = features[case, :, [taken, 0]]
    start, ridges = np.zeros((3, 2)), np.ones((3, 2))
    start[2, 1], ridges[2, 1] = 0.3, blend.FIXED
    weights = fit_softmax(Examples(features, situations), start, ridges)
    # Hopeless cases count for less, which sharpens all the weights alike.
    np.testing.assert_allclose(weights / weights[0, 0], truth, atol=0.1)
    assert weights[2, 1] == 0.3


def test_where_order_rules_the_next_item_comes_first():
    model = model_of(playlists(), "implicit")
    following = [(history_of(model.rows, user)[0][-1] + 1) % 500 for user in range(200)]
    assert np.mean([model.top(user, 1)[0] == item for user, item in enumerate(following)]) > 0.95
    assert model.params.signal_shares["follows"] > 0.2


def test_without_timestamps_the_blend_is_learned_from_a_random_holdout():
    log = grouped_log(users=400)
    model = model_of(log._replace(time=log.time * 0), "implicit")
    assert model.params.signal_shares["follows"] == 0 < model.params.signal_shares["neighbours"]
    assert "follows" not in model.table.associations.links
    assert np.mean([item % 4 == user % 4 for user in range(50) for item in model.top(user, 5)]) > 0.95


def test_a_small_store_keeps_the_starting_weights():
    params = model_of(grouped_log(users=50)).params
    assert params.blend == params.signal_shares == {}


def test_a_new_signal_is_one_function_and_one_line(monkeypatch):
    def own_group(user):
        groups = np.arange(user.table.size) % 4
        usual = np.bincount(groups[user.items], minlength=4).argmax()
        return ItemFeatures(np.array([groups == usual], np.float32), user.table.size)

    monkeypatch.setitem(SIGNALS, "own group", Signal(own_group, (0,)))
    model = model_of(grouped_log(users=400), "implicit")
    assert model.params.signal_shares["own group"] > 0.1
    rows, scores = model.taste(0).top(1)
    contributions, rest = model.taste(0).explain(rows[0])
    assert contributions.sum() + rest == pytest.approx(scores[0], abs=1e-4)
