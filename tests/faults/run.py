"""A seeded run of real workers, Kafka and Redis under faults, judged against plain dictionaries.

The long form: python -m tests.faults.run --events 1000000 --faults 100 --feedback implicit
"""

import argparse
import csv
import json
import random as randomness
import signal
import tempfile
import threading
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from pathlib import Path

from stream_lfm import Recommender
from stream_lfm.errors import UnavailableError
from stream_lfm.kafka.publisher import Publisher
from stream_lfm.local.kafka_server import KafkaServer
from stream_lfm.settings import Settings
from tests.faults.redis_setups import Cluster, Sentinel, Standalone
from tests.support.cli import Cli
from tests.support.direct import delete, forget, rate
from tests.support.plain_merge import plain_merge
from tests.support.servers import started
from tests.support.waiting import wait_until

SETUPS = {"standalone": Standalone, "cluster": Cluster, "sentinel": Sentinel}
SESSION_SECONDS = 2
WORKERS = 3


def make_events(random, count):
    """Changes, deletes, forgets and late arrivals. Timestamps differ, as partitions order no ties."""
    times = [
        number / 64 for number in range(count)
    ]  # a million span four hours, and each is exact as a float
    for early in random.sample(range(count), count // 10):
        late = min(count - 1, early + random.randrange(2_000))
        times[early], times[late] = times[late], times[early]
    events = []
    for at in times:
        user, item = int(count / 50 * random.random() ** 3), int(count / 100 * random.random() ** 3)
        pair, kind = (f"u{user}", f"i{item}"), random.random()
        if kind < 0.1:
            events.append(delete(*pair, at))
        elif kind < 0.101:  # any user alike, or the most active would hardly keep a history
            events.append(forget(f"u{random.randrange(count // 50)}", at))
        else:
            events.append(rate(*pair, random.randint(1, 3) + 2 * (user % 2 == item % 2), at))
    return events


def possibly_dropped(events):
    """How many events a `forget_user` keeps out, and so leaves uncounted, if it arrives first."""
    until = defaultdict(float)
    for event in events:
        if event.get("op") == "forget_user":
            until[event["user"]] = max(until[event["user"]], event["timestamp"])
    return sum(event["timestamp"] < until[event["user"]] for event in events)


class FaultRun:
    def __init__(self, folder, redis, kafka, settings):
        self.cli, self.redis, self.kafka, self.settings = Cli(folder), redis, kafka, settings
        self.log = (folder / "processes.log").open("a+")
        self.workers = [self.spawn("consume") for _ in range(WORKERS)]
        self.retrains = []
        self.sent = 0
        self.lookups = 0
        self.faults_over = threading.Event()

    def close(self):
        self.faults_over.set()
        self.cli.close()
        self.log.close()

    def spawn(self, *arguments):
        return self.cli.start(*arguments, settings=self.settings, stdout=self.log, stderr=self.log)

    def output(self):
        self.log.seek(0)
        return self.log.read()

    def kill_worker(self, random):
        number = random.randrange(WORKERS)
        self.workers[number].kill()
        self.workers[number] = self.spawn("consume")

    def freeze_worker(self, random):
        worker = random.choice(self.workers)
        worker.send_signal(signal.SIGSTOP)
        time.sleep(SESSION_SECONDS + 1.5)
        worker.send_signal(signal.SIGCONT)

    def restart_broker(self, random):
        self.kafka.kill()
        self.kafka.start()

    def retrain(self, random):
        self.retrains.append(self.spawn("retrain"))

    def kill_retrain(self, random):
        doomed = self.spawn("retrain")
        time.sleep(0.5 + 2 * random.random())
        doomed.kill()

    def produce(self, events, allowed):
        """Trickle until the faults are over, so that each one hits work in progress."""
        with Publisher(self.settings, timeout=240) as publisher:
            while self.sent < len(events):
                hurry = self.faults_over.is_set()
                piece = events[
                    self.sent : self.sent + (50_000 if hurry else max(5, (allowed() - self.sent) // 20))
                ]
                publisher.send([None] * len(piece), [json.dumps(event).encode() for event in piece])
                self.sent += len(piece)
                self.faults_over.wait(0.05)

    def look_up(self):
        with Recommender(self.settings) as recommender:
            while not self.faults_over.wait(0.02):
                with suppress(UnavailableError):
                    recommender.recommend(f"u{self.lookups % 20}")
                    self.lookups += 1

    def inflict(self, random, events, count):
        kinds = [self.kill_worker, self.freeze_worker, self.retrain, self.kill_retrain, *self.redis.faults]
        kinds += [self.restart_broker] if self.kafka else []
        # Drawn in rounds, so that even a short run has every kind.
        plan = [fault for _ in range(count) for fault in random.sample(kinds, len(kinds))][:count]
        done = []
        with ThreadPoolExecutor() as threads:
            producing = threads.submit(
                self.produce, events, lambda: len(events) * (len(done) + 1) // (count + 3)
            )
            looking = threads.submit(self.look_up)
            try:
                wait_until(lambda: self.status()["generation"], 120)
                for fault in plan:
                    time.sleep(0.2 + random.random())
                    fault(random)
                    done.append(fault.__name__)
                    assert all(worker.poll() is None for worker in self.workers), self.output()[-3000:]
                sent_under_faults = self.sent
            finally:
                self.faults_over.set()
            producing.result()
            looking.result()
        return {
            "faults": dict(Counter(done)),
            "sent under faults": sent_under_faults,
            "lookups": self.lookups,
        }

    def status(self):
        answer = self.cli("status", "--json", settings=self.settings, code=None)
        return json.loads(answer.stdout) if answer.returncode == 0 else {"lag": None, "generation": None}

    def settle(self):
        """Let the workers catch up unaided, stop them, and return the export."""
        for retrain in self.retrains:
            retrain.wait(240)
        wait_until(lambda: self.status()["lag"] == 0, 240)
        wait_until(lambda: self.output().count("Reading topic") >= WORKERS)
        for worker in self.workers:
            worker.terminate()
        assert [worker.wait(120) for worker in self.workers] == [0] * WORKERS, self.output()[-3000:]
        assert "Traceback" not in self.output(), self.output()
        self.cli("export", "ratings.csv", settings=self.settings)
        with (self.cli.folder / "ratings.csv").open(encoding="utf-8-sig") as file:
            stored = {}
            for row in csv.DictReader(file):  # an implicit pair can have a row for each event
                total, latest = stored.get(pair := (row["user"], row["item"]), (0, 0))
                stored[pair] = total + float(row["rating"]), max(latest, float(row["timestamp"]))
            return stored


def fault_run(folder, *, setup, feedback, events, faults, seed, kafka_servers=None):
    """With `kafka_servers`, the broker is someone else's and is spared."""
    random = randomness.Random(seed)
    stream = make_events(random, events)
    with ExitStack() as held:
        redis = held.enter_context(SETUPS[setup](folder))
        kafka = None if kafka_servers else held.enter_context(started(KafkaServer(folder / "kafka")))
        settings = Settings(
            redis_url=redis.url,
            kafka_servers=kafka_servers or kafka.servers,
            topic=f"faults-{time.time_ns()}",
            topic_partitions=6,
            feedback=feedback,
            kafka_session_timeout=SESSION_SECONDS,
        )
        run = held.enter_context(closing(FaultRun(folder, redis, kafka, settings)))
        summary = run.inflict(random, stream, faults)
        in_time_order = sorted(stream, key=lambda event: event["timestamp"])
        stored, expected = run.settle(), plain_merge(in_time_order, feedback == "implicit")
        wrong = [pair for pair in stored.keys() | expected.keys() if stored.get(pair) != expected.get(pair)]
        assert not wrong, [(pair, stored.get(pair), expected.get(pair)) for pair in wrong[:5]]

        run.cli("consume", "--drain", settings=settings)  # finishes the solves of anything killed last
        report, status = run.cli.json("check", settings=settings), run.status()
        assert (report["damage"], report["waiting"]) == ({}, 0)
        assert status["ratings"] == len(expected)
        assert events - possibly_dropped(stream) <= status["events"] <= events
        return summary | {"ratings": len(stored), "replays": run.output().count("replaying them from Kafka")}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--setup", choices=SETUPS, default="standalone")
    parser.add_argument("--feedback", choices=["ratings", "implicit"], default="ratings")
    for name, default in {"events": 1_000_000, "faults": 100, "seed": 1}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    with tempfile.TemporaryDirectory() as scratch:
        print(json.dumps(fault_run(Path(scratch), **vars(parser.parse_args())), indent=2))
