import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
import redis

from stream_lfm import Event, Recommender
from stream_lfm.errors import UnavailableError
from stream_lfm.local.redis_server import RedisServer
from stream_lfm.lookup import filters, serving_model
from stream_lfm.store import feed
from stream_lfm.store.item_cache import ItemFactorCache
from tests.support.cinema import FILMS, LATER, VIEWERS, cinema, genre_of, ids, outline, rate
from tests.support.waiting import wait_until

FAN = "crime-fan-0"
both_modes = pytest.mark.parametrize("background", [False, True])


def ask_everything(lfm, user=FAN, item="crime-1"):
    return [
        lfm.recommend(user, reasons=2),
        lfm.recommend(user, window="1d"),
        lfm.recommend(context=[item], order="predicted_rating", tags="crime", deny=item),
        *lfm.recommend_many([user]),
        lfm.mutual("1h"),
        lfm.predict_many(user, item),
        lfm.explain(user, item),
        lfm.similar(item),
        lfm.similar_users(user),
        lfm.trending(pin=item, boost={"tags=crime": 2}, diversity=0.5),
        lfm.again(user),
        lfm.audience(item),
        lfm.history(user),
        lfm.search_items(item),
    ]


@pytest.fixture
def own_redis(tmp_path):
    with RedisServer(tmp_path / "redis", ["appendonly no"]) as server:
        yield server


@pytest.fixture
def held_loads(monkeypatch):
    """While the event is clear, a follower thread cannot finish loading."""
    free, load = threading.Event(), ItemFactorCache.load

    def slow_load(store, **options):
        if threading.current_thread().name == "lookup-follower":
            assert free.wait(60)
        return load(store, **options)

    monkeypatch.setattr(serving_model, "QUICK_RELOAD", 0)
    monkeypatch.setattr(ItemFactorCache, "load", slow_load)
    return free


def test_connecting_and_looking_up_never_write(settings, own_redis):
    settings, client = replace(settings, redis_url=own_redis.url), redis.Redis.from_url(own_redis.url)
    with Recommender(settings) as lfm:
        assert {answer.generation for answer in ask_everything(lfm)} == {None}
        assert (lfm.recommend(FAN), lfm.predict(FAN, "a"), lfm.status().ratings) == ([], 0, 0)
        assert lfm.ingest([]) == 0
    assert client.dbsize() == 0
    with Recommender(settings) as lfm:
        lfm.ingest(cinema())
    writes = client.info()["rdb_changes_since_last_save"]
    with Recommender(settings, background=True) as lfm:
        assert {answer.generation for answer in ask_everything(lfm) + ask_everything(lfm, "x", "y")} == {1}
    assert client.info()["rdb_changes_since_last_save"] == writes


@both_modes
def test_a_namespace_of_another_shape_is_noticed_when_it_appears(settings, background):
    with Recommender(settings, background=background) as reader:
        assert "no model" in reader.recommend(FAN).note
        with Recommender(replace(settings, shards=3, feedback="implicit")) as writer:
            writer.set_item("crime-1", title="First")
            assert ids(reader.search_items("first")) == ["crime-1"]
            writer.ingest(cinema())
            assert outline(ask_everything(reader)) == outline(ask_everything(writer))
            assert reader.recommend(FAN).source == "personal"


@both_modes
def test_another_process_sees_each_write_at_once(lfm, settings, background):
    with Recommender(settings, background=background) as reader:
        for second, film in enumerate(FILMS[40:46]):
            lfm.ingest([rate("newcomer", film, 5, LATER + second), rate(FAN, f"new-{second}")])
            listed = ids(reader.recommend("newcomer", 100))
            assert (genre_of(listed[0]), film in listed, f"new-{second}" in listed) == ("space", False, True)
            lfm.set_item(listed[0], title="Renamed")
            assert reader.recommend("newcomer", allow=listed[0])[0].title == "Renamed"
        assert lfm.retrain().number == reader.recommend(FAN).generation
        assert lfm.rollback().number == reader.recommend(FAN).generation


def test_a_reader_that_slept_through_generations_and_the_feed_catches_up(lfm, settings, monkeypatch):
    monkeypatch.setattr(feed, "_BYTE_LIMIT", 1)
    with Recommender(settings) as reader:
        for retrains in (0, 3):
            gone = reader.recommend(FAN)[0].item
            lfm.set_item(gone, available=False)
            for number in range(3):
                lfm.ingest([rate(VIEWERS[number], f"new-{retrains}")])
            for _ in range(retrains):
                lfm.retrain()
            with Recommender(settings) as fresh:
                assert ids(reader.recommend(FAN, 100)) == ids(fresh.recommend(FAN, 100))
            assert {gone, f"new-{retrains}"} & {*ids(reader.trending(100))} == {f"new-{retrains}"}


