import re
import time
from dataclasses import replace

import pytest
from playwright.sync_api import expect

from stream_lfm import Recommender
from stream_lfm.demo.sources import SimulatedSource
from stream_lfm.local.redis_server import RedisServer
from stream_lfm.maintain.bulk_load import load_batches
from tests.support.consuming import consuming
from tests.support.http import fill, ok, ratings_of, served
from tests.support.kafka import produce
from tests.support.servers import started

MARKUP = '<img src=x class="injected"><b class="injected">Bold</b> & co'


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
            expect(page.locator("#outcome")).to_contain_text(
                re.compile(r"visible in [\d.]+ m?s, through Kafka")
            )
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
        for key, shown in (("wrong", "The server refused that key."), ("reader", "By taste")):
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


def show_user(page, user):
    page.get_by_label("User", exact=True).fill(user)
    page.keyboard.press("Enter")
    expect(page.locator("#whose")).to_have_text(user)


def guest_of(page):
    expect(page.locator("#whose")).to_contain_text("guest-")
    return page.locator("#whose").inner_text()


def post(api, events):
    assert not ok(api.post("/v1/events", json=events))["rejected"]


def test_a_second_click_changes_no_other_item_and_the_first_can_be_undone(api, visit):
    page = visit(api)
    guest, before = guest_of(page), {f"Comedy-{number}": 3.5 for number in range(3)}
    post(api, [{"user": guest, "item": item, "rating": rating} for item, rating in before.items()])
    page.reload()
    page.clock.install()
    for control, length in (("#history button", 2), ("#recommended button", 4)):
        page.locator(control).first.click(trial=True)
        box = page.locator(control).first.bounding_box()
        place = box["x"] + box["width"] / 2, box["y"] + box["height"] / 2
        page.clock.pause_at(page.evaluate("Date.now()") / 1000 + 1)
        page.mouse.click(*place)
        expect(page.locator("#history li")).to_have_count(length)
        page.clock.run_for(400)
        page.mouse.click(*place)
        expect(page.locator("#outcome")).to_contain_text("visible")
        assert len(ratings_of(api, guest)) == length
        page.clock.resume()
        page.get_by_role("button", name="Undo").click()
        expect(page.locator("#outcome")).to_contain_text("Undone")
        assert ratings_of(api, guest) == before


def test_a_real_user_is_changed_only_on_purpose(api, visit):
    page = visit(api)
    star, guest = page.locator("#recommended button").first, guest_of(page)
    expect(star).to_be_enabled()
    page.get_by_label("User", exact=True).fill("Comedy-fan-1")
    expect(star).to_be_disabled()
    expect(page.locator("#editing")).to_contain_text(f"still the lists of {guest}")
    show_user(page, "Comedy-fan-1")
    expect(star).to_be_disabled()
    expect(page.locator("#history button").first).to_be_disabled()
    page.get_by_label("Allow changes").check()
    expect(star).to_be_enabled()
    show_user(page, "Comedy-fan-3")
    expect(star).to_be_disabled()


def test_a_long_history_is_whole_and_its_stars_are_exact(settings, visit):
    with served(settings) as api:
        events = [{"user": "ann", "item": f"i{n}", "rating": 1 + n % 5} for n in range(1, 600)]
        post(api, [{"user": "ann", "item": "oldest", "rating": 3.5, "timestamp": 1e9}, *events])
        page = visit(api)
        guest_of(page)
        show_user(page, "ann")
        page.get_by_label("Search titles").fill("oldest")
        expect(page.locator("#found").get_by_label("Rating of oldest")).to_have_value("3.5")
        fills = "stars => stars.map((star) => star.style.getPropertyValue('--fill'))"
        assert page.locator("#found button").evaluate_all(fills) == ["100%", "100%", "100%", "50%", "0%"]
        page.get_by_role("button", name="Show all 600").click()
        expect(page.locator("#history li")).to_have_count(600)
        expect(page.locator("#history li").last).to_contain_text("3.5 ★")


def test_any_value_of_another_scale_and_old_data_that_says_so(settings, visit):
    with Recommender(settings) as lfm:
        lfm.ingest(
            {"user": n % 7, "item": f"i{n % 13}", "rating": n % 11, "timestamp": 1_500_033_600 + n}
            for n in range(91)
        )
        lfm.retrain()
    with served(settings) as api:
        page = visit(api)
        expect(page.locator("#recommended .detail").first).to_have_text(
            re.compile("Popular as of .* Jul 2017")
        )
        page.get_by_role("button", name=re.compile("Peers, 15 min on .* Jul 2017")).click()
        expect(page.locator("#note")).to_contain_text("not from peers")
        expect(page.locator("#recommended")).not_to_contain_text("Popular")
        box = page.locator("#found").get_by_label("Rating of i3")
        expect(box).to_have_attribute("placeholder", "0–10")  # noqa: RUF001
        box.fill("7.5")
        box.press("Enter")
        expect(page.locator("#history li")).to_contain_text("7.5")
        assert ratings_of(api, guest_of(page)) == {"i3": 7.5}


