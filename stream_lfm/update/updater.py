"""Writes a batch of events, then refreshes the user and item rows it touched."""

import math
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_lfm.events.batch import EventBatch, Op, Reject
from stream_lfm.retrain.schedule import GrowthTrainer
from stream_lfm.settings import Settings
from stream_lfm.store.event_writer import KeyedEvents
from stream_lfm.store.feed import NO_KEYS
from stream_lfm.store.layout import Side
from stream_lfm.store.store import Store
from stream_lfm.update.batch import Batch, Touched, instalments
from stream_lfm.update.deferred import DeferredRows
from stream_lfm.update.recovery import has_abandoned_work, recover
from stream_lfm.update.solver import Due, FoldInSolver

_INSPECT_SECONDS = 1.0
# Work on waiting heavy rows, in entries: at most a few milliseconds at a time.
_SPARE_PER_SECOND = 1_000_000
_SPARE_AT_ONCE = 15_000
_BATCH_SHARE_OF_STORE = 0.1
_PREDICTIONS_AT_ONCE = 10_000
_LARGEST_SURPRISE = 30.0  # in ordinary events


class WriteResult(NamedTuple):
    applied: int  # events new to the store
    rejects: list[Reject]  # likewise
    predictions: int  # the new ratings, each predicted before it was learnt
    squared_error: float


