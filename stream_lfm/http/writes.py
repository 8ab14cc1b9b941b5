"""The routes that write. Each change is an event, which is checked and handed to Kafka or Redis."""

import asyncio
import time
from contextlib import suppress
from hashlib import blake2b
from typing import Annotated, Any, Literal

from aiohttp.web import Response
from msgspec import Meta, Struct
from prometheus_client import Counter

from stream_lfm.errors import UnavailableError
from stream_lfm.events.batch import EventBatch
from stream_lfm.events.encoder import encode_batch
from stream_lfm.events.values import MAX_TAGS, MAX_TITLE_LENGTH
from stream_lfm.http.access import Permission
from stream_lfm.http.backend import Backend
from stream_lfm.http.lookups import Tags
from stream_lfm.http.messages import (
    HttpError,
    Id,
    Parameters,
    RefusedEvent,
    json_response,
)
from stream_lfm.http.operations import MAX_KEY_LENGTH, Caller, Section

MAX_EVENTS = 10_000

_SHORTEST_POLL, _LONGEST_POLL = 0.002, 0.1
_ACCEPTED = Counter("stream_lfm_http_accepted_events", "Events accepted over HTTP.")
_REJECTED = Counter("stream_lfm_http_rejected_events", "Events refused over HTTP.", ["reason"])

section = Section("Events")

Attributes = dict[str, float | str | bool | list[str] | None]


class PostedEvent(Struct, kw_only=True):
    """Only describes an event for the reference; `EventDecoder` checks it."""

    op: Literal["rate", "delete", "forget_user", "set_item", "delete_item", "merge_users", "impression"] = (
        "rate"
    )
    user: Id | None = None
    item: Id | None = None
    rating: float | None = None
    type: str | None = None
    quantity: float | None = None
    timestamp: float | str | None = None
    event_id: Id | None = None
    title: str | None = None
    tags: Tags | None = None
    available: bool | None = None
    attributes: Attributes | None = None
    into: Id | None = None
    items: list[Id] | None = None
    label: str | None = None


class WriteQuery(Parameters, kw_only=True):
    wait: Annotated[bool, Meta(description="Answer once lookups on any server reflect the change.")] = False


class ItemBody(Parameters, kw_only=True):
    title: Annotated[str, Meta(max_length=MAX_TITLE_LENGTH)] | None = None
    tags: Annotated[Tags, Meta(max_length=MAX_TAGS)] | None = None
    available: bool | None = None
    attributes: Attributes | None = None


class MergeBody(Parameters, kw_only=True):
    into: Id


class WriteAnswer(Struct):
    accepted: int
    rejected: list[RefusedEvent]
    visible: bool  # whether lookups are known to reflect the accepted events


_WRITE: dict[str, Any] = {"permission": Permission.WRITE, "pool": "write", "answer": WriteAnswer}


@section(
    "POST",
    "/v1/events",
    body=Annotated[list[PostedEvent], Meta(max_length=MAX_EVENTS)],
    example=[{"user": "u1", "item": "i9", "rating": 4.5}],
    **_WRITE,
)
async def post_events(backend: Backend, caller: Caller, query: WriteQuery, body: Any) -> Response:
    """Send events.

    Answers once Kafka has them, or Redis where no Kafka is set. Good events are taken, and each bad one is
    named in `rejected`; if all are bad, the status is 422.
    """
    return await _write(backend, caller, query, body)


@section("DELETE", "/v1/users/{user}/ratings/{item}", **_WRITE)
async def delete_rating(
    backend: Backend, caller: Caller, query: WriteQuery, user: str, item: str
) -> Response:
    """Delete what a user has for one item."""
    return await _write(backend, caller, query, [{"op": "delete", "user": user, "item": item}])


@section("DELETE", "/v1/users/{user}", **_WRITE)
async def forget_user(backend: Backend, caller: Caller, query: WriteQuery, user: str) -> Response:
    """Erase everything stored about a user."""
    return await _write(backend, caller, query, [{"op": "forget_user", "user": user}])