def test_implicit_data_has_its_own_words_and_undo_keeps_types(settings, visit):
    types = {"view": "1", "purchase": "4*quantity"}
    with served(settings, feedback="implicit", event_types=types) as api:
        post(api, [{"user": n % 7, "item": f"i{n % 13}", "type": "view"} for n in range(40)])
        page = visit(api)
        guest = guest_of(page)
        post(api, [{"user": guest, "item": "i3", "type": "purchase", "rating": 324}])
        page.reload()
        expect(page.locator("#history .figure")).to_have_text("total 1,296")
        page.get_by_label("+1 sends").select_option("view")
        page.locator("#found").get_by_label("Add an event for i3").click()
        expect(page.locator("#history .figure")).to_have_text("total 1,297")
        page.get_by_label("Remove i3").click()
        expect(page.locator("#history")).to_contain_text("No events yet")
        page.get_by_role("button", name="Undo").click()
        expect(page.locator("#history .figure")).to_have_text("total 1,297")
        [entry] = ok(api.get(f"/v1/users/{guest}/ratings"))["items"]
        assert entry["types"] == {"view": 1, "purchase": 1}
        for section in ("#health", "#explore", "#training", "#generations"):
            text = page.locator(section).inner_text() if page.locator(section).is_visible() else ""
            assert not re.search(r"(?i)(?<!hit )\brat(e|ed|ings?)\b|RMSE", text), text


def test_an_earlier_guest_can_be_forgotten_and_the_focus_stays(api, visit):
    page = visit(api)
    first = guest_of(page)
    post(api, [{"user": first, "item": "Comedy-1", "rating": 5}])
    page.get_by_role("button", name="New user").click()
    page.get_by_label("Earlier guests").select_option(first)
    expect(page.locator("#history li")).to_contain_text("Comedy film 1")
    page.get_by_role("button", name="Forget this guest").press("Enter")
    expect(page.locator("#history")).to_contain_text("No ratings yet")
    expect(page.get_by_role("button", name="Forget this guest")).to_be_focused()
    assert ratings_of(api, first) == {}


def test_the_key_can_be_changed(filled, visit):
    with served(filled, api_key="writer", read_api_key="reader") as api:
        page = visit(api)
        for key, enabled in (("reader", False), ("writer", True)):
            page.get_by_label("API key").fill(key)
            page.keyboard.press("Enter")
            expect(page.locator("#recommended button").first).to_be_enabled(enabled=enabled)
            page.get_by_role("button", name="Change key").click()


def test_labels_and_long_titles(settings, visit):
    fill(settings)
    title, now = "The Assassination of Jesse James by the Coward Robert Ford, the Director's Cut", time.time()
    events = [{"op": "set_item", "item": f"Comedy-{number}", "title": title} for number in range(20)]
    for number in range(80):
        user, label = f"visitor-{number}", (MARKUP, "b")[number % 2]
        events.append(
            {"op": "impression", "user": user, "items": ["Horror-1"], "label": label, "timestamp": now}
        )
        if label == "b" and number % 8 != 1:
            events.append({"user": user, "item": "Horror-1", "rating": 5, "timestamp": now + 1})
    with served(settings) as api:
        post(api, events)
        page = visit(api)
        expect(page.locator("#labels tr", has_text="75%")).to_have_count(1)
        expect(page.locator("#labels p")).to_contain_text(re.compile("Differs.*75 points"))
        assert page.locator(".injected").count() == 0
        shown = page.locator("#found .title", has_text=title).first
        assert shown.evaluate("node => node.scrollWidth <= node.clientWidth && node.offsetHeight > 30")


def test_the_signals_and_settings_are_those_of_the_live_generation(settings, visit):
    with Recommender(replace(settings, factors=12)) as lfm:
        lfm.store.attach(create=True)
        load_batches(lfm.store, lfm.settings, SimulatedSource().past)
        shares = lfm.store.generations.live().params.signal_shares
    with served(settings) as api:
        page = visit(api)
        expect(page.locator("#settings div", has_text=re.compile("^factors"))).to_have_text("factors12")
        shown = page.locator("#signals meter").evaluate_all("all => all.map((one) => one.value)")
        assert shown and shown == pytest.approx(sorted(shares.values(), reverse=True), abs=1e-5)


def test_the_reference_on_a_phone(api, visit):
    page = visit(api, "/docs", width=390)
    trending = page.locator("details", has_text="/v1/trending")
    trending.locator("summary").click()
    tags = trending.get_by_label("tags", exact=True)
    tags.fill("Comedy, Horror")
    assert tags.evaluate("node => node.getBoundingClientRect().right") <= 390
    tags.press("Enter")
    expect(trending.locator("output")).to_contain_text("tags=Comedy&tags=Horror")
    expect(trending.locator("output")).to_be_in_viewport(ratio=0.9)
    assert page.evaluate("document.documentElement.scrollWidth") == 390

    events = page.locator("details", has_text="/v1/events")
    events.locator("summary").click()
    key = events.get_by_label("Idempotency-Key").input_value()
    with page.expect_request("**/v1/events") as sent:
        events.get_by_role("button", name="Send").click()
    expect(events.locator("output")).to_contain_text('"accepted": 1')
    assert (
        sent.value.headers["idempotency-key"] == key != events.get_by_label("Idempotency-Key").input_value()
    )
