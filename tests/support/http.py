"""A real server in a thread, and a small store for it to answer from."""

from contextlib import contextmanager
from dataclasses import replace
from random import Random
from urllib.parse import quote

import httpx
from prometheus_client.parser import text_string_to_metric_families

from stream_lfm import Event, Recommender
from stream_lfm.http.server import serving

GENRES = ("Comedy", "Horror")


def fill(settings):
    """Fans of one genre rate it 4 or 5, and mostly skip the other. Items are Comedy-0 to Horror-19."""
    random = Random(0)
    events = [
        Event(
            op="set_item",
            item=f"{genre}-{number}",
            title=f"{genre} film {number}",
            tags=[genre],
            attributes={"number": number},
        )
        for genre in GENRES
        for number in range(20)
    ]
    for number in range(120):
        liked, disliked = GENRES if number % 2 else GENRES[::-1]
        for genre, count, ratings in ((liked, 8, (4, 5)), (disliked, 1, (1, 2))):
            events += [
                Event(user=f"{liked}-fan-{number}", item=f"{genre}-{item}", rating=random.choice(ratings))
                for item in random.sample(range(20), count)
            ]
    random.shuffle(events)
    with Recommender(settings) as lfm:
        lfm.ingest(events)
        lfm.retrain()


def client(url, key=None):
    headers = {"Authorization": f"Bearer {key}"} if key else {}
    return httpx.Client(base_url=url, headers=headers, timeout=120, trust_env=False)


@contextmanager
def served(settings, **changes):
    """A client of a new server; it sends no key unless a test does."""
    with serving(replace(settings, port=0, **changes)) as url, client(url) as api:
        yield api


def ok(response):
    assert response.status_code == 200, response.text
    return response.json()


def refusal(response, status):
    """The message of an error, which must have the one shape."""
    assert response.status_code == status, response.text
    assert set(response.json()) == {"error"} and response.json()["error"]["code"]
    return response.json()["error"]["message"]


def ratings_of(api, user):
    return {
        one["item"]: one["rating"]
        for one in ok(api.get(f"/v1/users/{quote(user, safe='')}/ratings"))["items"]
    }


def scrape(api):
    """{name: value}, or {(name, *label values): value} for a labelled sample."""
    response = api.get("/metrics")
    assert response.status_code == 200, response.text
    return {
        (sample.name, *sample.labels.values()) if sample.labels else sample.name: sample.value
        for family in text_string_to_metric_families(response.text)
        for sample in family.samples
    }
