"""HTTP lookups on workload W: their rate beside an empty endpoint's, and their latency under pressure.

Both measures take the settings of a store that holds W, with users and items named by their numbers.
"""

import asyncio
import json
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple
from urllib.parse import urlsplit
from urllib.request import urlopen

import numpy as np
import uvloop

from benchmarks.comparison import Comparison
from benchmarks.deployment import running
from benchmarks.http_client import Client, Result
from stream_lfm import Recommender
from stream_lfm.kafka.publisher import Publisher
from stream_lfm.settings import Settings

CONNECTIONS = 64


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

    with server(settings) as port:
        ours, empty = uvloop.run(measure(port))
    note = f"{1 / ours:,.0f} against {1 / empty:,.0f} requests/s, {CONNECTIONS} connections"
    return Comparison("HTTP recommendations", ours, "empty endpoint", empty, note)


def under_pressure(settings: Settings, rate: float = 500, burst: int = 200_000) -> Iterator[Phase]:
    """Lookups at a steady rate: alone, during an event burst, and during a retrain. It adds to the store."""
    paths = _lookups(settings)
    with (
        Recommender(settings) as lfm,
        Publisher(settings) as publisher,
        server(settings) as port,
        running(settings, "consume"),
    ):
        status, random = lfm.status(), np.random.default_rng(0)
        columns = random.integers((status.users, status.items, 5), size=(burst, 3)).tolist()
        keys = [b"%d" % user for user, _, _ in columns]
        values = [
            b'{"user":%d,"item":%d,"rating":%d}' % (user, item, 1 + step) for user, item, step in columns
        ]

        def send(count: int) -> None:
            positions = {}
            for start in range(0, count, 1_000):  # in pieces, so that the client's thread is not held up
                positions |= publisher.send(
                    keys[start : start + 1_000], values[start : start + 1_000]
                ).positions
            while any(lfm.store.sources.visible().get(source, 0) < end for source, end in positions.items()):
                time.sleep(0.05)

        def retrain() -> None:
            with running(settings, "retrain", "--force") as process:
                if process.wait():
                    raise RuntimeError("the retrain failed")
            time.sleep(1)  # the server loads the new generation

        async def during(work) -> Result:
            async with Client(port, CONNECTIONS) as client:
                return await client.steadily(paths, rate, asyncio.create_task(asyncio.to_thread(work)))

        send(1)  # the consumer is up
        phases = {
            "quiet": lambda: time.sleep(3),
            f"burst of {burst:,} events": lambda: send(burst),
            "retrain": retrain,
        }
        for name, work in phases.items():
            yield Phase.of(name, uvloop.run(during(work)))


def _lookups(settings: Settings) -> list[str]:
    with Recommender(settings) as lfm:
        users = np.random.default_rng(0).permutation(lfm.store.totals().users)
    return [f"/v1/users/{user}/recommendations?n=10" for user in users.tolist()]


@contextmanager
def server(settings: Settings) -> Iterator[int]:
    with running(settings, "serve", "--port", "0") as process:
        url = json.loads(process.stdout.readline())["url"]
        urlopen(f"{url}/readyz").close()
        yield urlsplit(url).port
