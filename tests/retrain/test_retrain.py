import threading
import time
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from stream_lfm.errors import RetrainRefusedError, StoreFullError, StreamLfmError, UsageError
from stream_lfm.retrain import schedule
from stream_lfm.retrain.local import train_locally
from stream_lfm.retrain.run import retrain, rollback
from stream_lfm.retrain.schedule import Schedule
from stream_lfm.store import dirty_flags
from stream_lfm.store.generations import Generations, LeaseLostError
from stream_lfm.store.layout import Side, key_of
from stream_lfm.store.pairs import PairEditor
from tests.support.direct import Direct, delete, forget, random_events, rate
from tests.support.plain_merge import plain_merge
from tests.support.waiting import wait_until

EVENTS = random_events(0, 3_000, users=100, items=120)
LATER = random_events(1, 3_000, users=100, items=120, start=10_000)


@pytest.fixture
def direct(settings):
    direct = Direct(settings, auto_retrain=False)
    direct.ingest(*EVENTS)
    return direct


def then(action):
    """An engine that trains, then lets something happen before the switch."""

    def engine(job):
        built = train_locally(job)
        action(job, built)
        return built

    return engine


def spoil(job, built, change):
    for rows in job.store.factors.scan(job.generation, Side.ITEM, built.params.width):
        job.store.factors.save(job.generation, Side.ITEM, rows._replace(vectors=change(rows.vectors.copy())))


def stored_generations(direct):
    return {key.split(b":")[4].decode() for key in direct.dump() if b":factors:" in key}


def test_events_during_training_are_solved_in_the_new_generation(direct):
    meanwhile = [*LATER, rate("new", "novel", 5, 20_000), forget("u1", 20_000)]
    made = retrain(direct.store, direct.settings, engine=then(lambda *_: direct.ingest(*meanwhile)))
    assert direct.store.generations.pointers().live == made.id
    assert direct.row(Side.ITEM, "novel").counts[0] == 1
    assert direct.row(Side.USER, "u1").versions[0] == 0
    direct.assert_sound(plain_merge(EVENTS + meanwhile))


def test_events_just_before_the_switch_are_solved_though_training_saw_no_change(direct, monkeypatch):
    late, switch = [rate("u1", "i1", 5, 20_000), rate("new", "i2", 1, 20_000)], Generations.switch

    def switch_after_events(generations, token, record=None, **pointers):
        if "live" in pointers:
            direct.ingest(*late)
        return switch(generations, token, record, **pointers)

    monkeypatch.setattr(Generations, "switch", switch_after_events)
    retrain(direct.store, direct.settings)
    direct.assert_sound(plain_merge(EVENTS + late))


def test_a_clearly_worse_generation_is_refused_unless_forced(direct):
    live = direct.store.generations.pointers().live

    def backwards(vectors):
        vectors[:, :-16] = np.random.default_rng(0).normal(size=vectors[:, :-16].shape)
        return vectors

    def worsen(events):
        return then(lambda job, built: (spoil(job, built, backwards), direct.ingest(*events)))

    with pytest.raises(RetrainRefusedError):
        retrain(direct.store, direct.settings, engine=worsen(LATER))
    assert direct.store.generations.pointers().live == live
    assert direct.store.generations.recent()[0].refused
    assert stored_generations(direct) == {live}
    direct.assert_sound(plain_merge(EVENTS + LATER))

    again = random_events(2, 3_000, users=100, items=120, start=20_000)
    assert retrain(direct.store, direct.settings, engine=worsen(again), force=True).id != live


def test_a_non_finite_generation_is_refused_even_if_forced(direct):
    engine = then(lambda job, built: spoil(job, built, lambda vectors: vectors * np.nan))
    with pytest.raises(RetrainRefusedError, match="not finite"):
        retrain(direct.store, direct.settings, engine=engine, force=True)
    direct.assert_sound(plain_merge(EVENTS))


def test_what_a_killed_retrain_wrote_is_collected(direct, monkeypatch):
    def die(*_):
        patch.setattr(direct.store.generations, "collect", lambda _: None)
        raise SystemExit

    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        retrain(direct.store, direct.settings, engine=then(die))
    assert len(stored_generations(direct)) == 2
    direct.assert_sound(plain_merge(EVENTS))
    kept = {retrain(direct.store, direct.settings).id for _ in range(2)}
    assert stored_generations(direct) == kept


def test_a_retrain_that_lost_its_lease_cannot_switch(direct):
    store, winner = direct.store, []

    def overtake(*_):
        store.servers.one(store.layout.control.call("HSET", "control", "lease", "expired", "lease_expiry", 0))
        winner.append(retrain(store, direct.settings))

    with pytest.raises(StreamLfmError):
        retrain(store, direct.settings, engine=then(overtake))
    assert store.generations.pointers().live == winner[0].id
    with pytest.raises(LeaseLostError):
        store.generations.collect("a replaced token")
    direct.assert_sound(plain_merge(EVENTS))