class Updater:
    """Not thread-safe. After any error, calling again with the same spans is safe."""

    def __init__(self, store: Store, settings: Settings) -> None:
        self.writes = self.visible_writes = 0  # counts of calls to `write`; they become visible in order
        self._store = store
        self._settings = settings
        self._refresher = FoldInSolver(store)
        self._trainer = GrowthTrainer(store, settings)
        self._backlogs = {side: DeferredRows(side) for side in Side}
        self._filling: Batch | None = None
        self._solving: tuple[Batch, deque[list[Due]]] | None = None
        self._marked = False  # whether shards may hold this writer's mark
        self._interrupted = False
        self._server_runs: list[str] | None = None
        self._inspected_at = -math.inf
        self._spared_at = -math.inf

    @property
    def has_unsolved(self) -> bool:
        return bool(self._filling or self._solving)

    def apply(self, batches: Sequence[EventBatch]) -> WriteResult:
        """At most one batch per source. Raises GapError if a shard has not reached a span's start."""
        outcome = self.write(KeyedEvents(batches))
        self.solve()
        return outcome

    def ingest(self, batch: EventBatch) -> WriteResult:
        """Apply a batch and leave no row waiting, giants excepted."""
        outcome = self.write(KeyedEvents([batch]))
        self.solve(spare=math.inf)
        self._unmark()
        return outcome

    def write(self, events: KeyedEvents, once_sent: Callable[[], None] | None = None) -> WriteResult:
        """The first half of `apply`. `once_sent` is called while Redis works."""
        self._inspect()
        store, refresher = self._store, self._refresher
        self._marked = True
        with self._guarded():
            finish_writing = store.event_writer.start_writing(events, refresher.writer)
            if once_sent:
                once_sent()
            written = finish_writing()
            refresher.sync()
            errors = self._errors(events)
            erased = store.erasure.erase_forgotten() if Op.FORGET_USER in events.op else (NO_KEYS, NO_KEYS)
            refresher.drop_users(erased[0])
            scale = refresher.mirror.generation.params.scale if refresher.mirror else 1.0
            self._filling = self._filling or Batch()
            self._filling.add(
                events, np.fmax(np.abs(errors / scale) ** 3, 1.0).clip(max=_LARGEST_SURPRISE), erased
            )
        self.writes += 1
        known = errors[written.rows][~np.isnan(errors[written.rows])]
        return WriteResult(len(written.rows), written.rejects, len(known), float(np.square(known).sum()))

    def solve(self, spare: float | None = None) -> None:
        """Make every write visible. Heavy rows that could wait get `spare` entries, or the time there is."""
        while self.has_unsolved:
            self._solve_instalment(spare)

    def solve_some(self, *, behind: bool) -> None:
        """A moment's worth of `solve`. A worker that is `behind` first lets its batch fill."""
        if self._solving or (self._filling and (not behind or self._is_full(self._filling))):
            self._solve_instalment(0 if behind else None)

    def idle(self) -> bool:
        """Use a moment with no events. Returns whether there is more to do at once."""
        self._inspect()
        if self.has_unsolved:
            self.solve_some(behind=False)
            return True
        worked = self._work_off(_SPARE_AT_ONCE)
        self._unmark()
        return worked

    def flush(self, *, wait_for_retrain: bool = True) -> None:
        """Leave no row waiting. An automatic retrain that is not waited for is abandoned at exit."""
        if self._interrupted:
            self.recover()
        self.solve(spare=math.inf)
        self._work_off(math.inf, rest_giants=False)
        self._unmark()
        if wait_for_retrain:
            self._trainer.wait()

    def recover(self) -> None:
        """Finish what any writer left unfinished, as one that takes over partitions should."""
        if self._store.dirty_flags.marks().ages:
            self._interrupt()
        self._inspected_at = -math.inf
        self._inspect()

    def _is_full(self, batch: Batch) -> bool:
        """A row touched many times in a batch is solved once, so a larger store needs a larger batch."""
        larger = batch.size + self._settings.records_per_write
        return (
            larger > self._settings.max_batch or larger > self._store.totals().ratings * _BATCH_SHARE_OF_STORE
        )

    def _solve_instalment(self, spare: float | None) -> None:
        with self._guarded():
            if self._solving:
                self._store.dirty_flags.mark(self._refresher.writer)
                self._refresher.sync()
            else:
                assert self._filling is not None
                if spare is None:
                    spare = min((time.monotonic() - self._spared_at) * _SPARE_PER_SECOND, _SPARE_AT_ONCE)
                due = [self._due(side, touched, spare) for side, touched in self._filling.rows.items()]
                self._solving, self._filling = (self._filling, instalments(due)), None
                self._spared_at = time.monotonic()
            self._continue_solving()

    def _work_off(self, entries: float, rest_giants: bool = True) -> bool:
        taken = [self._backlogs[side].take(entries, rest_giants=rest_giants) for side in Side]
        if not any(len(due.keys) for due in taken):
            return False
        with self._guarded():
            self._solving = Batch(), instalments(taken)
            self._refresher.sync()
            self._continue_solving()
        self.solve()
        return True

    def _continue_solving(self) -> None:
        assert self._solving is not None
        batch, work = self._solving
        self._refresher.refresh(*work.popleft())
        if work:
            self._refresher.publish()
            return
        self._refresher.publish(batch.listings, batch.ends)
        self._solving = None
        self.visible_writes += batch.writes
        self._trainer.check()

    def _due(self, side: Side, touched: Touched, spare: float) -> Due:
        backlog = self._backlogs[side]
        due = backlog.touch(touched.keys, touched.events, self._refresher.sizes(side, touched.keys))
        more = backlog.take(spare)
        return Due(side, np.append(due.keys, more.keys), np.append(due.sizes, more.sizes))

    def _errors(self, events: KeyedEvents) -> NDArray[np.float64]:
        """How far each rating is from the model that has not learnt it yet; NaN for other events."""
        errors = np.full(len(events.op), np.nan)
        if self._store.feedback == "ratings" and self._refresher.mirror:
            rated = np.flatnonzero(events.op == Op.RATE)
            for start in range(0, len(rated), _PREDICTIONS_AT_ONCE):
                rows = rated[start : start + _PREDICTIONS_AT_ONCE]
                errors[rows] = events.value[rows] - self._refresher.predict(
                    events.user.key[rows], events.item.key[rows]
                )
        return errors

    def _inspect(self) -> None:
        """Notice, about once a second, a restart or failover of Redis and writers that have died."""
        if time.monotonic() - self._inspected_at < _INSPECT_SECONDS:
            return
        store = self._store
        store.attach(create=True)
        runs = store.server_facts("server", "run_id")
        if self._server_runs not in (None, runs) or has_abandoned_work(self._refresher):
            self._interrupt()
        self._server_runs = runs
        if self._interrupted:
            recover(self._refresher)
            self._interrupted, self.visible_writes = False, self.writes
        self._trainer.check(for_losses=True)
        self._inspected_at = time.monotonic()

    def _unmark(self) -> None:
        if self._marked and not (self._interrupted or self.has_unsolved or any(self._backlogs.values())):
            self._store.dirty_flags.unmark(self._refresher.writer)
            self._marked = False

    def _interrupt(self) -> None:
        """Leave every unsolved row to a catch-up, which comes before any other work."""
        self._interrupted, self._inspected_at = True, -math.inf
        self._filling = self._solving = None
        for backlog in self._backlogs.values():
            backlog.clear()

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        """If the work breaks off, neither the caches nor the list of unsolved rows can be trusted."""
        try:
            yield
        except BaseException:
            self._interrupt()
            raise
