"""Lets Redis and this process work at the same time."""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")


def read_ahead(source: Iterable[T]) -> Iterator[T]:
    """The same values, each produced on another thread while the caller uses the one before."""
    values = ((value,) for value in source)
    with ThreadPoolExecutor(1, thread_name_prefix="ahead") as thread:
        coming = thread.submit(lambda: next(values, None))
        while (boxed := coming.result()) is not None:
            coming = thread.submit(lambda: next(values, None))
            yield boxed[0]


def started_early(requests: Iterable[T]) -> Iterator[T]:
    """The same requests, each only once the one after it has been sent."""
    held: list[T] = []
    for request in requests:
        yield from held
        held = [request]
    yield from held
