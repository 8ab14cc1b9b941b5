"""Graceful stop for commands that run until told to end."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType


@contextmanager
def stop_on_signal() -> Iterator[threading.Event]:
    """Yield an event that SIGINT or SIGTERM sets. A second Ctrl-C interrupts the work."""
    stop = threading.Event()

    def request_stop(number: int, frame: FrameType | None) -> None:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        # The interrupted code may hold the event's lock, so another thread sets it.
        threading.Thread(target=stop.set).start()

    previous = {number: signal.signal(number, request_stop) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield stop
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


def wait_for_stop(stop: threading.Event) -> None:
    """Wakes now and then: Python handles a signal that missed the wait itself only once this thread runs."""
    while not stop.wait(0.2):
        pass
