"""What the dashboard shows, and what probes and Prometheus read."""

import os
import time
from dataclasses import replace
from functools import cache
from typing import Annotated, Any, Literal

from aiohttp.web import Response
from msgspec import Meta, Struct, structs
from prometheus_client import REGISTRY, CollectorRegistry, Counter, Histogram, Metric, generate_latest
from prometheus_client.multiprocess import MultiProcessCollector

from stream_lfm.errors import StreamLfmError
from stream_lfm.http.access import Permission
from stream_lfm.http.backend import Backend
from stream_lfm.http.messages import HttpError, Parameters, metrics_response
from stream_lfm.http.operations import Caller, Section
from stream_lfm.kafka.topic import Lag
from stream_lfm.maintain.status import Status, read_status
from stream_lfm.quality.report import read_quality
from stream_lfm.quality.results import Quality
from stream_lfm.recommender import Recommender
from stream_lfm.store.rejects import StoredReject
from stream_lfm.store.samples import SECONDS_KEPT
from stream_lfm.store.sources import parse_source
from stream_lfm.telemetry.store_metrics import exposition, gauge, store_metrics
from stream_lfm.telemetry.timeline import Point, live_workers, read_timeline

# Server processes share their metrics through files in this folder, so that any of them reports the sum.
SHARED_FOLDER_VARIABLE = "PROMETHEUS_MULTIPROC_DIR"

_SHOWN_BYTES = 300
_QUALITY_USERS = 20_000
_REQUESTS = Counter("stream_lfm_http_requests", "Requests answered.", ["route", "status"])
_SECONDS = Histogram(
    "stream_lfm_http_request_seconds",
    "Time to answer a request.",
    ["route"],
    buckets=(0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10),
)

section = Section("Monitoring")


class Health(Struct):
    status: Literal["ok"]


class ConsumerState(Struct):
    lag_seconds: float | None
    problem: str | None


class ServerStatus(Status, kw_only=True):
    time: float
    topic: str | None
    kafka_problem: str | None
    consumers: list[ConsumerState]
    lowest_rating: float | None
    highest_rating: float | None
    latest_event: float | None  # the latest event's own time
    event_types: list[str]  # those that add to an item's total
    signals: dict[str, float]  # each signal's share of the score
    can_write: bool


class TimelineQuery(Parameters, kw_only=True):
    seconds: Annotated[int, Meta(ge=10, le=SECONDS_KEPT, description="How far back to go.")] = 300


class TimelinePoints(Struct):
    points: list[Point]


class GenerationSummary(Struct):
    number: int
    state: Literal["live", "previous", "dropped", "refused"]
    factors: int
    created: float
    seconds: float
    ratings: int
    trigger: str
    refused: str | None
    history: list[dict[str, Any]]


class GenerationList(Struct):
    generations: list[GenerationSummary]


class RejectsQuery(Parameters, kw_only=True):
    n: Annotated[int, Meta(ge=1, le=200, description="How many to return.")] = 20


class RejectSummary(Struct):
    place: str
    kind: str
    reason: str
    record: str
    stored_at: float


class RejectList(Struct):
    rejects: list[RejectSummary]


@section("GET", "/healthz", permission=Permission.NONE)
async def health() -> Health:
    """Whether this process answers."""
    return Health("ok")


@section("GET", "/readyz", permission=Permission.NONE)
async def readiness(backend: Backend, caller: Caller) -> Health:
    """Whether this process can answer lookups, and is not about to stop."""
    if backend.draining.is_set():
        raise HttpError(503, "this server is stopping")
    try:
        await backend.run(lambda lfm: lfm.store.feed.head(), "monitor")
    except StreamLfmError as error:
        raise HttpError(503, str(error) if caller.permission else "not ready") from error
    return Health("ok")


@section("GET", "/metrics", answer=str)
async def metrics(backend: Backend) -> Response:
    """Metrics in Prometheus's text format."""
    try:
        stored = await backend.run(lambda lfm: store_metrics(lfm.store), "monitor")
        stored += _topic_metrics(*await backend.lag())
    except StreamLfmError:
        stored = store_metrics(None)
    text = await backend.pools["monitor"].run(lambda: _process_exposition() + exposition(stored))
    return metrics_response(text)


