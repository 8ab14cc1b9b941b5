"""Turns typed functions into routes, and the same types into the OpenAPI document.

A function's parameters are filled by name: path ids, `query`, `body`, `request` and `backend`. One that
takes `lfm` is blocking code, and runs in a thread. msgspec reads and writes the types, as the lookups'
results are msgspec structs already and pydantic would cost more than a lookup does.
"""

import inspect
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar, get_type_hints

from starlette.requests import Request
from starlette.responses import Response

from stream_lfm.errors import StreamLfmError
from stream_lfm.http.answers import failure, failure_of, json_response
from stream_lfm.http.backend import Backend, Lane
from stream_lfm.http.inputs import Input, parse_body, parse_query, path_id, read_body
from stream_lfm.telemetry.access import Right

Function = TypeVar("Function", bound=Callable[..., Any])


@dataclass
class Operation:
    method: str
    path: str
    function: Callable[..., Any]
    right: Right = Right.READ
    lane: Lane = "quick"
    answer: Any = None  # the documented types, where the function's own are Response or Request
    body: Any = None
    types: dict[str, Any] = field(init=False)

    def __post_init__(self) -> None:
        self.types = get_type_hints(self.function, include_extras=True)
        self.answer = self.answer or self.types["return"]
        self.body = self.body or self.types.get("body")

    def endpoint(self, backend: Backend) -> Callable[[Request], Awaitable[Response]]:
        function, types = self.function, self.types
        blocking = not inspect.iscoroutinefunction(function)
        # Probes and scrapers add query parameters of their own.
        query_shape = types.get("query", Input if self.path.startswith("/v1/") else None)

        async def answer(request: Request) -> Response:
            scope = request.scope
            if scope["right"] < self.right:
                return failure(403, "this API key can only read")
            try:
                arguments: dict[str, Any] = {
                    name: path_id(text, name) for name, text in scope["path_params"].items()
                }
                query = query_shape and parse_query(scope["query_string"], query_shape)
                for name, value in (("query", query), ("request", request), ("backend", backend)):
                    if name in types:
                        arguments[name] = value
                if "body" in types:
                    body = await read_body(request)
                    arguments["body"] = await backend.in_thread(self.lane, parse_body, body, types["body"])
                if blocking:
                    result = await backend.run(partial(function, **arguments), self.lane)
                else:
                    result = await function(**arguments)
            except StreamLfmError as error:
                return failure_of(error)
            return result if isinstance(result, Response) else json_response(result)

        return answer


class Section:
    """Operations that the reference lists under one heading."""

    def __init__(self, title: str) -> None:
        self.title = title
        self.operations: list[Operation] = []

    def __call__(self, method: str, path: str, **traits: Any) -> Callable[[Function], Function]:
        def register(function: Function) -> Function:
            self.operations.append(Operation(method, path, function, **traits))
            return function

        return register
