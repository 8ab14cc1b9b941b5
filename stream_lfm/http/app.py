"""Assembles the application."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from fastapi import FastAPI
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Match
from starlette.types import ASGIApp

from stream_lfm.http.answers import failure
from stream_lfm.http.backend import Backend
from stream_lfm.http.guard import Guard, allowed_origins
from stream_lfm.http.openapi import openapi_document
from stream_lfm.http.pages import add_pages
from stream_lfm.http.routes import events, items, monitoring, recommendations, users
from stream_lfm.settings import Settings
from stream_lfm.telemetry.access import Keys

SECTIONS = [module.section for module in (recommendations, events, users, items, monitoring)]


def create_app(settings: Settings) -> ASGIApp:
    backend = Backend(settings)

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        backend.warm_up()
        yield
        await asyncio.to_thread(backend.close)

    api = FastAPI(
        lifespan=lifespan,
        openapi_url=None,  # also turns off FastAPI's own reference pages, which load from the network
        redirect_slashes=False,
        exception_handlers={HTTPException: _no_such_route, Exception: _unexpected},
    )
    for operation in (operation for section in SECTIONS for operation in section.operations):
        endpoint, name = operation.endpoint(backend), operation.function.__name__
        methods = ["GET", "HEAD"] if operation.method == "GET" else [operation.method]
        api.add_api_route(operation.path, endpoint, methods=methods, name=name)
    add_pages(api, openapi_document(SECTIONS, Keys(settings).required))
    app: ASGIApp = Guard(api, settings)
    if origins := allowed_origins(settings):
        methods, headers = ["GET", "POST", "PATCH", "DELETE"], ["Authorization", "Idempotency-Key"]
        app = CORSMiddleware(app, origins, methods, headers)
    return app


async def _no_such_route(request: Request, error: HTTPException) -> Response:
    if error.status_code != 405:
        return failure(
            error.status_code, "no such address; /docs lists them, and a / in an id is written %2F"
        )
    matching = [route for route in request.app.routes if route.matches(request.scope)[0] is Match.PARTIAL]
    allowed = ", ".join(sorted({method for route in matching for method in route.methods})) or "GET"
    return failure(405, f"this address takes {allowed}", headers={"Allow": allowed})


async def _unexpected(request: Request, error: Exception) -> Response:
    return failure(500, "the server failed; its log has the cause")
