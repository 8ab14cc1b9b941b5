import json
import struct

import pytest

from stream_lfm.retrain.run import retrain, rollback
from stream_lfm.store import histories, pairs
from stream_lfm.store.keyed_events import KeyedEvents
from stream_lfm.store.layout import Side, key_of
from stream_lfm.store.pairs import PairView
from tests.support.batches import decode
from tests.support.direct import START, Direct, delete, forget, random_events, rate
from tests.support.plain_merge import plain_merge

USER = "ada@example.org"


def traces(direct, name=USER):
    """The kinds of Redis key in which an id or its hash appears."""
    key = struct.pack("<q", key_of(name))
    signs = [name.encode(), key, key.hex().encode(), struct.pack("<q", ~key_of(name))]
    found = [
        place for place, content in direct.dump().items() if any(sign in place + content for sign in signs)
    ]
    return {place.split(b"}:")[1].decode() for place in found}


def item_traces(direct, name):
    """An item's hash may stay in the change feed, and in the arrays of a generation trained with it."""
    return {kind for kind in traces(direct, name) if not kind.startswith(("feed", "arrays:"))}


@pytest.mark.parametrize("feedback", ["ratings", "implicit"])
def test_only_a_marker_is_left_and_a_replay_adds_nothing(settings, feedback):
    direct, others = Direct(settings, feedback=feedback), random_events(0, 300)
    theirs = [*(rate(USER, f"i{number}", 5) for number in range(30)), delete(USER, "i39", 1)]
    broken = [rate(USER, "i1", "many"), {"who": USER}, rate("u1", "i1", "many")]
    direct.ingest(*others, *theirs, *broken)
    retrain(direct.store, direct.settings)
    assert len(traces(direct)) > 30

    direct.ingest(forget(USER, 100))
    assert traces(direct) == {"forgotten"}
    assert [reject.user for reject in direct.store.rejects.read()] == ["u1"]

    assert direct.ingest(*theirs, rate(USER, "late", 3, at=100)).applied == 0
    rollback(direct.store)
    assert traces(direct) == {"forgotten"}
    direct.assert_sound(plain_merge(others, feedback == "implicit"))


def test_later_events_start_a_new_history(settings):
    direct = Direct(settings, feedback="implicit")
    direct.ingest(rate(USER, "a", 5, at=1), rate(USER, "b", 5, at=1), rate("other", "a", 1))
    direct.ingest(rate(USER, "a", 2, at=2), forget(USER, 2), rate(USER, "a", 1, at=3))
    direct.assert_sound({(USER, "a"): (1, START + 3), ("other", "a"): (1, START)})


def test_a_solve_that_read_the_user_earlier_cannot_write_them_back(settings):
    direct = Direct(settings)
    direct.ingest(*random_events(0, 50), rate(USER, "i1", 5))
    slow, live = direct.row(Side.USER, USER), direct.store.generations.live().id
    direct.ingest(forget(USER, 100))
    direct.store.factors.save(live, Side.USER, slow)
    assert traces(direct) == {"forgotten"}

    direct.ingest(rate(USER, "i2", 1, at=101))
    fresh = direct.row(Side.USER, USER)
    direct.store.factors.save(live, Side.USER, slow)
    assert direct.row(Side.USER, USER).vectors.tobytes() == fresh.vectors.tobytes()


def test_an_erasure_cut_short_is_finished_by_the_next_worker(settings):
    direct, others = Direct(settings), random_events(0, 50)
    direct.ingest(*others, rate(USER, "only theirs", 5))
    direct.write_and_die([forget(USER, 100)])
    Direct(settings).updater.recover()
    assert traces(direct) == {"forgotten"}
    direct.assert_sound(plain_merge(others))


def test_markers_expire_by_when_they_were_stored(settings):
    direct, others = Direct(settings), random_events(0, 50)
    direct.ingest(*others, rate(USER, "i1", 5), delete(USER, "i1", 1), forget("gone", 5))
    retrain(direct.store, direct.settings)
    assert traces(direct)
    assert direct.ingest(rate("gone", "i1", 1)).applied == 0

    forgetful = Direct(settings, deletion_memory=0)
    retrain(forgetful.store, forgetful.settings)
    assert traces(direct) == set()
    direct.assert_sound(plain_merge(others))
    assert direct.ingest(rate("gone", "i1", 1)).applied == 1


def test_many_users_are_forgotten_at_once_with_their_rejects_only(settings):
    direct, count = Direct(settings), 3_000
    names = [f"user-{number}" for number in range(count)] + ["名前", 'a"b', "..."]
    direct.ingest(*(rate(name, "a", 1) for name in names), *({"who": name} for name in names))
    direct.ingest(*(forget(name, 1) for name in names[:100] + names[200:]))
    assert {json.loads(reject.raw)["who"] for reject in direct.store.rejects.read()} == set(names[100:200])
    assert direct.store.totals().rejected == 100
    direct.assert_sound({(name, "a"): (1, START) for name in names[100:200]})


