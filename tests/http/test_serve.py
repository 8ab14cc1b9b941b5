import json
import os
import signal
import socket
import subprocess
from dataclasses import replace

import httpx
import pytest

from stream_lfm import Recommender
from tests.support.http import client, fill, ok, refusal, scrape
from tests.support.waiting import wait_until

LIST = "/v1/users/Comedy-fan-1/recommendations"


def start(run_cli, settings, *arguments, **options):
    server = run_cli.start("serve", "--port", 0, "--json", *arguments, settings=settings, **options)
    return server, json.loads(server.stdout.readline())["url"]


def is_closed(url):
    try:
        with client(url) as api:
            api.get("/healthz")
    except httpx.TransportError as error:
        return isinstance(error, httpx.ConnectError)
    return False


@pytest.mark.parametrize("workers", [1, 2])
def test_metrics_count_every_worker_and_sigterm_exits_0(run_cli, filled, workers):
    server, url = start(run_cli, filled, "--workers", workers, "--shutdown-delay", 0, stderr=subprocess.PIPE)
    for _ in range(40):
        with client(url) as api:  # a new connection, so any worker may take it
            assert ok(api.get(LIST))["source"] == "personal"
    for _ in range(4):
        with client(url) as api:
            wait_until(lambda: scrape(api)["stream_lfm_http_requests_total", "recommend", "200"] == 40)
            assert scrape(api)["stream_lfm_ratings"] == 120 * 9
    server.terminate()
    assert server.wait(60) == 0
    assert server.stderr.read() == ""
    assert is_closed(url)


def test_workers_end_with_a_killed_supervisor(run_cli, filled, tmp_path):
    server, url = start(run_cli, filled, "--workers", 2, env={"TMPDIR": str(tmp_path)})
    with client(url) as api:
        ok(api.get("/readyz"))
    [shared] = tmp_path.glob("*/model")
    server.kill()
    wait_until(lambda: is_closed(url) and not shared.exists())


def test_a_server_that_slept_through_generations_catches_up(run_cli, settings):
    fill(settings)
    server, url = start(run_cli, settings)
    with client(url) as api, Recommender(settings) as lfm:
        best = ok(api.get(LIST))["items"][0]["item"]
        os.kill(server.pid, signal.SIGSTOP)
        lfm.set_item(best, available=False)
        number = [lfm.retrain().number for _ in range(3)][-1]
        os.kill(server.pid, signal.SIGCONT)
        assert best not in [one["item"] for one in ok(api.get(LIST))["items"]]
        wait_until(lambda: ok(api.get(LIST))["generation"] == number)


def test_an_open_address_needs_a_key(run_cli, settings):
    assert "API_KEY" in run_cli("serve", "--host", "0.0.0.0", "--port", 0, settings=settings, code=2).stderr


def test_a_taken_port_and_wrong_feedback_stop_the_start(run_cli, filled):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert str(port) in run_cli("serve", "--port", port, settings=filled, code=1).stderr
    implicit = replace(filled, feedback="implicit")
    assert "feedback" in run_cli("serve", "--port", 0, settings=implicit, code=2).stderr


@pytest.mark.parametrize("workers", [1, 2])
def test_after_sigterm_it_turns_unready_and_still_serves(run_cli, filled, workers):
    server, url = start(run_cli, filled, "--workers", workers, "--shutdown-delay", "1h")
    with client(url) as api:
        ok(api.get("/readyz"))
        server.terminate()
        assert "stopping" in refusal(wait_until(lambda: (got := api.get("/readyz")).is_error and got), 503)
        assert ok(api.get(LIST))["source"] == "personal"
        ok(api.get("/healthz"))
    server.send_signal(signal.SIGINT)
    assert server.wait(60) == 0


def test_workers_filter_alike_from_their_shared_items(run_cli, filled):
    with Recommender(filled) as lfm:
        expected = [one.item for one in lfm.recommend("Comedy-fan-1", tags="comedy")]
    _, url = start(run_cli, filled, "--workers", 2)
    for _ in range(40):
        with client(url) as api:
            assert [one["item"] for one in ok(api.get(f"{LIST}?tags=COMEDY"))["items"]] == expected != []
