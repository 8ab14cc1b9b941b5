"""Lets a server and this process work at the same time."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import closing
from typing import Generic, TypeVar

T = TypeVar("T")


class ReadAhead(Generic[T]):
    """Produces one value at a time on another thread."""

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="read-ahead")
        self._next: Future[T] | None = None

    @property
    def pending(self) -> bool:
        return self._next is not None

    def start(self, produce: Callable[[], T]) -> None:
        self._next = self._thread.submit(produce)

    def take(self) -> T:
        """Wait for the value, or raise the error that producing it met."""
        future, self._next = self._next, None
        assert future is not None
        return future.result()

    def discard(self) -> None:
        future, self._next = self._next, None
        wait([future] if future else [])

    def close(self) -> None:
        self._thread.shutdown()


def read_ahead(source: Iterable[T]) -> Iterator[T]:
    """The same values, each produced on another thread while the caller uses the one before."""
    boxed = ([value] for value in source)
    with closing(ReadAhead[list[T]]()) as reader:
        reader.start(lambda: next(boxed, []))
        while box := reader.take():
            reader.start(lambda: next(boxed, []))
            yield box[0]


def started_early(requests: Iterable[T]) -> Iterator[T]:
    """The same requests, each only once the one after it has been sent. Redis needs no thread for that."""
    held: list[T] = []
    for request in requests:
        yield from held
        held = [request]
    yield from held
