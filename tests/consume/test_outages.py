"""Redis goes away, fills up, or comes back with less than it had."""

import shutil
from dataclasses import replace

import pytest
import redis

from stream_lfm.consume import consumer as consumer_module
from stream_lfm.errors import UnavailableError
from stream_lfm.local.address import free_port
from stream_lfm.store.store import Store
from tests.support import kafka
from tests.support.consuming import clicks, consuming, drain, once_each, stored
from tests.support.waiting import wait_until

WAITING = "Waiting; nothing is lost"


@pytest.fixture
def settings_on_own_redis(counting, own_redis):
    settings = replace(counting, redis_url=own_redis.url)
    kafka.create_topic(settings)
    kafka.produce(settings, clicks(0, 20))
    return settings


def catch_up(settings, count):
    wait_until(lambda: stored(settings) == once_each(clicks(0, count)))


def test_a_killed_redis_is_waited_for_with_one_line(settings_on_own_redis, own_redis, caplog):
    settings = settings_on_own_redis
    with consuming(settings) as consumer:
        catch_up(settings, 20)
        own_redis.kill()
        kafka.produce(settings, clicks(20, 40))
        wait_until(lambda: "Redis" in (consumer.recorder.problem or ""))
        lag = "stream_lfm_lag_events"
        wait_until(lambda: [m.samples[0].value for m in consumer.recorder.collect() if m.name == lag] == [20])
        own_redis.start()
        catch_up(settings, 40)
        wait_until(consumer.ready.is_set)
    assert caplog.text.count(WAITING) == 1


def test_an_older_snapshot_is_replayed_onto_with_no_new_event(settings_on_own_redis, own_redis, tmp_path):
    settings = settings_on_own_redis
    drain(settings)
    own_redis.stop()
    data = own_redis.folder / "appendonlydir"
    shutil.copytree(data, tmp_path / "snapshot")
    own_redis.start()
    with consuming(settings):
        kafka.produce(settings, clicks(20, 40))
        catch_up(settings, 40)
        own_redis.kill()
        shutil.rmtree(data)
        shutil.copytree(tmp_path / "snapshot", data)
        own_redis.start()
        catch_up(settings, 40)


@pytest.mark.parametrize("events_follow", [False, True])
def test_an_emptied_redis_is_rebuilt(settings_on_own_redis, own_redis, events_follow):
    settings, count = settings_on_own_redis, 40 if events_follow else 20
    with consuming(settings), redis.from_url(own_redis.url) as client:
        catch_up(settings, 20)
        client.flushall()
        kafka.produce(settings, clicks(20, count))
        catch_up(settings, count)
    drain(settings)
    with Store.open(settings) as store:
        assert store.totals()[:3] == (count, 7, count)


def test_one_shard_that_fell_behind_is_caught_up_alone(counting):
    kafka.create_topic(counting)
    kafka.produce(counting, clicks(0, 50))
    drain(counting)
    with Store.open(counting) as store, redis.from_url(counting.redis_url) as client:
        for shard in store.layout.shards[1:5]:
            client.delete(*client.keys(shard.key("*")))
    assert len(stored(counting)) < 50
    drain(counting)
    assert stored(counting) == once_each(clicks(0, 50))


def test_a_full_redis_pauses_intake(settings_on_own_redis, own_redis, caplog):
    settings = settings_on_own_redis
    with consuming(settings) as consumer, redis.from_url(own_redis.url) as client:
        catch_up(settings, 20)
        client.config_set("maxmemory", 1)
        kafka.produce(settings, clicks(20, 40))
        wait_until(lambda: "full" in (consumer.recorder.problem or ""))
        assert stored(settings) == once_each(clicks(0, 20))
        client.config_set("maxmemory", 0)
        catch_up(settings, 40)
    assert caplog.text.count(WAITING) == 1


def test_a_drain_that_never_connects_gives_up(counting, monkeypatch):
    monkeypatch.setattr(consumer_module, "_DRAIN_CONNECT_SECONDS", 0.2)
    with pytest.raises(UnavailableError, match="Kafka at"):
        drain(replace(counting, kafka_servers=f"127.0.0.1:{free_port()}"))
