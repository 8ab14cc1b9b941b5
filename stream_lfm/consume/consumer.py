"""The Kafka worker: its poll loop, which partitions it reads, and waiting out outages."""

import logging
import threading
import time
from collections import deque
from collections.abc import Collection, Mapping
from contextlib import ExitStack, closing, suppress
from functools import partial

import numpy as np
from numpy.typing import NDArray

from stream_lfm.consume.apply import Decoded, RecordApplier
from stream_lfm.consume.metrics import LagGauges, Tally
from stream_lfm.consume.offsets import OffsetSnapshot, OffsetTracker, TimeRange
from stream_lfm.errors import GapError, StreamLfmError, UnavailableError
from stream_lfm.kafka.reader import GroupMember, Reader
from stream_lfm.kafka.topic import Topic
from stream_lfm.quality.live import HitSampler
from stream_lfm.settings import Settings
from stream_lfm.store.read_ahead import ReadAhead
from stream_lfm.store.store import Store
from stream_lfm.telemetry.recorder import ConsumerRecorder
from stream_lfm.update.updater import Updater

log = logging.getLogger(__name__)

_FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 2.0
_DRAIN_CONNECT_SECONDS = 15.0  # a script with a wrong address should fail, not hang
_REVIEW_SECONDS = 1.0
_IDLE_SECONDS = 0.1
_STALL_SECONDS = 20.0


class Consumer:
    """Applies a topic to the store. Any number may run, in threads or processes.

    `start_at` (microseconds) is where loaded history ends; it matters only to a store new to the topic.
    `skips` are ranges of Kafka time to leave out, which are stored with the namespace.
    """

    def __init__(
        self, settings: Settings, start_at: int | None = None, skips: Collection[TimeRange] = ()
    ) -> None:
        self.ready = threading.Event()  # set while events are being applied as they come
        self.tally = Tally()
        self.recorder = ConsumerRecorder()
        self._settings = settings
        self._start_at = start_at
        self._skips = skips
        self._pause = _FIRST_PAUSE
        self._outage_since: float | None = None
        self._outage_causes: set[str] = set()

    def run(self, stop: threading.Event, drain: bool = False) -> None:
        """Work until `stop` is set or, with `drain`, until the store has what the topic holds now."""
        with self.recorder:
            loop = self._connect(stop, drain)
            if loop is None:
                return
            try:
                self._work(loop, stop, drain)
            finally:
                self.ready.clear()
                loop.close()

    def _connect(self, stop: threading.Event, drain: bool) -> "PollLoop | None":
        deadline = time.monotonic() + _DRAIN_CONNECT_SECONDS
        while not stop.is_set():
            try:
                return PollLoop(self._settings, self.recorder, self.tally, drain, self._start_at, self._skips)
            except UnavailableError as error:
                if drain and time.monotonic() > deadline:
                    raise
                self._wait_out(error, stop)
        return None

    def _work(self, loop: "PollLoop", stop: threading.Event, drain: bool) -> None:
        while not stop.is_set():
            try:
                if loop.step():
                    self._note_health()
                if drain and loop.drained:
                    return loop.finish(drained=True)
            except GapError:  # a shard has gone back; the next step says so and rewinds
                loop.reset()
            except UnavailableError as error:
                self._wait_out(error, stop)
                loop.reset()
        try:
            loop.finish(drained=False)
        except UnavailableError as error:
            log.warning("%s. The next worker will finish what is left.", str(error).rstrip("."))

    def _wait_out(self, error: UnavailableError, stop: threading.Event) -> None:
        self.ready.clear()
        self.recorder.problem = str(error)
        self._outage_since = self._outage_since or time.monotonic()
        # One line per server, however its errors are worded as it goes down and comes up.
        cause = f"{type(error)} {str(error).split()[0]}"
        if cause not in self._outage_causes:
            self._outage_causes.add(cause)
            log.warning("%s. Waiting; nothing is lost.", str(error).rstrip("."))
        stop.wait(self._pause)
        self._pause = min(2 * self._pause, _LONGEST_PAUSE)

    def _note_health(self) -> None:
        if self._outage_since:
            log.info("Consuming again after %.1f s.", time.monotonic() - self._outage_since)
        self._pause, self._outage_since, self.recorder.problem = _FIRST_PAUSE, None, None
        self._outage_causes.clear()
        self.ready.set()