@pytest.mark.parametrize("feed_bytes", [1, 1 << 20])
def test_a_server_answers_while_a_generation_loads(lfm, settings, held_loads, monkeypatch, feed_bytes):
    monkeypatch.setattr(feed, "_BYTE_LIMIT", feed_bytes)
    with Recommender(settings, background=True) as server:
        try:
            before = server.recommend(FAN)
            new = lfm.retrain().number
            assert server.recommend(FAN) == before
            lfm.set_item(before[0].item, available=False)
            lfm.ingest([rate(FAN, before[1].item)])
            during = server.recommend(FAN)
            assert (during.generation, len(during)) == (before.generation, 10)
            assert not {*ids(before[:2])} & {*ids(during)}
        finally:
            held_loads.set()
        wait_until(lambda: server.recommend(FAN).generation == new)
        assert ids(server.recommend(FAN)) == ids(lfm.recommend(FAN))
        assert server.retrain().number == server.recommend(FAN).generation


@both_modes
def test_threads_get_whole_answers_during_writes_and_retrains(lfm, settings, monkeypatch, background):
    monkeypatch.setattr(serving_model, "QUICK_RELOAD", 0)
    stop = threading.Event()

    def ask(reader):
        generations = set()
        while not stop.is_set():
            generations |= {answer.generation for answer in ask_everything(reader)}
            why = reader.explain(FAN, "crime-1", 100)
            assert sum(one.contribution for one in why.reasons) + why.trending == pytest.approx(
                why.score, abs=1e-4
            )
            assert genre_of(reader.recommend(FAN, tags=["crime", "space"])[0].item) == "crime"
        return generations

    with Recommender(settings, background=background) as reader, ThreadPoolExecutor(3) as pool:
        askers = [pool.submit(ask, reader) for _ in range(3)]
        try:
            for factors in (8, 40, 16):
                for batch in range(5):
                    reader.ingest(rate(VIEWERS[n + 1], f"new-{factors}-{batch}-{n}", 3) for n in range(30))
                    reader.ingest([Event(op="set_item", item=f"new-{factors}-{batch}-0", available=False)])
                with Recommender(replace(settings, factors=factors)) as trainer:
                    trainer.retrain()
        finally:
            stop.set()
        assert len(set().union(*(asker.result() for asker in askers))) > 1


@both_modes
def test_recovers_from_a_redis_that_comes_back_older_or_empty(settings, own_redis, background):
    with Recommender(replace(settings, redis_url=own_redis.url), background=background) as lfm:
        lfm.ingest(cinema())
        saved = lfm.recommend(FAN)
        redis.Redis.from_url(own_redis.url).save()
        lfm.ingest([rate(FAN, "lost")])
        lfm.set_item(saved[0].item, available=False)
        assert "lost" in ids(lfm.trending(100))

        own_redis.kill()
        with pytest.raises(UnavailableError):
            lfm.recommend(FAN)
        own_redis.start()
        assert outline(lfm.recommend(FAN)) == outline(saved)

        redis.Redis.from_url(own_redis.url).flushall()
        assert (lfm.recommend(FAN).generation, lfm.search_items("story")) == (None, [])
        lfm.ingest([rate("a", "x"), rate("b", "y")])
        assert ids(lfm.recommend("a")) == ["y"]


def test_a_slow_lookup_holds_up_no_other(lfm, monkeypatch):
    """One is stopped in a read from Redis, and then in a scan, while another follows a write."""
    for place, name in [(feed.Feed, "since"), (filters, "top_n")]:
        reached, free, original = threading.Event(), threading.Event(), getattr(place, name)

        def held(*arguments, events=(reached, free), original=original, **options):
            if threading.current_thread().name.startswith("slow"):
                events[0].set()
                assert events[1].wait(60)
            return original(*arguments, **options)

        monkeypatch.setattr(place, name, held)
        lfm.trending()
        lfm.ingest([rate("u", f"before-{name}")])
        with ThreadPoolExecutor(1, "slow") as pool:
            slow = pool.submit(lfm.trending, 1000)
            assert reached.wait(60)
            lfm.ingest(rate("u", f"{name}-{number}") for number in range(200))
            assert f"{name}-0" in ids(lfm.trending(1000))
            free.set()
            assert f"before-{name}" in ids(slow.result())


def test_items_that_have_left_the_store_leave_memory(lfm, monkeypatch):
    monkeypatch.setattr(serving_model, "QUICK_RELOAD", 0)
    lfm.ingest(rate("flood", f"junk-{number}") for number in range(100))
    assert len(lfm.trending(1000)) == len(FILMS) + 100
    lfm.forget_user("flood")
    assert len(lfm._reloader.model().keys) == len(FILMS)


def test_round_trips_of_a_lookup(lfm, settings, monkeypatch):
    with Recommender(settings) as reader:
        reader.recommend(FAN)
        trips, run = [], reader.store.servers.run
        monkeypatch.setattr(reader.store.servers, "run", lambda calls: trips.append(1) or run(calls))
        reader.recommend(FAN, where="year>0", reasons=2)
        assert len(trips) == 1
        lfm.ingest([rate(FAN, "crime-1")])
        reader.recommend(FAN)
        assert len(trips) == 1 + 3
