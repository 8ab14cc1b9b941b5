import msgspec
import numpy as np
import pytest

from stream_lfm.model.params import Params
from stream_lfm.model.rows import history_of
from stream_lfm.model.scorer import UserScorer
from tests.support.tastes import DAY, START, grouped_log, log_of, model_of

BOTH = pytest.mark.parametrize("feedback", ["ratings", "implicit"])


@BOTH
@pytest.mark.parametrize(
    "events",
    [
        [(0, 0, 5)],
        [(0, 0, 0)],
        [(user, item, 3) for user in range(4) for item in range(5) if user != item],
        [(0, 0, -2), (0, 1, 7), (1, 1, 0), (2, 2, 1)],
        [(0, 0, 1e12), (0, 1, -1e12), (1, 1, 1e-12)],
        [(user, user, 1 + user % 5, 0) for user in range(3_000)],
    ],
    ids=["one", "zero", "all equal", "negative", "huge", "no overlap"],
)
def test_scores_stay_finite(events, feedback):
    model = model_of(log_of(events), feedback, factors=64)
    taste = model.taste(0)
    assert np.isfinite(model.trained.item_rows).all() and np.isfinite(model.trained.user_rows).all()
    assert np.isfinite(taste.scores()).all() and np.isfinite(taste.predict()).all()
    assert all(np.isfinite([step["loss"], step["rmse"]]).all() for step in model.trained.history)


def test_no_ratings_give_an_empty_list():
    model = model_of(log_of([]))
    assert not len(UserScorer(model.table, *model.rows[1:]).top(10)[0])


def test_equal_ratings_predict_that_rating():
    model = model_of(log_of([(user, item, 3) for user in range(4) for item in range(5) if user != item]))
    assert model.taste(0).predict().tolist() == [3] * 5


@BOTH
def test_params_survive_json(feedback):
    params = model_of(grouped_log(), feedback, half_life=1e6).params
    assert msgspec.json.decode(msgspec.json.encode(params), type=Params) == params


@BOTH
def test_the_loss_never_rises(feedback):
    history = model_of(grouped_log(), feedback).trained.history
    for head in {step["head"] for step in history}:
        losses = [step["loss"] for step in history if step["head"] == head]
        assert len(losses) == 10
        assert (np.diff(losses) < 1e-5).all()


@pytest.mark.parametrize(
    ("feedback", "dislikes"), [("ratings", True), ("ratings", False), ("implicit", False)]
)
@pytest.mark.parametrize(("users", "size"), [(6, 3), (12, 5), (40, 10)])
def test_two_taste_groups_get_the_one_item_of_theirs_they_lack(feedback, dislikes, users, size):
    events, lacking = [], []
    for user in range(users):
        own, foreign, gap = user % 2 * size, (1 - user % 2) * size, user // 2 % size
        lacking.append(own + gap)
        events += [(user, own + item, 5) for item in range(size) if item != gap]
        events += [(user, foreign + (gap + step) % size, 1) for step in range(size // 2) if dislikes]
    model = model_of(log_of(events), feedback)
    assert [model.top(user, 1)[0] for user in range(users)] == lacking
    if dislikes:
        assert model.taste(0).predict(np.array([0, 2 * size - 1])).tolist() == [
            pytest.approx(4.2, abs=0.8),
            pytest.approx(1.8, abs=0.8),
        ]


def test_the_rating_scale_does_not_matter():
    log = grouped_log()
    stars, percent = model_of(log), model_of(log._replace(value=log.value * 25 - 125))
    assert stars.top(3, 10) == percent.top(3, 10)
    np.testing.assert_allclose(stars.taste(3).predict() * 25 - 125, percent.taste(3).predict(), atol=0.1)


@pytest.mark.parametrize("users", [12, 200])
def test_one_wild_rating_leaves_other_users_alone(users):
    log = grouped_log(users, items=40, each=10)
    log.value[0] = 5
    clean = model_of(log)
    log.value[0] = 9999
    wild = model_of(log)
    assert (wild.params.low, wild.params.high) == (1, 5)
    for user in set(range(12)) - {log.user[0]}:
        np.testing.assert_allclose(wild.taste(user).predict(), clean.taste(user).predict(), atol=0.2)
        assert len(set(wild.top(user, 10)) & set(clean.top(user, 10))) >= 8


@pytest.mark.parametrize("factors", [None, 8, 48])
def test_a_warm_start_from_one_rating_learns_everything(factors):
    previous = model_of(log_of([(0, 0, 5)]), factors=16).table
    model = model_of(grouped_log(), previous=previous, factors=factors)
    assert model.params.factors == (factors or 32)
    assert np.mean([item % 4 == user % 4 for user in range(50) for item in model.top(user, 5)]) > 0.95


def test_a_warm_start_begins_near_the_end():
    cold = model_of(grouped_log())
    warm = model_of(grouped_log(), previous=cold.table, iterations=1)
    for first, last, resumed in zip(
        cold.trained.history[:2], cold.trained.history[-2:], warm.trained.history, strict=True
    ):
        assert resumed["loss"] - last["loss"] < 0.2 * (first["loss"] - last["loss"])


@pytest.mark.parametrize("setting", [{"half_life": 30 * 86_400}, {"max_age": 100 * 86_400}])
def test_old_ratings_fade_when_asked(setting):
    old = [(user, 0, 5, START - 400 * DAY) for user in range(40)]
    log = log_of(old + [(user, item, 1 + 4 * item) for user in range(40, 50) for item in (0, 1)])
    kept, faded = model_of(log), model_of(log, **setting)
    stranger = [column[:0] for column in history_of(kept.rows, 0)]
    assert UserScorer(kept.table, *stranger).predict()[0] > 3.5
    assert UserScorer(faded.table, *stranger).predict()[0] < 2.5