@section("GET", "/v1/status")
async def status(backend: Backend, caller: Caller) -> ServerStatus:
    """Counts, lag, consumers, the live generation and the settings in force."""
    lag, kafka_problem = await backend.lag()

    def read(lfm: Recommender) -> ServerStatus:
        store, settings = lfm.store, backend.settings
        counts = structs.asdict(read_status(store, replace(settings, kafka_servers=None)))
        counts["lag"] = lag.events if lag else None
        live, clock, types = store.generations.live(), store.totals().clock, store.event_types
        rated = live if store.feedback == "ratings" else None
        return ServerStatus(
            **counts,
            time=time.time(),
            topic=settings.topic if settings.kafka_servers else None,
            kafka_problem=kafka_problem,
            consumers=[ConsumerState(worker.lag_seconds, worker.problem) for worker in live_workers(store)],
            lowest_rating=rated.params.low if rated else None,
            highest_rating=rated.params.high if rated else None,
            latest_event=clock and clock / 1e6,
            event_types=[name for name in types.setting if name != "*" and (types.weight(name) or 0) > 0],
            signals=live.params.signal_shares if live else {},
            can_write=caller.permission is Permission.WRITE,
        )

    return await backend.run(read, "monitor")


@section("GET", "/v1/quality", pool="heavy")
def quality(lfm: Recommender) -> Quality:
    """Live hit rates, and click rates by label and day with 95% intervals."""
    return read_quality(lfm.store, _QUALITY_USERS)


@section("GET", "/v1/timeline", pool="monitor")
def timeline(lfm: Recommender, query: TimelineQuery) -> TimelinePoints:
    """Throughput, lag, freshness, hit rates and live RMSE over time, for all consumers together."""
    return TimelinePoints(read_timeline(lfm.store, query.seconds))


@section("GET", "/v1/generations", pool="monitor")
def generations(lfm: Recommender) -> GenerationList:
    """The latest retrains, newest first, with their RMSE per iteration."""
    pointers = lfm.store.generations.pointers()
    states: dict[str | None, Any] = {pointers.previous: "previous", pointers.live: "live"}
    copied = ("created", "seconds", "ratings", "trigger", "refused", "history")
    return GenerationList(
        [
            GenerationSummary(
                one.number,
                states.get(one.id, "refused" if one.refused else "dropped"),
                one.params.factors,
                **{name: getattr(one, name) for name in copied},
            )
            for one in lfm.store.generations.recent()
        ]
    )


@section("GET", "/v1/rejects", pool="monitor")
def rejects(lfm: Recommender, query: RejectsQuery) -> RejectList:
    """The records that were set aside last, newest first."""
    return RejectList(
        [
            RejectSummary(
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


def observe_request(route: str, status: int, seconds: float) -> None:
    requests, durations = _series(route, status)
    requests.inc()
    durations.observe(seconds)


def _process_exposition() -> bytes:
    if SHARED_FOLDER_VARIABLE not in os.environ:
        return generate_latest(REGISTRY)
    registry = CollectorRegistry()
    MultiProcessCollector(registry)
    return generate_latest(registry)


def _topic_metrics(lag: Lag | None, kafka_problem: str | None) -> list[Metric]:
    """Asked of Kafka itself, so they still move when every consumer is dead."""
    if lag is None and kafka_problem is None:
        return []
    metrics = [gauge("kafka_up", "1 if Kafka answered this scrape.", int(lag is not None))]
    if lag is not None:
        metrics.append(gauge("topic_lag_events", "Records in the topic that are not applied.", lag.events))
        if lag.headroom is not None:
            help = "Least number of records between Kafka's oldest and the next to apply."
            metrics.append(gauge("topic_headroom_events", help, lag.headroom))
    return metrics


@cache
def _series(route: str, status: int) -> tuple[Counter, Histogram]:
    return _REQUESTS.labels(route, status), _SECONDS.labels(route)
