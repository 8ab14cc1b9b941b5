import re
from dataclasses import replace

import pytest

from stream_lfm.errors import UsageError
from tests.support.http import ok, ratings_of, refusal, served

EVENTS = [{"user": "intruder", "item": "i", "rating": 1}]
SHOP = "https://shop.example"


def bearer(key):
    return {"Authorization": f"Bearer {key}"}


@pytest.fixture(scope="module")
def keyed(filled):
    with served(filled, api_key="writer", read_api_key="reader") as api:
        yield api


def operations(api):
    for path, methods in ok(api.get("/openapi.json"))["paths"].items():
        for method in methods:
            yield method.upper(), re.sub(r"{\w+}", "x", path)


def test_the_key_guards_all_but_the_probes(keyed):
    for headers in ({}, bearer("wrong"), bearer("writerx"), {"Authorization": "Basic writer"}):
        answered = {
            path
            for method, path in operations(keyed)
            if keyed.request(method, path, headers=headers).status_code != 401
        }
        assert answered == {"/healthz", "/readyz"}
    assert keyed.get("/").status_code == 401
    assert keyed.get("/", headers=bearer("reader")).status_code == 200
    assert keyed.get("/v1/status").headers["WWW-Authenticate"] == "Bearer"


def test_the_read_key_cannot_write(keyed):
    refused = {
        (method, path)
        for method, path in operations(keyed)
        if keyed.request(method, path, headers=bearer("reader"), json={}).status_code in (401, 403)
    }
    assert refused == {
        ("POST", "/v1/events"),
        ("DELETE", "/v1/users/x"),
        ("DELETE", "/v1/users/x/ratings/x"),
        ("POST", "/v1/users/x/merge"),
        ("PATCH", "/v1/items/x"),
        ("DELETE", "/v1/items/x"),
    }
    ok(keyed.post("/v1/events", json=[{"user": "u", "item": "i", "rating": 1}], headers=bearer("writer")))


def test_with_a_key_any_host_name_will_do(keyed):
    ok(keyed.get("/v1/trending", headers={"Host": "lfm.internal", **bearer("reader")}))


def test_static_files_stay_within_their_folder(keyed):
    for path in ("/static/..%2Fapp.py", "/static/%2e%2e/app.py"):
        refusal(keyed.get(path), 404)


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "rebound.example"},
        {"Host": "localhost.rebound.example:8000"},
        {"Host": "127.0.0.1.rebound.example"},
        {"Origin": "https://other.example"},
        {"Origin": "http://localhost:1"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site", "Sec-Fetch-Dest": "document"},
    ],
    ids=str,
)
def test_without_a_key_other_pages_can_neither_read_nor_write(api, headers):
    reading = api.get("/v1/trending", headers=headers)
    refusal(reading, 403)
    assert "Access-Control-Allow-Origin" not in reading.headers
    refusal(api.post("/v1/events", json=EVENTS, headers=headers), 403)
    assert ratings_of(api, "intruder") == {}


def test_a_form_cannot_post_events(api):
    refusal(api.post("/v1/events", content=b"[]", headers={"Content-Type": "text/plain"}), 415)


def test_local_names_and_links_to_the_dashboard_work(api):
    for host in ("localhost", "LOCALHOST:9000", "[::1]:8000", "127.0.0.1"):
        ok(api.get("/v1/trending", headers={"Host": host, "Origin": f"http://{host}"}))
    page = api.get("/", headers={"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"})
    assert page.status_code == 200
    assert "frame-ancestors 'none'" in page.headers["Content-Security-Policy"]


def test_cors_opens_only_the_listed_origins(filled):
    preflight = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "content-type"}
    with served(filled, cors_origins=("https://Shop.example/",)) as api:
        for response in (
            api.options("/v1/events", headers={"Origin": SHOP, **preflight}),
            api.get("/v1/trending", headers={"Origin": SHOP, "Sec-Fetch-Site": "cross-site"}),
        ):
            assert (response.status_code, response.headers["Access-Control-Allow-Origin"]) == (200, SHOP)
        refusal(api.get("/v1/trending", headers={"Origin": "https://other.example"}), 403)


@pytest.mark.parametrize(
    "changes",
    [
        {"cors_origins": ("*",)},
        {"cors_origins": ("shop.example",)},
        {"api_key": "same", "read_api_key": "same"},
        {"api_key": "two words"},
    ],
    ids=str,
)
def test_unsafe_settings_are_refused(settings, changes):
    with pytest.raises(UsageError, match=list(changes)[-1]):
        replace(settings, **changes)
