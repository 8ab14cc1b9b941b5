"""A `foreachBatch` sink that applies Spark's micro-batches in place of `consume`."""

import logging
import os
import threading
import time
from contextlib import ExitStack, closing
from dataclasses import replace
from itertools import groupby
from typing import Any, Self

import numpy as np
from pyspark.sql import DataFrame

from stream_lfm.consume.apply import RecordApplier
from stream_lfm.consume.metrics import Tally
from stream_lfm.consume.offsets import OffsetTracker
from stream_lfm.errors import GapError, InputError, UnavailableError, UsageError
from stream_lfm.kafka.reader import Records, scan
from stream_lfm.kafka.topic import Topic
from stream_lfm.settings import Settings
from stream_lfm.settings.loading import load_settings
from stream_lfm.spark.micro_batch import Run, pieces
from stream_lfm.store.store import Store
from stream_lfm.telemetry.recorder import ConsumerRecorder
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
        self._held.enter_context(self._store.leases.worker())
        self._updater = Updater(self._store, settings)
        self._topics: dict[str, _TopicSink] = {}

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
        if topic not in self._topics:
            sink = _TopicSink(replace(self._settings, topic=topic), self._store, self._updater, self.tally)
            self._topics[topic] = self._held.enter_context(closing(sink))
        self._topics[topic].write(runs)
        self._updater.flush(wait_for_retrain=False)  # the next micro-batch may be long in coming


class _TopicSink:
    """Makes sure that one topic's rows continue where the store stands, and writes them."""

    def __init__(self, settings: Settings, store: Store, updater: Updater, tally: Tally) -> None:
        self._servers, self._updater = settings.kafka_servers, updater
        self._topic = Topic(settings)
        self._tracker = OffsetTracker(settings, store, self._topic)
        self._applier = RecordApplier(settings, store, self._tracker, updater, ConsumerRecorder(), tally)

    def close(self) -> None:
        self._topic.close()
        self._applier.close()

    def write(self, runs: list[Run]) -> None:
        tracker, applier = self._tracker, self._applier
        if not tracker.positions and self._topic.metadata() is None:
            self._topic.confirm_missing()
            raise self._elsewhere(f"topic {self._topic.name!r}")
        self._updater.recover(lost_writes=tracker.review())
        found, wanted = {}, {}
        for run in runs:
            if records := self._continued(run.partition, run.records):
                found[run.partition] = records
                wanted[run.partition] = ~run.skipped[len(run.skipped) - len(records.offsets) :]
        applier.forget_held_back()
        if found and not applier.write(applier.decode(found, wanted)):
            applier.held_back.judge(caught_up=True, final=False)
        tracker.save_checkpoints()

    def _continued(self, partition: int, records: Records) -> Records | None:
        """The records from where the store stands, if any. Raises unless nothing is missing in between."""
        where, snapshot = f"topic {self._topic.name!r}, partition {partition}", self._tracker.snapshot
        if partition not in snapshot.metadata.partitions:
            raise self._elsewhere(where)
        if partition not in snapshot.ends:
            raise UnavailableError(f"Kafka has no leader for {where}")
        start, log_end = self._tracker.positions[partition], snapshot.ends[partition]
        if records.end > log_end.offset:
            raise _uncommitted(where, records.end - 1)
        if records.end <= start:
            return None
        records = records.between(start, records.end)
        # No record has a later epoch than its partition's present leader, which is all a checkpoint needs.
        records = records._replace(epochs=np.full(len(records.offsets), log_end.epoch))
        # A closing transaction marker is looked at too, or the store would stay one behind for ever.
        end = log_end.offset if log_end.offset == records.end + 1 else records.end
        if not (holes := records._replace(end=end).holes()):
            return records

        # Only Kafka can tell offsets that hold no event from records that the job has missed.
        offsets = records.offsets
        for held in scan(self._topic, snapshot.metadata, partition, max(holes[0].start - 1, start), end):
            missed = np.setdiff1d(held.offsets, offsets, assume_unique=True)
            if len(missed) and missed[0] < records.end:
                raise _gap(where, int(missed[0]), int(offsets[offsets > missed[0]][0]))
            if len(missed):
                end = records.end
            extra = np.setdiff1d(offsets[(offsets >= held.start) & (offsets < held.end)], held.offsets)
            if len(extra) and not self._tracker.may_be_compacted():
                raise _uncommitted(where, int(extra[0]))
        return records._replace(end=end)

    def _elsewhere(self, what: str) -> InputError:
        return InputError(f"{what} does not exist at {self._servers}: is the job reading elsewhere?")


def _gap(where: str, first: int, resumed: int) -> GapError:
    return GapError(
        f"{where}: the store needs offset {first}, but the micro-batch goes on at {resumed}. If the job "
        "filters rows, keep them and mark them in a boolean column `skip`. Otherwise run "
        "`stream-lfm consume --drain` to close the gap, then restart the job."
    )


def _uncommitted(where: str, offset: int) -> InputError:
    return InputError(
        f"{where}: Kafka has no committed record at offset {offset}. Read the topic with the option "
        "kafka.isolation.level=read_committed."
    )
