import re
from dataclasses import replace

import pytest
from playwright.sync_api import expect

from stream_lfm.local.redis_server import RedisServer
from tests.support.browser import chromium
from tests.support.consuming import consuming
from tests.support.http import fill, ok, ratings_of, served
from tests.support.kafka import produce
from tests.support.servers import started

MARKUP = '<img src=x class="injected"><b class="injected">Bold</b> & co'

expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def visit(browser):
    """Opens a server's page. No page may throw, break its security policy, or ask another host."""
    context, faults = browser.new_context(), []

    def visit(api, path="/", width=1280):
        page, home = context.new_page(), str(api.base_url)
        page.set_viewport_size({"width": width, "height": 900})
        page.on("pageerror", faults.append)
        page.on("console", lambda message: "Security Policy" in message.text and faults.append(message.text))
        page.on("request", lambda request: request.url.startswith(home) or faults.append(request.url))
        page.goto(str(api.base_url.join(path)))
        return page

    yield visit
    context.close()
    assert faults == []


def recommended(page):
    return page.locator("#recommended .title bdi")


def test_a_rating_changes_the_list_through_kafka(kafka_settings, visit):
    settings = replace(kafka_settings, wait_timeout=60, publish_timeout=60)
    fill(settings)
    with consuming(settings), served(settings) as api:
        page = visit(api)
        expect(page.locator("#verdict")).to_have_text("Healthy")
        expect(page.locator("#source")).to_have_text("fallback")
        for genre in ("Horror", "Comedy"):
            page.get_by_role("button", name="New user").click()
            page.get_by_label("Search titles").fill(f"{genre} film 7")
            expect(page.locator("#found li")).to_have_count(2)
            page.locator("#found").get_by_label(f"Rate {genre} film 7 5").click()
            expect(page.locator("#outcome")).to_have_text(re.compile(r"visible in [\d.]+ m?s, through Kafka"))
            assert all(title.startswith(genre) for title in recommended(page).all_inner_texts()[:3])
            expect(page.locator("#recommended .detail").first).to_have_text(f"Because of {genre} film 7 (5★)")
            assert ratings_of(api, page.get_by_label("User", exact=True).input_value()) == {f"{genre}-7": 5}
        expect(page.get_by_role("img", name=re.compile("Freshness: .*median"))).to_be_visible()
        expect(page.get_by_role("img", name=re.compile("RMSE per iteration: .*rating head"))).to_be_visible()
        expect(page.locator("#charts .mark").first).to_be_attached()
        page.get_by_role("button", name="Forget this guest").click()
        expect(page.locator("#history")).to_contain_text("No ratings yet")


def test_markup_stays_text(kafka_settings, visit):
    fill(kafka_settings)
    with consuming(kafka_settings), served(kafka_settings, wait_timeout=60, publish_timeout=60) as api:
        events = [
            {"op": "set_item", "item": f"Horror-{number}", "title": MARKUP, "tags": [MARKUP]}
            for number in range(20)
        ]
        ok(
            api.post(
                "/v1/events?wait=true", json=[*events, {"user": MARKUP, "item": "Horror-1", "rating": 5}]
            )
        )
        produce(kafka_settings, [MARKUP.encode()])
        page = visit(api)
        page.get_by_label("User", exact=True).fill(MARKUP)
        page.keyboard.press("Enter")
        page.get_by_label("Search titles").fill("bold")
        for place in (
            "#history .title",
            "#found .title",
            "#recommended .title",
            "#recommended .detail",
            "#rejects code",
        ):
            expect(page.locator(place).first).to_contain_text(MARKUP)
        assert page.locator(".injected").count() == 0


def test_by_keyboard_on_a_phone(api, visit):
    page = visit(api, width=360)
    page.get_by_label("Search titles").fill("Comedy film 19")
    expect(page.locator("#found li")).to_have_count(1)
    for key in ("Tab", "ArrowRight", "ArrowRight", "ArrowRight", "Enter"):
        page.keyboard.press(key)
    expect(page.locator("#history li")).to_contain_text("4 ★")
    expect(page.locator("#found").get_by_label("Rate Comedy film 19 4")).to_be_focused()
    assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_the_key_is_asked_for(filled, visit):
    with served(filled, api_key="writer", read_api_key="reader") as api:
        page = visit(api)
        for key, shown in (("wrong", "The server refused that key."), ("reader", "Recommended")):
            page.get_by_label("API key").fill(key)
            page.keyboard.press("Enter")
            expect(page.get_by_text(shown)).to_be_visible()
        expect(recommended(page)).to_have_count(10)
        expect(page.locator("#recommended button").first).to_be_disabled()


def test_from_empty_through_an_outage(settings, tmp_path, visit):
    with started(RedisServer(tmp_path / "redis")) as redis, served(settings, redis_url=redis.url) as api:
        page = visit(api)
        expect(page.locator("#verdict")).to_have_text("No ratings yet")
        expect(page.locator("#recommended")).to_contain_text("Nothing to recommend")
        fill(replace(settings, redis_url=redis.url))
        expect(recommended(page)).to_have_count(10)
        redis.stop()
        expect(page.locator("#alerts")).to_contain_text("Redis")
        redis.start()
        expect(page.locator("#verdict")).to_have_text("Healthy")


def test_the_reference_lists_and_tries_operations(api, visit):
    page = visit(api, "/docs")
    expect(page.locator("details")).to_have_count(
        sum(map(len, ok(api.get("/openapi.json"))["paths"].values()))
    )
    operation = page.locator("details", has_text="/v1/users/{user}/recommendations")
    operation.locator("summary").click()
    operation.get_by_label("user", exact=True).fill("Comedy-fan-1")
    operation.get_by_role("button", name="Send").click()
    expect(operation.locator("output")).to_contain_text('"source": "personal"')


def test_a_page_of_another_origin_cannot_write(filled, api, browser):
    with served(filled) as other, browser.new_context() as context:
        page = context.new_page()
        page.goto(str(other.base_url.join("/healthz")))
        target = str(api.base_url.join("/v1/events"))
        with page.expect_response(target) as answer:
            page.evaluate(
                "([url, text]) => fetch(url, {method: 'POST', mode: 'no-cors', body: new Blob([text])})",
                [target, '[{"user": "intruder", "item": "i", "rating": 1}]'],
            )
        assert answer.value.status == 403
    assert ratings_of(api, "intruder") == {}
