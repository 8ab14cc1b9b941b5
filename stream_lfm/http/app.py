"""Assembles the API: its routes, the static pages, CORS, errors and request metrics."""

import asyncio
import logging
import mimetypes
import threading
from collections.abc import AsyncIterator
from functools import partial
from pathlib import Path
from time import perf_counter

from aiohttp import web

from stream_lfm.errors import StreamLfmError
from stream_lfm.http import lookups, status, writes
from stream_lfm.http.access import AccessRules, Permission
from stream_lfm.http.backend import Backend
from stream_lfm.http.listener import Handler
from stream_lfm.http.messages import failure, failure_of, json_response, respond
from stream_lfm.http.operations import openapi_document
from stream_lfm.settings import Settings

log = logging.getLogger(__name__)

SECTIONS = [lookups.lists, writes.section, lookups.users, lookups.items, status.section]

_STATIC = Path(__file__).with_name("static")
_PAGE_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; frame-ancestors 'none'",
    "Referrer-Policy": "same-origin",
}
_PREFLIGHT_HEADERS = {
    "Access-Control-Allow-Methods": "GET, POST, PATCH, DELETE",
    "Access-Control-Allow-Headers": "Authorization, Content-Type, Idempotency-Key",
    "Access-Control-Max-Age": "600",
}


def create_app(settings: Settings, draining: threading.Event, folder: Path | None) -> web.Application:
    backend, rules = Backend(settings, draining, folder), AccessRules(settings)
    names: dict[object, str] = {}  # of the routes, for metrics

    async def connected(app: web.Application) -> AsyncIterator[None]:
        backend.warm_up()
        yield
        await asyncio.to_thread(backend.close)

    @web.middleware
    async def answer(request: web.Request, handler: Handler) -> web.StreamResponse:
        started, origin = perf_counter(), request.headers.get("Origin")
        if origin and rules.allows_origin(origin):
            preflight = request.method == "OPTIONS"
            response = (
                respond(b"", "text/plain", 200, _PREFLIGHT_HEADERS)
                if preflight
                else await _answer(request, handler)
            )
            response.headers.update({"Access-Control-Allow-Origin": origin, "Vary": "Origin"})
        else:
            response = await _answer(request, handler)
        if draining.is_set():
            response.force_close()  # so that the client's next request goes to another server
        name = names.get(request.match_info.handler, "other")
        status.observe_request(name, response.status, perf_counter() - started)
        return response

    app = web.Application(middlewares=[answer])
    app.cleanup_ctx.append(connected)
    for operation in (operation for section in SECTIONS for operation in section.operations):
        handler = partial(operation.handle, backend, rules)
        names[handler] = operation.function.__name__
        path = operation.path.replace("}", ":[^/]+}")  # the default pattern refuses braces in an id
        app.add_routes([web.route(operation.method, path, handler)])
    _add_pages(app, rules)
    return app


async def _answer(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except StreamLfmError as error:
        return failure_of(error)
    except web.HTTPNotFound:
        return failure(404, "no such address; /docs lists them, and a / in an id is written %2F")
    except web.HTTPMethodNotAllowed as error:
        allowed = ", ".join(sorted(error.allowed_methods))
        response = failure(405, f"this address takes {allowed}")
        response.headers["Allow"] = allowed
        return response
    except Exception:
        log.exception("A request failed")
        return failure(500, "the server failed; its log has the cause")


def _add_pages(app: web.Application, rules: AccessRules) -> None:
    """The dashboard and the API reference hold no data, and need no key."""
    openapi = openapi_document(SECTIONS, rules.keyed)

    async def description(request: web.Request) -> web.Response:
        rules.check(request.headers, Permission.NONE)
        return json_response(openapi)

    async def file(name: str, content: bytes, request: web.Request) -> web.Response:
        permission = rules.check(request.headers, Permission.NONE, page=name.endswith(".html"))
        # The dashboard asks for the key itself, since a browser cannot send one with a link.
        code = 401 if request.path == "/" and not permission else 200
        return respond(content, f"{mimetypes.guess_type(name)[0]}; charset=utf-8", code, _PAGE_HEADERS)

    app.router.add_get("/openapi.json", description)
    addresses = {"dashboard.html": "/", "reference.html": "/docs"}
    for path in _STATIC.iterdir():
        address = addresses.get(path.name, f"/static/{path.name}")
        app.router.add_get(address, partial(file, path.name, path.read_bytes()))
