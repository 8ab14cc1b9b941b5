import numpy as np
import pytest

from stream_lfm.evaluate.dataset import LiveRows, by_user, merged, read_logs
from stream_lfm.events.decoder import EventDecoder
from stream_lfm.events.types import EventTypes
from stream_lfm.settings import Settings
from stream_lfm.store.layout import key_of
from tests.support.direct import Direct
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


def test_merged_users_deleted_items_and_titles_are_followed():
    def op(name, at, **fields):
        return {"op": name, "timestamp": 1_600_000_000 + at, **fields}

    events = batch(
        *(rate("visitor", "x", 1, 1), rate("gone", "x", 2, 1), rate("ann", "y", 3, 1)),
        *(op("merge_users", 2, user="visitor", into="ann"), op("merge_users", 2, user="gone", into="bob")),
        *(op("forget_user", 3, user="bob"), op("delete_item", 3, item="y")),
        *(op("set_item", 4, item="x", title="X"), op("impression", 4, user="ann", items=["y"])),
    )
    dataset, (log,) = read_logs("ratings", [events], catalog=[batch(op("set_item", 5, item="x", tags=["t"]))])
    assert [(dataset.user_ids[u], dataset.item_ids[i], r) for u, i, r in zip(*log[:3], strict=True)] == [
        ("ann", "x", 1)
    ]
    assert dataset.catalog[log.item[0]][:2] == ("X", ("t",))


def test_typed_events_add_up_as_in_the_store(settings):
    types = {"view": "1", "cart": "3", "purchase": "5*quantity", "return": "-5*quantity"}
    shop, names = Direct(settings, feedback="implicit", event_types=types), list(types)
    events = [
        {
            "user": "ann",
            "item": item,
            "type": names[kind % 4],
            "quantity": 1 + kind // 4,
            "timestamp": 1e9 + at,
        }
        for at, (item, kind) in enumerate(np.random.default_rng(0).integers([40, 8], size=(200, 2)).tolist())
    ]
    shop.ingest(*events)
    stored = shop.store.histories.read_users(np.array([key_of("ann")]))[1]
    dataset, (log,) = read_logs("implicit", [shop.batch(events)], event_types=EventTypes(types))
    pairs = merged(log, dataset)
    assert [key_of(dataset.item_ids[item]) for item in pairs.item] == stored.other.tolist()
    assert pairs.value == pytest.approx(stored.value)
