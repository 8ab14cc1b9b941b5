import numpy as np
import pytest

from stream_lfm.evaluate.dataset import LiveRows, by_user, merged, read_logs
from stream_lfm.events.decoder import EventDecoder
from stream_lfm.settings import Settings
from tests.support.tastes import dataset_of, log_of


def batch(*events):
    return EventDecoder(Settings(), "ratings").from_events(events, 1_700_000_000_000_000)


def rate(user, item, rating, at):
    return {"user": user, "item": item, "rating": rating, "timestamp": 1_600_000_000 + at}


def test_events_are_in_time_order_without_what_was_deleted():
    first = batch(rate("a", "x", 1, 9), rate("a", "y", 2, 1), rate("b", "x", 3, 1), rate("c", "y", 4, 2))
    second = batch(
        {"op": "delete", "user": "a", "item": "y", "timestamp": 1_600_000_005},
        {"op": "forget_user", "user": "b", "timestamp": 1_600_000_005},
        {"op": "set_item", "item": "x", "title": "X"},
        rate("b", "y", 5, 9),
    )
    dataset, (log, test) = read_logs("ratings", [first, second], [batch(rate("c", "x", 1, 20))])
    named = [(dataset.user_ids[u], dataset.item_ids[i], r) for u, i, r in zip(*log[:3], strict=True)]
    assert named == [("c", "y", 4), ("a", "x", 1), ("b", "y", 5)]
    assert (test.user[0], test.item[0]) == (log.user[0], log.item[1])


@pytest.mark.parametrize("feedback", ["ratings", "implicit"])
def test_histories_equal_a_dictionary_merge(feedback):
    events = np.random.default_rng(0).integers(1, 9, (300, 3)).tolist()
    log, expected = log_of(events), {}
    for user, item, value in events:
        expected[user, item] = value + expected.pop((user, item), 0) * (feedback == "implicit")
    dataset, later = dataset_of(log, feedback), log.take(slice(250, None))
    histories = LiveRows(by_user(merged(log.take(slice(250)), dataset), 9), dataset)
    histories.add(later.user, later.item, later)
    for user in range(9):
        own = [(item, value) for (owner, item), value in expected.items() if owner == user]
        assert list(zip(*histories[user][:2], strict=True)) == own