def test_erasing_a_fan_of_popular_items_rewrites_them_a_few_at_a_time(settings, monkeypatch):
    direct, others = Direct(settings, shards=1), random_events(0, 6_000, users=200)
    direct.ingest(*others, *(rate(USER, f"i{number}", 5) for number in range(40)))
    rewrite_call, sizes = pairs.rewrite_call, []

    def measured(shard, purpose, replacement):
        sizes.append(len(replacement.segments.records))
        return rewrite_call(shard, purpose, replacement)

    monkeypatch.setattr(histories, "_ENTRIES_PER_SCAN", 500)
    monkeypatch.setattr(pairs, "rewrite_call", measured)
    direct.ingest(forget(USER, 100))
    assert max(sizes) < 1_000
    assert traces(direct) == {"forgotten"}
    direct.assert_sound(plain_merge(others))


@pytest.mark.parametrize(
    ("user", "raw", "erased"),
    [
        ("5", b'{"uid": 5, "stars": 3}', True),
        ("5", b'{"customer": {"id": "5"}, "stars": 3}', True),
        ("5", b'{"user": 5.0, "item": "a", "rat', True),
        ("5", b"5,a", True),
        ("5", b'{"uid": 7, "stars": 5}', False),
        ("5", b'{"uid": 7, "sku": "5", "note": "5 of 5"}', False),
        ("5", b'{"user": 7, "item": 5}', False),
        ("5", b"7,a,5,5,5", False),
        ("ann", b'{"by": "ann"}', True),
        ("ann", b'{"item": "a", "by": "ann', True),
        ("ann", b'{"by": "joanna", "item": "ann"}', False),
        (USER, b"\xff\x01" + USER.encode() + b"\x02", True),
    ],
)
def test_a_forget_erases_the_rejects_about_its_user_alone(settings, user, raw, erased):
    direct = Direct(settings)
    direct.updater.ingest(decode([raw]))
    assert len(direct.store.rejects.read()) == 1
    direct.ingest(forget(user, 1))
    assert len(direct.store.rejects.read()) == (not erased)


def test_rejects_that_are_pushed_out_leave_no_trace(settings, monkeypatch):
    monkeypatch.setattr("stream_lfm.store.rejects.BYTE_LIMIT", 20_000)
    direct = Direct(settings, shards=1)
    direct.ingest({"who": USER}, *({"who": f"user-{number}"} for number in range(200)))
    assert 10 < len(direct.store.rejects.read()) < 100
    assert traces(direct) == set()


@pytest.mark.parametrize("feedback", ["ratings", "implicit"])
def test_a_deleted_item_leaves_only_a_marker(settings, feedback):
    direct, others = Direct(settings, feedback=feedback), random_events(0, 300)
    theirs = [rate(user, "the item", 5) for user in [USER, *(f"u{number}" for number in range(30))]]
    theirs.append({"op": "set_item", "item": "the item", "title": "The item", "timestamp": START})
    direct.ingest(*others, *theirs)
    retrain(direct.store, direct.settings)

    assert direct.ingest({"op": "delete_item", "item": "the item", "timestamp": START + 1}).applied == 1
    assert direct.ingest(*theirs).applied == 0
    assert (item_traces(direct, "the item"), traces(direct)) == ({"deleted"}, set())
    direct.assert_sound(plain_merge(others, feedback == "implicit"))

    direct.ingest(later := rate("u1", "the item", 2, at=2))
    direct.assert_sound(plain_merge([*others, later], feedback == "implicit"))


def test_items_leave_with_their_last_event(settings):
    direct, others = Direct(settings, deletion_memory=0), random_events(0, 300)
    direct.ingest(*others, rate(USER, "only theirs", 5), rate("u1", "taken back", 5))
    retrain(direct.store, direct.settings)
    direct.ingest(forget(USER, 1), delete("u1", "taken back", 1))
    assert not item_traces(direct, "only theirs")
    retrain(direct.store, direct.settings)
    assert not item_traces(direct, "taken back")
    direct.assert_sound(plain_merge(others))


def test_a_huge_user_is_written_and_forgotten_in_short_scripts(settings, monkeypatch):
    direct, sizes = Direct(settings), []
    run = direct.store.servers.run

    def measured(calls):
        calls = list(calls)
        sizes.extend(len(command) for _, command in calls if command[0] == "EVALSHA")
        return run(calls)

    monkeypatch.setattr(direct.store.servers, "run", measured)
    events = [rate(USER, f"i{number}", 5) for number in range(20_000)]
    for batch in (direct.batch(events, 0), direct.batch([forget(USER, 1)])):
        direct.store.event_writer.write(KeyedEvents([batch]), "")
    assert len(direct.store.erasure.finish().listings) == len(events)
    assert max(sizes) < 7_500
    assert sum(map(len, direct.dump().values())) < 1_000


@pytest.mark.parametrize("feedback", ["ratings", "implicit"])
@pytest.mark.parametrize("moment", ["before", "after"])
def test_a_late_rating_that_races_the_expiry_of_its_delete_is_on_both_sides_or_neither(
    settings, monkeypatch, feedback, moment
):
    direct = Direct(settings, feedback=feedback, deletion_memory=0, auto_retrain=False)
    others, late, replace = random_events(0, 100), rate("u1", "a", 4, at=1), PairView.replace
    direct.ingest(*others)
    direct.ingest(delete("u1", "a", 5))

    def racing(*arguments):
        if moment == "before":
            direct.ingest(late)
        done = replace(*arguments)
        if moment == "after":
            direct.ingest(late)
        return done

    monkeypatch.setattr(PairView, "replace", racing)
    retrain(direct.store, direct.settings, force=True)
    direct.assert_sound(plain_merge(others + [late] * (moment == "after"), feedback == "implicit"))