def test_rollback_keeps_later_ratings_across_a_change_of_factors(direct):
    with pytest.raises(StreamLfmError, match="no previous generation"):
        rollback(direct.store)
    retrain(direct.store, replace(direct.settings, factors=8))
    assert retrain(direct.store, direct.settings).params.factors == 8
    assert retrain(direct.store, replace(direct.settings, factors=50)).params.factors == 50
    direct.ingest(*LATER)
    assert rollback(direct.store).params.factors == 8
    direct.assert_sound(plain_merge(EVENTS + LATER))


def test_a_generation_that_a_shard_lost_is_trained_again(direct):
    store, live = direct.store, direct.store.generations.pointers().live
    keys = ["generations", f"factors:{live}:user", f"factors:{live}:item"]
    store.servers.one(store.layout.shards[3].script("drop_generation", keys, live))
    direct.updater.recover()
    assert store.generations.pointers().live != live
    direct.assert_sound(plain_merge(EVENTS))


def test_two_schedules_retrain_once_per_change_and_never_when_idle(direct):
    stop, generations = threading.Event(), direct.store.generations
    threads = [threading.Thread(target=Schedule(direct.settings, 0.02).run, args=[stop]) for _ in range(2)]
    for thread in threads:
        thread.start()
    try:
        for number in (2, 3):
            stop.wait(0.3)
            assert generations.live().number == number - 1
            direct.ingest(rate("u1", "i1", number, 10_000))
            wait_until(lambda number=number: generations.live().number == number)
    finally:
        stop.set()
        for thread in threads:
            thread.join()
    assert [generation.trigger for generation in generations.recent()] == ["schedule", "schedule", "growth"]


def no_room(*_):
    raise StoreFullError("Redis is full")


def test_events_go_on_when_an_automatic_retrain_has_no_room(settings, monkeypatch):
    direct, tries = Direct(settings), []
    direct.ingest(*EVENTS[:100])
    monkeypatch.setattr(schedule, "build_and_switch", lambda *_: no_room(tries.append(1)))
    direct.ingest(*EVENTS[100:1000])
    direct.ingest(*EVENTS[1000:])
    assert len(tries) == 1
    direct.assert_sound(plain_merge(EVENTS))


def test_a_schedule_that_has_no_room_waits_its_interval(direct, monkeypatch):
    direct.ingest(*LATER)
    monkeypatch.setattr(Schedule, "_is_due", lambda *_: True)
    turns, tries = iter(range(5, -1, -1)), []
    stop = SimpleNamespace(is_set=lambda: not next(turns), wait=lambda _: None)
    Schedule(direct.settings, 3600, engine=lambda _: no_room(tries.append(1))).run(stop)
    assert len(tries) == 1


def test_an_erasure_under_way_leaves_nothing_in_the_new_generation(direct, monkeypatch):
    """The items have lost the user and carry their final versions, but the user's own history is there."""
    purge = PairEditor.purge

    def half_erased(job):
        with monkeypatch.context() as patch, pytest.raises(StoreFullError):
            patch.setattr(PairEditor, "purge", lambda *arguments: no_room(purge(*arguments)))
            direct.ingest(forget("u1", 20_000))
        built = train_locally(job)
        assert key_of("u1") not in built.users.keys
        return built

    retrain(direct.store, direct.settings, engine=half_erased)
    direct.assert_sound(plain_merge([*EVENTS, forget("u1", 20_000)]))


@pytest.mark.parametrize("feedback", ["ratings", "implicit"])
@pytest.mark.parametrize(
    "events",
    [
        [rate("u", "a", 3)],
        [delete("u", "a", 1)],
        [rate("u", "a", 3), rate("v", "b", 1), delete("u", "a", 1), delete("v", "b", 1)],
        [rate("u", "a", 2), rate("u", "a", -2, at=1), rate("v", "a", 0)],
    ],
    ids=["one rating", "one delete", "all deleted", "totals of zero"],
)
def test_next_to_no_data_trains_and_learns_on(settings, feedback, events):
    direct = Direct(settings, feedback=feedback)
    for event in events:
        direct.ingest(event)
    retrain(direct.store, direct.settings)
    direct.assert_sound(plain_merge(events, feedback == "implicit"))
    direct.ingest(*EVENTS[:300])
    direct.assert_sound(plain_merge(events + EVENTS[:300], feedback == "implicit"))


def test_a_schedule_that_starts_first_leaves_the_kind_of_feedback_to_the_writer(settings):
    scheduled, stop = Schedule(settings, 0.05), threading.Event()
    thread = threading.Thread(target=scheduled.run, args=[stop])
    thread.start()
    try:
        wait_until(scheduled.ready.is_set)
        direct = Direct(settings, feedback="implicit", shards=3)
        direct.write_and_die(EVENTS[:100])
        assert wait_until(direct.store.generations.live).params.feedback == "implicit"
    finally:
        stop.set()
        thread.join()


