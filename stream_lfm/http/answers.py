"""JSON responses, and the one shape that every error takes."""

from collections.abc import Mapping
from typing import Any

import msgspec
from starlette.responses import Response

from stream_lfm.errors import InputError, StreamLfmError, UsageError

_encode = msgspec.json.Encoder().encode
_CODES = {
    401: "unauthorized",
    403: "forbidden",
    404: "not_found",
    405: "method_not_allowed",
    413: "too_large",
    415: "unsupported_media_type",
    422: "invalid",
    500: "internal",
    503: "unavailable",
}
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "1"}}


class RefusedEvent(msgspec.Struct):
    index: int
    kind: str
    reason: str


class Problem(msgspec.Struct, omit_defaults=True):
    code: str
    message: str
    rejected: list[RefusedEvent] | None = None


class Failure(msgspec.Struct):
    """The body of every answer with a status of 400 or more."""

    error: Problem


class HttpError(StreamLfmError):
    def __init__(self, status: int, message: str, rejected: list[RefusedEvent] | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.rejected = rejected


def json_response(document: Any, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    return Response(_encode(document), status, headers, "application/json")


def failure(
    status: int,
    message: str,
    rejected: list[RefusedEvent] | None = None,
    headers: Mapping[str, str] | None = None,
) -> Response:
    problem = Problem(_CODES.get(status, "error"), message, rejected)
    return json_response(Failure(problem), status, headers or _HEADERS.get(status))


def failure_of(error: StreamLfmError) -> Response:
    if isinstance(error, HttpError):
        return failure(error.status, str(error), error.rejected)
    callers_fault = isinstance(error, UsageError | InputError)
    return failure(422 if callers_fault else 503, str(error))
