"""The consumer, the retrain schedule and the HTTP server together in one process."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from stream_lfm.consume.consumer import Consumer
from stream_lfm.http.server import serving
from stream_lfm.retrain.schedule import Schedule
from stream_lfm.settings import Settings


@contextmanager
def running_system(settings: Settings, retrain_seconds: float, stop: threading.Event) -> Iterator[str]:
    """Give the server's URL. With no Kafka there is no consumer. A role that fails sets `stop`."""
    roles = [Schedule(settings, retrain_seconds).run]
    if settings.kafka_servers:
        roles.append(Consumer(settings).run)
    with serving(settings) as url, in_background(roles, stop):
        yield url


@contextmanager
def in_background(
    jobs: Sequence[Callable[[threading.Event], object]], stop: threading.Event
) -> Iterator[None]:
    """Run each `job(stop)` in a thread. Leaving sets `stop`, waits for them, and raises the first failure."""
    failures: list[Exception] = []

    def run(job: Callable[[threading.Event], object]) -> None:
        try:
            job(stop)
        except Exception as error:
            failures.append(error)
            stop.set()

    threads = [threading.Thread(target=run, args=[job], daemon=True) for job in jobs]
    for thread in threads:
        thread.start()
    try:
        yield
    finally:
        stop.set()
        for thread in threads:
            thread.join()
    if failures:
        raise failures[0]
