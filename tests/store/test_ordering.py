import random
import time

import pytest

from stream_lfm.events.decoder import EventDecoder
from stream_lfm.retrain.run import retrain
from stream_lfm.store.layout import key_of, keys_of
from tests.support.direct import START, Direct, delete, forget, random_events, rate
from tests.support.plain_merge import plain_merge

FEEDBACKS = ["ratings", "implicit"]
FORGET = {"op": "forget_user", "user": "ann"}
DELETE = {"op": "delete", "user": "ann", "item": "a"}
DELETE_ITEM = {"op": "delete_item", "item": "a"}


def untimed(item, rating):
    return {"user": "ann", "item": item, "rating": rating}


def values(direct):
    return {item: value for (_, item), (value, _) in direct.ratings().items()}


def arrive(direct, *records):
    """Apply (arrival, event) pairs in one write, as records of a topic long ago."""
    decoder = EventDecoder(direct.settings, direct.store.feedback)
    direct.updater.apply([decoder.from_events([event], int((START + at) * 1e6)) for at, event in records])


@pytest.mark.parametrize("together", [False, True])
@pytest.mark.parametrize("replayed", [False, True])
@pytest.mark.parametrize(
    ("writes", "expected"),
    [
        ([FORGET], {}),
        ([DELETE], {}),
        ([DELETE_ITEM], {}),
        ([untimed("a", 1)], {"a": 1}),
        ([DELETE, untimed("a", 2)], {"a": 2}),
        ([FORGET, untimed("a", 2)], {"a": 2}),
        ([FORGET, untimed("a", 2), DELETE], {}),
        ([FORGET, untimed("a", 2), FORGET], {}),
        ([DELETE_ITEM, untimed("a", 2)], {"a": 2}),
        ([DELETE_ITEM, untimed("a", 2), FORGET], {}),
    ],
)
def test_a_write_without_a_timestamp_outranks_one_stamped_ahead(
    settings, writes, expected, replayed, together
):
    direct = Direct(settings, auto_retrain=False)
    events = [untimed("a", 5) | {"timestamp": (START if replayed else time.time()) + 30}, *writes]
    for some in [events] if together else [[event] for event in events]:
        if replayed:
            arrive(direct, *((0, event) for event in some))
        else:
            direct.ingest(*some)
    assert values(direct) == expected


def test_a_catalogue_change_without_a_timestamp_outranks_one_stamped_ahead(settings):
    direct, item = Direct(settings), {"op": "set_item", "item": "a"}
    direct.ingest(item | {"available": True, "timestamp": time.time() + 30})
    direct.ingest(item | {"available": False})
    assert not direct.store.catalog.read()[key_of("a")].available
    direct.ingest(DELETE_ITEM)
    assert direct.store.catalog.read() == {}


def test_a_lead_within_kafkas_millisecond_counts_too(settings):
    direct = Direct(settings)
    arrive(direct, (0, rate("ann", "a", 5, at=0.0007)))
    arrive(direct, (0, DELETE))
    assert values(direct) == {}


@pytest.mark.parametrize("write", [FORGET, DELETE, DELETE_ITEM])
def test_an_earlier_copy_of_a_write_leaves_what_came_between(settings, write):
    direct = Direct(settings)
    for record in [(0, rate("ann", "a", 5, at=30)), (2, write), (3, untimed("a", 1)), (1.999, write)]:
        arrive(direct, record)
    assert values(direct) == {"a": 1}


@pytest.mark.parametrize("seed", range(4))
def test_a_forget_covers_what_arrived_before_it_in_any_order(settings, seed):
    direct = Direct(settings)
    records = [(0, rate("ann", "a", 5, at=30)), (5, untimed("b", 4)), (10, FORGET), (100, untimed("c", 3))]
    for record in random.Random(seed).sample(records, len(records)):
        arrive(direct, record)
    assert values(direct) == {"c": 3}


def test_ordinary_writes_without_timestamps_go_by_their_arrival(settings):
    direct = Direct(settings)
    for record in [(10, untimed("a", 1)), (5, untimed("a", 2)), (7, DELETE)]:
        arrive(direct, record)
    direct.assert_sound({("ann", "a"): (1, START + 10)})


def test_a_late_delete_clears_only_the_events_before_it(settings):
    direct = Direct(settings, feedback="implicit")
    direct.ingest(rate("u", "a", 100, at=0), rate("u", "a", 1, at=2))
    retrain(direct.store, direct.settings)
    direct.ingest(delete("u", "a", 1))
    direct.assert_sound({("u", "a"): (1, START + 2)})


@pytest.mark.parametrize("feedback", FEEDBACKS)
@pytest.mark.parametrize("seed", range(2))
def test_any_order_of_arrival_gives_the_same_store(settings, feedback, seed):
    direct, chance = Direct(settings, feedback=feedback, iterations=2), random.Random(seed)
    events = random_events(seed, 3_000, users=12, items=15, deletes=0.1)
    for number, event in enumerate(events):
        event["timestamp"] = START + 2 * number
    events += [forget(f"u{number}", 1 + 1_000 * number) for number in range(5)]
    events += [{"op": "delete_item", "item": f"i{number}", "timestamp": START + 3_001} for number in range(2)]
    expected = plain_merge(events, feedback == "implicit")
    chance.shuffle(events)
    for start in range(0, len(events), 500):
        direct.ingest(*events[start : start + 500])
        retrain(direct.store, direct.settings, force=True)
    direct.assert_sound(expected)


def test_old_repeats_are_summed_and_recent_ones_can_still_be_deleted(settings):
    direct, hour = Direct(settings, feedback="implicit"), 3_600
    events = [*random_events(0, 50), *(rate("u", "a", 1, at=number * hour // 10) for number in range(2_400))]
    direct.ingest(*events)
    retrain(direct.store, direct.settings)
    assert len(direct.store.histories.read_events(keys_of([b"u"])).time) < 500
    direct.assert_sound(plain_merge(events, implicit=True))

    events.append(delete("u", "a", 195 * hour + 1))
    direct.ingest(events[-1])
    direct.assert_sound(plain_merge(events, implicit=True))
