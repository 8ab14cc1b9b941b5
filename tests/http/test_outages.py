import os
import signal
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
from redis import Redis

from stream_lfm.local.address import free_port
from stream_lfm.local.redis_server import RedisServer
from tests.support.http import fill, ok, refusal, scrape, served
from tests.support.kafka import consume_all
from tests.support.servers import started
from tests.support.waiting import wait_until

LIST = "/v1/users/Comedy-fan-1/recommendations"
EVENTS = [{"user": "u", "item": "i", "rating": 4}]


@pytest.fixture
def redis(tmp_path):
    with started(RedisServer(tmp_path / "redis", password="secret-word")) as server:
        yield server


@pytest.fixture
def own(settings, redis):
    settings = replace(settings, redis_url=redis.url)
    fill(settings)
    return settings


def test_redis_down_gives_503_and_the_server_recovers(own, redis):
    with served(own) as api:
        before = ok(api.get(LIST))
        redis.stop()
        for response in (api.get(LIST), api.get("/readyz"), api.post("/v1/events", json=EVENTS)):
            message = refusal(response, 503)
            assert "Redis" in message and "secret-word" not in message
            assert response.headers["Retry-After"]
        ok(api.get("/healthz"))
        assert scrape(api)["stream_lfm_redis_up"] == 0
        redis.start()
        wait_until(lambda: api.get("/readyz").status_code == 200)
        assert ok(api.get(LIST)) == before


def test_a_server_may_start_before_redis(own, redis):
    redis.stop()
    with served(own) as api:
        refusal(api.get(LIST), 503)
        redis.start()
        wait_until(lambda: api.get("/readyz").status_code == 200)
        assert ok(api.get(LIST))["source"] == "personal"


def test_a_hung_redis_holds_up_neither_health_checks_nor_a_queue(own, redis):
    with served(own, request_timeout=3) as api, ThreadPoolExecutor(90) as callers:
        ok(api.get(LIST))
        os.kill(redis.pid, signal.SIGSTOP)
        try:
            answers = [callers.submit(api.get, LIST) for _ in range(90)]
            ok(api.get("/healthz"))
            assert not all(answer.done() for answer in answers)
            # Each waiting for its own timeout would take far longer than this.
            assert {answer.result(timeout=20).status_code for answer in answers} == {503}
        finally:
            os.kill(redis.pid, signal.SIGCONT)
        wait_until(lambda: api.get(LIST).status_code == 200)


def test_a_redis_that_refuses_writes_still_answers_every_lookup(own, redis):
    with served(own) as api, ThreadPoolExecutor(16) as callers, Redis.from_url(redis.url) as admin:
        admin.config_set("min-replicas-to-write", 1)
        calls = [lambda: api.post("/v1/events", json=EVENTS), lambda: api.get(LIST)] * 50
        assert list(callers.map(lambda call: call().status_code, calls)) == [503, 200] * 50


def test_kafka_takes_events_while_redis_is_down(own, redis, kafka_servers):
    settings = replace(own, kafka_servers=kafka_servers, publish_timeout=60)
    with served(settings) as api:
        ok(api.get("/readyz"))
        redis.stop()
        ok(api.post("/v1/events", json=EVENTS))
        assert api.post("/v1/events?wait=true", json=EVENTS).status_code == 202
    assert len(consume_all(settings)) == 2


def test_lookups_work_while_kafka_is_down(filled):
    with served(filled, kafka_servers=f"127.0.0.1:{free_port()}") as api:
        assert "Kafka" in refusal(api.post("/v1/events", json=EVENTS), 503)
        ok(api.get("/readyz"))
        assert ok(api.get(LIST))["items"]
        assert "Kafka" in ok(api.get("/v1/status"))["kafka_problem"]
        assert scrape(api)["stream_lfm_kafka_up"] == 0
