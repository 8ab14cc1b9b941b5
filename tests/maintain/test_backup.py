from dataclasses import replace

import pytest

from stream_lfm.errors import InputError, StreamLfmError
from stream_lfm.local.redis_server import RedisServer
from stream_lfm.maintain.backup import backup
from stream_lfm.maintain.contents import stored_events
from stream_lfm.maintain.restore import restore
from stream_lfm.store.event_writer import EventWriter
from stream_lfm.store.snapshot import Snapshot
from stream_lfm.store.store import Store
from tests.faults.redis_setups import ask
from tests.support.direct import START, Direct, delete, delete_item, forget, merge_users, random_events, rate
from tests.support.plain_merge import plain_merge
from tests.support.servers import started


def elsewhere(settings, **changes):
    return replace(settings, namespace=settings.namespace + "-2", **changes)


def backup_while_flowing(direct, events, start, path, monkeypatch):
    """Back up, with more of the log applied after each shard's snapshot begins."""
    users, position = Snapshot.users, start

    def interrupted(view):
        nonlocal position
        direct.apply(events[position : position + 40], position)
        position += 40
        return users(view)

    with monkeypatch.context() as patch:
        patch.setattr(Snapshot, "users", interrupted)
        backup(direct.store, path)


@pytest.mark.parametrize("shards", [1, 3, 8])
def test_a_restore_carries_on_from_a_backup_taken_while_events_flow(settings, tmp_path, monkeypatch, shards):
    events = [
        event | {"event_id": str(number)} if number % 3 else event
        for number, event in enumerate(random_events(0, 900))
    ]
    events[450] = forget("u3", 10_000)
    for number in range(8):  # before, during and after the backup
        events[255 + 35 * number] = merge_users(f"u{10 + number}", f"u{20 + number}", 500)
    events[350] = delete_item("i1", 10_000)
    direct = Direct(settings, feedback="implicit")
    direct.apply(events[:300], 0)
    backup_while_flowing(direct, events, 300, tmp_path / "backup", monkeypatch)

    restore(elsewhere(settings, shards=shards), tmp_path / "backup")
    # Once more, before the restore offsets of the first restore are passed.
    backup(Direct(elsewhere(settings)).store, tmp_path / "backup")
    restore(twice := elsewhere(elsewhere(settings), shards=5), tmp_path / "backup")

    for restored in (Direct(elsewhere(settings)), Direct(twice)):
        assert restored.store.sources.progress() == {"log": (300, 300)}
        restored.apply(events[300:], 300)
        restored.updater.flush()
        restored.assert_sound(plain_merge(events, implicit=True))


def test_deletions_catalogue_ids_notes_and_model_settings_survive(settings, tmp_path, run_cli):
    direct = Direct(settings, factors=5)
    once = rate("u", "c", 2, event_id="e")
    listing = {
        "op": "set_item",
        "item": "a",
        "title": "Heat",
        "tags": ["Crime"],
        "available": False,
        "timestamp": START,
    }
    direct.ingest(rate("u", "a", 0.1), delete("u", "b", 5), forget("gone", 5), listing, once)
    direct.store.sources.note("topic", "id")
    assert run_cli.json("backup", "saved", settings=settings)["ratings"] == 2
    assert (tmp_path / "saved").stat().st_mode & 0o077 == 0
    run_cli("restore", "saved", settings=elsewhere(settings))

    restored = Direct(elsewhere(settings))
    restored.ingest(
        rate("u", "b", 1),
        rate("gone", "a", 1),
        once | {"rating": 5},
        listing | {"title": "Old", "timestamp": 1e9},
    )
    restored.assert_sound(direct.ratings())
    assert restored.store.catalog.read() == direct.store.catalog.read()
    assert restored.store.sources.notes() == {"topic": "id"}
    assert restored.store.generations.live().params.factors == 5


def test_an_interrupted_restore_keeps_others_out_and_resumes(settings, tmp_path, monkeypatch):
    direct, events = Direct(settings, feedback="implicit"), random_events(0, 300)
    direct.ingest(*events)
    backup(direct.store, tmp_path / "backup")
    write, allowed = EventWriter.write, iter(range(2))
    with monkeypatch.context() as patch, pytest.raises(StopIteration):
        patch.setattr(
            EventWriter, "write", lambda *call, **options: (write(*call, **options), next(allowed))[0]
        )
        patch.setattr("stream_lfm.maintain.bulk_load._EVENTS_PER_WRITE", 1)
        restore(elsewhere(settings), tmp_path / "backup")
    with pytest.raises(StreamLfmError, match="unfinished restore"):
        Store.open(elsewhere(settings))
    restore(elsewhere(settings), tmp_path / "backup")
    Direct(elsewhere(settings)).assert_sound(plain_merge(events, implicit=True))


