"""Runs the application under uvicorn: in a thread, or in several processes."""

import multiprocessing
import os
import signal
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from tempfile import TemporaryDirectory

import uvicorn
from starlette.types import ASGIApp
from uvicorn.supervisors import Multiprocess

from stream_lfm.errors import StreamLfmError
from stream_lfm.http.app import create_app
from stream_lfm.http.metrics import SHARED_FOLDER_VARIABLE
from stream_lfm.settings import Settings
from stream_lfm.telemetry.access import listen, url_of
from stream_lfm.telemetry.logs import configure_logging


@contextmanager
def serving(settings: Settings, listener: socket.socket | None = None) -> Iterator[str]:
    """Serve from a thread of this process, and give the URL."""
    with listener or listen(settings, settings.port) as listener:
        url = url_of(listener)
        server = uvicorn.Server(_config(partial(create_app, settings), settings, workers=1))
        thread = threading.Thread(target=server.run, args=([listener],), name="http", daemon=True)
        thread.start()
        try:
            while not server.started:
                if not thread.is_alive():
                    raise StreamLfmError("the HTTP server failed to start")
                time.sleep(0.01)
            yield url
        finally:
            server.should_exit = True
            thread.join()


def supervise(settings: Settings, listener: socket.socket) -> None:
    """Keep `settings.workers` processes serving until SIGINT or SIGTERM."""
    with TemporaryDirectory(prefix="stream-lfm-metrics-") as folder:
        os.environ[SHARED_FOLDER_VARIABLE] = folder  # read by each worker as it imports prometheus_client
        config = _config(partial(_worker_app, settings), settings, settings.workers)
        Multiprocess(config, [listener]).run()


def _worker_app(settings: Settings) -> ASGIApp:
    configure_logging(settings)
    threading.Thread(target=_stop_with_parent, daemon=True).start()
    return create_app(settings)


def _stop_with_parent() -> None:
    """Workers that outlived a killed supervisor would hold the port for good."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os.kill(os.getpid(), signal.SIGTERM)


def _config(factory: partial[ASGIApp], settings: Settings, workers: int) -> uvicorn.Config:
    return uvicorn.Config(
        factory,
        factory=True,
        workers=workers,
        ws="none",
        lifespan="on",
        log_config=None,
        access_log=False,  # paths hold user ids
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=75,  # longer than load balancers keep idle connections
        timeout_graceful_shutdown=int(settings.wait_timeout + settings.publish_timeout) + 1,
        timeout_worker_healthcheck=60,  # a first start compiles kernels
    )
