"""A consumer's measurements: Prometheus metrics, and samples in Redis for the dashboard."""

import secrets
import threading
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from prometheus_client import REGISTRY, Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
from prometheus_client.registry import Collector

from stream_lfm.errors import StreamLfmError
from stream_lfm.store.samples import Hits, Sample, Samples
from stream_lfm.store.store import Store
from stream_lfm.telemetry.delays import BOUNDS
from stream_lfm.telemetry.timeline import SAMPLE_SECONDS

_RMSE_HALF_LIFE = 5_000  # predictions
_GAUGES = {
    "lag_events": "Records in this worker's partitions that it has not applied.",
    "lag_seconds": "How far this worker is behind its partitions.",
    "retention_headroom_events": "Least number of records between Kafka's oldest and the next to apply.",
    "retention_headroom_seconds": "Time until retention may delete a record that is not applied.",
}
_HIT_COUNTERS = {
    "lists": "Sampled events for which a top ten was made before they were learnt.",
    "hits": "Those whose item was in the user's top ten.",
    "trending_hits": "Those whose item was in trending's top ten.",
}


class ConsumerRecorder(Collector):
    """Use as a context manager. Its calls never touch the network and never raise."""

    def __init__(self, store: Store | None = None) -> None:
        self.store = store  # may be set later, once Redis answers
        self.problem: str | None = "starting"  # why the worker is not ready; None when it is
        self._lock = threading.Lock()
        self._closed = threading.Event()
        self._sampler = threading.Thread(target=self._sample_until_closed, name="telemetry", daemon=True)
        self._sample = Sample(secrets.token_hex(4), 0.0)
        self._gauges: dict[str, float | None] = {}
        self._rejects: Counter[str] = Counter()
        self._delays = np.zeros(len(BOUNDS) + 1, np.int64)
        self._events = self._predictions = 0
        self._ranked = Hits()
        self._delay_sum = self._squared_error = self._recent_error = self._recent_weight = 0.0

    def __enter__(self) -> Self:
        REGISTRY.register(self)
        self._sampler.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._closed.set()
        self._sampler.join(SAMPLE_SECONDS)
        REGISTRY.unregister(self)

    def written(
        self, applied: int, reject_kinds: Iterable[str], predictions: int = 0, squared_error: float = 0.0
    ) -> None:
        kinds = Counter(reject_kinds)
        fading = 0.5 ** (predictions / _RMSE_HALF_LIFE)
        with self._lock:
            self._events += applied
            self._rejects += kinds
            self._predictions += predictions
            self._squared_error += squared_error
            self._recent_error = self._recent_error * fading + squared_error
            self._recent_weight = self._recent_weight * fading + predictions
            sample = self._sample
            sample.events += int(applied)
            sample.rejects += kinds.total()
            sample.predictions += int(predictions)
            sample.squared_error += float(squared_error)

    def ranked(self, hits: Hits) -> None:
        if hits.lists:
            with self._lock:
                self._ranked = Hits.total([self._ranked, hits])
                self._sample.ranked = Hits.total([self._sample.ranked, hits])

    def visible(self, record_times_us: ArrayLike) -> None:
        """Record times are Kafka's; negative ones mean none."""
        times = np.asarray(record_times_us, np.int64)
        delays = np.maximum(time.time() - times[times >= 0] / 1e6, 0.0)
        counts = np.bincount(np.searchsorted(BOUNDS, delays), minlength=len(self._delays))
        with self._lock:
            self._delays += counts
            self._delay_sum += float(delays.sum())
            sample = self._sample
            for bucket in np.flatnonzero(counts).tolist():
                sample.delays[bucket] = sample.delays.get(bucket, 0) + int(counts[bucket])

    def lag(
        self,
        events: int,
        seconds: float,
        headroom_events: int | None = None,
        headroom_seconds: float | None = None,
    ) -> None:
        """Where this worker stands in its own partitions."""
        values = (int(events), float(seconds), headroom_events, headroom_seconds)
        self._gauges = dict(zip(_GAUGES, values, strict=True))

    def describe(self) -> list[Metric]:
        return []  # claims no names, so that one process can hold several consumers

    def collect(self) -> list[Metric]:
        with self._lock:
            return list(self._metrics())

    def _metrics(self) -> Iterator[Metric]:
        yield GaugeMetricFamily("stream_lfm_consumer_ready", "1 while consuming.", int(self.problem is None))
        yield CounterMetricFamily("stream_lfm_events", "Events applied.", self._events)
        rejects = CounterMetricFamily("stream_lfm_rejects", "Records set aside.", labels=["reason"])
        for kind, count in self._rejects.items():
            rejects.add_metric([kind], count)
        yield rejects
        yield HistogramMetricFamily(
            "stream_lfm_visible_delay_seconds",
            "From a record's Kafka time until lookups reflect it.",
            buckets=list(zip([*map(str, BOUNDS), "+Inf"], self._delays.cumsum().tolist(), strict=True)),
            sum_value=self._delay_sum,
        )
        yield CounterMetricFamily(
            "stream_lfm_live_predictions", "Ratings predicted before they were learnt.", self._predictions
        )
        yield CounterMetricFamily(
            "stream_lfm_live_squared_error", "Sum of those predictions' squared errors.", self._squared_error
        )
        for name, count in self._ranked._asdict().items():
            yield CounterMetricFamily(f"stream_lfm_live_{name}", _HIT_COUNTERS[name], count)
        if self._recent_weight:
            rmse = (self._recent_error / self._recent_weight) ** 0.5
            yield GaugeMetricFamily("stream_lfm_live_rmse", "RMSE of the latest such predictions.", rmse)
        for name, value in self._gauges.items():
            if value is not None:
                yield GaugeMetricFamily(f"stream_lfm_{name}", _GAUGES[name], value)

    def _sample_until_closed(self) -> None:
        closed = False
        while not closed:
            # On the clock's beat, so that each of a chart's steps holds as many samples as the next.
            closed = self._closed.wait(SAMPLE_SECONDS - time.time() % SAMPLE_SECONDS)
            with self._lock:
                sample, self._sample = self._sample, Sample(self._sample.worker, 0.0)
            sample.time, sample.problem = time.time(), self.problem
            sample.stopped = closed
            sample.lag_events, sample.lag_seconds = map(self._gauges.get, ("lag_events", "lag_seconds"))
            if self.store is not None:
                with suppress(StreamLfmError):  # the consumer reports outages; the chart shows a gap
                    samples = Samples(self.store.servers, self.store.layout)
                    samples.add(sample)
                    if sample.ranked.lists:
                        samples.add_hits(sample.time, sample.ranked)
