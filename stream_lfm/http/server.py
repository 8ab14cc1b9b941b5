"""Runs the API: in a thread of this process, or in several processes until a signal."""

import logging
import multiprocessing
import os
import shutil
import signal
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from multiprocessing.process import BaseProcess
from pathlib import Path
from queue import Empty, SimpleQueue
from tempfile import TemporaryDirectory

from stream_lfm.http.app import create_app
from stream_lfm.http.listener import listen, running, url_of
from stream_lfm.http.status import SHARED_FOLDER_VARIABLE
from stream_lfm.settings import Settings
from stream_lfm.telemetry.logs import configure_logging

log = logging.getLogger(__name__)


@contextmanager
def serving(settings: Settings) -> Iterator[str]:
    """Serve from a thread of this process, and give the URL."""
    with listen(settings, settings.port) as listener, _running(settings, listener):
        yield url_of(listener)


def serve_until_signal(settings: Settings, listener: socket.socket, on_start: Callable[[], object]) -> None:
    """SIGINT stops the server at once, and SIGTERM after `shutdown_delay`."""
    signals = _stop_signals()
    on_start()
    if settings.workers > 1:
        _supervise(settings, listener, signals)
    else:
        _serve(settings, listener, signals)


@contextmanager
def _running(
    settings: Settings, listener: socket.socket, folder: Path | None = None
) -> Iterator[threading.Event]:
    draining = threading.Event()
    with running(
        create_app(settings, draining, folder), listener, settings.wait_timeout + settings.publish_timeout + 1
    ):
        yield draining


def _stop_signals() -> SimpleQueue[int]:
    signals: SimpleQueue[int] = SimpleQueue()  # safe to fill from a signal handler
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda number, frame: signals.put(number))
    return signals


def _serve(
    settings: Settings, listener: socket.socket, signals: SimpleQueue[int], folder: Path | None = None
) -> None:
    with _running(settings, listener, folder) as draining:
        number = signals.get()
        draining.set()
        # Load balancers go on sending requests until they have seen /readyz fail.
        end = time.monotonic() + settings.shutdown_delay
        with suppress(Empty):
            while number == signal.SIGTERM:
                number = signals.get(timeout=max(end - time.monotonic(), 0))


def _supervise(settings: Settings, listener: socket.socket, signals: SimpleQueue[int]) -> None:
    """Keeps `settings.workers` processes serving, and passes signals on to them."""

    def start() -> BaseProcess:
        process = multiprocessing.get_context("spawn").Process(
            target=_work, args=(settings, listener, Path(folder))
        )
        process.start()
        return process

    with TemporaryDirectory(prefix="stream-lfm-serve-") as folder:
        os.environ[SHARED_FOLDER_VARIABLE] = folder  # read by each worker as it imports prometheus_client
        workers, stopping = [start() for _ in range(settings.workers)], False
        while workers:
            with suppress(Empty):
                number, stopping = signals.get(timeout=0.1 if stopping else 1), True
                listener.close()
                for worker in workers:
                    if worker.pid and worker.is_alive():
                        os.kill(worker.pid, number)
            for worker in [worker for worker in workers if not worker.is_alive()]:
                workers.remove(worker)
                if not stopping:
                    log.warning("A server process ended with code %s; starting another", worker.exitcode)
                    workers.append(start())


def _work(settings: Settings, listener: socket.socket, folder: Path) -> None:
    signals = _stop_signals()

    def stop_with_parent() -> None:
        """Workers that outlived a killed supervisor would hold the port for good."""
        if parent := multiprocessing.parent_process():
            parent.join()
            signals.put(signal.SIGINT)

    configure_logging(settings)
    threading.Thread(target=stop_with_parent, daemon=True).start()
    _serve(settings, listener, signals, folder)
    if (parent := multiprocessing.parent_process()) and not parent.is_alive():
        shutil.rmtree(folder, ignore_errors=True)  # the other workers are removing it too
