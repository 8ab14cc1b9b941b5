import numpy as np
import pytest

from stream_lfm.errors import GapError
from stream_lfm.store.catalog import Listing
from stream_lfm.store.keyed_events import KeyedEvents
from stream_lfm.store.layout import Side, fields_of, key_of, keys_of
from tests.support.direct import START, Direct, delete, forget, random_events, rate
from tests.support.plain_merge import plain_merge


@pytest.fixture
def counting(settings):
    return Direct(settings, feedback="implicit")


def test_overlapping_replays_count_once(counting):
    events = random_events(0, 300)
    applied = [
        counting.apply(events[start:end], start).applied
        for start, end in [(0, 100), (0, 100), (40, 220), (0, 300)]
    ]
    counting.updater.flush()
    assert applied == [100, 0, 120, 80]
    counting.assert_sound(plain_merge(events, implicit=True))


def test_a_batch_that_reached_only_some_shards_is_completed(counting, monkeypatch):
    events, store = random_events(1, 200), counting.store
    run = store.servers.run

    def die_after_three(calls):
        run(list(calls)[:3])
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(store.servers, "run", die_after_three)
        store.event_writer.write(KeyedEvents([counting.batch(events[:150], 0)]), "dead")
    assert store.sources.progress()["log"] == (0, 150)

    counting.apply(events[:70], 0)
    counting.apply(events[70:], 70)
    counting.updater.recover()
    counting.assert_sound(plain_merge(events, implicit=True))


def test_a_gap_is_refused(counting):
    counting.apply([rate("u", "a", 1)], 0)
    with pytest.raises(GapError, match="applied up to 1, but the batch starts at 2"):
        counting.apply([rate("u", "b", 1)], 2)
    assert list(counting.ratings()) == [("u", "a")]


def test_a_direct_write_that_the_client_sends_twice_counts_once(counting):
    prepared = KeyedEvents([counting.batch([rate("u", "a", 1), rate("u", "a", 1)])])
    for _ in range(2):
        counting.store.event_writer.write(prepared, "writer")
    assert counting.ratings() == {("u", "a"): (2, START)}


def test_an_event_id_counts_once_per_pair_until_it_expires(counting, settings):
    line, other_line = rate("u", "a", 1, event_id="order"), rate("u", "b", 1, event_id="order")
    counting.ingest(line, line, other_line)
    assert counting.ingest(line, rate("u", "a", 10)).applied == 1
    assert counting.ratings() == {("u", "a"): (11, START), ("u", "b"): (1, START)}

    forgetful = Direct(settings, event_id_memory=0)
    assert [forgetful.ingest(rate("u", "c", 1, event_id="x")).applied for _ in range(2)] == [1, 1]


def test_rejects_are_stored_once_with_their_place(settings):
    direct = Direct(settings)
    events = [rate("u", "a", 1), {"user": "u", "item": "b"}, rate("u", "c", 2)]
    direct.store.sources.advance("log", 10)
    assert [len(direct.apply(events, 10).rejects) for _ in range(2)] == [1, 0]
    [reject] = direct.store.rejects.read()
    assert (reject.source, reject.position, direct.store.totals().rejected) == ("log", 11, 1)
    direct.store.rejects.remove([reject])
    assert (direct.store.rejects.read(), direct.store.totals().rejected) == ([], 0)


@pytest.mark.parametrize("side", Side)
def test_an_id_whose_hash_is_taken_is_set_aside(settings, side):
    direct = Direct(settings, shards=1)
    [field] = fields_of(np.array([key_of("x")]))
    direct.store.servers.one(
        direct.store.layout.control.call("HSET", f"names:{side.value}", field, "another")
    )
    colliding = rate("x", "b", 1) if side is Side.USER else rate("v", "x", 1)
    outcome = direct.ingest(colliding, rate("u", "a", 3))
    assert [reject.kind for reject in outcome.rejects] == ["id_collision"]
    assert direct.ratings() == {("u", "a"): (3, START)}


