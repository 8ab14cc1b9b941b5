"""Checks a request's events, hands them to Kafka or Redis, and waits until they are visible."""

import asyncio
import time
from contextlib import suppress
from hashlib import blake2b

import msgspec
from starlette.requests import Request
from starlette.responses import Response

from stream_lfm.errors import UnavailableError
from stream_lfm.events.batch import EventBatch
from stream_lfm.events.decoder import EventDecoder
from stream_lfm.events.encoder import encode_batch
from stream_lfm.http.answers import HttpError, RefusedEvent, json_response
from stream_lfm.http.backend import Backend
from stream_lfm.http.metrics import ACCEPTED_EVENTS, REJECTED_EVENTS
from stream_lfm.kafka.publisher import Publisher

MAX_EVENTS = 10_000
MAX_KEY_LENGTH = 255

_LEAST_PAUSE, _LONGEST_PAUSE = 0.002, 0.1


class Written(msgspec.Struct):
    accepted: int
    rejected: list[RefusedEvent]
    visible: bool  # whether lookups are known to reflect the accepted events


async def write(backend: Backend, request: Request, events: object, wait: bool) -> Response:
    key = request.headers.get("idempotency-key")
    batch = await backend.in_thread("write", _checked, backend, events, key, time.monotonic())
    rejected = [RefusedEvent(int(one.position), one.kind, one.reason) for one in batch.rejects]
    for refused in rejected:
        REJECTED_EVENTS.labels(refused.kind).inc()
    if not len(batch):
        if rejected:
            raise HttpError(422, f"no event was accepted; the first: {rejected[0].reason}", rejected)
        visible = True
    elif backend.publisher is None:
        await backend.run(lambda lfm: lfm.ingest_batch(batch), "write")
        visible = True
    else:
        positions = await _publish(backend, backend.publisher, batch)
        visible = wait and await _becomes_visible(backend, positions)
    ACCEPTED_EVENTS.inc(len(batch))
    return json_response(Written(len(batch), rejected, visible), 202 if wait and not visible else 200)


def _checked(backend: Backend, events: object, key: str | None, asked_at: float) -> EventBatch:
    if not isinstance(events, list):
        raise HttpError(422, "the body must be a JSON array of events")
    if len(events) > MAX_EVENTS:
        raise HttpError(413, f"a request may hold {MAX_EVENTS:,} events, not {len(events):,}")
    if key is not None and not 0 < len(key) <= MAX_KEY_LENGTH:
        raise HttpError(422, f"Idempotency-Key must have 1 to {MAX_KEY_LENGTH} characters")
    batch = EventDecoder(backend.settings, backend.feedback(asked_at)).from_events(
        events, time.time_ns() // 1000
    )
    if key is not None:
        # The store counts an event_id once, so a retry may reach any server, and after any crash.
        prefix = blake2b(key.encode(), digest_size=12).hexdigest()
        for row, position in enumerate(batch.position.tolist()):
            batch.event_ids.setdefault(row, f"{prefix}:{position}")
    return batch


async def _publish(backend: Backend, publisher: Publisher, batch: EventBatch) -> dict[str, int]:
    sent = await backend.in_thread("write", lambda: publisher.submit(*encode_batch(batch)))
    return (await asyncio.wrap_future(sent)).positions


async def _becomes_visible(backend: Backend, positions: dict[str, int]) -> bool:
    started = time.monotonic()
    with suppress(UnavailableError):  # Kafka has the events, so the caller must not be told to resend
        while True:
            waited = time.monotonic() - started
            await asyncio.sleep(min(max(waited / 8, _LEAST_PAUSE), _LONGEST_PAUSE))
            visible = await backend.run(lambda lfm: lfm.store.sources.visible(), "watch")
            if all(visible.get(source, 0) >= position for source, position in positions.items()):
                return True
            if waited >= backend.settings.wait_timeout:
                break
    return False
