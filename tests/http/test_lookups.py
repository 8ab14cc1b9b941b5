from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote

import msgspec
import pytest

from stream_lfm import Recommender
from tests.support.http import fill, ok, ratings_of, refusal, served
from tests.support.waiting import wait_until

FAN = "Comedy-fan-1"
LIST = f"/v1/users/{FAN}/recommendations"

SAME_AS_PYTHON = {
    LIST: lambda lfm: lfm.recommend(FAN),
    f"{LIST}?n=3&offset=2&reasons=2": lambda lfm: lfm.recommend(FAN, 3, offset=2, reasons=2),
    f"{LIST}?tags=horror&deny=Horror-1&deny=Horror-2": lambda lfm: lfm.recommend(
        FAN, tags="horror", deny=["Horror-1", "Horror-2"]
    ),
    f"{LIST}?allow=Horror-3&include_seen=true": lambda lfm: lfm.recommend(
        FAN, allow="Horror-3", include_seen=True
    ),
    f"{LIST}?order=predicted_rating&exclude_tags=Comedy": lambda lfm: lfm.recommend(
        FAN, order="predicted_rating", exclude_tags="Comedy"
    ),
    f"{LIST}?window=1h&peers=5": lambda lfm: lfm.recommend(FAN, window="1h", peers=5),
    f"{LIST}?boost=number<5:9&where=number>1&where=number!=4&pin=Horror-3&diversity=0.5": lambda lfm: (
        lfm.recommend(
            FAN, boost={"number<5": 9}, where=["number>1", "number!=4"], pin=["Horror-3"], diversity=0.5
        )
    ),
    f"/v1/users/{FAN}/again?n=4": lambda lfm: lfm.again(FAN, 4),
    "/v1/items/Comedy-3/audience?n=4": lambda lfm: lfm.audience("Comedy-3", 4),
    f"/v1/users/{FAN}/ratings?all=true&n=1": lambda lfm: lfm.history(FAN, None),
    "/v1/users/nobody/recommendations": lambda lfm: lfm.recommend("nobody"),
    f"/v1/users/{FAN}/ratings?n=4": lambda lfm: lfm.history(FAN, 4),
    f"/v1/users/{FAN}/similar?n=4": lambda lfm: lfm.similar_users(FAN, 4),
    f"/v1/users/{FAN}/explanations/Horror-3?n=2": lambda lfm: lfm.explain(FAN, "Horror-3", 2),
    f"/v1/items/Comedy-3/similar?user={FAN}": lambda lfm: lfm.similar("Comedy-3", user=FAN),
    "/v1/similar?items=Comedy-3&items=Horror-4": lambda lfm: lfm.similar(["Comedy-3", "Horror-4"]),
    "/v1/trending?all_time=true": lambda lfm: lfm.trending(all_time=True),
    "/v1/items?search=horror+film+1": lambda lfm: lfm.search_items("horror film 1"),
    "/v1/mutual?window=1h&users=3&n=2": lambda lfm: lfm.mutual("1h", 2, users=3),
}


@pytest.fixture(scope="module")
def lfm(filled):
    with Recommender(filled) as lfm:
        yield lfm


def as_json(result):
    return msgspec.json.decode(msgspec.json.encode(result))


@pytest.mark.parametrize("path", SAME_AS_PYTHON)
def test_answers_are_those_of_the_recommender(api, lfm, path):
    answer = ok(api.get(path))
    assert answer == as_json(SAME_AS_PYTHON[path](lfm))
    assert answer.get("items") or answer["reasons"]
    assert answer["source"] and answer["generation"] == lfm.status().generation


