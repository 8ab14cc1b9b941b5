"""Under a backlog a worker fetches ahead, and solves once for several writes."""

from contextlib import closing
from dataclasses import replace

import pytest

from stream_lfm.consume.consumer import PollLoop
from stream_lfm.consume.metrics import Tally
from stream_lfm.errors import UnavailableError
from stream_lfm.kafka.publisher import Publisher
from stream_lfm.kafka.reader import Reader
from stream_lfm.telemetry.recorder import ConsumerRecorder
from tests.support import kafka
from tests.support.consuming import clicks, drain
from tests.support.direct import Direct
from tests.support.plain_merge import plain_merge

HISTORY, BACKLOG = clicks(0, 4_000), clicks(4_000, 6_500)


@pytest.fixture
def direct(counting, monkeypatch):
    """A store whose quarter is 1,000 ratings, behind a topic that is read 250 records at a time."""
    monkeypatch.setattr("stream_lfm.settings.kafka._RECORDS_PER_WRITE", 250)
    direct = Direct(counting)
    direct.ingest(*HISTORY)
    kafka.create_topic(counting)
    with Publisher(counting) as publisher:
        for start in range(0, len(BACKLOG), 250):
            publisher.send([b"key"] * 250, list(map(kafka.as_bytes, BACKLOG[start : start + 250])))
    return direct


def loop_of(settings):
    return closing(PollLoop(settings, ConsumerRecorder(), Tally(), drain=False))


def progress(direct):
    """How many records are stored, and how many of them are visible."""
    sources = direct.store.sources
    return sum(done.lowest for done in sources.progress().values()), sum(sources.visible().values())


def step_until(loop, direct, stored):
    while progress(direct)[0] < stored:
        loop.step()


@pytest.mark.parametrize(
    ("max_batch", "solved_at"), [(10**7, [1_000, 2_250, 2_500]), (750, [750, 1_500, 2_250, 2_500])]
)
def test_a_batch_ends_at_a_quarter_of_the_store_at_max_batch_or_at_the_end(direct, max_batch, solved_at):
    seen = set()
    with loop_of(replace(direct.settings, max_batch=max_batch)) as loop:
        while len(BACKLOG) not in seen:
            loop.step()
            seen.add(progress(direct)[1])
        loop.finish(drained=True)
    assert sorted(seen - {0}) == solved_at
    direct.assert_sound(plain_merge(HISTORY + BACKLOG, implicit=True))


def test_the_next_worker_solves_what_a_dead_one_had_only_written(direct):
    with loop_of(direct.settings) as loop:
        step_until(loop, direct, 500)
    assert progress(direct) == (500, 0)
    assert drain(direct.settings).applied == 2_000
    assert progress(direct) == (2_500, 2_500)
    direct.assert_sound(plain_merge(HISTORY + BACKLOG, implicit=True))


def test_what_is_stored_becomes_visible_when_kafka_fails(direct, monkeypatch):
    def fail(*_):
        raise UnavailableError("Kafka is unavailable")

    with loop_of(direct.settings) as loop:
        step_until(loop, direct, 250)
        with monkeypatch.context() as broken, pytest.raises(UnavailableError):
            broken.setattr(Reader, "read", fail)
            step_until(loop, direct, len(BACKLOG))
        stored, visible = progress(direct)
        assert 250 <= stored == visible <= 500


def test_records_fetched_ahead_are_dropped_when_another_worker_has_moved_on(direct, monkeypatch):
    monkeypatch.setattr("stream_lfm.consume.consumer._REVIEW_SECONDS", 0)
    with loop_of(direct.settings) as loop:
        step_until(loop, direct, 250)
        [source] = [name for name, done in direct.store.sources.progress().items() if done.lowest]
        direct.apply(BACKLOG[250:2_000], 250, source)
        loop.step()
        assert progress(direct)[0] == 2_250
        step_until(loop, direct, len(BACKLOG))
        loop.finish(drained=False)
    direct.updater.flush()
    direct.assert_sound(plain_merge(HISTORY + BACKLOG, implicit=True))
