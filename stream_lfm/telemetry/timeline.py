"""Adds up the consumers' samples."""

import math
import time
from collections import Counter
from dataclasses import dataclass

from stream_lfm.store.samples import Hits, Sample, Samples
from stream_lfm.store.store import Store
from stream_lfm.telemetry.delays import quantile

SAMPLE_SECONDS = 2.0
_SILENCE_SECONDS = 5 * SAMPLE_SECONDS
_MOST_POINTS = 150
_HIT_SECONDS = 60.0  # one step holds too few sampled events for a rate


@dataclass
class Point:
    """All consumers over one step; None where none reported or there was nothing to measure."""

    time: float  # the step's end
    events_per_second: float | None = None
    rejects_per_second: float | None = None
    lag_events: float | None = None
    lag_seconds: float | None = None
    delay_p50: float | None = None
    delay_p99: float | None = None
    rmse: float | None = None
    hit_rate: float | None = None  # over the minute up to this step
    trending_hit_rate: float | None = None


def live_workers(store: Store) -> list[Sample]:
    """The latest sample of each consumer that is running."""
    samples = Samples(store.servers, store.layout).since(time.time() - _SILENCE_SECONDS)
    return [sample for sample in _latest(samples) if not sample.stopped]


def read_timeline(store: Store, seconds: float) -> list[Point]:
    now = time.time()
    return timeline(Samples(store.servers, store.layout).since(now - seconds - 60), now, seconds)


def timeline(samples: list[Sample], now: float, seconds: float) -> list[Point]:
    """Evenly spaced points over the last `seconds`, up to the last step that has all its samples."""
    step = SAMPLE_SECONDS * math.ceil(seconds / SAMPLE_SECONDS / _MOST_POINTS)
    # A sample is taken just after the beat that ends its period.
    margin = SAMPLE_SECONDS / 2
    last = int((now - margin) // step)
    steps: dict[int, list[Sample]] = {end: [] for end in range(last - int(seconds // step) + 1, last + 1)}
    for sample in samples:
        steps.get(math.ceil((sample.time - margin) / step), []).append(sample)
    points = [_point(end * step, step, held) for end, held in steps.items()]
    ranked = [Hits.total(sample.ranked for sample in held) for held in steps.values()]
    reach = math.ceil(_HIT_SECONDS / step)
    for end, point in enumerate(points, 1):
        lists, hits, trending_hits = Hits.total(ranked[max(end - reach, 0) : end])
        if lists:
            point.hit_rate, point.trending_hit_rate = hits / lists, trending_hits / lists
    return points


def _point(end: float, step: float, samples: list[Sample]) -> Point:
    if not samples:
        return Point(end)
    delays: Counter[int] = Counter()
    for sample in samples:
        delays.update(sample.delays)
    predictions = sum(sample.predictions for sample in samples)
    standing = [sample for sample in _latest(samples) if sample.lag_events is not None and not sample.stopped]
    return Point(
        end,
        sum(sample.events for sample in samples) / step,
        sum(sample.rejects for sample in samples) / step,
        sum(sample.lag_events or 0 for sample in standing) if standing else None,
        max((sample.lag_seconds or 0.0 for sample in standing), default=None),
        quantile(delays, 0.5),
        quantile(delays, 0.99),
        math.sqrt(sum(sample.squared_error for sample in samples) / predictions) if predictions else None,
    )


def _latest(samples: list[Sample]) -> list[Sample]:
    return list({sample.worker: sample for sample in samples}.values())
