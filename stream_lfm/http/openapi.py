"""The OpenAPI document, made from the operations' own types."""

import inspect
import re
from collections.abc import Sequence
from importlib.metadata import version
from typing import Any

import msgspec

from stream_lfm.http.answers import Failure
from stream_lfm.http.inputs import Input, TextId
from stream_lfm.http.operations import Operation, Section
from stream_lfm.telemetry.access import Right

_IDEMPOTENCY_KEY = {
    "name": "Idempotency-Key",
    "in": "header",
    "description": "A request that is sent again with the same key counts once.",
    "schema": {"type": "string", "minLength": 1, "maxLength": 255},
}
_DESCRIPTION = (
    "Percent-encode ids in paths, slashes included. Repeat a query parameter to give a list. "
    'Every error is {"error": {"code", "message"}}.'
)


def openapi_document(sections: Sequence[Section], keyed: bool) -> dict[str, Any]:
    operations = [(section.title, one) for section in sections for one in section.operations]
    shapes = [shape for _, one in operations for shape in (one.answer, one.body) if shape]
    shapes = list(dict.fromkeys([Failure, *shapes]))
    schemas, components = msgspec.json.schema_components(shapes, ref_template="#/components/schemas/{name}")
    content = {
        shape: {"application/json": {"schema": one}} for shape, one in zip(shapes, schemas, strict=True)
    }
    content[str] = {"text/plain": {"schema": {"type": "string"}}}
    paths: dict[str, dict[str, Any]] = {}
    for title, operation in operations:
        described = {"tags": [title], **_describe(operation, content)}
        if keyed and operation.right:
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
    parameters = [
        {"name": name, "in": "path", "required": True, "schema": msgspec.json.schema(TextId)}
        for name in re.findall(r"{(\w+)}", operation.path)
    ]
    parameters += _query_parameters(operation.types.get("query", Input))
    responses = {"200": {"description": "Done.", "content": content[operation.answer]}}
    if operation.right is Right.WRITE:
        parameters.append(_IDEMPOTENCY_KEY)
        late = "Stored, but not visible within the server's wait_timeout."
        responses["202"] = {"description": late, "content": content[operation.answer]}
    responses["400"] = {"description": "Not valid HTTP, or an address over 64 KiB.", "content": content[str]}
    responses["4XX"] = {"description": "The request is at fault.", "content": content[Failure]}
    responses["503"] = {
        "description": "Redis or Kafka is unavailable; try again.",
        "content": content[Failure],
    }
    described = {
        "operationId": operation.function.__name__,
        "summary": summary,
        "description": " ".join(description.split()),
        "parameters": parameters,
        "responses": responses,
    }
    if operation.body:
        described["requestBody"] = {"required": True, "content": content[operation.body]}
    return described


def _query_parameters(shape: type[Input]) -> list[dict[str, Any]]:
    described = msgspec.json.schema(shape)["$defs"][shape.__name__]
    parameters = []
    for name, schema in described["properties"].items():
        if "anyOf" in schema:  # a query string says null by leaving the parameter out
            schema = {"description": schema.get("description", "")} | schema["anyOf"][0]
        parameter = {"name": name, "in": "query", "required": name in described["required"]}
        parameters.append(parameter | {"description": schema.pop("description", ""), "schema": schema})
    return parameters