class PollLoop:
    """Polls, applies and solves. `step` may raise at any point; `reset` then starts again from the store."""

    def __init__(
        self,
        settings: Settings,
        recorder: ConsumerRecorder,
        tally: Tally,
        drain: bool,
        start_at: int | None = None,
        skips: Collection[TimeRange] = (),
    ) -> None:
        self._settings, self._recorder, self._drain = settings, recorder, drain
        self._reader: Reader | None = None  # None until a review has found where to read
        with ExitStack() as held:
            self._topic = topic = held.enter_context(Topic(settings))
            self._store = store = recorder.store = held.enter_context(Store.open(settings))
            held.enter_context(store.leases.worker())
            self._tracker = OffsetTracker(settings, store, topic, start_at, skips)
            self._tracker.review()
            self._updater = Updater(store, settings)
            applier = RecordApplier(settings, store, self._tracker, self._updater, recorder, tally)
            self._applier = held.enter_context(closing(applier))
            self._sampler = HitSampler(store) if settings.sample_hits else None
            self._member = GroupMember(settings, store.id)
            held.callback(lambda: self._member.close())
            held.callback(self._close_reader)
            self._prefetch: ReadAhead[Decoded | None] = held.enter_context(closing(ReadAhead()))
            self._held = held.pop_all()
        self._gauges = LagGauges(recorder, topic)
        self._assignment = Assignment(patience=2 * settings.kafka_session_timeout)
        self._assigned: frozenset[int] | None = None
        self._own: set[int] = set()
        # Where `--drain` ends; None until the partition has a leader.
        self._targets: dict[int, int | None] = dict.fromkeys(self._tracker.snapshot.metadata.partitions)
        self._unsolved_times: deque[NDArray[np.int64]] = deque()  # of the records of each such write
        self._review_due = self._stalled_for = 0.0
        self._wait = _IDLE_SECONDS

    @property
    def drained(self) -> bool:
        """Whether the store has all that the topic held at the start, whichever worker applied it."""
        progress = self._tracker.snapshot.progress
        return all(end is not None and progress[p].lowest >= end for p, end in self._targets.items())

    def step(self) -> bool:
        """Take in what Kafka has, or do idle work. Returns False if that was no proof of health."""
        try:
            return self._step()
        except StreamLfmError:
            with suppress(StreamLfmError):  # trouble with Kafka should not hide what is already stored
                self._tracker.save_checkpoints()
                self._updater.solve()
            raise
        finally:
            self._note_visible()

    def reset(self) -> None:
        """Forget what was fetched, and keep the lag metrics moving if Kafka answers."""
        self._prefetch.discard()
        self._close_reader()
        with suppress(UnavailableError):
            metadata, topic = self._tracker.snapshot.metadata, self._topic
            self._gauges.report(metadata, self._positions(), topic.firsts(metadata), topic.ends(metadata))

    def finish(self, drained: bool) -> None:
        """Complete the solves that were put off, so that whoever takes over has nothing to recover."""
        self._tracker.save_checkpoints()
        if drained:
            self._updater.await_other_writers()
        self._updater.flush(wait_for_retrain=drained)
        self._note_visible()

    def close(self) -> None:
        self._held.close()

    def _step(self) -> bool:
        decoded = self._prefetch.take() if self._prefetch.pending else None
        assigned, applier = self._member.partitions(), self._applier
        finishing = self._drain and not decoded and self._has_read(self._targets)
        due = time.monotonic() >= self._review_due
        if due or finishing or not self._reader or assigned != self._assigned:
            decoded = self._review(assigned, decoded)
            if self._drain and self.drained:
                return True
        if decoded := decoded or self._fetch(self._wait):
            self._write(decoded)
            self._wait, self._stalled_for = _IDLE_SECONDS, 0.0
            caught_up = False
        else:
            caught_up = self._has_read({p: end.offset for p, end in self._tracker.snapshot.ends.items()})
            self._stalled_for = 0.0 if caught_up else self._stalled_for + self._wait
            if self._stalled_for > _STALL_SECONDS:  # the client retries most failed fetches in silence
                self._stalled_for = 0.0
                raise UnavailableError(f"Kafka sends none of the records waiting in {self._topic.name!r}")
            self._wait = 0.0 if self._updater.idle() else _IDLE_SECONDS
        if applier.held_back.failures and not self._tracker.snapshot.state.readable:
            final = self._drain and self._has_read(self._targets)
            applier.held_back.judge(final or caught_up, final)
        return bool(decoded) or caught_up

    def _fetch(self, seconds: float) -> Decoded | None:
        assert self._reader
        found = self._reader.read(seconds)
        return self._applier.decode(found) if found else None

    def _write(self, decoded: Decoded) -> None:
        assert self._reader
        behind = self._reader.behind
        # The next poll runs while Redis works. Earlier, it would only compete for the interpreter.
        prefetch = partial(self._prefetch.start, partial(self._fetch, 0.0)) if behind else None
        if self._sampler:
            self._recorder.ranked(self._sampler.sample(list(decoded.batches.values())))
        if self._applier.write(decoded, prefetch):
            self._member.commit(self._positions())
            self._unsolved_times.append(np.concatenate([one.times for one in decoded.records.values()]))
            for partition, records in decoded.records.items():
                self._gauges.applied(partition, records)
            self._updater.solve_some(behind=behind)
        elif self._tracker.snapshot.state.readable:
            self._review_due = 0.0  # goes back for whatever was held back

    def _review(self, assigned: frozenset[int] | None, decoded: Decoded | None) -> Decoded | None:
        """Seek to the offsets stored in Redis. Returns the prefetched records if they still follow those."""
        tracker, applier, restarting = self._tracker, self._applier, self._reader is None
        if restarting:
            self._store.attach(create=True)
        before, skips = self._positions(), tracker.skips
        lost_writes = tracker.review()
        if restarting or lost_writes:
            self._updater.recover(lost_writes=lost_writes)
        if self._member.store_id != self._store.id:  # Redis was emptied
            self._member.close()
            self._member, assigned = GroupMember(self._settings, self._store.id), None

        snapshot = tracker.snapshot
        own = self._assignment.choose(assigned, snapshot, before)
        if changed := own != self._own:
            listed = ", ".join(map(str, sorted(own))) or "none"
            log.info("Reading topic %r, partitions %s.", self._topic.name, listed)
        self._assigned, self._own = assigned, own
        for partition, end in snapshot.ends.items():
            if self._targets.get(partition, 0) is None:
                self._targets[partition] = end.offset

        positions = self._positions()
        prefetched = decoded.records if decoded else {}
        if tracker.skips != skips or any(positions.get(p) != one.start for p, one in prefetched.items()):
            decoded, prefetched = None, {}
        if self._reader and self._reader.metadata != snapshot.metadata:  # it may be stuck on an old leader
            self._close_reader()
        if not self._reader or changed or lost_writes or snapshot.state.readable:
            applier.forget_held_back()
        if not self._reader:
            self._reader = Reader(self._topic, snapshot.metadata, self._settings.records_per_write)
        if not applier.held_back.failures:  # else the reader is looking ahead for a readable record
            self._reader.seek(positions | {partition: one.end for partition, one in prefetched.items()})
        self._member.commit(positions)
        self._gauges.report(snapshot.metadata, positions, snapshot.firsts, snapshot.ends)
        self._review_due = time.monotonic() + _REVIEW_SECONDS
        return decoded

    def _positions(self) -> dict[int, int]:
        return {partition: at for partition, at in self._tracker.positions.items() if partition in self._own}

    def _has_read(self, ends: Mapping[int, int | None]) -> bool:
        return bool(
            self._reader and all(at >= (ends.get(p) or 0) for p, at in self._reader.positions.items())
        )

    def _close_reader(self) -> None:
        reader, self._reader = self._reader, None
        if reader:
            reader.close()

    def _note_visible(self) -> None:
        while len(self._unsolved_times) > self._updater.writes - self._updater.visible_writes:
            self._recorder.visible(self._unsolved_times.popleft())


