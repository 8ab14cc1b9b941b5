import time

import numpy as np
import pytest

from stream_lfm.store.samples import SECONDS_KEPT, Sample, Samples
from stream_lfm.store.store import Store
from stream_lfm.telemetry.delays import BOUNDS, quantile
from stream_lfm.telemetry.recorder import ConsumerRecorder
from stream_lfm.telemetry.timeline import live_workers, timeline
from tests.support.waiting import wait_until


@pytest.fixture
def store(settings):
    with Store.open(settings) as store:
        yield store


def test_workers_leave_samples_that_add_up(store):
    with ConsumerRecorder(store) as first, ConsumerRecorder(store) as second:
        first.written(30, ["malformed"], 10, 40.0)
        first.visible([(time.time() - 100) * 1e6] * 30)
        second.written(10, [], 30, 120.0)
        second.visible([-1] * 10)
        wait_until(lambda: len(live_workers(store)) == 2)
    wait_until(lambda: live_workers(store) == [])
    samples = Samples(store.servers, store.layout).since(0)
    points = [point for point in timeline(samples, time.time() + 5, 120) if point.events_per_second]
    assert sum(point.events_per_second for point in points) * 2 == 40
    assert sum(point.rejects_per_second for point in points) * 2 == 1
    assert {point.rmse for point in points} == {2.0}
    [delay] = [point.delay_p50 for point in points if point.delay_p50]
    assert 60 < delay < 300


def test_a_sample_sent_twice_counts_once_and_old_ones_go(store):
    samples, now = Samples(store.servers, store.layout), time.time()
    for sample in (Sample("a", now - SECONDS_KEPT - 1, 5), Sample("a", now, 7), Sample("a", now, 7)):
        samples.add(sample)
    assert samples.since(0) == [Sample("a", now, 7)]


@pytest.mark.parametrize("seconds", [120, 900, 3600])
def test_a_steady_rate_is_level_at_any_range_and_silence_is_a_gap(seconds):
    samples = [
        Sample(worker, beat + 0.01, events=200, lag_events=lag, lag_seconds=lag / 10)
        for beat in range(0, 7202, 2)
        for worker, lag in (("a", 3), ("b", 4))
    ]
    points = timeline(samples, 7201.5, seconds)
    assert {(point.events_per_second, point.lag_events, point.lag_seconds) for point in points} == {
        (200, 7, 0.4)
    }
    assert timeline(samples, 7300, seconds)[-1].events_per_second is None


def test_quantiles_fall_in_the_bucket_of_the_exact_one():
    delays = np.random.default_rng(0).lognormal(-4, 1.5, 5_000)
    counts = dict(zip(*np.unique(np.searchsorted(BOUNDS, delays), return_counts=True), strict=True))
    for share in (0.5, 0.99):
        assert np.searchsorted(BOUNDS, quantile(counts, share)) == np.searchsorted(
            BOUNDS, np.quantile(delays, share)
        )
    assert quantile({}, 0.5) is None