def test_requests_that_arrive_together_each_get_their_own_list(api, lfm):
    asked = [(f"Comedy-fan-{number}", 2 + number % 3 // 2) for number in range(120)] * 2
    with ThreadPoolExecutor(40) as callers:
        answers = list(
            callers.map(lambda one: ok(api.get("/v1/users/{}/recommendations?n={}".format(*one))), asked)
        )
    assert answers == [as_json(lfm.recommend(*one)) for one in asked]


def test_posted_lookups(api, lfm):
    for context in (["Horror-1", "Horror-2"], {"Horror-1": 5, "Comedy-2": 1}):
        answer = ok(api.post("/v1/recommendations", json={"context": context, "n": 3}))
        assert answer == as_json(lfm.recommend(context=context, n=3))
        assert {one["tags"][0] for one in answer["items"]} == {"Horror"}
    users, items = [FAN, "nobody"], ["Horror-1", "unknown"]
    assert ok(api.post("/v1/recommendations/batch", json={"users": users}))["lists"] == as_json(
        lfm.recommend_many(users)
    )
    assert ok(api.post("/v1/predictions", json={"user": FAN, "items": items})) == as_json(
        lfm.predict_many(FAN, items)
    )
    assert ok(api.get(f"/v1/users/{FAN}/predictions/Horror-1"))["predicted_rating"] == lfm.predict(
        FAN, "Horror-1"
    )
    assert ok(api.get("/v1/users?n=3"))["users"] == lfm.recent_users(3)


def test_a_number_in_a_body_is_an_id(api, lfm):
    answer = ok(api.post("/v1/recommendations/batch", json={"users": [7, "007", 2**53 + 1], "deny": [1]}))
    assert [page["user"] for page in answer["lists"]] == ["7", "007", str(2**53 + 1)]


@pytest.mark.parametrize(
    ("path", "named"),
    [
        (f"{LIST}?n=0", "n"),
        (f"{LIST}?n=10001", "10000"),
        (f"{LIST}?n=ten", "n"),
        (f"{LIST}?n=1&n=2", "once"),
        (f"{LIST}?denny=x", "denny"),
        (f"{LIST}?window=soon", "window"),
        (f"{LIST}?deny=%ff", "UTF-8"),
        (f"/v1/users/{'u' * 513}/recommendations", "512"),
        ("/v1/users/%ff/recommendations", "UTF-8"),
        ("/v1/mutual", "window"),
        ("/v1/mutual?window=1h&users=1000&n=1000", "100,000"),
    ],
    ids=lambda value: value[-24:],
)
def test_a_bad_request_is_told_why(api, path, named):
    assert named in refusal(api.get(path), 422)


def test_wrong_addresses_have_the_same_error_shape(api):
    assert "%2F" in refusal(api.get("/v1/users/a/b/recommendations"), 404)
    refusal(api.get("/static/missing.js"), 404)
    assert "POST" in refusal(api.get("/v1/events"), 405)
    assert "query" in refusal(api.get(LIST + "?" + "deny=x&" * 5000), 413)


def test_ids_may_hold_anything(settings):
    ids = [
        "a/b",
        "a%2Fb",
        "two words",
        "a+b",
        "日本語",
        "😀?#&",
        "{a}",
        "%",
        "007",
        "7",
        "x/ratings",
        "/",
        "é" * 512,
    ]
    with served(settings) as api:
        ok(api.post("/v1/events", json=[{"user": one, "item": one, "rating": 4} for one in ids]))
        for one in ids:
            encoded = quote(one, safe="")
            assert ratings_of(api, one) == {one: 4}
            assert ok(api.get(f"/v1/users/{encoded}/predictions/{encoded}"))["item"] == one
            listed = ok(api.get(f"/v1/users/{encoded}/recommendations?n=20"))["items"]
            assert {entry["item"] for entry in listed} == set(ids) - {one}
            allowed = ok(api.get("/v1/trending", params={"allow": one}))["items"]
            assert [entry["item"] for entry in allowed] == [one]


def test_a_server_follows_an_empty_store_through_item_changes_and_generations(settings):
    with served(settings) as api, Recommender(settings) as lfm:
        assert ok(api.get(LIST))["items"] == []
        fill(settings)
        best = wait_until(lambda: ok(api.get(LIST))["items"])[0]["item"]
        lfm.set_item(best, available=False)
        assert best not in [one["item"] for one in ok(api.get(LIST))["items"]]
        number = [lfm.retrain().number for _ in range(3)][-1]
        wait_until(lambda: ok(api.get(LIST))["generation"] == number)
