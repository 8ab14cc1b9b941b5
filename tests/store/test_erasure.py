import json
import struct

import pytest

from stream_lfm.retrain.run import retrain, rollback
from stream_lfm.store import histories, pairs
from stream_lfm.store.layout import Side, key_of
from tests.support.direct import START, Direct, delete, forget, random_events, rate
from tests.support.plain_merge import plain_merge

USER = "ada@example.org"


def traces(direct):
    """The kinds of Redis key in which the user's id or its hash appears."""
    key = struct.pack("<q", key_of(USER))
    signs = [USER.encode(), key, key.hex().encode(), struct.pack("<q", ~key_of(USER))]
    found = [name for name, content in direct.dump().items() if any(sign in name + content for sign in signs)]
    return {name.split(b"}:")[1].decode() for name in found}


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
