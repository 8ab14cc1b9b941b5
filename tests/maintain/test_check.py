import struct

import numpy as np
import pytest

from stream_lfm.maintain.check import check
from stream_lfm.store.layout import Side, key_of
from tests.support.direct import Direct, random_events, rate
from tests.support.plain_merge import plain_merge

EVENTS = random_events(0, 600, deletes=0.05)
ITEM, USER = key_of("i1"), key_of("u1")


def field(key):
    return struct.pack("<q", key)


def lose_item_history(store, live):
    return [
        (shard.slot, ("DEL", *shard.history_keys(Side.ITEM, np.array([ITEM]))))
        for shard in store.layout.shards
    ]


def append(side, key, data):
    def damage(store, live):
        shard = store.layout.home(USER)
        return [(shard.slot, ("APPEND", *shard.history_keys(side, np.array([key]), "t"), data))]

    return damage


def miscount(store, live):
    version = store.histories.read(Side.USER, np.array([USER])).versions[0]
    return [
        store.layout.home(USER).call("HSET", "counts:user", field(USER), struct.pack("<qq", version, 999))
    ]


def poison(store, live):
    shard, name = store.layout.home(ITEM), f"factors:{live}:item"
    row = store.servers.one(shard.call("HGET", name, field(ITEM)))
    return [shard.call("HSET", name, field(ITEM), row[:16] + struct.pack("<f", np.nan) + row[20:])]


DAMAGE = {
    "item history entries": lose_item_history,
    "entries that differ": append(Side.ITEM, ITEM, struct.pack("<qqf", USER, 2**52, 3.5)),
    "torn record": append(Side.USER, USER, b"half"),
    "wrong user counts": miscount,
    "not finite": poison,
    "not solved": lambda store, live: [
        store.layout.home(USER).call("HDEL", f"factors:{live}:user", field(USER))
    ],
    "wrong totals": lambda store, live: [store.layout.control.call("HINCRBY", "state", "ratings", 3)],
    "shard has lost": lambda store, live: [store.layout.shards[2].call("HDEL", "generations", live)],
}


@pytest.mark.parametrize("kind", DAMAGE)
def test_damage_is_found_and_mended(settings, kind):
    direct = Direct(settings)
    direct.ingest(*EVENTS)
    store = direct.store
    store.servers.run(DAMAGE[kind](store, store.generations.pointers().live))
    damaged = direct.dump()
    assert kind in str(check(store, settings).damage)
    assert direct.dump() == damaged

    report = check(store, settings, repair=True)
    assert report.ok
    assert kind in str(report.repaired)
    direct.assert_sound(plain_merge(EVENTS))


def test_rows_that_a_writer_has_yet_to_solve_are_not_damage(settings):
    direct = Direct(settings)
    direct.ingest(*EVENTS[:300])
    direct.write_and_die(EVENTS[300:])
    report = check(direct.store, settings)
    assert report.ok
    assert report.waiting > 0


def test_the_command_exits_1_on_damage(settings, run_cli):
    direct = Direct(settings)
    direct.ingest(*EVENTS)
    direct.store.servers.run(lose_item_history(direct.store, None))
    assert "check --repair" in run_cli("check", settings=settings, code=1).stderr
    assert run_cli.json("check", "--repair", settings=settings)["ok"]


def test_implicit_amounts_that_cancel_out_are_not_damage(settings):
    direct = Direct(settings, feedback="implicit")
    direct.ingest(*(rate("u", "a", amount) for amount in (1299.99, 5.01, -1305)), rate("u", "b", 1))
    assert check(direct.store, direct.settings).damage == {}
