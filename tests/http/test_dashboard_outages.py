import json
import os
import signal
from contextlib import contextmanager
from dataclasses import replace

from playwright.sync_api import expect

from stream_lfm.local.kafka_server import KafkaServer
from stream_lfm.local.redis_server import RedisServer
from tests.support.consuming import consuming, drain, stored
from tests.support.http import client, fill, ok, served
from tests.support.kafka import produce
from tests.support.servers import started
from tests.support.waiting import wait_until


@contextmanager
def frozen(pid):
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(pid, signal.SIGCONT)


def rate(page):
    page.locator("#found button").nth(4).click()


def test_the_lists_catch_up_with_changes_made_while_no_consumer_ran(kafka_settings, visit):
    fill(kafka_settings)
    with served(kafka_settings, wait_timeout=0.5, publish_timeout=60) as api:
        page = visit(api)
        for change, history in (
            (rate, "5 ★"),
            (lambda page: page.locator("#forget").click(), "No ratings yet"),
        ):
            change(page)
            expect(page.locator("#outcome")).to_contain_text("not applied yet")
            expect(page.locator("#verdict")).to_have_text("No consumer")
            with consuming(kafka_settings):
                expect(page.locator("#outcome")).to_contain_text("now visible")
                expect(page.locator("#history")).to_contain_text(history)


def test_a_change_made_while_redis_is_down_appears_later_and_errors_stay_in_view(
    kafka_settings, tmp_path, visit
):
    with started(RedisServer(tmp_path / "redis")) as redis:
        settings = replace(kafka_settings, redis_url=redis.url)
        fill(settings)
        with served(settings, publish_timeout=60) as api:
            page = visit(api, width=390)
            expect(page.locator("#found button").first).to_be_enabled()
            redis.stop()
            rate(page)
            for place, text in (("#outcome", "not applied yet"), ("#alerts", "Redis")):
                expect(page.locator(place)).to_contain_text(text)
                expect(page.locator(place)).to_be_in_viewport(ratio=0.9)
            redis.start()
            with consuming(settings):
                expect(page.locator("#outcome")).to_contain_text("now visible")
                expect(page.locator("#history")).to_contain_text("5 ★")


def test_a_write_to_a_paused_kafka_is_unknown_and_its_retry_counts_once(settings, tmp_path, visit):
    with started(KafkaServer(tmp_path / "kafka")) as kafka:
        settings = replace(settings, kafka_servers=kafka.servers, feedback="implicit")
        with served(settings, wait_timeout=0.2, publish_timeout=3) as api:
            wait_until(lambda: api.post("/v1/events", json=[{"user": "u", "item": "i"}]).is_success)
            drain(settings)
            page = visit(api)
            add = page.locator("#found").get_by_label("Add an event for i")
            expect(add).to_be_enabled()
            with frozen(kafka.pid):
                add.click()
                expect(page.locator("#outcome")).to_contain_text("may or may not have been saved")
            while "not applied yet" not in page.locator("#outcome").inner_text():
                page.get_by_role("button", name="Retry").click()
                expect(page.locator("#outcome")).not_to_contain_text("Sending")
            guest = page.get_by_label("User", exact=True).input_value()
        drain(settings)
        assert stored(settings)[guest, "i"] == 1


def test_pressing_again_after_a_lost_answer_counts_once(settings, visit):
    def lose_answer(route):
        route.fetch()
        route.abort()

    with served(settings, feedback="implicit") as api:
        ok(api.post("/v1/events", json=[{"user": "u", "item": "i"}]))
        page = visit(api)
        page.route("**/v1/events*", lose_answer, times=1)
        for outcome in ("may or may not have been saved", "visible"):
            page.locator("#found").get_by_label("Add an event for i").click()
            expect(page.locator("#outcome")).to_contain_text(outcome)
            assert list(stored(settings).values()) == [1, 1]
        page.locator("#found").get_by_label("Add an event for i").click()
        expect(page.locator("#history .figure")).to_have_text("total 2")
        page.get_by_role("button", name="Undo").click()
        expect(page.locator("#history .figure")).to_have_text("total 1")


def test_a_stream_of_rejects_is_not_healthy(kafka_settings, visit):
    fill(kafka_settings)
    with consuming(kafka_settings), served(kafka_settings, request_timeout=30) as api:
        produce(kafka_settings, [{"user": "u", "item": "i", "rating": 1}])  # or the consumer would stop
        produce(kafka_settings, [{"customer": "u", "product": number} for number in range(50)])
        expect(visit(api).locator("#verdict")).to_have_text("Records rejected")


def test_a_frozen_server_is_not_healthy(run_cli, filled, visit):
    server = run_cli.start("serve", "--port", 0, "--json", settings=filled)
    with client(json.loads(server.stdout.readline())["url"]) as api:
        ok(api.get("/readyz"))
        page = visit(api)
        expect(page.locator("#verdict")).to_have_text("Healthy")
        with frozen(server.pid):
            # This text comes from the page's own short timer, not from a request that timed out.
            expect(page.locator("#alerts")).to_contain_text("is not answering")
        expect(page.locator("#verdict")).to_have_text("Healthy")
