import json
import time
from dataclasses import replace

import pytest

from stream_lfm import Recommender
from stream_lfm.http.messages import MAX_BODY_BYTES
from stream_lfm.http.writes import MAX_EVENTS
from tests.support.consuming import consuming, drain, stored
from tests.support.http import fill, ok, ratings_of, refusal, served
from tests.support.kafka import consume_all

JSON = {"Content-Type": "application/json"}
GOOD = {"user": "u", "item": "i", "rating": 4}
TYPES = {"view": "1", "purchase": "5", "return": "-5"}


def test_good_events_are_taken_and_each_bad_one_is_named(api):
    events = [
        {"user": "u", "item": "j"},
        GOOD,
        "text",
        {**GOOD, "rating": float("nan")},
        {**GOOD, "user": "\ud800"},
    ]
    answer = ok(api.post("/v1/events", content=json.dumps(events), headers=JSON))
    assert (answer["accepted"], answer["visible"]) == (1, True)
    assert [one["index"] for one in answer["rejected"]] == [0, 2, 3, 4]
    assert "rating" in answer["rejected"][0]["reason"]
    assert ratings_of(api, "u") == {"i": 4}


def test_a_request_with_no_good_event_fails(api):
    response = api.post("/v1/events", json=[{"item": "i", "rating": 1}])
    assert "user" in refusal(response, 422)
    assert response.json()["error"]["rejected"][0]["index"] == 0
    assert ok(api.post("/v1/events", json=[]))["accepted"] == 0


@pytest.mark.parametrize(
    ("body", "status", "named"),
    [
        (b"", 422, "not JSON"),
        (b'[{"user": }]', 422, "column 11"),
        (b"[\xff]", 422, "not JSON"),
        (b"{}", 422, "array"),
        (b"[" * 100_000, 422, "nested"),
        (json.dumps([GOOD] * (MAX_EVENTS + 1)), 413, "10,000"),
        (b" " * (MAX_BODY_BYTES + 1), 413, "bytes"),
        (iter([b" " * MAX_BODY_BYTES, b"[]"]), 413, "bytes"),
    ],
    ids=["empty", "broken", "not UTF-8", "object", "nested", "long", "large", "large in chunks"],
)
def test_bad_bodies(api, body, status, named):
    assert named in refusal(api.post("/v1/events", content=body, headers=JSON), status)


