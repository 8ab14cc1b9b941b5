"""Where an event's time goes: a worker in this process, with a stopwatch on each of its steps."""

import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from unittest.mock import patch

from benchmarks.comparison import timed
from benchmarks.deployment import RatingsDeployment
from benchmarks.rig import Rig
from benchmarks.table import markdown
from stream_lfm.consume.consumer import Consumer
from stream_lfm.consume.intake import Intake
from stream_lfm.consume.supply import Supply
from stream_lfm.store.event_writer import EventWriter
from stream_lfm.store.servers import PendingWrites
from stream_lfm.update.solver import FoldInSolver
from stream_lfm.update.user_cache import UserCache

# A step's time leaves out that of the steps it calls.
STEPS = {
    "Fetch, decode and hash ids, where not done meanwhile": [(Supply, "take"), (Supply, "settle")],
    "Append to histories": [(EventWriter, "start_writing"), (EventWriter, "_complete")],
    "Read and fold histories": [(FoldInSolver, "refresh")],
    "Find user rows": [(UserCache, "numbers")],
    "Solve both heads": [(FoldInSolver, "_solve")],
    "Save rows, where not done meanwhile": [(PendingWrites, "send"), (PendingWrites, "wait")],
    "Predictions, waiting rows, feed, metrics": [(Intake, "step"), (Intake, "finish")],
}


def run(rig: Rig) -> Iterator[str]:
    backlog = _microseconds(rig.w, rig.sized(200_000), None)
    thousands = _microseconds(rig.w, rig.sized(100_000), 1_000)
    cells = [(step, f"{backlog[step]:.1f}", f"{thousands[step]:.1f}") for step in STEPS]
    cells.append(("Total", f"{backlog.total():.1f}", f"{thousands.total():.1f}"))
    yield markdown(("Microseconds per event", "Backlog", "Batches of 1,000"), cells)


def _microseconds(store: RatingsDeployment, count: int, batch: int | None) -> Counter:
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
        store.publish(store.take(events), batch)
        settings = replace(store.settings, max_batch=batch or store.settings.max_batch)
        Consumer(settings).run(threading.Event(), drain=True)

    drain(10)  # loads the compiled code
    with ExitStack() as patches:
        for step, methods in STEPS.items():
            for owner, name in methods:
                patches.enter_context(patch.object(owner, name, stopwatch(step, getattr(owner, name))))
        drain(count)
    del spent[None]
    return spent
