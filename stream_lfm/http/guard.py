"""Decides who is calling before any route runs, and measures each request."""

from time import perf_counter

from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from stream_lfm.http.answers import failure
from stream_lfm.http.metrics import observe_request
from stream_lfm.http.pages import ASSETS, sign_in_page
from stream_lfm.settings.http import HttpSettings
from stream_lfm.telemetry.access import Keys, names_loopback

_OPEN_PATHS = frozenset(("/healthz", "/readyz", "/openapi.json", "/docs"))
_PAGES = frozenset(("/", "/docs"))
_HEADERS = [(b"x-content-type-options", b"nosniff"), (b"cache-control", b"no-store")]


def allowed_origins(settings: HttpSettings) -> list[str]:
    """As browsers spell them."""
    return [origin.lower().rstrip("/") for origin in settings.cors_origins]


class Guard:
    """Everything is closed to a caller without the key, except what is listed here as open."""

    def __init__(self, app: ASGIApp, settings: HttpSettings) -> None:
        self._app = app
        self._keys = Keys(settings)
        self._origins = {origin.encode() for origin in allowed_origins(settings)}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        # Routes match the path as it was sent, so that %2F stays inside its id.
        scope["path"] = scope["raw_path"].decode("latin-1")
        started, status = perf_counter(), 500

        async def send_marked(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                message["headers"] = [*message["headers"], *_HEADERS]
            await send(message)

        try:
            await (self._refusal(scope) or self._app)(scope, receive, send_marked)
        finally:
            observe_request(getattr(scope.get("route"), "name", "other"), status, perf_counter() - started)

    def _refusal(self, scope: Scope) -> Response | None:
        headers, path = dict(scope["headers"]), scope["path"]
        scope["right"] = right = self._keys.right_of(headers.get(b"authorization", b""))
        if not self._keys.required:
            return self._refuse_other_sites(headers, path)
        if right or path in _OPEN_PATHS or path.startswith(ASSETS + "/"):
            return None
        if path == "/":
            return sign_in_page()
        return failure(401, "send a valid API key as 'Authorization: Bearer KEY'")

    def _refuse_other_sites(self, headers: dict[bytes, bytes], path: str) -> Response | None:
        """With no key, only the browser's own word tells a foreign page from the user."""
        host, origin = headers.get(b"host", b""), headers.get(b"origin")
        if not names_loopback(host):
            return failure(403, "without an API key, call this server as localhost or 127.0.0.1")
        if origin is not None:
            foreign = origin != b"http://" + host and origin not in self._origins
        else:
            following_link = path in _PAGES and headers.get(b"sec-fetch-dest") == b"document"
            foreign = headers.get(b"sec-fetch-site") in (b"cross-site", b"same-site") and not following_link
        return failure(403, "pages of other sites need an entry in cors_origins") if foreign else None
