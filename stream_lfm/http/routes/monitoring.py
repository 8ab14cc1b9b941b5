"""What the dashboard shows, and what probes and Prometheus read."""

import time
from dataclasses import replace
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, structs
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from starlette.requests import Request
from starlette.responses import Response

from stream_lfm.errors import StreamLfmError
from stream_lfm.http.answers import HttpError
from stream_lfm.http.backend import Backend
from stream_lfm.http.inputs import Input
from stream_lfm.http.metrics import process_exposition, topic_metrics
from stream_lfm.http.operations import Section
from stream_lfm.kafka.topic import parse_source
from stream_lfm.maintain.status import Status, read_status
from stream_lfm.recommender import Recommender
from stream_lfm.store.rejects import StoredReject
from stream_lfm.store.samples import SECONDS_KEPT
from stream_lfm.telemetry.access import Right
from stream_lfm.telemetry.store_metrics import exposition, store_metrics
from stream_lfm.telemetry.timeline import Point, live_workers, read_timeline

_SHOWN_BYTES = 300

section = Section("Monitoring")


class Health(Struct):
    status: Literal["ok"]


class Consumer(Struct):
    lag_seconds: float | None
    problem: str | None


class ServerStatus(Status, kw_only=True):
    time: float
    topic: str | None
    kafka_problem: str | None
    consumers: list[Consumer]
    lowest_rating: float | None
    highest_rating: float | None
    can_write: bool


class Period(Input, kw_only=True):
    seconds: Annotated[int, Meta(ge=10, le=SECONDS_KEPT, description="How far back to go.")] = 300


class Timeline(Struct):
    points: list[Point]


class Generation(Struct):
    number: int
    state: Literal["live", "previous", "dropped", "refused"]
    factors: int
    created: float
    seconds: float
    ratings: int
    trigger: str
    refused: str | None
    history: list[dict[str, Any]]


class Generations(Struct):
    generations: list[Generation]


class Newest(Input, kw_only=True):
    n: Annotated[int, Meta(ge=1, le=200, description="How many to return.")] = 20


class Reject(Struct):
    place: str
    kind: str
    reason: str
    record: str
    stored_at: float


class Rejects(Struct):
    rejects: list[Reject]


@section("GET", "/healthz", right=Right.NONE)
async def health() -> Health:
    """Whether this process answers."""
    return Health("ok")


@section("GET", "/readyz", right=Right.NONE)
async def readiness(backend: Backend, request: Request) -> Health:
    """Whether this process can answer lookups."""
    try:
        await backend.run(lambda lfm: lfm.store.feed.head(), "watch")
    except StreamLfmError as error:
        raise HttpError(503, str(error) if request.scope["right"] else "not ready") from error
    return Health("ok")


@section("GET", "/metrics", answer=str)
async def metrics(backend: Backend) -> Response:
    """Metrics in Prometheus's text format."""
    try:
        stored = await backend.run(lambda lfm: store_metrics(lfm.store), "watch")
        stored += topic_metrics(*await backend.lag())
    except StreamLfmError:
        stored = store_metrics(None)
    text = await backend.in_thread("watch", lambda: process_exposition() + exposition(stored))
    return Response(text, media_type=CONTENT_TYPE_PLAIN_0_0_4)


@section("GET", "/v1/status")
async def status(backend: Backend, request: Request) -> ServerStatus:
    """Counts, lag, consumers and the live generation."""
    lag, kafka_problem = await backend.lag()

    def read(lfm: Recommender) -> ServerStatus:
        store, settings = lfm.store, backend.settings
        counts = structs.asdict(read_status(store, replace(settings, kafka_servers=None)))
        counts["lag"] = lag.events if lag else None
        live = store.generations.live() if store.feedback == "ratings" else None
        return ServerStatus(
            **counts,
            time=time.time(),
            topic=settings.topic if settings.kafka_servers else None,
            kafka_problem=kafka_problem,
            consumers=[Consumer(worker.lag_seconds, worker.problem) for worker in live_workers(store)],
            lowest_rating=live.params.low if live else None,
            highest_rating=live.params.high if live else None,
            can_write=request.scope["right"] is Right.WRITE,
        )

    return await backend.run(read, "watch")


@section("GET", "/v1/timeline", lane="watch")
def timeline(lfm: Recommender, query: Period) -> Timeline:
    """Throughput, lag, freshness and live RMSE over time, for all consumers together."""
    return Timeline(read_timeline(lfm.store, query.seconds))


@section("GET", "/v1/generations", lane="watch")
def generations(lfm: Recommender) -> Generations:
    """The latest retrains, newest first, with their RMSE per iteration."""
    pointers = lfm.store.generations.pointers()
    states: dict[str | None, Any] = {pointers.previous: "previous", pointers.live: "live"}
    copied = ("created", "seconds", "ratings", "trigger", "refused", "history")
    return Generations(
        [
            Generation(
                one.number,
                states.get(one.id, "refused" if one.refused else "dropped"),
                one.params.factors,
                **{name: getattr(one, name) for name in copied},
            )
            for one in lfm.store.generations.recent()
        ]
    )


@section("GET", "/v1/rejects", lane="watch")
def rejects(lfm: Recommender, query: Newest) -> Rejects:
    """The records that were set aside last, newest first."""
    return Rejects(
        [
            Reject(
                _place(one),
                one.kind,
                one.reason,
                one.raw[:_SHOWN_BYTES].decode(errors="replace"),
                one.stored_at,
            )
            for one in reversed(lfm.store.rejects.read(query.n))
        ]
    )


def _place(reject: StoredReject) -> str:
    source = parse_source(reject.source)
    return f"{f'partition {source.partition}' if source else reject.source}, offset {reject.position}"
