import threading

import numpy as np
import pytest

from stream_lfm.retrain.run import retrain
from stream_lfm.store.item_cache import ItemFactorCache, as_rows
from stream_lfm.store.keyed_events import KeyedEvents
from stream_lfm.store.layout import Side, key_of
from stream_lfm.store.servers import Servers
from tests.support.direct import Direct, delete, delete_item, forget, merge_users, random_events, rate
from tests.support.plain_merge import plain_merge
from tests.support.reference_solve import solve_item, solve_user

LATER = 100_000


def trained(settings, events, **changes):
    direct = Direct(settings, auto_retrain=False, **changes)
    direct.ingest(*events)
    retrain(direct.store, direct.settings)
    return direct


def assert_solved(direct, side, name, exact):
    params, stored = direct.store.generations.live().params, direct.row(side, name).vectors[0]
    ranking, rating = exact
    np.testing.assert_allclose(stored[params.ranking], ranking, atol=1e-3)
    if params.explicit:
        np.testing.assert_allclose(stored[params.rating], rating, atol=1e-3)


def reference_user(direct, cache, user):
    rows = cache.rows(direct.store.histories.read(Side.USER, np.array([key_of(user)])).entries)
    return solve_user(cache.table, rows.other, rows.value)


def reference_item(direct, item):
    store, live = direct.store, direct.store.generations.live()
    entries = store.histories.read(Side.ITEM, np.array([key_of(item)])).entries
    users = store.factors.read(live.id, Side.USER, entries.other, live.params.width).vectors
    return solve_item(live.params, users, as_rows(entries, None).value, store.totals().users)


@pytest.mark.parametrize("feedback", ["ratings", "implicit"])
def test_a_batch_solves_its_rows_exactly_and_no_others(settings, feedback):
    direct = trained(settings, random_events(0, 900), feedback=feedback)
    cache, before = ItemFactorCache.load(direct.store), {side: direct.rows(side) for side in Side}
    direct.apply([rate("u1", "i2", 5, LATER), rate("new", "i3", 2, LATER), rate("u4", "novel", 4, LATER)], 0)

    for side, names in {Side.USER: ["u1", "new", "u4"], Side.ITEM: ["i2", "i3", "novel"]}.items():
        changed = {key for key, row in direct.rows(side).items() if before[side].get(key) != row}
        assert changed == set(map(key_of, names))
        for name in names:
            exact = reference_user(direct, cache, name) if side is Side.USER else reference_item(direct, name)
            assert_solved(direct, side, name, exact)


def test_a_deleted_rating_leaves_no_trace_in_the_row(settings):
    direct = trained(settings, random_events(0, 900))
    direct.ingest(rate("new", "i1", 5, LATER), rate("new", "i2", 1, LATER))
    cache = ItemFactorCache.load(direct.store)
    direct.ingest(delete("new", "i1", LATER))
    only_b = solve_user(cache.table, cache.numbers(np.array([key_of("i2")])), np.ones(1))
    assert_solved(direct, Side.USER, "new", only_b)


@pytest.mark.parametrize("seed", range(8))
def test_a_heavy_row_stays_near_its_exact_solve_while_it_waits(settings, monkeypatch, seed):
    crowd = [rate(f"u{user}", "hit", 4 + user % 2) for user in range(1_000)]
    direct = trained(settings, random_events(seed, 8_000, users=1_100) + crowd)
    monkeypatch.setattr("stream_lfm.update.updater._SPARE_AT_ONCE", 0)  # as under a backlog
    params, waited = direct.store.generations.live().params, 0
    users = np.frombuffer(b"".join(direct.rows(Side.USER).values()), np.float32).reshape(-1, params.width)
    weights = users[:, params.rating].copy()
    weights[:, -1] = 1
    for number in range(30):
        before = direct.row(Side.ITEM, "hit").versions
        direct.apply([rate(f"u{number + 985}", "hit", 1, LATER)], number)
        stored = direct.row(Side.ITEM, "hit")
        waited += int(stored.versions[0] == before[0])
        stars = params.scale * weights @ (stored.vectors[0, params.rating] - reference_item(direct, "hit")[1])
        assert np.abs(stars).max() < 0.05
    assert 0 < waited < 30

    direct.updater.flush()
    assert direct.row(Side.ITEM, "hit").counts[0] == 1_015


