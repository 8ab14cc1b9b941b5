"""The delay from producing an event to a lookup that reflects it, at a steady rate."""

import gc
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace

import numpy as np

from benchmarks.deployment import RatingsDeployment, running
from benchmarks.rig import Rig
from benchmarks.table import Row, duration
from benchmarks.workload import Workload
from stream_lfm import Recommender
from stream_lfm.kafka.publisher import Publisher
from stream_lfm.kafka.reader import Reader
from stream_lfm.kafka.topic import Topic
from stream_lfm.settings import Settings

RATE, PER_SEND = 2_000, 10

Watch = Callable[[], dict[str, int]]  # waits a moment for progress, and gives each source's position


def run(rig: Rig) -> Iterator[Row]:
    store = rig.w
    events = store.take(rig.sized(100_000))
    sends = _sends(events)
    store.settle()
    gc.freeze()  # this process holds the clock, and its peers' objects would take long to collect
    bare = _bare_round_trip(replace(store.settings, topic="bare"), sends)
    with (
        Recommender(store.settings, background=True) as lfm,
        Publisher(store.settings) as publisher,
        running(store.settings, "consume"),
    ):
        watch = _lookups(lfm)
        _delays(publisher, sends, watch, lambda: time.sleep(1))  # until the worker is up
        quiet = _delays(publisher, sends, watch, lambda: time.sleep(10))
        retraining = _delays(publisher, sends, watch, lambda: _retrain(store))
    against = f"limit 20 ms; bare Kafka round trip {_spread(bare)}"
    yield Row(f"Produce to visible at {RATE:,}/s", _spread(quiet), against, 0.02 / quiet[1])
    yield Row(
        "Produce to visible, during a retrain", _spread(retraining), "limit 100 ms", 0.1 / retraining[1]
    )


def _spread(delays: np.ndarray) -> str:
    return f"p50 {duration(delays[0])}, p99 {duration(delays[1])}"


def _retrain(store: RatingsDeployment) -> None:
    with running(store.settings, "retrain", "--force") as process:
        if process.wait():
            raise RuntimeError("the retrain failed")
    time.sleep(1)  # the worker and the lookups change generation


def _sends(events: Workload) -> Iterator[tuple[list[bytes], list[bytes]]]:
    rows = list(zip(*(column.tolist() for column in events[:3]), strict=True))
    while True:
        for start in range(0, len(rows), PER_SEND):
            some = rows[start : start + PER_SEND]
            yield (
                [b"%d" % row[0] for row in some],
                [b'{"user":%d,"item":%d,"rating":%g}' % row for row in some],
            )


def _lookups(lfm: Recommender) -> Watch:
    """A position counts once the worker has saved both sides' rows, and a lookup has followed them."""
    seen = {}

    def watch():
        nonlocal seen
        if (visible := lfm.store.sources.visible()) == seen:
            time.sleep(0.001)
        else:
            lfm.recommend("0")
            seen = visible
        return seen

    return watch


def _bare_round_trip(settings: Settings, sends: Iterator) -> np.ndarray:
    with Publisher(settings) as publisher, Topic(settings) as topic:
        publisher.send(*next(sends))
        metadata = topic.metadata()
        with closing(Reader(topic, metadata, 100_000)) as reader:
            reader.seek(dict.fromkeys(metadata.partitions, 0))

            def watch():
                reader.read(0.1)
                return {metadata.source(partition): at for partition, at in reader.positions.items()}

            _delays(publisher, sends, watch, lambda: time.sleep(3))  # warms the broker up
            return _delays(publisher, sends, watch, lambda: time.sleep(3))


def _delays(publisher: Publisher, sends: Iterator, watch: Watch, meanwhile: Callable) -> np.ndarray:
    """The p50 and p99, counted from when each send was due, so that a stall hides no events."""
    sent, seen, over = [], [], threading.Event()

    def produce():
        due = time.perf_counter()
        while not over.wait(max(due - time.perf_counter(), 0)):
            sent.append((due, publisher.submit(*next(sends))))
            due += PER_SEND / RATE
        return {source: end for _, receipt in sent for source, end in receipt.result().positions.items()}

    def reached(positions, wanted):
        return all(positions.get(source, 0) >= end for source, end in wanted.items())

    with ThreadPoolExecutor(2) as threads:
        producing, working = threads.submit(produce), threads.submit(meanwhile)
        working.add_done_callback(lambda _: over.set())
        while not (seen and producing.done() and reached(seen[-1][0], producing.result())):
            seen.append((watch(), time.perf_counter()))
        working.result()
    delays, at = [], 0
    for due, receipt in sent:
        while not reached(seen[at][0], receipt.result().positions):
            at += 1
        delays.append(seen[at][1] - due)
    return np.quantile(delays, (0.5, 0.99))
