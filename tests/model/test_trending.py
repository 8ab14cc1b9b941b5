import numpy as np
import pytest

from stream_lfm.model.fold_in import empty_rows, solve_items
from stream_lfm.model.rows import transpose
from stream_lfm.model.table import ItemTable
from tests.support.tastes import DAY, SECOND, START, log_of, model_of

COUNT = 1_500  # too few to tune on


def history(step=60 * SECOND):
    """Items 0 to 9, of which 0 leads early and 1 leads late."""
    items = [at % 10 if at % 3 else int(at > COUNT // 2) for at in range(COUNT)]
    return [(at, item, 1, START + at * step) for at, item in enumerate(items)]


def followed_by(events, later):
    """The table of a model trained on `events`, once `later` (item, time) have streamed in."""
    params = model_of(log_of(events), "implicit").params
    log = log_of(events + [(len(events) + at, item, 1, time) for at, (item, time) in enumerate(later)])
    rows = transpose(model_of(log, "implicit", iterations=1).rows, log.item.max() + 1)
    return ItemTable(params, solve_items(params, rows, empty_rows(len(log.user), params.width), 1))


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
        table = model_of(log_of(history() + [(0, item, 1, time) for item, time in today]), "implicit").table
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


def test_momentum_favours_items_whose_demand_has_grown():
    momentum = model_of(log_of(history()), "implicit").table.momentum
    assert momentum[1] > 0 > momentum[0]
    np.testing.assert_allclose(model_of(log_of(history(step=0)), "implicit").table.momentum, 0, atol=1e-5)


def test_dislikes_do_not_make_an_item_trend():
    events = [(user, 0, 1) for user in range(30)] + [(user, 1 + user % 5, 5) for user in range(60)]
    assert ranked(model_of(log_of(events)).table)[-1] == 0