def test_an_empty_store_trains_itself_as_it_grows(settings):
    direct, events = Direct(settings), random_events(0, 600)
    direct.ingest(events[0])
    assert direct.store.generations.live().ratings == 1
    for start in range(1, len(events), 50):
        direct.ingest(*events[start : start + 50])
    assert direct.store.generations.live().ratings > direct.store.totals().ratings / 2
    direct.assert_sound(plain_merge(events))


def test_a_slow_worker_cannot_overwrite_a_newer_row(settings):
    direct = trained(settings, random_events(0, 200))
    slow = direct.row(Side.ITEM, "i1")
    direct.ingest(rate("new", "i1", 5, LATER))
    newer = direct.rows(Side.ITEM)
    direct.store.factors.save(direct.store.generations.live().id, Side.ITEM, slow)
    assert direct.rows(Side.ITEM) == newer


def test_a_row_behind_its_counts_still_replaces_an_older_one_of_another_generation(settings):
    direct = trained(settings, random_events(0, 200))
    factors, old = direct.store.factors, direct.store.generations.live()
    retrain(direct.store, direct.settings)
    direct.ingest(rate("new", "i1", 5, LATER))
    slow = direct.row(Side.ITEM, "i1")
    direct.ingest(rate("newer", "i1", 5, LATER))
    factors.save(old.id, Side.ITEM, slow)
    assert factors.read(old.id, Side.ITEM, slow.keys, old.params.width).versions == slow.versions
    assert factors.counts(Side.ITEM, slow.keys) == slow.counts + 1


def test_writes_go_on_between_chunks_and_become_visible_in_order(settings, monkeypatch):
    events = random_events(0, 900)
    direct = trained(settings, events[:300])
    monkeypatch.setattr("stream_lfm.update.updater._ENTRIES_PER_CHUNK", 200)
    updater, visible = direct.updater, []
    for start in range(0, 600, 20):
        updater.write(KeyedEvents([direct.batch(events[300 + start : 320 + start], start)]))
        updater.solve_some(behind=False)
        visible.append(direct.store.sources.visible().get("log", 0))
        assert visible[-1] == 20 * (updater.visible_writes - 1)
    assert visible == sorted(visible) and 2 < len(set(visible)) < 15
    updater.flush()
    assert direct.store.sources.visible() == {"log": 600}
    direct.assert_sound(plain_merge(events))


def test_a_forgotten_heavy_user_starts_again_as_a_light_one(settings, monkeypatch):
    direct = trained(settings, random_events(0, 600) + [rate("fan", f"i{item}", 5) for item in range(2_000)])
    monkeypatch.setattr("stream_lfm.update.updater._SPARE_AT_ONCE", 0)
    direct.apply([rate("fan", "i1", 5, 10)], 0)  # the row is cached, and waits
    direct.apply([forget("fan", 20), rate("fan", "i2", 1, LATER)], 1)
    assert direct.row(Side.USER, "fan").counts[0] == 1
    assert_solved(direct, Side.ITEM, "i2", reference_item(direct, "i2"))


def test_a_worker_solves_against_what_another_has_just_written(settings):
    first, second = trained(settings, random_events(0, 600)), Direct(settings)
    first.ingest(rate("u1", "i1", 5, LATER))
    second.ingest(*(rate("u1", f"i{item}", 1 + 4 * (item % 3 == 0), LATER) for item in range(2, 40)))
    first.ingest(rate("u2", "i1", 5, LATER))
    assert_solved(first, Side.ITEM, "i1", reference_item(first, "i1"))