def test_the_longest_batch_is_taken(settings):
    events = [
        {"user": number % 100, "item": number // 100, "rating": number % 5} for number in range(MAX_EVENTS)
    ]
    with served(settings) as api:
        assert ok(api.post("/v1/events", json=events))["accepted"] == MAX_EVENTS
    assert len(stored(settings)) == MAX_EVENTS


def test_delete_forget_and_edit(api):
    ok(api.post("/v1/events", json=[{"user": "a/b", "item": item, "rating": 5} for item in ("x/1", "x/2")]))
    ok(api.delete("/v1/users/a%2Fb/ratings/x%2F1"))
    assert ratings_of(api, "a/b") == {"x/2": 5}
    ok(api.patch("/v1/items/x%2F2", json={"title": "Heat", "tags": ["Crime"]}))
    ok(api.patch("/v1/items/x%2F2", json={"available": False}))
    [entry] = ok(api.get("/v1/users/a%2Fb/ratings"))["items"]
    assert (entry["title"], entry["tags"], entry["available"]) == ("Heat", ["Crime"], False)
    assert "titel" in refusal(api.patch("/v1/items/x%2F2", json={"titel": "Heat"}), 422)
    ok(api.delete("/v1/users/a%2Fb"))
    assert ratings_of(api, "a/b") == {}


@pytest.mark.parametrize("through", ["settings", "kafka_settings"])
def test_a_retry_with_the_same_key_counts_once_on_any_server(request, through):
    settings = replace(request.getfixturevalue(through), feedback="implicit")
    twice = [{"user": "u", "item": "i"}] * 2
    with served(settings) as first, served(settings) as second:
        for api, key in ((first, "a"), (second, "a"), (first, "b"), (first, "a")):
            assert ok(api.post("/v1/events", json=twice, headers={"Idempotency-Key": key}))["accepted"] == 2
        refusal(first.post("/v1/events", json=twice, headers={"Idempotency-Key": "k" * 256}), 422)
    if settings.kafka_servers:
        drain(settings)
    assert stored(settings) == {("u", "i"): 4}


@pytest.mark.parametrize("path", ["/v1/users/u/ratings/i", "/v1/users/u"])
def test_a_late_retry_of_a_deletion_spares_newer_ratings(settings, path):
    with served(settings) as api:
        for _ in range(2):
            ok(api.post("/v1/events", json=[GOOD]))
            ok(api.delete(path, headers={"Idempotency-Key": "once"}))
        assert ratings_of(api, "u") == {"i": 4}


def test_the_answer_comes_once_kafka_has_the_events(kafka_settings):
    with served(kafka_settings, wait_timeout=0.2, request_timeout=30, publish_timeout=60) as api:
        assert ok(api.post("/v1/events", json=[GOOD]))["visible"] is False
        assert len(consume_all(kafka_settings)) == 1
        unconsumed = api.post("/v1/events?wait=true", json=[GOOD])
        assert (unconsumed.status_code, unconsumed.json()["visible"]) == (202, False)
        assert ratings_of(api, "u") == {}
        assert ok(api.get("/v1/status"))["lag"] == 2


def test_after_waiting_another_server_reflects_the_events(kafka_settings):
    settings = replace(kafka_settings, wait_timeout=60, publish_timeout=60, auto_retrain=False)
    fill(settings)
    with consuming(settings), served(settings) as writer, served(settings) as reader:
        for number in range(20):
            events = [
                {"user": f"new-{number}-{one}", "item": f"item-{number}", "rating": 5} for one in range(6)
            ]
            events.append({"op": "set_item", "item": f"item-{number}", "title": "New"})
            assert ok(writer.post("/v1/events?wait=true", json=events))["visible"]
            [found] = ok(reader.get(f"/v1/items?search=item-{number}&n=1"))["items"]
            assert (found["title"], found["ratings"]) == ("New", 6)
            assert ratings_of(reader, f"new-{number}-5") == {f"item-{number}": 5}


def test_attributes_and_deleting_an_item(settings):
    with served(settings) as api:
        ok(api.post("/v1/events", json=[GOOD, {**GOOD, "item": "j"}]))
        ok(api.patch("/v1/items/i", json={"title": "Mug", "attributes": {"price": 9.5, "region": ["de"]}}))
        ok(api.patch("/v1/items/i", json={"attributes": {"region": None, "brand": "acme"}}))
        item = ok(api.get("/v1/items/i"))
        assert (item["title"], item["attributes"]) == ("Mug", {"price": 9.5, "brand": "acme"})
        assert [one["item"] for one in ok(api.get("/v1/trending?where=price<10"))["items"]] == ["i"]
        assert "prise" in refusal(api.get("/v1/trending?where=prise<10"), 422)
        ok(api.delete("/v1/items/i"))
        refusal(api.get("/v1/items/i"), 404)
        assert ratings_of(api, "u") == {"j": 4}


def test_a_merge_moves_the_history_once(settings):
    with served(settings, feedback="implicit") as api:
        ok(api.post("/v1/events", json=[{"user": user, "item": "i"} for user in ("visitor", "ann")]))
        for _ in range(2):
            ok(api.post("/v1/users/visitor/merge", json={"into": "ann"}))
        assert ratings_of(api, "ann") == {"i": 2}
        assert "into" in refusal(api.post("/v1/users/visitor/merge", json={}), 422)


def test_typed_events_follow_the_types_that_another_process_stored(settings):
    events = [{"user": "u", "item": "i", "type": name} for name in ("view", "purchase", "typo")]
    with served(settings) as api:
        ok(api.get("/readyz"))
        with Recommender(replace(settings, feedback="implicit", event_types=TYPES)) as lfm:
            lfm.ingest([{"user": "other", "item": "i", "type": "view"}])
        assert [one["kind"] for one in ok(api.post("/v1/events", json=events))["rejected"]] == [
            "unknown_type"
        ]
        assert ratings_of(api, "u") == {"i": 6}
        ok(api.post("/v1/events", json=[{"user": "u", "item": "i", "type": "return"}]))
        assert ratings_of(api, "u").get("i", 0) <= 1


def test_an_impression_is_one_event_and_no_rating(settings):
    shown = {"op": "impression", "user": "u", "items": ["i", "j"], "label": "home"}
    with served(settings, feedback="implicit") as api:
        for _ in range(2):
            assert ok(api.post("/v1/events", json=[shown], headers={"Idempotency-Key": "a"}))["accepted"] == 1
        assert ratings_of(api, "u") == {}
        ok(api.post("/v1/events", json=[{"user": "u", "item": "j"}]))
        [label] = ok(api.get("/v1/quality"))["labels"]
        assert (label["label"], label["impressions"], label["items_shown"], label["clicks"]) == (
            "home",
            1,
            2,
            1,
        )


def test_an_untimed_write_outranks_a_clock_that_is_ahead_through_kafka(kafka_settings):
    ahead = [{"user": user, "item": "i", "rating": 5, "timestamp": time.time() + 120} for user in "abc"]
    with served(kafka_settings, publish_timeout=60) as api:
        ok(api.post("/v1/events", json=ahead))
        ok(api.delete("/v1/users/a"))
        ok(api.delete("/v1/users/b/ratings/i"))
        ok(api.post("/v1/events", json=[{"user": "c", "item": "i", "rating": 1}]))
    drain(kafka_settings)
    assert stored(kafka_settings) == {("c", "i"): 1}


def test_a_key_need_not_be_utf_8(settings):
    with served(settings, feedback="implicit") as api:
        for _ in range(2):
            ok(api.post("/v1/events", json=[GOOD], headers={b"Idempotency-Key": b"\xff"}))
        assert ratings_of(api, "u") == {"i": 4}
