"""Writes a batch of events, then refreshes the user and item rows it touched."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_lfm.events.batch import EventBatch, Op, Reject
from stream_lfm.refresh.catch_up import has_abandoned_work, recover
from stream_lfm.refresh.refresher import Due, Refresher
from stream_lfm.settings import Settings
from stream_lfm.store.feed import NO_KEYS
from stream_lfm.store.histories import pieces
from stream_lfm.store.layout import Side
from stream_lfm.store.slices import Events
from stream_lfm.store.store import Store
from stream_lfm.update.backlog import Backlog
from stream_lfm.update.growth import GrowthTrainer
from stream_lfm.update.unsolved import Touched, Unsolved

_INSPECT_SECONDS = 1.0
# Work on waiting heavy rows, in entries: at most a few milliseconds at a time.
_SPARE_PER_SECOND = 1_000_000
_SPARE_AT_ONCE = 15_000
_ENTRIES_BETWEEN_SIGNS_OF_LIFE = 20_000_000  # a few seconds; others take a silent writer for dead
_PREDICTIONS_AT_ONCE = 10_000
_LARGEST_SURPRISE = 30.0  # in ordinary events


class Outcome(NamedTuple):
    applied: int  # events new to the store
    rejects: list[Reject]  # likewise
    predictions: int  # the new ratings, each predicted before it was learnt
    squared_error: float


class Updater:
    """Not thread-safe. After any error, calling again with the same spans is safe."""

    def __init__(self, store: Store, settings: Settings) -> None:
        self._store = store
        self._refresher = Refresher(store)
        self._trainer = GrowthTrainer(store, settings)
        self._backlogs = {side: Backlog(side) for side in Side}
        self._unsolved: Unsolved | None = None
        self._marked = False  # whether shards may hold this writer's mark
        self._interrupted = False
        self._server_runs: list[str] | None = None
        self._inspected_at = -math.inf
        self._spared_at = -math.inf

    def apply(self, batches: Sequence[EventBatch]) -> Outcome:
        outcome = self.write(Events(batches))
        self.solve()
        return outcome

    def write(self, events: Events, once_sent: Callable[[], None] | None = None) -> Outcome:
        """Store events, and leave their rows to `solve`.

        `once_sent` is called while Redis works. Raises GapError if a shard has not reached a span's start.
        """
        self._inspect()
        store, refresher = self._store, self._refresher
        self._marked = True
        self._unsolved = unsolved = self._unsolved or Unsolved()
        with self._guarded():
            finish_writing = store.ledger.start_writing(events, refresher.writer)
            if once_sent:
                once_sent()
            written = finish_writing()
            refresher.sync()
            errors = self._errors(events)
            # Replayed events count too: the shard that lost them may have lost their solves.
            rated = (events.op == Op.RATE) | (events.op == Op.DELETE)
            erased = store.erasure.erase_forgotten() if Op.FORGET_USER in events.op else (NO_KEYS, NO_KEYS)
            scale = refresher.mirror.generation.params.scale if refresher.mirror else 1.0
            surprise = np.fmax(np.abs(errors[rated] / scale) ** 3, 1.0).clip(max=_LARGEST_SURPRISE)
            for side, column, more in zip(Side, (events.user, events.item), erased, strict=True):
                touched = np.append(column.key[rated], more)
                unsolved.rows[side].add(touched, np.append(surprise, np.ones(len(more))))
            unsolved.add(events.item.key[events.op == Op.SET_ITEM], events.spans)
        known = errors[written.rows][~np.isnan(errors[written.rows])]
        return Outcome(len(written.rows), written.rejects, len(known), float(np.square(known).sum()))

    def solve(self, *, behind: bool = False) -> None:
        """Make the events written so far visible. A worker that is `behind` has no time to spare."""
        spare = (time.monotonic() - self._spared_at) * _SPARE_PER_SECOND
        self._solve(0 if behind else min(spare, _SPARE_AT_ONCE))

    def ingest(self, batch: EventBatch) -> Outcome:
        """Apply a batch and leave no row waiting, giants excepted."""
        outcome = self.write(Events([batch]))
        self._solve(math.inf)
        self._unmark()
        return outcome

    def idle(self) -> bool:
        """Use a moment with no events. Returns whether there is more to do at once."""
        self._inspect()
        with self._guarded():
            worked = self._work_off(_SPARE_AT_ONCE)
        self._unmark()
        return worked

    def flush(self, *, wait_for_retrain: bool = True) -> None:
        """Leave no row waiting. An automatic retrain that is not waited for is abandoned at exit."""
        if self._interrupted:
            self.recover()
        self._solve(math.inf)
        with self._guarded():
            if self._work_off(math.inf, rest_giants=False):
                self._trainer.check()
        self._unmark()
        if wait_for_retrain:
            self._trainer.wait()

    def recover(self) -> None:
        """Finish what any writer left unfinished, as one that takes over partitions should."""
        self._interrupted |= bool(self._store.writers.marks().ages)
        self._inspected_at = -math.inf
        self._inspect()

    def _solve(self, allowance: float) -> None:
        """`allowance` is how many entries of heavy rows that are not yet due may be solved too."""
        unsolved, refresher = self._unsolved, self._refresher
        if unsolved is None:
            return
        with self._guarded():
            self._spared_at = time.monotonic()
            self._refresh([self._due(side, touched, allowance) for side, touched in unsolved.rows.items()])
            refresher.publish(unsolved.listings, unsolved.ends)
            self._unsolved = None
            self._trainer.check()

    def _due(self, side: Side, touched: Touched, allowance: float) -> Due:
        backlog = self._backlogs[side]
        due = backlog.touch(touched.keys, touched.events, self._refresher.sizes(side, touched.keys))
        spare = backlog.take(allowance)
        return Due(side, np.append(due.keys, spare.keys), np.append(due.sizes, spare.sizes))

    def _work_off(self, entries: float, rest_giants: bool = True) -> bool:
        taken = [self._backlogs[side].take(entries, rest_giants=rest_giants) for side in Side]
        if not any(len(due.keys) for due in taken):
            return False
        self._refresher.sync()
        self._refresh(taken)
        self._refresher.publish(NO_KEYS)
        return True

    def _refresh(self, sides: list[Due]) -> None:
        refresher = self._refresher
        if sum(due.sizes.sum() for due in sides) <= _ENTRIES_BETWEEN_SIGNS_OF_LIFE:
            return refresher.refresh(*sides)
        for due in sides:
            for places in pieces(due.sizes, _ENTRIES_BETWEEN_SIGNS_OF_LIFE):
                refresher.refresh(due.take(places))
                refresher.publish()
                self._store.writers.mark(refresher.writer)
                refresher.sync()

    def _errors(self, events: Events) -> NDArray[np.float64]:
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
        self._interrupted |= self._server_runs not in (None, runs)
        self._server_runs = runs
        if self._interrupted or has_abandoned_work(self._refresher):
            recover(self._refresher)
            for backlog in self._backlogs.values():
                backlog.clear()
            self._unsolved, self._interrupted = None, False
        self._trainer.check(for_losses=True)
        self._inspected_at = time.monotonic()

    def _unmark(self) -> None:
        if self._marked and not (self._interrupted or self._unsolved or any(self._backlogs.values())):
            self._store.writers.unmark(self._refresher.writer)
            self._marked = False

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        """If the work breaks off, which rows still need solving is unknown until the next catch-up."""
        try:
            yield
        except BaseException:
            self._unsolved, self._interrupted = None, True
            self._inspected_at = -math.inf
            raise
