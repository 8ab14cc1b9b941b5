"""Metrics read from the store at each scrape, so they are the same from any process."""

import time
from collections.abc import Iterator
from typing import NamedTuple

from prometheus_client import Metric, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

from stream_lfm.store.store import Store
from stream_lfm.telemetry.timeline import live_workers


def gauge(name: str, help: str, value: float) -> Metric:
    return GaugeMetricFamily(f"stream_lfm_{name}", help, value)


def store_metrics(store: Store | None) -> list[Metric]:
    """None stands for a Redis that does not answer."""
    up = gauge("redis_up", "1 if Redis answered this scrape.", int(store is not None))
    return [up] if store is None else [up, *_read(store)]


def exposition(metrics: list[Metric]) -> bytes:
    return generate_latest(_Fixed(metrics))


class _Fixed(NamedTuple):
    metrics: list[Metric]

    def collect(self) -> list[Metric]:
        return self.metrics


def _read(store: Store) -> Iterator[Metric]:
    totals, pointers, recent = store.totals(), store.generations.pointers(), store.generations.recent()
    yield gauge("ratings", "Ratings stored.", totals.ratings)
    yield gauge("users", "Users with a rating.", totals.users)
    yield gauge("items", "Items with a rating.", totals.items)
    yield gauge("rejected", "Records set aside.", totals.rejected)
    yield gauge("consumers", "Consumers that reported in the last seconds.", len(live_workers(store)))
    untrained = max(totals.events - pointers.trained_events, 0)
    yield gauge("events_since_retrain", "Events applied since the last retrain began.", untrained)
    if recent:
        last = recent[0]
        yield CounterMetricFamily("stream_lfm_retrains", "Retrains that ran to their end.", last.number)
        yield gauge("retrain_seconds", "How long the last retrain took.", last.seconds)
        yield gauge("retrain_refused", "1 if the last retrain was not promoted.", int(bool(last.refused)))
    for live in (generation for generation in recent if generation.id == pointers.live):
        yield gauge("generation", "Number of the live generation.", live.number)
        yield gauge("generation_age_seconds", "Age of the live generation.", time.time() - live.created)
        rmse = GaugeMetricFamily("stream_lfm_training_rmse", "Its last iteration's RMSE.", labels=["head"])
        for head, value in {step["head"]: step["rmse"] for step in live.history}.items():
            rmse.add_metric([head], value)
        yield rmse
