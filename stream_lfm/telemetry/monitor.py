"""/metrics, /healthz and /readyz for the roles that have no other HTTP server."""

import json
import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, REGISTRY, generate_latest

from stream_lfm.errors import StreamLfmError
from stream_lfm.settings import Settings
from stream_lfm.store.store import Store
from stream_lfm.telemetry.access import Keys, listen, names_loopback, url_of
from stream_lfm.telemetry.store_metrics import exposition, store_metrics

log = logging.getLogger(__name__)

Readiness = Callable[[], str | None]  # why the process is not ready, or None


@contextmanager
def monitored(settings: Settings, problem: Readiness = lambda: None) -> Iterator[str | None]:
    """Answer on `metrics_port`, if one is set, and give the URL. Ready means no problem, and Redis up."""
    if settings.metrics_port is None:
        yield None
        return
    listener = listen(settings, settings.metrics_port)
    with _Monitor(settings, problem) as server:
        server.socket.close()
        server.socket = listener
        threading.Thread(target=server.serve_forever, args=(0.1,), name="monitor", daemon=True).start()
        log.info("Metrics and health checks at %s", url_of(listener))
        try:
            yield url_of(listener)
        finally:
            server.shutdown()


class _Monitor(ThreadingHTTPServer):
    def __init__(self, settings: Settings, problem: Readiness) -> None:
        super().__init__(("", 0), _Handler, bind_and_activate=False)
        self.settings, self.problem, self.keys = settings, problem, Keys(settings)

    def unready(self) -> str | None:
        try:
            Store.open(self.settings, create=False).close()
        except StreamLfmError as error:
            return str(error)
        return self.problem()

    def exposition(self) -> bytes:
        try:
            with Store.open(self.settings, create=False) as store:
                stored = store_metrics(store)
        except StreamLfmError:
            stored = store_metrics(None)
        return generate_latest(REGISTRY) + exposition(stored)


class _Handler(BaseHTTPRequestHandler):
    server: _Monitor
    timeout = 10

    def do_GET(self) -> None:
        path, keys = self.path.partition("?")[0], self.server.keys
        host, authorization = (self.headers.get(name, "").encode() for name in ("Host", "Authorization"))
        if not keys.required and not names_loopback(host):
            self._refuse(403, "forbidden", "without an API key, call this port by a loopback address")
        elif path == "/readyz" and (reason := self.server.unready()):
            self._refuse(503, "unavailable", reason if keys.right_of(authorization) else "not ready")
        elif path in ("/healthz", "/readyz"):
            self._answer(200, b'{"status":"ok"}')
        elif path != "/metrics":
            self._refuse(404, "not_found", "this port has /metrics, /healthz and /readyz")
        elif not keys.right_of(authorization):
            self._refuse(401, "unauthorized", "send the API key as 'Authorization: Bearer KEY'")
        else:
            self._answer(200, self.server.exposition(), CONTENT_TYPE_PLAIN_0_0_4)

    def log_message(self, format: str, *arguments: Any) -> None:
        log.debug(format, *arguments)

    def _refuse(self, status: int, code: str, message: str) -> None:
        self._answer(status, json.dumps({"error": {"code": code, "message": message}}).encode())

    def _answer(self, status: int, body: bytes, content_type: str = "application/json") -> None:
        with suppress(ConnectionError):  # the prober gave up
            self.send_response(status)
            self.send_header("Content-Type", content_type)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)
