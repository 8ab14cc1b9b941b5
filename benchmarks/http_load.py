"""HTTP lookups on workload W: their rate beside an empty endpoint's, and their latency under pressure.

Both measures take the settings of a store that holds W, with users and items named by their numbers.
"""

import asyncio
import gc
import json
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple
from urllib.parse import urlsplit
from urllib.request import urlopen

import numpy as np
import uvloop

from benchmarks.comparison import Comparison
from benchmarks.deployment import RatingsDeployment, running
from benchmarks.http_client import Client, Result
from stream_lfm import Recommender
from stream_lfm.settings import Settings

CONNECTIONS = 64


class Server(NamedTuple):
    port: int
    pid: int


class Phase(NamedTuple):
    name: str
    seconds: float
    requests: int
    errors: int
    p50: float
    p99: float

    @classmethod
    def of(cls, name: str, result: Result) -> "Phase":
        p50, p99 = np.quantile(result.latencies, (0.5, 0.99))
        return cls(name, result.seconds, len(result.latencies), result.errors, p50, p99)


def against_empty_endpoint(settings: Settings, seconds: float = 1.0, rounds: int = 3) -> Comparison:
    """Seconds per request of one server process, in each route's best round. The target ratio is 0.25."""
    routes = (_lookups(settings), ["/healthz"])

    async def measure(port: int) -> list[float]:
        async with Client(port, CONNECTIONS) as client:
            results = [[await client.flat_out(paths, seconds) for paths in routes] for _ in range(rounds)]
        if errors := sum(result.errors for both in results for result in both):
            raise RuntimeError(f"{errors} requests failed")
        return [
            min(one.seconds / len(one.latencies) for one in route) for route in zip(*results, strict=True)
        ]

    with server(settings) as (port, _):
        ours, empty = uvloop.run(measure(port))
    note = f"{1 / ours:,.0f} against {1 / empty:,.0f} requests/s, {CONNECTIONS} connections"
    return Comparison("HTTP recommendations", ours, "empty endpoint", empty, note)


def under_pressure(store: RatingsDeployment, backlog: int, rate: float = 500) -> Iterator[Phase]:
    """Lookups at a steady rate: alone, while a worker clears a backlog, and during a retrain."""
    paths = _lookups(store.settings)
    store.publish(store.take(backlog))

    def command(*arguments: str) -> None:
        store.run(*arguments)
        time.sleep(1)  # the server catches up

    async def during(port: int, work: Callable[[], None]) -> Result:
        async with Client(port, CONNECTIONS) as client:
            return await client.steadily(paths, rate, asyncio.create_task(asyncio.to_thread(work)))

    phases = {
        "alone": lambda: time.sleep(3),
        f"while a worker clears {backlog:,} events": lambda: command("consume", "--drain"),
        "during a retrain": lambda: command("retrain", "--force"),
    }
    store.settle()
    with server(store.settings) as (port, _):
        time.sleep(1)  # it builds the catalogue's indexes
        gc.freeze()  # this process holds the clock, and its objects would take long to collect
        for name, work in phases.items():
            yield Phase.of(name, uvloop.run(during(port, work)))


def _lookups(settings: Settings) -> list[str]:
    with Recommender(settings) as lfm:
        users = np.random.default_rng(0).permutation(lfm.store.totals().users)
    return [f"/v1/users/{user}/recommendations?n=10" for user in users.tolist()]


@contextmanager
def server(settings: Settings, *arguments: str) -> Iterator[Server]:
    with running(settings, "serve", "--port", "0", *arguments) as process:
        url = json.loads(process.stdout.readline())["url"]
        urlopen(f"{url}/readyz").close()
        yield Server(urlsplit(url).port, process.pid)
