"""HTTP lookups on workload W: their rate beside an empty endpoint's, and their latency under pressure.

    STREAM_LFM_REDIS_URL=... STREAM_LFM_KAFKA_SERVERS=... python -m benchmarks.http_load [SCALE]

Both measures take the settings of a store that holds W, with users and items named by their numbers.
"""

import asyncio
import json
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple
from urllib.parse import urlsplit
from urllib.request import urlopen

import numpy as np
import uvloop

from benchmarks.comparison import Comparison
from benchmarks.http_client import Client, Result
from stream_lfm import Recommender
from stream_lfm.log.publisher import Publisher
from stream_lfm.settings import Settings
from stream_lfm.settings.loading import PREFIX, load_settings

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

    def __str__(self) -> str:
        return (
            f"{self.name}: {self.requests:,} lookups in {self.seconds:.1f} s, {self.errors} errors, "
            f"p50 {self.p50 * 1e3:.1f} ms, p99 {self.p99 * 1e3:.1f} ms"
        )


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

    with _server(settings) as port:
        ours, empty = uvloop.run(measure(port))
    note = f"{1 / ours:,.0f} against {1 / empty:,.0f} requests/s, {CONNECTIONS} connections"
    return Comparison("HTTP recommendations", ours, "empty endpoint", empty, note)


def under_pressure(settings: Settings, rate: float = 500, burst: int = 200_000) -> Iterator[Phase]:
    """Lookups at a steady rate: alone, during an event burst, and during a retrain. It adds to the store."""
    paths = _lookups(settings)
    with (
        Recommender(settings) as lfm,
        Publisher(settings) as publisher,
        _server(settings) as port,
        _command(settings, "consume"),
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
            with _command(settings, "retrain", "--force") as process:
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
def _command(settings: Settings, *arguments: str) -> Iterator[subprocess.Popen]:
    names = ("redis_url", "namespace", "kafka_servers", "topic")
    variables = {PREFIX + name.upper(): value for name in names if (value := getattr(settings, name))}
    command = [sys.executable, "-m", "stream_lfm", *arguments, "--json", "--log-level", "warning"]
    with subprocess.Popen(command, env=os.environ | variables, stdout=subprocess.PIPE) as process:
        try:
            yield process
        finally:
            process.terminate()
            process.communicate()


@contextmanager
def _server(settings: Settings) -> Iterator[int]:
    with _command(settings, "serve", "--port", "0") as process:
        url = json.loads(process.stdout.readline())["url"]
        urlopen(f"{url}/readyz").close()
        yield urlsplit(url).port


def main(scale: float = 1.0) -> None:
    from benchmarks.lookups import fill
    from benchmarks.workload import shuffled

    name = f"bench-http-{scale:g}"
    settings = load_settings(namespace=name, topic=name)
    with Recommender(settings) as lfm:
        if not lfm.store.totals().ratings:
            fill(lfm, shuffled(scale))
    print(against_empty_endpoint(settings))
    for phase in under_pressure(settings):
        print(phase)


if __name__ == "__main__":
    main(*map(float, sys.argv[1:]))