@pytest.mark.parametrize("together", [False, True])
def test_a_checked_id_does_not_vouch_for_another_with_its_hash(settings, monkeypatch, together):
    monkeypatch.setattr(
        "stream_lfm.store.keyed_events.keys_of", lambda names: keys_of([name.lower() for name in names])
    )
    direct = Direct(settings)
    direct.ingest(rate("x", "a", 1))
    for _ in range(2):
        outcome = direct.ingest(*[rate("x", "a", 1)] * together, rate("X", "b", 2))
        assert [reject.kind for reject in outcome.rejects] == ["id_collision"]
    direct.assert_sound({("x", "a"): (1, START)})


def test_checked_ids_are_stored_again_after_redis_has_lost_them(settings):
    direct = Direct(settings)
    direct.ingest(rate("u", "a", 1))
    direct.store.servers.run((0, ("DEL", key)) for key in direct.dump() if not key.endswith(b"description"))
    direct.ingest(rate("u", "a", 2))
    assert direct.ratings() == {("u", "a"): (2, START)}


def test_values_and_ids_come_back_exactly(settings):
    direct = Direct(settings)
    events = [rate("007", "a{b}/ c", 0.1), rate("7", "电影", -1234567.891), rate(str(2**53 + 1), "0", 0)]
    direct.ingest(*events)
    direct.assert_sound(plain_merge(events))


def test_a_delete_keeps_out_an_older_rating_that_comes_later(settings):
    direct = Direct(settings)
    direct.ingest(rate("u", "b", 2), delete("u", "a", 5))
    direct.ingest(rate("u", "a", 4, at=4))
    direct.assert_sound({("u", "b"): (2, START)})


def test_each_catalogue_field_keeps_its_latest_value(settings):
    direct = Direct(settings)

    def set_item(at, **details):
        direct.ingest({"op": "set_item", "item": "a", "timestamp": START + at, **details})

    set_item(5, available=False)
    set_item(1, title="Heat", tags=["Crime"], available=True)
    set_item(0, title="Older")
    assert direct.store.catalog.read() == {key_of("a"): Listing("a", "Heat", ("Crime",), False)}


def test_event_ids_that_expire_together_go_a_few_with_each_write(settings):
    direct = Direct(settings, shards=1, event_id_memory=0)
    loaded = direct.batch([rate("u", "a", 1, event_id=str(number)) for number in range(2_500)], 0)
    direct.store.event_writer.write(KeyedEvents([loaded]), "", bulk=True)
    left = []
    for position in range(2_500, 2_503):
        direct.apply([rate("u", "a", 1)], position)
        left.append(direct.store.servers.one(direct.store.layout.control.call("ZCARD", "seen")))
    assert left == [1_500, 500, 0]


@pytest.mark.parametrize("spanned", [False, True])
def test_a_write_that_is_cut_into_slices_keeps_its_order_and_counts_once(counting, monkeypatch, spanned):
    monkeypatch.setattr("stream_lfm.store.event_writer._HISTORIES_PER_SCRIPT", 20)
    first, second = random_events(0, 600, deletes=0.1), random_events(1, 300, start=1_000)
    first[100::100] = [forget("u1", 20), *[{"user": "u2"}] * 4]
    if spanned:
        counting.apply(first[:250], 0)
        batches = [
            counting.batch(first, 0),
            counting.batch([], 0, "idle"),
            counting.batch(second, 0, "other"),
        ]
    else:
        batches = [counting.batch(first + second)]
    prepared = KeyedEvents(batches)
    for _ in range(2):
        counting.updater.write(prepared)
    counting.updater.flush()
    counting.assert_sound(plain_merge([event for event in first + second if len(event) > 1], implicit=True))
    assert counting.store.totals().rejected == 4
    assert not spanned or counting.store.sources.progress() == {
        "log": (600, 600),
        "idle": (0, 0),
        "other": (300, 300),
    }
