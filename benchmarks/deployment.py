"""A Redis of its own and a Kafka topic, driven through the `stream-lfm` command with default settings."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from pyarrow import csv
from redis import Redis

from benchmarks.workload import GENRES, Workload
from stream_lfm.kafka.publisher import Publisher
from stream_lfm.settings import Settings
from stream_lfm.settings.loading import PREFIX
from stream_lfm.store.store import Store

_COMMAND = (sys.executable, "-m", "stream_lfm")
_FIRST_SECOND = 1_600_000_000
_PER_SEND = 1_000


class Ran(NamedTuple):
    seconds: float
    peak_bytes: int
    output: str
    messages: str


class Streamed(NamedTuple):
    rate: float  # events a second
    peak_bytes: int


def environment(settings: Settings) -> dict[str, str]:
    names = ("redis_url", "namespace", "kafka_servers", "topic")
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(PREFIX)}
    return inherited | {PREFIX + name.upper(): value for name in names if (value := getattr(settings, name))}


@contextmanager
def running(settings: Settings, *arguments: str) -> Iterator[subprocess.Popen]:
    """A command in the background, stopped on the way out."""
    command = [*_COMMAND, *arguments, "--json", "--log-level", "warning", "--shutdown-delay", "0"]
    with subprocess.Popen(command, env=environment(settings), stdout=subprocess.PIPE) as process:
        try:
            yield process
        finally:
            process.terminate()
            process.communicate()


class Deployment:
    def __init__(self, folder: Path, settings: Settings) -> None:
        self.folder, self.settings = folder, settings

    def run(self, *arguments, **variables: str) -> Ran:
        """The whole command, from start to exit."""
        self.settle()
        command = [sys.executable, Path(__file__).with_name("measured.py"), *_COMMAND, *map(str, arguments)]
        done = subprocess.run(
            command, env=environment(self.settings) | variables, capture_output=True, text=True
        )
        if done.returncode:
            raise RuntimeError(f"stream-lfm {arguments[0]} failed:\n{done.stderr}")
        output, _, figures = done.stdout.rstrip().rpartition("\n")
        seconds, peak_bytes = figures.split()
        return Ran(float(seconds), int(peak_bytes), output, done.stderr)

    def settle(self) -> None:
        """Let the disk work that earlier steps caused finish. What a step causes itself counts against it."""
        with Redis.from_url(self.settings.redis_url) as client:
            while client.info("persistence")["aof_rewrite_in_progress"]:
                time.sleep(0.05)
        os.sync()


class RatingsDeployment(Deployment):
    """Loads and trains on all but the last `held_back` events of a workload, which are left to stream."""

    def __init__(self, folder: Path, settings: Settings, events: Workload, held_back: int) -> None:
        super().__init__(folder, settings)
        self.events = events
        self.loaded = len(events.users) - held_back
        self.taken = self._written = 0
        self.run("load", "--items", self._catalogue())
        self.file = self.write(self.take(self.loaded), "history.csv")
        self.load = self.run("load", self.file, "--no-retrain")
        self.training = self.run("retrain")

    def take(self, count: int) -> Workload:
        """The next events of the workload."""
        events = self.events.take(slice(self.taken, self.taken + count))
        assert len(events.users) == count, "the workload has run out"
        self.taken += count
        return events

    def write(self, events: Workload, name: str) -> Path:
        """A CSV file of events one second apart, later than those of every earlier file."""
        columns = pa.table(self._timed(events), names=["user", "item", "rating", "timestamp"])
        csv.write_csv(columns, self.folder / name)
        return self.folder / name

    def publish(self, events: Workload, batch: int | None = None) -> None:
        """For `batch`, each run of a thousand events goes to one partition."""
        if batch is None:
            self.run("publish", self.write(events, "backlog.csv"))
            return
        columns = self._timed(events)
        with Publisher(self.settings) as publisher:
            for start in range(0, len(events.users), _PER_SEND):
                rows = zip(*(column[start : start + _PER_SEND].tolist() for column in columns), strict=True)
                values = [b'{"user":"%d","item":"%d","rating":%g,"timestamp":%d}' % row for row in rows]
                publisher.send([b"%d" % start] * len(values), values)

    def stream(self, events: Workload, batch: int | None = None) -> Streamed:
        """One worker's rate on a backlog, until every row is solved. Only its start-up is left out."""
        start_up, solves = self.idle_worker.seconds, self._solves()
        self.publish(events, batch)
        drained = self.run("consume", "--drain", "--json", *(("--max-batch", batch) if batch else ()))
        assert json.loads(drained.output)["applied"] == len(events.users), drained.output
        assert not batch or (self._solves() - solves) * batch >= len(events.users), "the batches were larger"
        assert drained.seconds > start_up, "the machine is too busy to measure on"
        return Streamed(len(events.users) / (drained.seconds - start_up), drained.peak_bytes)

    @cached_property
    def idle_worker(self) -> Ran:
        """The quicker of two drains of a single event."""
        runs = []
        for _ in range(2):
            self.publish(self.take(1))
            runs.append(self.run("consume", "--drain"))
        return min(runs)

    def redis_bytes_per_rating(self) -> float:
        with Redis.from_url(self.settings.redis_url) as client:
            used = client.info("memory")["used_memory"]
        return used / json.loads(self.run("status", "--json").output)["ratings"]

    def _timed(self, events: Workload) -> list[np.ndarray]:
        seconds = _FIRST_SECOND + self._written + np.arange(len(events.users))
        self._written += len(seconds)
        return [*events[:3], seconds]

    def _solves(self) -> int:
        """A worker announces each batch that it has solved on the feed, whose position counts entries."""
        with Store.open(self.settings, create=False) as store:
            return int.from_bytes(store.feed.head().position[:8], "little")

    def _catalogue(self) -> Path:
        rows = (
            f"{item},Film {item},g{item % GENRES},{item % 97},b{item % 50}\n"
            for item in range(self.events.shape[1])
        )
        path = self.folder / "items.csv"
        path.write_text("item,title,tags,price,brand\n" + "".join(rows))
        return path
