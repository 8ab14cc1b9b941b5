"""A `foreachBatch` sink that feeds the updater in place of `consume`."""

import logging
import os
import threading
import time
from contextlib import ExitStack, closing
from dataclasses import replace
from itertools import compress, groupby
from typing import Any, Self

from pyspark.sql import DataFrame

from stream_lfm.consume.course import Course
from stream_lfm.consume.dead_letters import DeadLetters
from stream_lfm.consume.entry import without_history
from stream_lfm.consume.first_records import FirstRecords
from stream_lfm.consume.tally import Tally
from stream_lfm.errors import InputError, UnavailableError, UsageError
from stream_lfm.events.batch import EventBatch, Span
from stream_lfm.events.decoder import EventDecoder
from stream_lfm.kafka.topic import Topic
from stream_lfm.settings import Settings
from stream_lfm.settings.loading import load_settings
from stream_lfm.spark.continuity import continued
from stream_lfm.spark.micro_batch import Run, pieces
from stream_lfm.store.store import Store
from stream_lfm.update.updater import Updater

log = logging.getLogger(__name__)

_OUTAGE_SECONDS = 120.0  # of Redis or Kafka, before the query is failed
_PAUSE_SECONDS = 0.5


class Sink:
    """Applies each Kafka record once, however often Spark delivers it; a gap is an error.

    It runs on the driver and shares its positions with `consume`, so either can take over from the other.
    """

    def __init__(self, settings: Settings) -> None:
        if not settings.kafka_servers:
            raise UsageError("kafka_servers is not set: the sink checks each micro-batch against the topic")
        self.tally = Tally()
        self._settings = settings
        self._lock = threading.Lock()
        self._held = ExitStack()
        self._store = self._held.enter_context(Store.open(settings))
        self._decoder = EventDecoder(settings, self._store.feedback)
        self._updater = Updater(self._store, settings)
        self._feeds: dict[str, _Feed] = {}

    @classmethod
    def connect(cls, config: str | os.PathLike[str] | None = None, **settings: Any) -> Self:
        """Any setting as a keyword; the rest come from the environment, then the TOML file `config`."""
        return cls(load_settings(config, **settings))

    def __call__(self, frame: DataFrame, batch_id: int = 0) -> None:
        """`frame` has the Kafka source's columns. Offsets identify its rows, so `batch_id` is not used."""
        with self._lock, closing(pieces(frame, self._settings.records_per_write)) as ordered:
            for runs in ordered:
                for topic, its_runs in groupby(runs, lambda run: run.topic):
                    self._apply_patiently(topic, list(its_runs))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._held.close()

    def _apply_patiently(self, topic: str, runs: list[Run]) -> None:
        failed_at = None
        while True:
            try:
                return self._apply(topic, runs)
            except UnavailableError as error:
                if failed_at is None:
                    failed_at = time.monotonic()
                    log.warning("%s. Waiting; nothing is lost.", str(error).rstrip("."))
                if time.monotonic() - failed_at > _OUTAGE_SECONDS:
                    raise
                time.sleep(_PAUSE_SECONDS)

    def _apply(self, topic: str, runs: list[Run]) -> None:
        self._store.attach(create=True)
        if topic not in self._feeds:
            feed = _Feed(replace(self._settings, topic=topic), self._store, self._decoder)
            self._feeds[topic] = self._held.enter_context(closing(feed))
        feed = self._feeds[topic]
        if feed.review():
            self._updater.recover()
        outcome = self._updater.apply(feed.batches(runs))
        self.tally.add(outcome.applied, outcome.rejects, 0)
        self._updater.flush(wait_for_retrain=False)  # the next micro-batch may be long in coming


class _Feed:
    """Turns one topic's rows into batches that continue where the store stands."""

    def __init__(self, settings: Settings, store: Store, decoder: EventDecoder) -> None:
        self._settings, self._store, self._decoder = settings, store, decoder
        self._topic = Topic(settings)
        self._course = Course(settings, store, self._topic, start_at=None)
        self._dead_letters = DeadLetters(settings) if settings.dead_letter_topic else None

    def close(self) -> None:
        self._topic.close()
        if self._dead_letters:
            self._dead_letters.close()

    def review(self) -> bool:
        """Compare the store with the topic. Returns whether unfinished work may be waiting."""
        is_first = not self._course.positions
        if is_first and self._topic.layout() is None:
            raise InputError(
                f"topic {self._topic.name!r} does not exist at {self._settings.kafka_servers}: "
                "is the job reading elsewhere?"
            )
        return self._course.review(None, thorough=is_first)

    def batches(self, runs: list[Run]) -> list[EventBatch]:
        course, batches = self._course, []
        for _, partition, records, skipped in runs:
            records = continued(self._settings, course, partition, records)
            wanted = ~skipped & (records.offsets >= course.positions[partition])
            values = list(compress(records.values, wanted.tolist()))
            batch = self._decoder.decode(values, records.offsets[wanted], records.times[wanted])
            batch.span = Span(course.survey.layout.source(partition), records.start, records.end)
            batches.append(batch)
        if not course.bookmarks.readable:
            self._judge_first(runs, batches)
        for run, batch in zip(runs, batches, strict=True):
            if self._dead_letters and batch.rejects:
                source = course.survey.layout.source(run.partition)
                self._dead_letters.send(source, run.partition, run.records, batch.rejects)
        return [
            without_history(batch, course.entry, run.partition)
            for run, batch in zip(runs, batches, strict=True)
        ]

    def _judge_first(self, runs: list[Run], batches: list[EventBatch]) -> None:
        """Stop if nothing of the topic has been readable so far: a setting is likely wrong."""
        if any(map(len, batches)):
            self._course.bookmarks.mark_readable()
        elif self._settings.stop_if_unreadable and any(batch.rejects for batch in batches):
            first = FirstRecords(self._settings, self._store.feedback)
            for run, batch in zip(runs, batches, strict=True):
                first.add(run.partition, batch.rejects)
            first.judge(caught_up=True, final=False)