def test_arrays_come_and_go_with_their_generation(direct):
    generations = direct.store.generations
    arrays = {"large": np.arange(700_000).reshape(-1, 7), "empty": np.zeros((0, 3), np.float32)}
    made = retrain(
        direct.store,
        direct.settings,
        engine=then(lambda job, _: generations.save_arrays(job.generation, arrays)),
    )
    retrain(direct.store, direct.settings)
    loaded = generations.load_arrays(rollback(direct.store).id)
    for name, array in arrays.items():
        np.testing.assert_array_equal(loaded[name], array, strict=True)
    assert list(generations.load_arrays(made.id, ["empty", "absent"])) == ["empty"]

    direct.store.servers.one(direct.store.layout.shards[2].call("DEL", f"arrays:{made.id}"))
    assert "large" not in generations.load_arrays(made.id)
    for _ in range(2):
        retrain(direct.store, direct.settings)
    generations.save_arrays(made.id, arrays)  # as a retrain that was paused for long would
    assert not [key for key in direct.dump() if made.id.encode() in key]


def test_model_settings_are_kept_until_they_are_unset(direct):
    store, given = direct.store, {"trending_weight": 0.0, "iterations": 3, "half_life": 86400.0}
    retrain(store, replace(direct.settings, **given))
    direct.ingest(*LATER)
    Schedule(direct.settings, 0)._retrain_if_due()
    assert (store.generations.live().trigger, store.generations.live().settings) == ("schedule", given)

    made = retrain(store, replace(direct.settings, iterations=4), unset=["half_life"])
    assert (made.settings, made.params.half_life) == ({"trending_weight": 0.0, "iterations": 4}, None)
    assert rollback(store).settings == retrain(store, direct.settings).settings == given
    for name, cause in {"halflife": "the model's settings are", "iterations": "also sets it"}.items():
        with pytest.raises(UsageError, match=cause):
            retrain(store, replace(direct.settings, iterations=4), unset=[name])


@pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")
@pytest.mark.parametrize("failure", [SystemExit, MemoryError], ids=["killed", "refused memory"])
def test_an_automatic_retrain_that_is_too_large_is_not_tried_by_every_restart(direct, monkeypatch, failure):
    tries, now = [], time.time()

    def too_large(*_):
        tries.append(1)
        raise failure

    def restart_worker():
        updater = Direct(direct.settings, auto_retrain=True).updater
        updater.idle()
        updater.flush()

    direct.ingest(*random_events(1, 8_000, users=300, items=120, start=10_000))
    with monkeypatch.context() as patch:
        patch.setattr(schedule, "_INLINE_RATINGS", 0)
        patch.setattr(schedule, "build_and_switch", too_large)
        for days, expected in [(0, 1), (0, 1), (1, 2), (1, 2), (2, 3), (999, 3)]:
            patch.setattr(schedule, "time", SimpleNamespace(time=lambda days=days: now + days * 86400))
            restart_worker()
            assert len(tries) == expected
    retrain(direct.store, direct.settings)
    assert direct.store.generations.pointers()[-2:] == (0, 0)


def test_changed_event_weights_make_a_schedule_retrain_without_new_events(settings):
    direct = Direct(settings, feedback="implicit", event_types={"view": "1", "purchase": "2"})
    direct.ingest(*(event | {"type": ["view", "purchase"][at % 2]} for at, event in enumerate(EVENTS)))
    before, scheduled = direct.store.generations.live(), Schedule(settings, 0)
    scheduled._retrain_if_due()
    assert direct.store.generations.live().id == before.id

    Direct(settings, event_types={"view": "1", "purchase": "9"})
    for _ in range(2):
        scheduled._retrain_if_due()
    after = direct.store.generations.live()
    assert after.number == before.number + 1
    assert after.params.mean > before.params.mean


def test_what_retention_deletes_is_solved_even_if_the_retrain_fails(direct, monkeypatch):
    direct.ingest(*LATER)
    kept = Direct(direct.settings, retention=5_000)
    with pytest.raises(StoreFullError):
        retrain(kept.store, kept.settings, engine=no_room)
    monkeypatch.setattr(dirty_flags, "EXPIRY_SECONDS", -2)
    direct.updater.recover()
    direct.assert_sound(plain_merge(LATER))


def test_what_retention_deletes_is_solved_at_once_if_the_retrain_is_refused(direct):
    direct.ingest(*LATER)
    kept = Direct(direct.settings, retention=5_000)
    engine = then(lambda job, built: spoil(job, built, lambda vectors: vectors * np.nan))
    with pytest.raises(RetrainRefusedError):
        retrain(kept.store, kept.settings, engine=engine)
    direct.assert_sound(plain_merge(LATER))
    assert not direct.store.dirty_flags.read().renewed
