"""The step from a topic's records to the store, which `consume` and the Spark sink share."""

from collections.abc import Callable, Mapping
from itertools import compress
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_lfm.consume.metrics import Tally
from stream_lfm.consume.offsets import OffsetTracker, is_skipped
from stream_lfm.consume.rejects import DeadLetters, FirstRecords
from stream_lfm.events.batch import EventBatch, Op, Span
from stream_lfm.events.decoder import EventDecoder
from stream_lfm.kafka.reader import Records
from stream_lfm.settings import Settings
from stream_lfm.store.keyed_events import KeyedEvents
from stream_lfm.store.store import Store
from stream_lfm.telemetry.recorder import ConsumerRecorder
from stream_lfm.update.updater import Updater


class Decoded(NamedTuple):
    records: Mapping[int, Records]  # by partition
    batches: dict[int, EventBatch]
    events: KeyedEvents  # the same batches, as the store takes them
    before_start: int  # events that were left out, as the next
    skipped: int


class RecordApplier:
    """Decodes one topic's records, and writes each once. Solving is left to the caller."""

    def __init__(
        self,
        settings: Settings,
        store: Store,
        tracker: OffsetTracker,
        updater: Updater,
        recorder: ConsumerRecorder,
        tally: Tally,
    ) -> None:
        self._settings, self._store, self._tracker, self._updater = settings, store, tracker, updater
        self._recorder, self._tally = recorder, tally
        self._event_types = store.event_types
        self._decoder = EventDecoder(settings, store.feedback, store.event_types)
        self._dead_letters = DeadLetters(settings) if settings.dead_letter_topic else None
        self.held_back = FirstRecords(settings, store)

    def decode(
        self, found: Mapping[int, Records], wanted: Mapping[int, NDArray[np.bool_]] | None = None
    ) -> Decoded:
        """Touches neither Redis nor Kafka, so it may run beside a write. `wanted` picks rows of records."""
        if self._event_types != self._store.event_types:
            self._event_types = self._store.event_types
            self._decoder = EventDecoder(self._settings, self._store.feedback, self._event_types)
        batches, before_start, skipped = {}, 0, 0
        for partition, records in found.items():
            source = self._tracker.snapshot.metadata.source(partition)
            if wanted:
                records = _picked(records, wanted[partition])
            batch = self._decoder.decode(records.values, records.offsets, records.times)
            batch.span = Span(source, records.start, records.end)
            kept = self._without_skipped(batch, records)
            batches[partition] = self._without_history(kept, partition, records)
            skipped += len(batch) - len(kept)
            before_start += len(kept) - len(batches[partition])
        return Decoded(found, batches, KeyedEvents(list(batches.values())), before_start, skipped)

    def write(self, decoded: Decoded, before_sending: Callable[[], None] | None = None) -> bool:
        """Returns False if the records were held back, because none of the topic has been readable yet."""
        tracker = self._tracker
        for partition, records in decoded.records.items():
            tracker.check(partition, records)
        if self._holds_back(decoded):
            return False
        for partition, batch in decoded.batches.items():
            if self._dead_letters and batch.rejects:
                source = tracker.snapshot.metadata.source(partition)
                self._dead_letters.send(source, partition, decoded.records[partition], batch.rejects)

        result = self._updater.write(decoded.events, before_sending)

        for partition, records in decoded.records.items():
            tracker.applied(partition, records)
        self._tally.add(result.applied, result.rejects, decoded.before_start, decoded.skipped)
        kinds = [reject.kind for reject in result.rejects]
        self._recorder.written(result.applied, kinds, result.predictions, result.squared_error)
        return True

    def forget_held_back(self) -> None:
        """For a caller that reads those records again."""
        self.held_back = FirstRecords(self._settings, self._store)

    def close(self) -> None:
        if self._dead_letters:
            self._dead_letters.close()

    def _holds_back(self, decoded: Decoded) -> bool:
        state = self._tracker.snapshot.state
        if not state.readable:
            if decoded.before_start or any(map(len, decoded.batches.values())):
                state.mark_readable()
            elif self._settings.stop_if_unreadable:
                for partition, batch in decoded.batches.items():
                    self.held_back.add(partition, batch.rejects)
        return self.held_back.failures > 0

    def _without_skipped(self, batch: EventBatch, records: Records) -> EventBatch:
        if not (skips := self._tracker.skips):
            return batch
        offsets = records.offsets[is_skipped(records.times, skips)]
        if batch.rejects:
            inside = set(offsets.tolist())
            batch.rejects = [reject for reject in batch.rejects if reject.position not in inside]
        return _without(batch, np.isin(batch.position, offsets) & (batch.op != Op.FORGET_USER))

    def _without_history(self, batch: EventBatch, partition: int, records: Records) -> EventBatch:
        """Leave out what the store has from a file of history, or from an earlier topic of this name."""
        start = self._tracker.start
        if records.start < (before := start.history_before.get(partition, 0)):
            loaded = (batch.position < before) & (batch.time < start.history_until)
            batch = _without(batch, loaded & (batch.op <= Op.DELETE))
        if until := start.copies_until.get(partition):
            copied = (records.times >= 0) & (records.times <= until)
            batch = _without(batch, np.isin(batch.position, records.offsets[copied]))
        return batch


def _without(batch: EventBatch, unwanted: NDArray[np.bool_]) -> EventBatch:
    return batch.take(np.flatnonzero(~unwanted)) if unwanted.any() else batch


def _picked(records: Records, rows: NDArray[np.bool_]) -> Records:
    return records._replace(
        offsets=records.offsets[rows],
        epochs=records.epochs[rows],
        times=records.times[rows],
        keys=list(compress(records.keys, rows.tolist())),
        values=list(compress(records.values, rows.tolist())),
    )