def test_a_namespace_in_use_and_a_damaged_file_are_refused(settings, tmp_path):
    direct, path = Direct(settings), tmp_path / "backup"
    direct.ingest(*random_events(0, 300))
    backup(direct.store, path)
    with pytest.raises(StreamLfmError, match="not empty"):
        restore(settings, path)

    whole = path.read_bytes()
    for damaged in (whole[: len(whole) // 2], whole[:200] + bytes(300) + whole[500:], b"user,item\n"):
        path.write_bytes(damaged)
        with pytest.raises(InputError, match="not a whole stream-lfm backup"):
            restore(elsewhere(settings), path)
    assert not Store.open(elsewhere(settings), create=False).exists


def test_a_restore_that_is_killed_while_training_resumes(settings, tmp_path):
    direct, events = Direct(settings, feedback="implicit"), random_events(0, 300)
    direct.apply(events, 0)
    backup(direct.store, tmp_path / "backup")

    def interrupt(_):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        restore(elsewhere(settings), tmp_path / "backup", interrupt)
    restore(elsewhere(settings), tmp_path / "backup")
    restored = Direct(elsewhere(settings))
    restored.assert_sound(plain_merge(events, implicit=True))
    assert restored.store.generations.live()
    assert restored.store.sources.visible() == {"log": 300}


def test_a_backup_replaces_only_an_earlier_one(settings, tmp_path, run_cli):
    ratings = "user,item,rating\nann,heat,4\n"
    (tmp_path / "ratings.csv").write_text(ratings)
    run_cli("load", "ratings.csv", settings=settings)
    run_cli("export", "ratings.parquet", settings=settings)
    for name in ("ratings.csv", "ratings.parquet"):
        before = (tmp_path / name).read_bytes()
        assert "is not a backup" in run_cli("backup", name, settings=settings, code=1).stderr
        assert (tmp_path / name).read_bytes() == before
    (tmp_path / "saved").touch()
    for _ in range(2):
        assert run_cli.json("backup", "saved", settings=settings)["ratings"] == 1


def test_another_stores_backup_is_never_replaced(settings, tmp_path):
    real, other, path = Direct(settings), Direct(elsewhere(settings)), tmp_path / "backup"
    for direct in (real, other):
        direct.ingest(rate("ann", "heat", 4))
    backup(real.store, path)
    before = path.read_bytes()
    with pytest.raises(StreamLfmError, match="backup of another store"):
        backup(other.store, path)
    assert path.read_bytes() == before


def single_events(store):
    return sorted(
        (batch.user_ids[user], batch.item_ids[item], at, [*batch.type_names, ""][kind], value)
        for batch in stored_events(store)
        for user, item, at, kind, value in zip(
            batch.user, batch.item, batch.time, batch.type, batch.value, strict=True
        )
    )


def test_types_attributes_merges_and_deleted_items_survive(settings, tmp_path):
    types = {"view": "1", "purchase": "5*quantity"}
    direct = Direct(settings, feedback="implicit", event_types=types, retention=1e9, half_life=1e8)
    attributes = {"price": 9.5, "brand": "acme", "region": ["de", "at"]}
    direct.ingest(
        rate("visitor", "a", 1, type="view"),
        rate("ann", "a", 3, 1, type="purchase"),
        rate("ann", "b", 2, 2),
        rate("ann", "gone", 1, 3, type="view"),
        {"op": "set_item", "item": "a", "attributes": attributes},
        merge_users("visitor", "ann", 5),
        delete_item("gone", 6),
    )
    backup(direct.store, tmp_path / "backup")
    restore(elsewhere(settings, shards=3), tmp_path / "backup")

    restored = Direct(elsewhere(settings))
    assert restored.store.id != direct.store.id
    assert restored.store.stored_settings() == direct.store.stored_settings()
    assert restored.store.generations.live().settings == {"half_life": 1e8}
    assert restored.store.catalog.read() == direct.store.catalog.read()
    for one in (direct, restored):
        one.ingest(rate("visitor", "b", 1, 4, type="view"), rate("bob", "gone", 1, 4))
        one.assert_sound({("ann", "a"): (16, START + 1), ("ann", "b"): (3, START + 4)})
    assert single_events(restored.store) == single_events(direct.store)

    reweighted = replace(settings, namespace=settings.namespace + "-3")
    restore(replace(reweighted, event_types=types | {"view": "2"}), tmp_path / "backup")
    assert Direct(reweighted).ratings()["ann", "a"][0] == 17


def test_a_restore_waits_for_workers_to_stop(settings, tmp_path):
    backup(Direct(settings).store, tmp_path / "backup")
    with Direct(elsewhere(settings)).store.leases.worker(), pytest.raises(StreamLfmError, match="stop it"):
        restore(elsewhere(settings), tmp_path / "backup")


def test_a_full_redis_that_evicts_expiring_keys_can_be_backed_up(settings, tmp_path):
    with started(RedisServer(tmp_path / "redis", ["maxmemory-policy volatile-lru"])) as server:
        direct, events = Direct(settings, redis_url=server.url), random_events(0, 300)
        direct.ingest(*events)
        ask(server, "CONFIG", "SET", "maxmemory", 100_000)
        assert backup(direct.store, tmp_path / "backup").ratings == len(plain_merge(events))
        assert not ask(server, "KEYS", "*:backup")


def test_what_a_killed_backup_leaves_goes_with_the_next_event(settings):
    direct = Direct(settings, shards=1)
    script = direct.store.layout.control.script("backup", ["backup", "positions"], "begin", "killed", -1)
    direct.store.servers.one(script)
    direct.ingest(rate("ann", "heat", 4))
    assert not [key for key in direct.dump() if key.endswith(b":backup")]


def test_the_position_that_a_killed_restore_left_hides_no_event_of_a_later_one(
    settings, tmp_path, monkeypatch
):
    direct, events = Direct(settings), random_events(0, 100)
    direct.ingest(*events)
    monkeypatch.setattr("stream_lfm.store.sources.Sources.drop", lambda *_: None)
    for name in ("first", "second"):
        backup(direct.store, tmp_path / name)
        restore(settings := elsewhere(settings), tmp_path / name)
        direct = Direct(settings)
        direct.assert_sound(plain_merge(events))
