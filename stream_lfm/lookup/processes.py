"""Spreads work that holds the GIL over forked processes, which share the serving model's memory."""

import multiprocessing
import os
import signal
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from typing import Any, TypeVar

Task = TypeVar("Task")
Result = TypeVar("Result")

_work: Callable[[Any], Any]  # in a child


def map_in_processes(
    work: Callable[[Task], Result], tasks: Iterable[Task], processes: int
) -> Iterator[Result]:
    """Like `map`, with only a few results made ahead. Tasks and results are pickled, but `work` is not."""
    pool = ProcessPoolExecutor(processes, multiprocessing.get_context("fork"), _start, (work,))
    pool.submit(int)  # forks now, before the caller opens files or starts threads

    def results() -> Iterator[Result]:
        pending: deque[Future[Result]] = deque()
        with pool:
            for task in tasks:
                pending.append(pool.submit(_run, task))
                if len(pending) > 2 * processes:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()

    return results()


def _start(work: Callable[[Any], Any]) -> None:
    global _work
    _work = work
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent shuts the pool down
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _run(task: object) -> Any:
    return _work(task)
