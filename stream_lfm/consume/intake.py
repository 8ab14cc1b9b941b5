"""One worker's steady state: fetch, decode, apply."""

import time
from collections import deque
from contextlib import ExitStack, closing, suppress

import numpy as np
from numpy.typing import NDArray

from stream_lfm.consume.course import Course
from stream_lfm.consume.dead_letters import DeadLetters
from stream_lfm.consume.first_records import FirstRecords
from stream_lfm.consume.gauges import Gauges
from stream_lfm.consume.supply import Fetched, Supply
from stream_lfm.consume.tally import Tally
from stream_lfm.errors import StreamLfmError, UnavailableError
from stream_lfm.events.batch import EventBatch
from stream_lfm.events.decoder import EventDecoder
from stream_lfm.kafka.group import Member
from stream_lfm.kafka.reader import Reader
from stream_lfm.kafka.topic import Topic
from stream_lfm.settings import Settings
from stream_lfm.store.store import Store
from stream_lfm.telemetry.recorder import ConsumerRecorder
from stream_lfm.update.updater import Updater

_REVIEW_SECONDS = 1.0
_IDLE_SECONDS = 0.1


class Intake:
    """`step` may raise at any point; after `distrust`, the next one starts again from the store."""

    def __init__(
        self, settings: Settings, recorder: ConsumerRecorder, tally: Tally, start_at: int | None, drain: bool
    ) -> None:
        self._settings, self._recorder, self._tally, self._drain = settings, recorder, tally, drain
        with ExitStack() as held:
            self._topic = held.enter_context(Topic(settings))
            self._store = recorder.store = held.enter_context(Store.open(settings))
            self._course = Course(settings, self._store, self._topic, start_at)
            self._course.review(None, thorough=True)
            self._targets = self._course.survey.ends
            self._gauges = Gauges(recorder, self._topic.config())
            decoder = EventDecoder(settings, self._store.feedback)
            self._updater = Updater(self._store, settings)
            self._reader = held.enter_context(closing(Reader(settings, self._course.survey.layout)))
            self._supply = held.enter_context(closing(Supply(self._reader, decoder, self._course)))
            self._dead_letters = (
                held.enter_context(closing(DeadLetters(settings))) if settings.dead_letter_topic else None
            )
            self._member = Member(settings)
            held.callback(self._member.leave)
            self._held = held.pop_all()
        self._first = FirstRecords(settings, self._store.feedback)
        self._dealt: frozenset[int] | None = None
        self._unsolved_times: deque[NDArray[np.int64]] = deque()  # of the records of each such write
        self._trusted = False
        self._review_due = 0.0
        self._wait = _IDLE_SECONDS

    @property
    def drained(self) -> bool:
        """Whether the store has all that the topic held at the start, whichever worker applied it."""
        progress = self._course.survey.progress
        return all(done.lowest >= target for done, target in zip(progress, self._targets, strict=False))

    def step(self) -> bool:
        """Take in what Kafka has, or do idle work. Returns False if that was no proof of health."""
        try:
            return self._step()
        except StreamLfmError:
            with suppress(StreamLfmError):  # trouble with Kafka should not hide what is already stored
                self._updater.solve()
            raise
        finally:
            self._note_visible()

    def distrust(self) -> None:
        """Forget what was fetched, and keep the lag metrics moving if Kafka answers."""
        self._trusted = False
        self._supply.discard()
        layout = self._course.survey.layout
        with suppress(UnavailableError):
            self._gauges.report(self._course.positions, self._topic.firsts(layout), self._topic.ends(layout))

    def finish(self, wait_for_retrain: bool) -> None:
        """Complete the solves that were put off."""
        self._course.save_checkpoints()
        self._updater.flush(wait_for_retrain=wait_for_retrain)
        self._note_visible()

    def close(self) -> None:
        self._held.close()

    def _step(self) -> bool:
        self._supply.settle()
        dealt, finishing = self._member.partitions(), self._drain and self._has_read_targets()
        if not self._trusted or dealt != self._dealt or finishing or time.monotonic() >= self._review_due:
            self._review(dealt)
            if self._drain and self.drained:
                return True
        fetched = self._supply.take(self._wait)
        if fetched.records:
            self._take(fetched)
            self._updater.solve_some(behind=fetched.behind)
            self._wait = _IDLE_SECONDS
        else:
            self._wait = 0.0 if self._updater.idle() else _IDLE_SECONDS
        if self._first.failures and not self._course.bookmarks.readable:
            final = self._drain and self._has_read_targets()
            self._first.judge(final or self._reader.caught_up, final)
        return bool(fetched.records) or self._reader.caught_up

    def _has_read_targets(self) -> bool:
        targets = dict(enumerate(self._targets))
        return all(at >= targets.get(partition, 0) for partition, at in self._reader.positions.items())

    def _review(self, dealt: frozenset[int] | None) -> None:
        course = self._course
        if not self._trusted:
            self._store.attach(create=True)
        unfinished = course.review(dealt, thorough=not self._trusted)
        if unfinished or not self._trusted:
            self._supply.discard()
            self._updater.recover()
        if unfinished or not self._trusted or course.bookmarks.readable:
            self._first = FirstRecords(self._settings, self._store.feedback)
        if not self._trusted:
            self._reader.seek(course.survey.layout, {})
        if not self._first.failures:  # else the reader is looking ahead for a readable record
            self._reader.seek(course.survey.layout, course.positions)
        self._member.commit(dict(course.positions))
        self._gauges.report(course.positions, course.survey.firsts, course.survey.ends)
        self._dealt, self._trusted, self._review_due = dealt, True, time.monotonic() + _REVIEW_SECONDS

    def _take(self, fetched: Fetched) -> None:
        course, (found, batches, events, behind) = self._course, fetched
        for partition, records in found.items():
            course.refuse_holes(partition, records)
        if not course.bookmarks.readable and self._hold_back(batches):
            return
        for partition, batch in batches.items():
            if self._dead_letters and batch.rejects:
                source = course.survey.layout.source(partition)
                self._dead_letters.send(source, partition, found[partition], batch.rejects)

        outcome = self._updater.write(events, self._supply.look_ahead if behind else None)
        course.applied(found)
        self._member.commit(dict(course.positions))

        self._tally.add(outcome.applied, outcome.rejects, sum(map(len, batches.values())) - len(events.op))
        self._unsolved_times.append(np.concatenate([records.times for records in found.values()]))
        kinds = [reject.kind for reject in outcome.rejects]
        self._recorder.written(outcome.applied, kinds, outcome.predictions, outcome.squared_error)
        for partition, records in found.items():
            self._gauges.applied(partition, records)

    def _note_visible(self) -> None:
        while len(self._unsolved_times) > self._updater.writes - self._updater.visible_writes:
            self._recorder.visible(self._unsolved_times.popleft())

    def _hold_back(self, batches: dict[int, EventBatch]) -> bool:
        """Whether to leave these unapplied, because no record of the topic has been readable so far."""
        if any(map(len, batches.values())):
            self._course.bookmarks.mark_readable()
            self._review_due = 0.0  # goes back for whatever was held back
        elif self._settings.stop_if_unreadable:
            for partition, batch in batches.items():
                self._first.add(partition, batch.rejects)
        return self._first.failures > 0
