"""Reads ids, query strings and bodies from a request, within stated limits."""

import json
from functools import cache, lru_cache
from typing import Annotated, Any, TypeVar
from urllib.parse import parse_qsl, unquote

import msgspec
from starlette.requests import ClientDisconnect, Request

from stream_lfm.events.values import MAX_ID_LENGTH
from stream_lfm.http.answers import HttpError
from stream_lfm.lookup.arguments import read_id

MAX_BODY_BYTES = 4 << 20
MAX_QUERY_BYTES = 32 << 10

TextId = Annotated[str, msgspec.Meta(min_length=1, max_length=MAX_ID_LENGTH)]
Id = TextId | int  # the JSON number 7 is the id "7"
T = TypeVar("T")


class Input(msgspec.Struct, forbid_unknown_fields=True, kw_only=True):
    """A query string or body. A misspelt filter must fail, not be ignored."""

    def keywords(self) -> dict[str, Any]:
        return msgspec.structs.asdict(self)


def path_id(encoded: str, name: str) -> str:
    try:
        return read_id(unquote(encoded, errors="strict"), name)
    except UnicodeDecodeError:
        raise HttpError(422, f"{name} must be percent-encoded UTF-8") from None


@lru_cache(maxsize=256)
def parse_query(text: bytes, shape: type[Input]) -> Any:
    """Cached, as an application sends the same few query strings over and over."""
    if len(text) > MAX_QUERY_BYTES:
        raise HttpError(413, f"a query string may hold {MAX_QUERY_BYTES:,} bytes; POST long lists instead")
    try:
        pairs = parse_qsl(text.decode(), keep_blank_values=True, errors="strict")
    except UnicodeDecodeError:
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


async def read_body(request: Request) -> bytes:
    content_type = request.headers.get("content-type", "application/json")
    if content_type.partition(";")[0].strip().lower() != "application/json":
        raise HttpError(415, "send the body as JSON, with 'Content-Type: application/json'")
    too_large = HttpError(413, f"a body may hold {MAX_BODY_BYTES:,} bytes")
    if int(request.headers.get("content-length", 0)) > MAX_BODY_BYTES:
        raise too_large
    body = bytearray()
    try:
        async for chunk in request.stream():
            body += chunk
            if len(body) > MAX_BODY_BYTES:
                raise too_large
    except ClientDisconnect:
        raise HttpError(422, "the connection closed before the body ended") from None
    return bytes(body)


def parse_json(body: bytes) -> Any:
    """The standard parser lets NaN through, so that it costs one event and not the whole request."""
    try:
        return json.loads(body)
    except RecursionError:
        raise HttpError(422, "the body is nested too deeply") from None
    except ValueError as error:
        raise HttpError(422, f"the body is not JSON: {error}") from None


def parse_body(body: bytes, shape: type[T]) -> T:
    return _convert(parse_json(body), shape, "body", strict=True)


def _convert(given: Any, shape: type[T], place: str, strict: bool) -> T:
    try:
        return msgspec.convert(given, shape, strict=strict)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise HttpError(422, f"{place}: {error!s:.300}".replace("`$.", "`")) from None


@cache
def _list_fields(shape: type[Input]) -> frozenset[str]:
    def is_list(kind: Any) -> bool:
        inner = getattr(kind, "types", None) or filter(None, [getattr(kind, "type", None)])
        return isinstance(kind, msgspec.inspect.VarTupleType) or any(map(is_list, inner))

    info: Any = msgspec.inspect.type_info(shape)
    return frozenset(field.name for field in info.fields if is_list(field.type))
