"""Dirty flags, heartbeats, and what `visible` promises."""

import threading

import pytest

from stream_lfm.errors import UnavailableError
from stream_lfm.maintain.bulk_load import load_batches
from stream_lfm.store import dirty_flags, leases
from stream_lfm.store.item_cache import ItemFactorCache
from stream_lfm.store.keyed_events import KeyedEvents
from stream_lfm.store.layout import Side
from stream_lfm.update import recovery
from tests.support.direct import Direct, random_events, rate
from tests.support.plain_merge import plain_merge
from tests.support.waiting import wait_until
from tests.update.test_updater import LATER, assert_solved, reference_item, trained

EVENTS = random_events(0, 600, deletes=0.1)


@pytest.fixture
def direct(settings):
    return trained(settings, EVENTS[:300])


@pytest.fixture
def scans(monkeypatch):
    """The writer of each recovery from now on."""
    writers, run = [], recovery._recover
    monkeypatch.setattr(
        recovery, "_recover", lambda solver, flags: (writers.append(solver.writer), run(solver, flags))
    )
    return writers


def write(direct, start, end):
    direct.updater.write(KeyedEvents([direct.batch(EVENTS[300 + start : 300 + end], start)]))


def await_heartbeat(store):
    before = store.dirty_flags.read().renewed
    assert before
    wait_until(lambda: all(store.dirty_flags.read().renewed[writer] > at for writer, at in before.items()))


def test_a_worker_finishes_the_solves_of_one_that_died(direct):
    direct.write_and_die(EVENTS[300:])
    Direct(direct.settings).updater.idle()
    direct.assert_sound(plain_merge(EVENTS))


def test_a_rolling_restart_costs_no_scan_and_no_reload(direct, scans):
    served = ItemFactorCache.load(direct.store)
    old = direct
    for start in range(0, 300, 100):
        write(old, start, start + 50)
        new = Direct(direct.settings)
        new.updater.recover()
        write(new, start + 50, start + 100)
        new.updater.solve()
        assert direct.store.sources.visible().get("log", 0) == start  # the old worker has not solved yet
        old.updater.flush()
        new.updater.idle()
        assert direct.store.sources.visible() == {"log": start + 100}
        old = new
    old.updater.flush()
    assert scans == []
    assert served.follow(direct.store.feed.head()) is not None
    direct.assert_sound(plain_merge(EVENTS))


def test_offsets_after_a_killed_workers_are_not_visible_before_its_rows_are_solved(direct, monkeypatch):
    write(Direct(direct.settings), 0, 200)
    write(direct, 200, 300)
    direct.updater.solve()
    direct.updater.recover()
    assert direct.store.sources.visible() == {}
    monkeypatch.setattr(dirty_flags, "EXPIRY_SECONDS", 0.2)
    direct.updater.flush()
    assert direct.store.sources.visible() == {"log": 300}
    direct.assert_sound(plain_merge(EVENTS))


def test_a_drain_waits_for_the_flag_of_a_killed_worker_to_expire(direct, monkeypatch):
    write(Direct(direct.settings), 0, 300)
    monkeypatch.setattr(dirty_flags, "EXPIRY_SECONDS", 0.2)
    direct.updater.await_other_writers()
    assert direct.store.sources.visible() == {"log": 300}
    direct.assert_sound(plain_merge(EVENTS))


def test_skipped_offsets_do_not_hold_back_later_ones(direct):
    direct.store.sources.advance("log", 100)
    write(direct, 100, 300)
    direct.updater.solve()
    assert direct.store.sources.visible() == {"log": 300}


def test_visible_goes_back_with_a_shard_that_lost_writes(direct):
    direct.apply(EVENTS[300:], 0)
    direct.store.servers.one(direct.store.layout.shards[2].call("HSET", "positions", "log", 100))
    direct.updater.recover(lost_writes=True)
    assert direct.store.sources.visible() == {"log": 100}


def test_one_worker_recovers_however_long_it_takes(direct, scans, monkeypatch):
    monkeypatch.setattr(leases, "HEARTBEAT_SECONDS", 0.02)
    direct.write_and_die(EVENTS[300:])
    other, catch_up = Direct(direct.settings), recovery.catch_up
    control = direct.store.layout.control

    def slowly(solver, **options):
        expiry = control.call("HGET", "control", "recovery_expiry")
        first = direct.store.servers.one(expiry)
        wait_until(lambda: direct.store.servers.one(expiry) != first)
        other.updater.recover()
        catch_up(solver, **options)

    monkeypatch.setattr(recovery, "catch_up", slowly)
    direct.updater.recover()
    other.updater.recover()
    assert len(scans) == 1
    direct.assert_sound(plain_merge(EVENTS))


def test_one_recovery_serves_all_workers_that_wait_for_it(direct, scans):
    store, workers = direct.store, [Direct(direct.settings) for _ in range(3)]
    threads = [threading.Thread(target=one.updater.recover, kwargs={"lost_writes": True}) for one in workers]
    with store.leases.hold("recovery"):
        for thread in threads:
            thread.start()
        wait_until(lambda: len(store.dirty_flags.read().renewed) == 3)
    for thread in threads:
        thread.join()
    assert len(scans) == 1
    assert store.dirty_flags.read().renewed == {}


def test_a_long_solve_keeps_its_heartbeat(direct, monkeypatch):
    monkeypatch.setattr(leases, "HEARTBEAT_SECONDS", 0.02)
    publish = direct.store.feed.publish
    monkeypatch.setattr(
        direct.store.feed,
        "publish",
        lambda *call, **named: await_heartbeat(direct.store) or publish(*call, **named),
    )
    direct.ingest(*EVENTS[300:])
    direct.assert_sound(plain_merge(EVENTS))


def test_a_load_keeps_its_heartbeat_while_it_trains(direct, monkeypatch):
    monkeypatch.setattr(leases, "HEARTBEAT_SECONDS", 0.02)
    batches = [direct.batch(EVENTS[300:], 0)]
    load_batches(direct.store, direct.settings, batches, on_iteration=lambda _: await_heartbeat(direct.store))
    direct.assert_sound(plain_merge(EVENTS))


def test_nothing_is_solved_from_the_caches_of_a_recovery_that_broke_off(settings, monkeypatch):
    direct = trained(settings, random_events(0, 600))
    direct.updater.write(KeyedEvents([direct.batch([rate("new", "i1", 5, LATER)], 0)]))
    direct.write_and_die([])

    def time_out(*_):
        raise UnavailableError("Redis is unavailable")

    with monkeypatch.context() as broken, pytest.raises(UnavailableError):
        broken.setattr(direct.store.factors, "read", time_out)
        direct.updater.recover()
    direct.updater.solve()
    assert direct.store.sources.visible() == {}
    direct.updater.flush()
    assert_solved(direct, Side.ITEM, "i1", reference_item(direct, "i1"))


def test_a_batch_with_nothing_new_becomes_visible_after_its_worker_died(settings):
    direct, repeated = Direct(settings), rate("u", "a", 1, event_id="once")
    direct.apply([repeated], 0)
    direct.updater.flush()
    direct.write_and_die([repeated], 1)
    Direct(settings).updater.recover()
    assert direct.store.sources.visible() == {"log": 2}


def test_a_worker_that_wakes_late_hides_nothing_that_was_visible(settings):
    direct, late, events = Direct(settings), Direct(settings), random_events(0, 20)
    direct.apply(events, 0)
    late.apply(events[:10], 0)
    assert direct.store.sources.visible() == {"log": 20}
