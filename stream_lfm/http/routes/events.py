"""Writes. Each is an event, and takes the same path as any other."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct
from starlette.requests import Request
from starlette.responses import Response

from stream_lfm.events.values import MAX_TAGS, MAX_TITLE_LENGTH
from stream_lfm.http.backend import Backend
from stream_lfm.http.inputs import Id, Input, parse_json, read_body
from stream_lfm.http.operations import Section
from stream_lfm.http.routes.queries import Tags
from stream_lfm.http.writing import MAX_EVENTS, Written, write
from stream_lfm.telemetry.access import Right

section = Section("Events")


class Event(Struct, kw_only=True):
    """One rating, delete, forgotten user or change to an item."""

    op: Literal["rate", "delete", "forget_user", "set_item"] = "rate"
    user: Id | None = None
    item: Id | None = None
    rating: float | None = None
    timestamp: float | str | None = None
    event_id: Id | None = None
    title: str | None = None
    tags: Tags | None = None
    available: bool | None = None


class Delivery(Input, kw_only=True):
    wait: Annotated[bool, Meta(description="Answer once lookups on any server reflect the change.")] = False


class ItemChange(Input, kw_only=True):
    title: Annotated[str, Meta(max_length=MAX_TITLE_LENGTH)] | None = None
    tags: Annotated[Tags, Meta(max_length=MAX_TAGS)] | None = None
    available: bool | None = None


_WRITE: dict[str, Any] = {"right": Right.WRITE, "lane": "write", "answer": Written}


@section("POST", "/v1/events", body=Annotated[list[Event], Meta(max_length=MAX_EVENTS)], **_WRITE)
async def post_events(backend: Backend, request: Request, query: Delivery) -> Response:
    """Send events.

    Answers once Kafka has them, or Redis where no Kafka is set. Good events are taken, and each bad one is
    named in `rejected`; if all are bad, the status is 422.
    """
    events = await backend.in_thread("write", parse_json, await read_body(request))
    return await write(backend, request, events, query.wait)


@section("DELETE", "/v1/users/{user}/ratings/{item}", **_WRITE)
async def delete_rating(
    backend: Backend, request: Request, user: str, item: str, query: Delivery
) -> Response:
    """Delete one rating."""
    return await write(backend, request, [{"op": "delete", "user": user, "item": item}], query.wait)


@section("DELETE", "/v1/users/{user}", **_WRITE)
async def forget_user(backend: Backend, request: Request, user: str, query: Delivery) -> Response:
    """Erase everything stored about a user."""
    return await write(backend, request, [{"op": "forget_user", "user": user}], query.wait)


@section("PATCH", "/v1/items/{item}", **_WRITE)
async def set_item(
    backend: Backend, request: Request, item: str, query: Delivery, body: ItemChange
) -> Response:
    """Change an item's title, tags or availability; what is left out stays."""
    return await write(backend, request, [{"op": "set_item", "item": item, **body.keywords()}], query.wait)
