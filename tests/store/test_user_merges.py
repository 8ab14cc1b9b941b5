import itertools
import random
from dataclasses import replace

import numpy as np
import pytest

from stream_lfm.errors import UnavailableError
from stream_lfm.store.keyed_events import KeyedEvents
from stream_lfm.store.layout import key_of
from tests.store.test_erasure import traces
from tests.support.direct import START, Direct, delete, forget, random_events, rate
from tests.support.plain_merge import plain_merge


def merge(source, into, at):
    return {"op": "merge_users", "user": source, "into": into, "timestamp": START + at}


@pytest.fixture
def direct(settings):
    direct = Direct(settings, feedback="implicit", shards=3)
    assert direct.store.layout.home(key_of("guest")) is not direct.store.layout.home(key_of("ann"))
    return direct


def totals(direct):
    return {pair: value for pair, (value, _) in direct.ratings().items()}


@pytest.mark.parametrize("feedback", ["ratings", "implicit"])
@pytest.mark.parametrize("size", [40, 1_000])
def test_merges_give_the_same_store_in_any_order_and_when_repeated(settings, feedback, size):
    direct, events = Direct(settings, feedback=feedback), random_events(0, 400, users=10, deletes=0.05)
    for number, event in enumerate(events):
        event["timestamp"] = START + number
    events += [merge(f"u{number}", f"u{5 + number // 2}", 100) for number in range(4)] * 2
    random.Random(size).shuffle(events)
    for start in range(0, len(events), size):
        direct.ingest(*events[start : start + size])
    direct.assert_sound(plain_merge(events, feedback == "implicit"))


def test_equal_events_before_and_after_a_merge_all_count(direct):
    for event in [rate("guest", "a", 1)] * 2 + [merge("guest", "ann", 1), rate("guest", "a", 1)] * 2:
        direct.ingest(event)
    direct.assert_sound({("ann", "a"): (4, START)})


def test_a_crash_at_any_step_counts_nothing_twice(settings, monkeypatch):
    events = [rate("guest", "a", 1), rate("guest", "a", 1), rate("ann", "a", 5), merge("guest", "ann", 1)]
    for steps in itertools.count():
        direct = Direct(settings, namespace=f"{settings.namespace}-{steps}", feedback="implicit", shards=3)
        direct.store.event_writer.write(KeyedEvents([direct.batch(events)]), "")
        run, left = direct.store.servers.run, itertools.count(steps, -1)

        def failing(calls, run=run, left=left):
            if next(left) == 0:
                raise UnavailableError("killed")
            return run(calls)

        monkeypatch.setattr(direct.store.servers, "run", failing)
        try:
            direct.store.erasure.finish()
            break
        except UnavailableError:
            direct.store.erasure.finish(after_loss=True)
            assert totals(direct) == {("ann", "a"): 7}
    assert steps > 10


@pytest.mark.parametrize("loser", ["guest", "ann"])
def test_a_shard_that_loses_the_merge_gets_it_back_once(direct, loser):
    events = [
        rate("guest", "a", 1),
        rate("ann", "a", 5),
        merge("guest", "ann", 1),
        rate("guest", "b", 2, at=2),
    ]
    servers, prefix = direct.store.servers, direct.store.layout.home(key_of(loser)).key("")
    direct.apply(events[:2], 0)
    saved = {key: servers.one((0, ("DUMP", key))) for key in direct.dump() if key.startswith(prefix)}
    direct.apply(events[2:], 2)
    servers.run((0, ("DEL", key)) for key in direct.dump() if key.startswith(prefix))
    servers.run((0, ("RESTORE", key, 0, value)) for key, value in saved.items())

    direct.store.erasure.finish(after_loss=True)
    direct.apply(events[2:], 2)
    assert totals(direct) == {("ann", "a"): 6, ("ann", "b"): 2}


@pytest.mark.parametrize("who", ["guest", "ann"])
@pytest.mark.parametrize("together", [False, True])
def test_forgetting_either_erases_both_and_their_link(direct, who, together):
    others = random_events(0, 50)
    events = [
        rate("guest", "i1", 1),
        rate("guest", "i1", "many"),
        rate("ann", "i2", 1),
        merge("guest", "ann", 1),
    ]
    direct.ingest(*others)
    for some in [[*events, forget(who, 5)]] if together else [events, [forget(who, 5)]]:
        direct.ingest(*some)
    assert traces(direct, "guest") == traces(direct, "ann") == {"forgotten"}

    direct.ingest(*events, rate("guest", "i3", 1, at=6))
    direct.assert_sound(plain_merge([*others, rate("guest", "i3", 1, at=6)], implicit=True))


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
def test_a_chain_ends_at_its_last_account_and_a_circle_does_not_close(direct, order):
    merges = [merge("guest", "ann", 1), merge("ann", "bob", 2), merge("bob", "guest", 3)]
    direct.ingest(rate("guest", "a", 1), rate("ann", "a", 2), rate("bob", "a", 4))
    for number in order:
        direct.ingest(merges[number])
    direct.ingest(rate("guest", "a", 8))
    direct.assert_sound({("bob", "a"): (15, START)})


@pytest.mark.parametrize("together", [False, True])
def test_a_shared_device_gives_each_account_its_own_events(direct, together):
    events = [rate("guest", "a", 1), merge("guest", "ann", 1), merge("guest", "bob", 3)]
    events += [rate("guest", "b", 1, at=4), forget("ann", 5), rate("guest", "c", 1, at=6)]
    for some in [events] if together else [[event] for event in events]:
        direct.ingest(*some)
    direct.assert_sound({("bob", "b"): (1, START + 4), ("bob", "c"): (1, START + 6)})


def test_a_delete_and_a_late_forget_follow_the_events(direct):
    direct.ingest(rate("guest", "a", 1), rate("guest", "b", 1, at=5), rate("guest", "c", 1, at=5))
    direct.ingest(rate("ann", "a", 4, at=1), merge("guest", "ann", 10), merge("ann", "bob", 10))
    direct.ingest(forget("guest", 2), delete("guest", "b", 11))
    direct.assert_sound({("bob", "a"): (4, START + 1), ("bob", "c"): (1, START + 5)})


def test_a_void_merge_is_erased_with_its_users(direct):
    direct.ingest(rate("guest", "a", 1), merge("guest", "ann", 1), merge("ann", "guest", 2))
    direct.ingest(forget("ann", 3))
    assert traces(direct, "guest") == traces(direct, "ann") == {"forgotten"}


def test_types_and_quantities_move_too(direct):
    shop = Direct(replace(direct.settings, event_types={"purchase": "5*quantity"}))
    shop.ingest({"user": "guest", "item": "a", "type": "purchase", "quantity": 2}, merge("guest", "ann", 1))
    _, entries, events, _ = shop.store.histories.read_users(np.array([key_of("ann")]), events=True)
    assert (entries.value.tolist(), events.value.tolist()) == ([10], [2])
