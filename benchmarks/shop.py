"""Workload S, a shop: sessions of views, carts and purchases on a catalogue with titles and attributes.

It has the sequences, event types and content that W lacks. A session stays in one family of twenty items
and tends to move on to the next of them; ten views go with two carts and one purchase.
"""

import re
import time
from collections.abc import Iterator
from pathlib import Path
from urllib.request import Request, urlopen

import numpy as np
import pyarrow as pa
from pyarrow import csv

from benchmarks import http_load
from benchmarks.comparison import median_seconds
from benchmarks.deployment import Deployment, running
from benchmarks.rig import Rig
from benchmarks.table import Row, duration, markdown, megabytes
from stream_lfm import Event, Recommender

_FAMILY, _SESSION, _EVENTS_PER_USER = 20, 6, 40
_TYPES = np.array(["view", "cart", "purchase"])
_RULES = {"where": ["price<60", "brand!=b3"], "boost": {"brand=b7": 2.0}, "pin": ["5"], "diversity": 0.3}


def calls(rig: Rig) -> Iterator[str]:
    """Each of a shop's calls through each interface, on a small store and on one ten times as large."""
    sizes = rig.sized(200_000), rig.sized(2_000_000)
    small, large = (dict(_times(*_deploy(rig, events, events // 40))) for events in sizes)
    cells = [
        (
            name,
            *(
                f"{duration(a)}, {duration(b)}" if a else ""
                for a, b in zip(small[name], large[name], strict=True)
            ),
        )
        for name in small
    ]
    yield markdown((f"At {sizes[0]:,} and {sizes[1]:,} events", "Python", "HTTP", "Command"), cells)


def million_items(rig: Rig) -> Iterator[Row]:
    count = rig.sized(1_000_000)
    store, users = _deploy(rig, 3 * count, count)
    store.run("recommend", "0")  # compiles what lookups use
    yield from _servers(store, count)
    with Recommender(store.settings) as lfm:
        lookups = {
            "`recommend`": lfm.recommend,
            "`similar`": lfm.similar,
            "by predicted rating": lambda user: lfm.recommend(user, order="predicted_rating"),
            "title search": lambda user: lfm.search_items(f"w{user}"),
        }
        for name, lookup in lookups.items():
            seconds = median_seconds(lookup, users)
            yield Row(f"The same: {name}", duration(seconds), "limit 5 ms", 0.005 / seconds)


def _servers(store: Deployment, count: int) -> Iterator[Row]:
    began = time.perf_counter()
    with http_load.server(store.settings) as alone:
        seconds = time.perf_counter() - began
        yield Row(f"A server with {count:,} titled items: start", duration(seconds), "limit 3 s", 3 / seconds)
        one = _settled_memory(alone)
        yield Row("The same: memory", megabytes(one), "limit 1,000 MB", 1e9 / one)
        store.run("retrain", "--force")
        _settled_memory(alone)
        peak = _memory(alone.pid, "status", "VmHWM")
        yield Row("The same: peak in a switch", megabytes(peak), "limit 1,500 MB", 1.5e9 / peak)
    with http_load.server(store.settings, "--workers", "4") as four:
        shared = _settled_memory(four)
    yield Row(
        "The same: four workers", megabytes(shared), f"four copies: {megabytes(4 * one)}", 4 * one / shared, 2
    )


def _settled_memory(server: http_load.Server) -> int:
    """Of all its processes, shared pages counted once, after they have loaded and made some lists."""
    time.sleep(20)
    for user in range(400):
        urlopen(f"http://127.0.0.1:{server.port}/v1/users/{user}/recommendations").read()
    children = Path(f"/proc/{server.pid}/task/{server.pid}/children").read_text().split()
    return sum(_memory(int(pid), "smaps_rollup", "Pss") for pid in [server.pid, *children])


def _memory(pid: int, file: str, name: str) -> int:
    return 1024 * int(re.search(rf"{name}:\s+(\d+)", Path(f"/proc/{pid}/{file}").read_text())[1])


def _deploy(rig: Rig, events: int, items: int) -> tuple[Deployment, int]:
    """A trained store, and its number of users."""
    store, random = Deployment(*rig.servers(f"shop-{events}")), np.random.default_rng(0)
    users = events // _EVENTS_PER_USER
    arguments = "--feedback", "implicit", "--event-types", "view=1,cart=3,purchase=5"
    history = _write(store.folder / "events.csv", _events(events, users, items, random))
    store.run(
        "load", history, "--items", _write(store.folder / "items.csv", _items(items, random)), *arguments
    )
    return store, users


def _events(count: int, users: int, items: int, random: np.random.Generator) -> dict[str, np.ndarray]:
    session = np.cumsum(random.random(count) < 1 / _SESSION)
    sessions, appeal = session[-1] + 1, random.lognormal(0, 1.2, items // _FAMILY)
    family = random.choice(len(appeal), sessions, p=appeal / appeal.sum())[session]
    member = np.cumsum(random.choice([0, 1, 2, 7], count, p=[0.2, 0.5, 0.2, 0.1])) % _FAMILY
    return {
        "user": random.integers(users, size=sessions)[session],
        "item": family * _FAMILY + member,
        "type": random.choice(_TYPES, count, p=np.array([10, 2, 1]) / 13),
        "timestamp": 1_700_000_000 + np.arange(count),
    }


def _items(count: int, random: np.random.Generator) -> dict[str, object]:
    words = random.zipf(1.3, (count, 2)) % 50_000
    return {
        "item": np.arange(count),
        "title": [f"f{at // _FAMILY} w{one} w{other}" for at, (one, other) in enumerate(words.tolist())],
        "tags": [f"t{at // _FAMILY % 300}" for at in range(count)],
        "price": random.integers(1, 100, count),
        "brand": [f"b{brand}" for brand in random.integers(50, size=count).tolist()],
    }


def _write(path: Path, columns: dict) -> Path:
    csv.write_csv(pa.table(columns), path)
    return path


def _times(store: Deployment, users: int) -> Iterator[tuple[str, tuple[float | None, ...]]]:
    """Each call takes a number, which names a user and an item."""
    with (
        Recommender(store.settings) as lfm,
        http_load.server(store.settings) as (port, _),
        running(store.settings, "consume"),
    ):

        def http(line: str, number: str) -> None:
            method, path, *body = line.replace("#", number).split(" ", 2)
            data = body[0].encode() if body else None
            url = f"http://127.0.0.1:{port}/v1/{path}"
            urlopen(Request(url, data, {"Content-Type": "application/json"}, method=method)).read()

        rules = "where=price<60&where=brand!=b3&boost=brand=b7:2&pin=5&diversity=0.3"
        shown = '[{"op": "impression", "user": "#", "items": ["1", "2", "3"], "label": "a"}]'
        for name, python, request, command in [
            ("recommend", lfm.recommend, "GET users/#/recommendations", "recommend 7"),
            (
                "with five rules",
                lambda user: lfm.recommend(user, **_RULES),
                f"GET users/#/recommendations?{rules}",
                "recommend 7 --where price<60 --pin 5 --diversity 0.3",
            ),
            ("again", lfm.again, "GET users/#/again", "again 7"),
            ("audience", lfm.audience, "GET items/#/audience", "audience 7"),
            (
                "an impression",
                lambda user: lfm.ingest(Event(op="impression", user=user, items=["1", "2", "3"], label="a")),
                f"POST events {shown}",
                None,
            ),
            ("quality", lambda _: lfm.quality(), "GET quality", "quality"),
            (
                "merge_users",
                lambda user: lfm.merge_users(user, f"account-{user}"),
                'POST users/#/merge?wait=true {"into": "other-#"}',
                "merge-users 8 9",
            ),
            ("delete_item", lfm.delete_item, "DELETE items/#?wait=true", None),
            ("every user's list", None, None, f"export {store.folder / 'lists.csv'} --recommendations"),
        ]:
            yield (
                name,
                (
                    python and median_seconds(python, users),
                    request and median_seconds(lambda number, line=request: http(line, number), users),
                    command and store.run(*command.split()).seconds,
                ),
            )
