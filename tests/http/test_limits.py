"""What one client can hold. Each test loads only a server of its own, on loopback."""

import asyncio
import json
import resource
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from urllib.parse import urlsplit

import pytest

from stream_lfm import Recommender
from stream_lfm.http import backend, listener, messages
from stream_lfm.http.monitor import monitored
from stream_lfm.http.server import serving
from tests.support.http import client, ok, refusal, scrape, served
from tests.support.waiting import wait_until

LIST = "/v1/users/Comedy-fan-1/recommendations"
HEAVY = [
    ("GET", f"{LIST}?window=1h&peers=200", None),
    ("GET", f"{LIST}?reasons=20", None),
    ("GET", f"{LIST}?n=10000", None),
    ("POST", "/v1/recommendations", {"user": "Comedy-fan-1", "allow": list(range(5000))}),
    ("POST", "/v1/recommendations", {"user": "Comedy-fan-1", "n": 5000}),
]


@pytest.fixture(params=[serving, monitored], ids=["api", "metrics port"])
def start(request, filled):
    return lambda: request.param(replace(filled, port=0, metrics_port=0))


def connect(url, sent=b""):
    connection = socket.create_connection(("127.0.0.1", urlsplit(str(url)).port), timeout=60)
    connection.sendall(sent)
    return connection


def answer_until_closed(connection):
    with connection, connection.makefile("rb") as answer, suppress(ConnectionError):
        return answer.read()
    return b""


@pytest.mark.parametrize(
    "headers", [b"Authorization: " + b"secret" * 4000, b"A: b\r\n" * 1000], ids=["long", "many"]
)
def test_endless_headers_are_refused_and_not_logged(start, headers, caplog):
    with start() as url:
        assert b" 400 " in answer_until_closed(connect(url, b"GET /healthz HTTP/1.1\r\n" + headers))
    assert "secret" not in caplog.text


def test_silent_and_slow_connections_are_closed(start, monkeypatch):
    monkeypatch.setattr(listener, "IDLE_SECONDS", 0.2)
    with start() as url:
        for sent in (b"", b"GET /healthz HTTP/1.1\r\nHost: loc"):
            assert answer_until_closed(connect(url, sent)) == b""


def test_a_slow_body_is_given_up(api, monkeypatch):
    monkeypatch.setattr(messages, "BODY_SECONDS", 0.2)
    with connect(
        api.base_url, b"POST /v1/events HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n\r\n["
    ) as slow:
        assert b" 408 " in slow.recv(100)


def test_idle_connections_make_room_when_files_run_out(run_cli, filled):
    def few_files():
        resource.setrlimit(resource.RLIMIT_NOFILE, (200, 200))

    server = run_cli.start("serve", "--port", 0, "--json", settings=filled, preexec_fn=few_files)
    url = json.loads(server.stdout.readline())["url"]
    with ExitStack() as held, client(url) as api:
        ok(api.get("/readyz"))
        idle = [held.enter_context(connect(url)) for _ in range(250)]
        idle[0].settimeout(listener.IDLE_SECONDS / 2)
        assert answer_until_closed(idle[0]) == b""
        with client(url) as new:
            assert ok(new.get(LIST))["source"] == "personal"


@contextmanager
def heavy_thread_held(monkeypatch):
    """Holds each lookup on the heavy thread until the block ends. Yields the users that it began on."""
    begun, release, recommend = [], threading.Event(), Recommender.recommend

    def held(lfm, user=None, **options):
        if threading.current_thread().name.startswith("http-heavy"):
            begun.append(user)
            release.wait(120)
        return recommend(lfm, user, **options)

    monkeypatch.setattr(Recommender, "recommend", held)
    try:
        yield begun
    finally:
        release.set()


def test_heavy_requests_wait_in_a_queue_of_their_own(filled, monkeypatch):
    monkeypatch.setattr(backend, "MAX_QUEUE_SECONDS", 120)
    with served(filled) as api, ThreadPoolExecutor(40) as callers:
        with heavy_thread_held(monkeypatch) as begun:
            heavy = [callers.submit(api.request, method, path, json=body) for method, path, body in HEAVY * 8]
            wait_until(lambda: begun)
            for path in (LIST, f"{LIST}?reasons=2", "/v1/trending") * 5:
                assert ok(api.get(path))["items"]
            assert len(begun) == 1 and not any(answer.done() for answer in heavy)
        assert {answer.result().status_code for answer in heavy} == {200}


def test_a_heavy_request_that_waited_too_long_is_shed(api, monkeypatch):
    monkeypatch.setattr(backend, "MAX_QUEUE_SECONDS", 0)
    assert "overloaded" in refusal(api.get(f"{LIST}?reasons=20"), 503)
    assert scrape(api)["stream_lfm_http_requests_total", "recommend", "503"] >= 1


def test_no_work_is_done_for_clients_that_left(filled, monkeypatch):
    monkeypatch.setattr(backend, "MAX_QUEUE_SECONDS", 120)
    request = "GET /v1/users/{}/recommendations?reasons=20 HTTP/1.1\r\nHost: localhost\r\n\r\n"
    with served(filled) as api, ExitStack() as held:
        with heavy_thread_held(monkeypatch) as begun:
            held.enter_context(connect(api.base_url, request.format("first").encode()))
            wait_until(lambda: begun)
            leaving = [connect(api.base_url, request.format("left").encode()) for _ in range(20)]
            ok(api.get(LIST))
            for connection in leaving:
                connection.shutdown(socket.SHUT_WR)
                assert answer_until_closed(connection) == b""
            ok(api.get(LIST))
        ok(api.get("/v1/users/last/recommendations?reasons=20"))
        assert begun == ["first", "last"]


def test_the_heavy_thread_pauses_for_twice_its_work_while_light_requests_arrive():
    def work():
        started, cpu = time.monotonic(), time.thread_time()
        while time.thread_time() - cpu < 0.02:
            pass
        light.last_used = time.monotonic()
        return started, time.monotonic()

    async def two_calls():
        return await asyncio.gather(heavy.run(work), heavy.run(work))

    light = backend.ThreadPool("light", 1)
    heavy = backend.ThrottledPool("heavy", light)
    with heavy.executor:
        (_, first_ended), (second_started, _) = asyncio.run(two_calls())
    assert second_started - first_ended >= 0.039
