"""The metrics port: /metrics, /healthz and /readyz for the commands that do not serve the API."""

import asyncio
import logging
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from aiohttp import web
from prometheus_client import REGISTRY, generate_latest

from stream_lfm.errors import StreamLfmError
from stream_lfm.http.access import AccessRules, Permission
from stream_lfm.http.listener import listen, running, url_of
from stream_lfm.http.messages import failure, failure_of, json_response, metrics_response
from stream_lfm.settings import Settings
from stream_lfm.store.store import Store
from stream_lfm.telemetry.store_metrics import exposition, store_metrics

log = logging.getLogger(__name__)

Readiness = Callable[[], str | None]  # why the process is not ready, or None


@contextmanager
def monitored(settings: Settings, problem: Readiness = lambda: None) -> Iterator[str | None]:
    """Answer on `metrics_port`, if one is set, and give the URL. Ready means no problem, and Redis up."""
    if settings.metrics_port is None:
        yield None
        return
    rules = AccessRules(settings)

    async def answer(request: web.Request) -> web.Response:
        path = request.path
        try:
            permission = rules.check(
                request.headers, Permission.READ if path == "/metrics" else Permission.NONE
            )
        except StreamLfmError as error:
            return failure_of(error)
        if path == "/metrics":
            return metrics_response(await asyncio.wrap_future(threads.submit(_exposition, settings)))
        if path == "/readyz" and (
            reason := await asyncio.wrap_future(threads.submit(_outage, settings)) or problem()
        ):
            return failure(503, reason if permission else "not ready")
        if path in ("/healthz", "/readyz"):
            return json_response({"status": "ok"})
        return failure(404, "this port has /metrics, /healthz and /readyz")

    app = web.Application()
    app.router.add_get("/{path:.*}", answer)
    with (
        ThreadPoolExecutor(2, "monitor") as threads,
        listen(settings, settings.metrics_port) as listener,
        running(app, listener, grace=1),
    ):
        log.info("Metrics and health checks at %s", url_of(listener))
        yield url_of(listener)


def _outage(settings: Settings) -> str | None:
    try:
        Store.open(settings, create=False).close()
    except StreamLfmError as error:
        return str(error)
    return None


def _exposition(settings: Settings) -> bytes:
    try:
        with Store.open(settings, create=False) as store:
            stored = store_metrics(store)
    except StreamLfmError:
        stored = store_metrics(None)
    return generate_latest(REGISTRY) + exposition(stored)
