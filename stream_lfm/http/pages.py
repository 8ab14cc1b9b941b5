"""The dashboard and the API reference: static files that hold no data."""

from pathlib import Path
from typing import Any

from fastapi import FastAPI
from starlette.responses import FileResponse, Response
from starlette.staticfiles import StaticFiles

from stream_lfm.http.answers import json_response

ASSETS = "/static"

_FOLDER = Path(__file__).with_name("static")
_POLICY = {
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; frame-ancestors 'none'",
    "Referrer-Policy": "same-origin",
}


def add_pages(app: FastAPI, openapi: dict[str, Any]) -> None:
    @app.get("/openapi.json")
    async def description() -> Response:
        return json_response(openapi)

    @app.get("/")
    async def dashboard() -> Response:
        return FileResponse(_FOLDER / "dashboard.html", headers=_POLICY)

    @app.get("/docs")
    async def reference() -> Response:
        return FileResponse(_FOLDER / "reference.html", headers=_POLICY)

    app.mount(ASSETS, StaticFiles(directory=_FOLDER))


def sign_in_page() -> Response:
    """The dashboard asks for the key itself, since a browser cannot send one with a link."""
    return FileResponse(_FOLDER / "dashboard.html", 401, {**_POLICY, "WWW-Authenticate": "Bearer"})
