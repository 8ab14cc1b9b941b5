"""Reading a request's ids, query string and body within stated limits, and writing answers and errors."""

import asyncio
import json
from collections.abc import Mapping
from functools import cache, lru_cache
from typing import Annotated, Any, TypeVar
from urllib.parse import parse_qsl, unquote

import msgspec
from aiohttp.http import HttpProcessingError
from aiohttp.web import BaseRequest, RequestPayloadError, Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from stream_lfm.errors import InputError, StreamLfmError, UsageError
from stream_lfm.events.values import MAX_ID_LENGTH
from stream_lfm.lookup.arguments import read_id

MAX_BODY_BYTES = 4 << 20
MAX_QUERY_BYTES = 32 << 10
BODY_SECONDS = 30.0

TextId = Annotated[str, msgspec.Meta(min_length=1, max_length=MAX_ID_LENGTH)]
Id = TextId | int  # the JSON number 7 is the id "7"
T = TypeVar("T")

_encode = msgspec.json.Encoder().encode
_CODES = {
    401: "unauthorized",
    403: "forbidden",
    404: "not_found",
    405: "method_not_allowed",
    408: "timeout",
    413: "too_large",
    415: "unsupported_media_type",
    422: "invalid",
    500: "internal",
    503: "unavailable",
}
_ALWAYS = {"X-Content-Type-Options": "nosniff", "Cache-Control": "no-store"}
_BY_STATUS = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "1"}}


class RefusedEvent(msgspec.Struct):
    index: int
    kind: str
    reason: str


class ErrorDetails(msgspec.Struct, omit_defaults=True):
    code: str
    message: str
    rejected: list[RefusedEvent] | None = None


class ErrorAnswer(msgspec.Struct):
    """The body of every answer with a status of 400 or more."""

    error: ErrorDetails


class HttpError(StreamLfmError):
    def __init__(self, status: int, message: str, rejected: list[RefusedEvent] | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.rejected = rejected


def respond(body: bytes, content_type: str, status: int = 200, headers: Mapping[str, str] = {}) -> Response:
    headers = {"Content-Type": content_type, **_ALWAYS, **_BY_STATUS.get(status, {}), **headers}
    return Response(body=body, status=status, headers=headers)


def json_response(document: Any, status: int = 200) -> Response:
    return respond(_encode(document), "application/json", status)


def metrics_response(exposition: bytes) -> Response:
    return respond(exposition, CONTENT_TYPE_PLAIN_0_0_4)


def failure(status: int, message: str, rejected: list[RefusedEvent] | None = None) -> Response:
    return json_response(ErrorAnswer(ErrorDetails(_CODES.get(status, "error"), message, rejected)), status)


def failure_of(error: StreamLfmError) -> Response:
    if isinstance(error, HttpError):
        return failure(error.status, str(error), error.rejected)
    callers_fault = isinstance(error, UsageError | InputError)
    return failure(422 if callers_fault else 503, str(error))


class Parameters(msgspec.Struct, forbid_unknown_fields=True, kw_only=True):
    """A query string or body. A misspelt filter must fail, not be ignored."""

    def keywords(self) -> dict[str, Any]:
        return msgspec.structs.asdict(self)

    def is_heavy(self) -> bool:
        """Whether the answer takes much longer than an ordinary list."""
        return False


def path_id(encoded: str, name: str) -> str:
    try:
        return read_id(unquote(encoded, errors="strict"), name)
    except UnicodeDecodeError:
        raise HttpError(422, f"{name} must be percent-encoded UTF-8") from None


@lru_cache(maxsize=256)
def parse_query(text: str, shape: type[Parameters]) -> Any:
    """Cached, as an application sends the same few query strings over and over."""
    if len(text) > MAX_QUERY_BYTES:
        raise HttpError(413, f"a query string may hold {MAX_QUERY_BYTES:,} bytes; POST long lists instead")
    try:
        pairs = parse_qsl(text.encode().decode(), keep_blank_values=True, errors="strict")
    except UnicodeError:
        raise HttpError(422, "the query string must be percent-encoded UTF-8") from None
    given: dict[str, Any] = {}
    for name, value in pairs:
        if name in _list_fields(shape):
            given.setdefault(name, []).append(value)
        elif name in given:
            raise HttpError(422, f"query: {name!r:.60} may be given once")
        else:
            given[name] = value
    return _convert(given, shape, "query", strict=False)


async def read_body(request: BaseRequest) -> bytes:
    content_type = request.headers.get("content-type", "application/json")
    if content_type.partition(";")[0].strip().lower() != "application/json":
        raise HttpError(415, "send the body as JSON, with 'Content-Type: application/json'")
    too_large = HttpError(413, f"a body may hold {MAX_BODY_BYTES:,} bytes")
    if (request.content_length or 0) > MAX_BODY_BYTES:
        raise too_large
    body = bytearray()
    try:
        async with asyncio.timeout(BODY_SECONDS):
            async for chunk in request.content.iter_any():
                body += chunk
                if len(body) > MAX_BODY_BYTES:
                    raise too_large
    except TimeoutError:
        raise HttpError(408, f"the body did not arrive within {BODY_SECONDS:g} s") from None
    except (ConnectionError, HttpProcessingError, RequestPayloadError):
        raise HttpError(422, "the body was cut short, or is not valid HTTP") from None
    return bytes(body)


def _parse_json(body: bytes) -> Any:
    """The standard parser lets NaN through, so that it costs one event and not the whole request."""
    try:
        return json.loads(body)
    except RecursionError:
        raise HttpError(422, "the body is nested too deeply") from None
    except ValueError as error:
        raise HttpError(422, f"the body is not JSON: {error}") from None


def parse_body(body: bytes, shape: type[T]) -> T:
    return _convert(_parse_json(body), shape, "body", strict=True)


def _convert(given: Any, shape: type[T], place: str, strict: bool) -> T:
    try:
        return msgspec.convert(given, shape, strict=strict)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise HttpError(422, f"{place}: {error!s:.300}".replace("`$.", "`")) from None


@cache
def _list_fields(shape: type[Parameters]) -> frozenset[str]:
    def is_list(kind: Any) -> bool:
        inner = getattr(kind, "types", None) or filter(None, [getattr(kind, "type", None)])
        return isinstance(kind, msgspec.inspect.VarTupleType) or any(map(is_list, inner))

    info: Any = msgspec.inspect.type_info(shape)
    return frozenset(field.name for field in info.fields if is_list(field.type))
