"""The server's own metrics. Worker processes share theirs through files, so any of them reports the sum."""

import os
from functools import cache

from prometheus_client import REGISTRY, CollectorRegistry, Counter, Histogram, Metric, generate_latest
from prometheus_client.multiprocess import MultiProcessCollector

from stream_lfm.kafka.topic import Lag
from stream_lfm.telemetry.store_metrics import gauge

SHARED_FOLDER_VARIABLE = "PROMETHEUS_MULTIPROC_DIR"

_REQUESTS = Counter("stream_lfm_http_requests", "Requests answered.", ["route", "status"])
_SECONDS = Histogram(
    "stream_lfm_http_request_seconds",
    "Time to answer a request.",
    ["route"],
    buckets=(0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10),
)
ACCEPTED_EVENTS = Counter("stream_lfm_http_accepted_events", "Events accepted over HTTP.")
REJECTED_EVENTS = Counter("stream_lfm_http_rejected_events", "Events refused over HTTP.", ["reason"])


def observe_request(route: str, status: int, seconds: float) -> None:
    requests, durations = _series(route, status)
    requests.inc()
    durations.observe(seconds)


def process_exposition() -> bytes:
    if SHARED_FOLDER_VARIABLE not in os.environ:
        return generate_latest(REGISTRY)
    registry = CollectorRegistry()
    MultiProcessCollector(registry)
    return generate_latest(registry)


def topic_metrics(lag: Lag | None, kafka_problem: str | None) -> list[Metric]:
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
