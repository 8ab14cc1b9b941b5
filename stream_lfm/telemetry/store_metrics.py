"""Metrics read from the store at each scrape, so they are the same from any process."""

import time
from collections.abc import Iterator

from prometheus_client import Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector

from stream_lfm.errors import StreamLfmError
from stream_lfm.settings.store import StoreSettings
from stream_lfm.store.store import Store
from stream_lfm.telemetry.timeline import live_workers


def gauge(name: str, help: str, value: float) -> Metric:
    return GaugeMetricFamily(f"stream_lfm_{name}", help, value)


class StoreMetrics(Collector):
    def __init__(self, settings: StoreSettings) -> None:
        self._settings = settings

    def collect(self) -> Iterator[Metric]:
        try:
            with Store.open(self._settings, create=False) as store:
                metrics = list(_read(store))
        except StreamLfmError:
            metrics = []
        yield gauge("redis_up", "1 if Redis answered this scrape.", int(bool(metrics)))
        yield from metrics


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
