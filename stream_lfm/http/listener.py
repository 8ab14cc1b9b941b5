"""Listens on a port and runs an application there, with limits on what a connection can hold."""

import asyncio
import logging
import resource
import socket
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import closing, contextmanager

import uvloop
from aiohttp import web
from aiohttp.http import HttpProcessingError

from stream_lfm.errors import StreamLfmError, UsageError
from stream_lfm.http.access import AccessRules, is_loopback
from stream_lfm.settings.http import HttpSettings

log = logging.getLogger(__name__)
# A request that is not valid HTTP is the client's fault, and the error would quote its headers.
log.addFilter(lambda record: not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError)))

Handler = Callable[[web.Request], Awaitable[web.StreamResponse]]

IDLE_SECONDS = 65.0  # also the time allowed for headers; load balancers keep idle connections for 60 s
MAX_CONNECTIONS = 4096


def listen(settings: HttpSettings, port: int) -> socket.socket:
    """A listening socket on the configured host, which must be loopback unless a key is set."""
    host = settings.host
    if not is_loopback(host) and not AccessRules(settings).keyed:
        raise UsageError(
            f"host {host!r} can be reached from other machines, so it needs a key: set STREAM_LFM_API_KEY"
        )
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        raise StreamLfmError(f"cannot listen on {host} port {port}: {error.strerror}") from error


def url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


@contextmanager
def running(app: web.Application, listener: socket.socket, grace: float) -> Iterator[None]:
    """Serve from a thread. On leaving, the requests under way get `grace` seconds to finish."""
    started: Future[None] = Future()
    stop: Future[None] = Future()
    with ThreadPoolExecutor(1, "http") as thread:
        serving = thread.submit(uvloop.run, _serve(app, listener, grace, started, stop))
        try:
            if started in wait([started, serving], return_when="FIRST_COMPLETED").done:
                yield
        finally:
            stop.set_result(None)
            serving.result()


async def _serve(
    app: web.Application, listener: socket.socket, grace: float, started: Future[None], stop: Future[None]
) -> None:
    busy: set[web.RequestHandler] = set()

    @web.middleware
    async def mark_busy(request: web.Request, handler: Handler) -> web.StreamResponse:
        busy.add(request.protocol)
        try:
            return await handler(request)
        finally:
            busy.discard(request.protocol)

    app.middlewares.append(mark_busy)
    runner = web.AppRunner(
        app,
        handler_cancellation=True,  # when the client leaves
        keepalive_timeout=IDLE_SECONDS,
        max_line_size=64 << 10,
        max_field_size=16 << 10,
        max_headers=64,
        auto_decompress=False,
        read_bufsize=64 << 10,
        shutdown_timeout=grace,
        access_log=None,  # paths hold user ids
        logger=log,
    )
    await runner.setup()
    server, limit = runner.server, _connection_limit()
    assert server

    def accept() -> web.RequestHandler:
        """At the limit, the oldest idle connection makes room."""
        if len(connections := server.connections) >= limit:
            for one in connections:
                if one not in busy and one.transport and not one.transport.is_closing():
                    one.transport.abort()
                    break
        return server()

    try:
        with closing(await asyncio.get_running_loop().create_server(accept, sock=listener, backlog=2048)):
            started.set_result(None)
            await asyncio.wrap_future(stop)
    finally:
        await runner.cleanup()


def _connection_limit() -> int:
    """Also raises the limit on open files, which is often 1,024 unless a process asks for more."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = 2 * MAX_CONNECTIONS if hard == resource.RLIM_INFINITY else min(2 * MAX_CONNECTIONS, hard)
    if soft != resource.RLIM_INFINITY and soft < wanted:
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
    return wanted // 2  # the rest is for Redis, Kafka and connections that are closing