def test_a_cache_too_small_for_one_item_gives_the_same_row(settings):
    direct = trained(settings, [rate(f"u{user}", "hit", 1 + user % 5) for user in range(3_000)], cache_mb=1)
    direct.ingest(rate("new", "hit", 5, LATER))
    assert_solved(direct, Side.ITEM, "hit", reference_item(direct, "hit"))


def test_an_item_cache_follows_changes_and_knows_when_it_has_fallen_behind(settings, monkeypatch):
    direct = trained(settings, random_events(0, 200))
    cache, feed = ItemFactorCache.load(direct.store), direct.store.feed
    direct.ingest(rate("u1", "novel", 5, LATER))
    assert cache.follow(feed.head()).items.tolist() == [key_of("novel")]
    assert cache.table.live[cache.index.find(np.array([key_of("novel")]))].all()

    monkeypatch.setattr("stream_lfm.store.feed._BYTE_LIMIT", 1)
    direct.ingest(rate("u1", "i1", 5, LATER))
    direct.ingest(rate("u1", "i2", 5, LATER))
    assert cache.follow(feed.head()) is None


@pytest.mark.parametrize("feedback", ["ratings", "implicit"])
def test_one_event_takes_few_round_trips(settings, monkeypatch, feedback):
    direct, trips, exchange = (
        trained(settings, random_events(0, 900), feedback=feedback),
        [],
        Servers._exchange,
    )
    monkeypatch.setattr("stream_lfm.update.updater._INSPECT_SECONDS", 3600)
    for _ in range(2):
        direct.ingest(rate("u1", "i1", 5, LATER))

    def counted(servers, calls):
        if (calls := list(calls)) and threading.current_thread() is threading.main_thread():
            trips.append(calls)
        return exchange(servers, calls)

    monkeypatch.setattr(Servers, "_exchange", counted)
    direct.ingest(rate("u1", "i1", 4, LATER))
    assert len(trips) == 4  # write, read, save, publish
    trips.clear()
    direct.ingest(rate("new", "i1", 4, LATER))
    assert len(trips) == 5  # and the row of a user who is not in the cache


def test_a_deleted_item_leaves_other_processes_at_once_however_heavy(settings, monkeypatch):
    events = random_events(0, 600) + [rate(f"u{user}", "hit", 5) for user in range(400)]
    direct = trained(settings, events)
    monkeypatch.setattr("stream_lfm.update.updater._SPARE_AT_ONCE", 0)
    cache, hit = ItemFactorCache.load(direct.store), np.array([key_of("hit")])
    direct.apply([rate("u1", "i1", 5, LATER), delete_item("hit", LATER)], 0)
    assert cache.follow(direct.store.feed.head()).listings.tolist() == hit.tolist()
    assert not cache.table.live[cache.numbers(hit)].any()
    assert_solved(direct, Side.ITEM, "i1", reference_item(direct, "i1"))
    direct.updater.flush()
    direct.assert_sound(plain_merge([*events, rate("u1", "i1", 5, LATER), delete_item("hit", LATER)]))


@pytest.mark.parametrize("feedback", ["ratings", "implicit"])
def test_a_merge_solves_the_account_and_an_impression_solves_nothing(settings, feedback):
    events = random_events(0, 300)
    events = [event | {"timestamp": event["timestamp"] + at / 64} for at, event in enumerate(events)]
    direct = trained(settings, events, feedback=feedback)
    before = direct.rows(Side.USER), direct.rows(Side.ITEM)
    direct.ingest({"op": "impression", "user": "u1", "items": ["i1", "never rated"]})
    assert (direct.rows(Side.USER), direct.rows(Side.ITEM)) == before

    cache = ItemFactorCache.load(direct.store)
    direct.ingest(merge := merge_users("u1", "u2", LATER))
    assert_solved(direct, Side.USER, "u2", reference_user(direct, cache, "u2"))
    assert key_of("u1") not in direct.rows(Side.USER)
    direct.assert_sound(plain_merge([*events, merge], feedback == "implicit"))
