"""Turns typed functions into request handlers, and the same types into the OpenAPI document.

A function's parameters are filled by name: path ids, `query`, `body`, `caller`, `pool` and `backend`. One
that takes `lfm` is blocking code, and runs in a thread. msgspec validates and describes the types.
"""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from typing import Any, NamedTuple, TypeVar, get_type_hints

import msgspec
from aiohttp.web import Request, Response

from stream_lfm.http.access import AccessRules, Permission
from stream_lfm.http.backend import Backend, PoolName
from stream_lfm.http.messages import (
    ErrorAnswer,
    Parameters,
    TextId,
    json_response,
    parse_body,
    parse_query,
    path_id,
    read_body,
)

Function = TypeVar("Function", bound=Callable[..., Any])

MAX_KEY_LENGTH = 255

_SMALL_BYTES = 8 << 10  # of query string and body; a lookup with more is heavy
_IDEMPOTENCY_KEY = {
    "name": "Idempotency-Key",
    "in": "header",
    "description": "A request that is sent again with the same key counts once.",
    "schema": {"type": "string", "minLength": 1, "maxLength": MAX_KEY_LENGTH},
}
_DESCRIPTION = (
    "Percent-encode ids in paths, slashes included. Repeat a query parameter to give a list. "
    'Every error is {"error": {"code", "message"}}.'
)


class Caller(NamedTuple):
    permission: Permission
    idempotency_key: str | None


@dataclass
class Operation:
    method: str
    path: str
    function: Callable[..., Any]
    permission: Permission = Permission.READ
    pool: PoolName = "light"
    answer: Any = None  # the documented types, where the function's own are Response or Any
    body: Any = None
    example: Any = None  # of a body

    def __post_init__(self) -> None:
        self.types = get_type_hints(self.function, include_extras=True)
        self.answer = self.answer or self.types["return"]
        self.body = self.body or self.types.get("body")
        self.ids = {part[1:-1]: place for place, part in enumerate(self.path.split("/")) if "{" in part}
        # Probes and scrapers add query parameters of their own.
        self._query = self.types.get("query", Parameters if self.path.startswith("/v1/") else None)

    async def handle(self, backend: Backend, rules: AccessRules, request: Request) -> Response:
        permission, url = rules.check(request.headers, self.permission), request.rel_url
        segments = url.raw_path.split("/")  # as they were sent, so that %2F stays inside its id
        given: dict[str, Any] = {name: path_id(segments[place], name) for name, place in self.ids.items()}
        query = self._query and parse_query(url.raw_query_string, self._query)
        caller = Caller(permission, request.headers.get("Idempotency-Key"))
        given |= {"query": query, "caller": caller, "backend": backend}
        if not self.body:
            return await self._call(
                given, len(url.raw_query_string) > _SMALL_BYTES or (query and query.is_heavy())
            )
        if request.content_length is not None and request.content_length <= _SMALL_BYTES:
            given["body"] = body = parse_body(await read_body(request), self.types["body"])
            return await self._call(given, isinstance(body, Parameters) and body.is_heavy())
        pool = backend.pools[self._pool(heavy=True)]
        async with pool.large_body():
            given["body"] = await pool.run(parse_body, await read_body(request), self.types["body"])
            return await self._call(given, heavy=True)

    def _pool(self, heavy: bool) -> PoolName:
        return "heavy" if heavy and self.pool == "light" else self.pool

    async def _call(self, given: dict[str, Any], heavy: Any) -> Response:
        given["pool"] = pool = self._pool(heavy)
        arguments = {name: value for name, value in given.items() if name in self.types}
        if "lfm" in self.types:
            result = await given["backend"].run(partial(self.function, **arguments), pool)
        else:
            result = await self.function(**arguments)
        return result if isinstance(result, Response) else json_response(result)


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


def openapi_document(sections: Sequence[Section], keyed: bool) -> dict[str, Any]:
    operations = [(section.title, one) for section in sections for one in section.operations]
    shapes = [shape for _, one in operations for shape in (one.answer, one.body) if shape]
    shapes = list(dict.fromkeys([ErrorAnswer, *shapes]))
    schemas, components = msgspec.json.schema_components(shapes, ref_template="#/components/schemas/{name}")
    content = {
        shape: {"application/json": {"schema": one}} for shape, one in zip(shapes, schemas, strict=True)
    }
    content[str] = {"text/plain": {"schema": {"type": "string"}}}
    paths: dict[str, dict[str, Any]] = {}
    for title, operation in operations:
        described = {"tags": [title], **_describe(operation, content)}
        if keyed and operation.permission:
            described["security"] = [{"key": []}]
        paths.setdefault(operation.path, {})[operation.method.lower()] = described
    return {
        "openapi": "3.1.0",
        "info": {"title": "stream-lfm", "version": version("stream-lfm"), "description": _DESCRIPTION},
        "tags": [{"name": section.title} for section in sections],
        "paths": paths,
        "components": {
            "schemas": components,
            "securitySchemes": {"key": {"type": "http", "scheme": "bearer"}},
        },
    }


def _describe(operation: Operation, content: dict[Any, Any]) -> dict[str, Any]:
    summary, _, description = (inspect.getdoc(operation.function) or "").partition("\n\n")
    parameters: list[dict[str, Any]] = [
        {"name": name, "in": "path", "required": True, "schema": msgspec.json.schema(TextId)}
        for name in operation.ids
    ]
    parameters += _query_parameters(operation.types.get("query", Parameters))
    responses = {"200": {"description": "Done.", "content": content[operation.answer]}}
    if operation.permission is Permission.WRITE:
        parameters.append(_IDEMPOTENCY_KEY)
        late = "Stored, but not visible within the server's wait_timeout."
        responses["202"] = {"description": late, "content": content[operation.answer]}
    responses["400"] = {
        "description": "Not valid HTTP, or its address or headers are too long.",
        "content": content[str],
    }
    responses["4XX"] = {"description": "The request is at fault.", "content": content[ErrorAnswer]}
    responses["503"] = {
        "description": "Redis or Kafka is unavailable; try again.",
        "content": content[ErrorAnswer],
    }
    described = {
        "operationId": operation.function.__name__,
        "summary": summary,
        "description": " ".join(description.split()),
        "parameters": parameters,
        "responses": responses,
    }
    if operation.body:
        body = content[operation.body]["application/json"] | {"example": operation.example}
        described["requestBody"] = {"required": True, "content": {"application/json": body}}
    return described


def _query_parameters(shape: type[Parameters]) -> list[dict[str, Any]]:
    described = msgspec.json.schema(shape)["$defs"][shape.__name__]
    parameters = []
    for name, schema in described["properties"].items():
        if "anyOf" in schema:  # a query string says null by leaving the parameter out
            schema = {"description": schema.get("description", "")} | schema["anyOf"][0]
        parameter = {"name": name, "in": "query", "required": name in described["required"]}
        parameters.append(parameter | {"description": schema.pop("description", ""), "schema": schema})
    return parameters
