import time

import numpy as np
import pytest

from stream_lfm.evaluate.dataset import by_user, merged
from stream_lfm.model.fold_in import empty_rows, solve_items
from stream_lfm.model.params import COUNT as COUNT_COLUMN
from stream_lfm.model.rows import transpose
from stream_lfm.model.table import ItemTable
from tests.support.tastes import DAY, SECOND, START, dataset_of, log_of, model_of

COUNT = 1_500  # too few to tune on


def history(step=60 * SECOND):
    """Items 0 to 9, of which 0 leads early and 1 leads late."""
    items = [at % 10 if at % 3 else int(at > COUNT // 2) for at in range(COUNT)]
    return [(at, item, 1, START + at * step) for at, item in enumerate(items)]


def followed_by(events, later):
    """The table of a model trained on `events`, once `later` (item, time) have streamed in."""
    params = model_of(log_of(events), "implicit").params
    log = log_of(events + [(len(events) + at, item, 1, when) for at, (item, when) in enumerate(later)])
    dataset = dataset_of(log, "implicit")
    by_users = by_user(merged(log, dataset), len(dataset.user_ids))
    users = empty_rows(len(dataset.user_ids), params.width)
    users[:, COUNT_COLUMN] = np.diff(by_users.indptr)
    return ItemTable(params, solve_items(params, transpose(by_users, len(dataset.item_ids)), users, 1))


def ranked(table):
    return np.argsort(-table.trend, kind="stable").tolist()


def decayed_counts(items, memory):
    return np.bincount(items, np.exp((np.arange(len(items)) - len(items)) / memory))


@pytest.mark.parametrize("step", [1, SECOND, 3 * DAY])
def test_events_fade_by_their_count_at_any_pace(step):
    events = history(step)
    later = [(at % 7 if at < 2_000 else 10 + at % 2, events[-1][3] + (at + 1) * step) for at in range(4_000)]
    table = followed_by(events, later)
    items = [event[1] for event in events] + [item for item, _ in later]
    np.testing.assert_allclose(table.trend, decayed_counts(items, table.params.timeline.memory), rtol=0.06)


def test_without_timestamps_trending_is_popularity():
    table = model_of(log_of(history(step=0)), "implicit").table
    np.testing.assert_allclose(table.trend / table.trend.sum(), table.counts / COUNT, rtol=1e-4)


@pytest.mark.parametrize("retrained", [False, True])
def test_a_few_events_years_later_do_not_wipe_out_the_rest(retrained):
    today = [(10 + at, START + 2_000 * DAY + at) for at in range(3)]
    table = followed_by(history(), today)
    if retrained:
        table = model_of(log_of(history() + [(0, item, 1, when) for item, when in today]), "implicit").table
    assert ranked(table)[:2] == [1, 0]
    assert set(ranked(table)[-3:]) == {10, 11, 12}


def test_a_stream_that_resumes_years_later_takes_over_and_keeps_its_order():
    events = history(SECOND // 100)
    later = [(10 + at // 2_000, START + 7_000 * DAY + at * SECOND // 100) for at in range(6_000)]
    assert ranked(followed_by(events, later))[:3] == [12, 11, 10]


def test_one_event_dated_ahead_does_not_take_over():
    events = history(SECOND // 100)
    now = events[-1][3]
    later = [(10 + at % 30 if at < 3_000 else 40, now + at * SECOND // 100) for at in range(3_500)]
    table = followed_by(events, [*later, (41, now + DAY)])
    assert (ranked(table)[0], ranked(table)[-1]) == (40, 41)
    assert table.clock < now + 60 * SECOND


def test_the_fast_count_sees_demand_that_has_grown():
    _, fast, medium, slow, ever = np.expm1(model_of(log_of(history()), "implicit").table.trends.features)
    items = [event[1] for event in history()]
    for counts, memory in ((fast, 300), (medium, 3_000), (slow, 30_000), (ever, np.inf)):
        np.testing.assert_allclose(counts[:10], decayed_counts(items, memory), rtol=0.05)


def shoppers(end, count=12_000):
    """Established users, a second apart until `end`. Item 0 leads."""
    random = np.random.default_rng(0)
    items = (300 * random.random(count) ** 1.5).astype(int)
    return [(at % 600, item, 1, end - (count - at) * SECOND) for at, item in enumerate(items)]


@pytest.mark.parametrize("retrained", [False, True])
def test_a_clock_hours_ahead_does_not_freeze_trending(retrained):
    now = time.time_ns() // 1_000 - 600 * SECOND
    events = shoppers(now)
    events += [(600 + at // 20, at % 20, 1, now + DAY // 3 + at) for at in range(5_000)]
    likes = [(300, now + at * SECOND // 10) for at in range(1_000)]
    table = followed_by(events, likes)
    if retrained:
        likes = [(900 + at, item, 1, when) for at, (item, when) in enumerate(likes)]
        table = model_of(log_of(events + likes), "implicit").table
    assert ranked(table)[0] == 300
    assert now < table.clock < now + 600 * SECOND


@pytest.mark.parametrize("item", [300, 299], ids=["unknown item", "obscure item"])
def test_a_hundred_new_accounts_make_nothing_trend(item):
    events = shoppers(START)
    fakes = [(600 + at, item, 1, START + at) for at in range(100)]
    model = model_of(log_of(events + fakes), "implicit")
    assert item not in ranked(model.table)[:10]
    assert np.mean([item in model.top(user, 10) for user in range(200)]) < 0.05


def test_dislikes_do_not_make_an_item_trend():
    events = [(user, 0, 1) for user in range(30)] + [(user, 1 + user % 5, 5) for user in range(60)]
    assert ranked(model_of(log_of(events)).table)[-1] == 0
