"""The consumer's hit rates."""

import time
from dataclasses import replace
from types import SimpleNamespace

import pytest

from stream_lfm import Recommender
from stream_lfm.evaluate.models import LiveModel
from stream_lfm.evaluate.protocols import stream_protocol
from stream_lfm.quality import live
from stream_lfm.quality.live import TIME_SHARE, HitSampler
from stream_lfm.quality.report import read_quality
from stream_lfm.store.samples import HOUR, Hits, Samples
from stream_lfm.store.store import Store
from stream_lfm.telemetry.recorder import ConsumerRecorder
from stream_lfm.telemetry.timeline import timeline
from tests.support.consuming import drain
from tests.support.direct import START, Direct, forget, random_events, rate
from tests.support.kafka import create_topic, produce
from tests.support.tastes import SECOND, dataset_of, grouped_log
from tests.support.waiting import wait_until


@pytest.mark.parametrize(("feedback", "batch_size"), [("ratings", 1), ("implicit", 100)])
def test_hit_rates_agree_with_evaluate(settings, feedback, batch_size):
    log = grouped_log()
    expected = stream_protocol(dataset_of(log, feedback), log, [LiveModel(settings)])
    events = [
        {"user": user, "item": item, "rating": value, "timestamp": when // SECOND}
        for user, item, value, when in zip(*(column.tolist() for column in log), strict=True)
    ]
    direct, cut, found = Direct(settings, feedback=feedback), expected.cases.trained, []
    with Recommender(direct.settings) as recommender:
        recommender.ingest(events[:cut])
        recommender.retrain()
    sampler = HitSampler(direct.store)
    for start in range(cut, len(events), batch_size):
        batch = direct.batch(events[start : start + batch_size])
        found += [sampler.rank(batch, row) for row in range(len(batch))]
        direct.updater.ingest(batch)
    lists, hits, trending_hits = Hits.total(found)
    assert lists == expected.cases.ranked
    assert hits / lists == pytest.approx(expected.figures["stream-lfm"].hit_rate, abs=0.05)
    assert hits > 2 * trending_hits > 0


def test_repeats_and_other_operations_are_not_counted(settings):
    direct = Direct(settings)
    direct.ingest(*random_events(0, 300), rate("ann", "i1", 5))
    sampler = HitSampler(direct.store)
    events = [rate("ann", "i1", 5), rate("ann", "i2", 5), rate("ann", "i2", 5), rate("ann", "i3", 1)]
    batch = direct.batch([*events, {"op": "set_item", "item": "i4", "title": "Four"}, rate("new", "new", 5)])
    assert [sampler.rank(batch, row).lists for row in range(len(batch))] == [0, 1, 0, 0, 0, 1]


def test_events_that_cannot_be_asked_about_cheaply_are_passed_over(settings, monkeypatch):
    direct = Direct(settings, feedback="implicit", event_types={"buy": "5*quantity"})
    direct.ingest(*random_events(0, 300), *(rate("bot", item, 1) for item in range(60)))
    monkeypatch.setattr(live, "LONGEST_HISTORY", 50)
    sampler = HitSampler(direct.store)
    huge = [rate("ann", "i1", 1e15, type="buy"), rate("ann", "i2", 1)]
    batch = direct.batch([*huge, rate("bot", "i2", 1), forget("bob", 0), rate("bob", "i2", 1, 1)])
    assert [sampler.rank(batch, row).lists for row in range(len(batch))] == [1, 0, 0, 0, 0]


def test_sampling_resumes_with_each_new_generation(settings):
    direct = Direct(settings)
    sampler, batches = HitSampler(direct.store), [direct.batch([rate("ann", "i1", 5)])]
    assert sampler.sample(batches) == sampler.sample([]) == Hits()
    direct.ingest(*random_events(0, 300))
    wait_until(lambda: sampler.sample(batches).lists)
    with Recommender(settings) as recommender:
        recommender.retrain()
    assert sampler.sample(batches) == Hits()
    wait_until(lambda: sampler.sample(batches).lists)


@pytest.mark.parametrize("sample_hits", [True, False])
def test_a_consumer_measures_hits_and_stores_impressions(kafka_settings, sample_hits):
    settings = replace(kafka_settings, feedback="implicit", sample_hits=sample_hits)
    direct = Direct(settings)
    direct.ingest(*random_events(0, 300))
    shown = {"op": "impression", "user": "ann", "items": ["i1", "i2"], "label": "a", "timestamp": START}
    create_topic(settings)
    produce(settings, [shown, rate("ann", "i1", 1), *(rate(f"new{n}", "i3", 1) for n in range(500))])
    drain(settings)
    report = read_quality(direct.store)
    assert bool(report.live) is sample_hits
    assert [(row.label, row.impressions, row.clicks) for row in report.labels] == [("a", 1, 1)]


@pytest.mark.parametrize("cost", [0.001, 0.5])
def test_sampling_keeps_to_its_share_of_the_time(settings, monkeypatch, cost):
    direct, clock = Direct(settings), SimpleNamespace(now=0.0)
    monkeypatch.setattr(live, "time", SimpleNamespace(monotonic=lambda: clock.now, thread_time=float))

    def rank(batch, row):
        clock.now += cost
        return Hits(1)

    sampler, batches, lists = HitSampler(direct.store), [direct.batch(random_events(0, 100))] * 2, 0
    monkeypatch.setattr(sampler, "rank", rank)
    while clock.now < 300:
        lists += sampler.sample(batches).lists
        clock.now += 0.2
    assert lists * cost / clock.now == pytest.approx(TIME_SHARE, rel=0.1)


def test_hits_reach_the_metrics_the_charts_and_the_report(settings):
    with Store.open(settings) as store:
        with ConsumerRecorder(store) as recorder:
            recorder.ranked(Hits(30, 10, 1))
            recorder.ranked(Hits(10, 0, 3))
            metrics = {
                metric.name: metric.samples[0].value for metric in recorder.collect() if metric.samples
            }
        points = timeline(Samples(store.servers, store.layout).since(0), time.time() + 5, 120)
        report = read_quality(store)
    assert [metrics[f"stream_lfm_live_{name}"] for name in Hits._fields] == [40, 10, 4]
    assert (points[-1].hit_rate, points[-1].trending_hit_rate, points[0].hit_rate) == (0.25, 0.1, None)
    assert (report.live.events, report.live.hit_rate.value, report.live.trending_hit_rate.value) == (
        40,
        0.25,
        0.1,
    )


@pytest.mark.parametrize(
    ("now", "dropped"), [(Hits(2_000, 200), True), (Hits(2_000, 380), False), (Hits(50, 0), False)]
)
def test_only_a_large_and_certain_drop_is_reported(settings, now, dropped):
    with Store.open(settings) as store:
        samples = Samples(store.servers, store.layout)
        for hours in (3, 20, 200):
            samples.add_hits(time.time() - hours * HOUR, Hits(2_000, 400))
        samples.add_hits(time.time(), now)
        report = read_quality(store)
    assert report.dropped is dropped
    assert [hour.events for hour in report.hours] == [2_000, 2_000, now.lists]