class Assignment:
    """The partitions that the group has assigned to this worker, and any that nobody is working on.

    Two workers on one partition only waste work, so a worker reads them all until the group has assigned
    it some, and never waits for a dead member to time out.
    """

    def __init__(self, patience: float) -> None:
        self._patience = patience
        self._standing: dict[int, tuple[int, float]] = {}  # position, and since when with records waiting
        self._adopted: set[int] = set()

    def choose(
        self, assigned: frozenset[int] | None, snapshot: OffsetSnapshot, own: Mapping[int, int]
    ) -> set[int]:
        """`own` holds this worker's positions; a store ahead of them shows another worker."""
        if assigned is None:
            return set(snapshot.ends)
        now = time.monotonic()
        for partition, end in snapshot.ends.items():
            stored = snapshot.progress[partition].lowest
            position, since = self._standing.get(partition, (-1, now))
            if position != stored or position >= end.offset or partition in own:
                self._standing[partition] = stored, now
            elif now - since > self._patience and partition not in assigned:
                log.warning("Reading partition %d too: the worker that has it is not advancing.", partition)
                self._adopted.add(partition)
            if partition in assigned or stored > own.get(partition, stored):
                self._adopted.discard(partition)
        return {*assigned, *self._adopted} & snapshot.ends.keys()