@section("POST", "/v1/users/{user}/merge", example={"into": "u1"}, **_WRITE)
async def merge_users(
    backend: Backend, caller: Caller, query: WriteQuery, user: str, body: MergeBody
) -> Response:
    """Move this user's history to another user, as when a visitor logs in."""
    return await _write(backend, caller, query, [{"op": "merge_users", "user": user, "into": body.into}])


@section("PATCH", "/v1/items/{item}", example={"title": "Heat", "attributes": {"price": 9.5}}, **_WRITE)
async def set_item(
    backend: Backend, caller: Caller, query: WriteQuery, item: str, body: ItemBody
) -> Response:
    """Change an item's title, tags, availability or attributes; what is left out stays."""
    return await _write(backend, caller, query, [{"op": "set_item", "item": item, **body.keywords()}])


@section("DELETE", "/v1/items/{item}", **_WRITE)
async def delete_item(backend: Backend, caller: Caller, query: WriteQuery, item: str) -> Response:
    """Delete an item from the catalogue and from every history."""
    return await _write(backend, caller, query, [{"op": "delete_item", "item": item}])


async def _write(backend: Backend, caller: Caller, query: WriteQuery, events: object) -> Response:
    # A write that has been read is finished even if its client leaves; only the wait is given up.
    storing = asyncio.create_task(_store(backend, events, caller.idempotency_key))
    storing.add_done_callback(lambda task: task.cancelled() or task.exception())  # or asyncio would log it
    await asyncio.wait([storing])
    answer, offsets = storing.result()
    if query.wait and offsets:
        answer.visible = await _becomes_visible(backend, offsets)
    return json_response(answer, 202 if query.wait and not answer.visible else 200)


async def _store(backend: Backend, events: object, key: str | None) -> tuple[WriteAnswer, dict[str, int]]:
    """The answer, and the Kafka offsets that the store has yet to reach."""
    pool, publisher, offsets = backend.pools["write"], backend.publisher, {}
    batch = await pool.run(_decode, backend, events, key, time.monotonic())
    rejected = [RefusedEvent(int(one.position), one.kind, one.reason) for one in batch.rejects]
    for refused in rejected:
        _REJECTED.labels(refused.kind).inc()
    if not len(batch):
        if rejected:
            raise HttpError(422, f"no event was accepted; the first: {rejected[0].reason}", rejected)
    elif publisher is None:
        await backend.run(lambda lfm: lfm.ingest_batch(batch), "write")
    else:
        sent = await pool.run(lambda: publisher.submit(*encode_batch(batch)))
        offsets = (await asyncio.wrap_future(sent)).positions
    accepted = len(set(batch.position.tolist()))  # an impression has a row for each item
    _ACCEPTED.inc(accepted)
    return WriteAnswer(accepted, rejected, not offsets), offsets


def _decode(backend: Backend, events: object, key: str | None, asked_at: float) -> EventBatch:
    if not isinstance(events, list):
        raise HttpError(422, "the body must be a JSON array of events")
    if len(events) > MAX_EVENTS:
        raise HttpError(413, f"a request may hold {MAX_EVENTS:,} events, not {len(events):,}")
    if key is not None and not 0 < len(key) <= MAX_KEY_LENGTH:
        raise HttpError(422, f"Idempotency-Key must have 1 to {MAX_KEY_LENGTH} characters")
    batch = backend.decoder(asked_at).from_events(events, time.time_ns() // 1000)
    if key is not None:
        # The store counts an event_id once, so a retry may reach any server, and after any crash.
        prefix = blake2b(key.encode(errors="surrogateescape"), digest_size=12).hexdigest()
        for row, position in enumerate(batch.position.tolist()):
            batch.event_ids.setdefault(row, f"{prefix}:{position}")
    return batch


async def _becomes_visible(backend: Backend, offsets: dict[str, int]) -> bool:
    started = time.monotonic()
    with suppress(UnavailableError):  # Kafka has the events, so the caller must not be told to resend
        while True:
            waited = time.monotonic() - started
            await asyncio.sleep(min(max(waited / 8, _SHORTEST_POLL), _LONGEST_POLL))
            visible = await backend.run(lambda lfm: lfm.store.sources.visible(), "monitor")
            if all(visible.get(source, 0) >= offset for source, offset in offsets.items()):
                return True
            if waited >= backend.settings.wait_timeout:
                break
    return False
