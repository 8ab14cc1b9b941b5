import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace

import pytest
import redis

from stream_lfm import Recommender
from stream_lfm.local.redis_server import RedisServer
from stream_lfm.store.keyed_events import KeyedEvents
from tests.support.direct import Direct, random_events
from tests.support.plain_merge import plain_merge

EVENTS = random_events(0, 4_000, users=3_000, items=3_000)


@pytest.fixture
def direct(settings, tmp_path):
    with RedisServer(tmp_path / "redis", ["appendonly no"]) as server:
        yield Direct(replace(settings, redis_url=server.url), feedback="implicit", auto_retrain=False)


@contextmanager
def lookups(direct):
    stop, started = threading.Event(), threading.Event()

    def look_up():
        with Recommender(replace(direct.settings, namespace="another")) as lfm:
            while not stop.is_set():
                lfm.recommend("u1")
                started.set()

    with ThreadPoolExecutor(1) as pool:
        pool.submit(look_up)
        try:
            assert started.wait(60)
            yield
        finally:
            stop.set()


def scripts_of(direct, events, monkeypatch):
    """How many apply scripts a write sends, and the most that it sends in one round trip."""
    sizes, exchange = [], direct.store.servers._exchange

    def counted(calls):
        calls = list(calls)
        sizes.append(sum(command[0] == "EVALSHA" for _, command in calls))
        return exchange(calls)

    with monkeypatch.context() as patch:
        patch.setattr(direct.store.servers, "_exchange", counted)
        direct.store.event_writer.write(events, "")
    return sum(sizes), max(sizes)


def test_scripts_are_short_and_take_turns_only_beside_lookups(direct, monkeypatch):
    assert scripts_of(direct, KeyedEvents([direct.batch(EVENTS, 0)]), monkeypatch) == (4, 4)
    monkeypatch.setattr("stream_lfm.store.traffic._PROBE_SECONDS", 1)
    later = Direct(direct.settings)
    with lookups(direct):
        count, at_once = scripts_of(later, KeyedEvents([direct.batch(EVENTS, 4_000)]), monkeypatch)
    assert count >= 8 and at_once == 1
    assert {pair: value for pair, (value, _) in direct.ratings().items()} == {
        pair: 2 * value for pair, (value, _) in plain_merge(EVENTS, implicit=True).items()
    }


def test_a_repeated_write_counts_once_though_lookups_have_begun(direct, monkeypatch):
    monkeypatch.setattr("stream_lfm.store.traffic._PROBE_SECONDS", 1)
    events = KeyedEvents([direct.batch(EVENTS)])
    direct.store.event_writer.write(events, "")
    with lookups(direct):
        Direct(direct.settings).store.event_writer.write(events, "")
    assert direct.store.totals().events == len(EVENTS)


def test_a_redis_that_will_not_tell_is_taken_to_have_lookups(direct, monkeypatch):
    redis.Redis.from_url(direct.settings.redis_url).execute_command("ACL", "SETUSER", "default", "-info")
    assert scripts_of(direct, KeyedEvents([direct.batch(EVENTS, 0)]), monkeypatch)[1] == 1
