"""Where an event's time goes: a worker in this process, with a stopwatch on each of its steps."""

import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from unittest.mock import patch

from benchmarks.comparison import timed
from benchmarks.deployment import Deployment
from benchmarks.rig import Rig
from benchmarks.table import markdown
from stream_lfm.consume.consumer import Consumer
from stream_lfm.consume.intake import Intake
from stream_lfm.events.decoder import EventDecoder
from stream_lfm.log.reader import Reader
from stream_lfm.refresh.refresher import Refresher
from stream_lfm.refresh.user_cache import UserCache
from stream_lfm.store.factors import Factors
from stream_lfm.store.ledger import Ledger

# A step's time leaves out that of the steps it calls.
STEPS = {
    "Fetch from Kafka": [(Reader, "read")],
    "Decode": [(EventDecoder, "decode")],
    "Hash ids, append to histories": [(Ledger, "prepare"), (Ledger, "write")],
    "Wait for histories": [(Refresher, "refresh")],
    "Find user rows for item solves": [(UserCache, "get")],
    "Solve both heads": [(Refresher, "_solve")],
    "Save rows": [(Factors, "save")],
    "Counts, change feed, metrics": [(Intake, "_take")],
}


def run(rig: Rig) -> Iterator[str]:
    backlog = _microseconds(rig.w, rig.sized(200_000), rig.w.settings.max_batch)
    thousands = _microseconds(rig.w, rig.sized(50_000), 1_000)
    cells = [(step, f"{backlog[step]:.1f}", f"{thousands[step]:.1f}") for step in STEPS]
    cells.append(("Total", f"{backlog.total():.1f}", f"{thousands.total():.1f}"))
    yield markdown(("Microseconds per event", "Backlog", "Batches of 1,000"), cells)


def _microseconds(store: Deployment, count: int, max_batch: int) -> Counter:
    spent, callers = Counter(), [None]

    def stopwatch(step, method):
        def call(*arguments, **options):
            callers.append(step)
            seconds, result = timed(partial(method, *arguments, **options))
            spent[callers.pop()] += seconds * 1e6 / count
            spent[callers[-1]] -= seconds * 1e6 / count
            return result

        return call

    def drain(events: int) -> None:
        store.run("publish", store.write(store.take(events), "backlog.csv"))
        Consumer(replace(store.settings, max_batch=max_batch)).run(threading.Event(), drain=True)

    drain(10)  # loads the compiled code
    with ExitStack() as patches:
        for step, methods in STEPS.items():
            for owner, name in methods:
                patches.enter_context(patch.object(owner, name, stopwatch(step, getattr(owner, name))))
        drain(count)
    del spent[None]
    return spent
