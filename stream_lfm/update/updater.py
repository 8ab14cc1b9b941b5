"""Writes batches of events, then solves the user and item rows that they touched (the ALS fold-in)."""

import math
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_lfm.events.batch import EventBatch, Op, Reject, Span
from stream_lfm.retrain.schedule import AutoRetrain
from stream_lfm.settings import Settings
from stream_lfm.store.erasure import Edited
from stream_lfm.store.feed import NO_KEYS
from stream_lfm.store.histories import pieces
from stream_lfm.store.key_index import KeyIndex
from stream_lfm.store.keyed_events import KeyedEvents
from stream_lfm.store.layout import Keys, Side
from stream_lfm.store.store import Store
from stream_lfm.update.deferred import DeferredRows
from stream_lfm.update.recovery import WriterState
from stream_lfm.update.solver import DueRows, FoldInSolver

_INSPECT_SECONDS = 1.0
_ENTRIES_PER_CHUNK = 5_000_000  # about half a second, after which a worker should see to new events
# Work on deferred rows, in entries: at most a few milliseconds at a time.
_SPARE_PER_SECOND = 250_000
_SPARE_AT_ONCE = 15_000
_BATCH_SHARE_OF_STORE = 0.25
_PREDICTIONS_AT_ONCE = 10_000
_LARGEST_SURPRISE = 30.0  # in ordinary events


class WriteResult(NamedTuple):
    applied: int  # events new to the store
    rejects: list[Reject]  # likewise
    predictions: int  # the new ratings, each predicted before it was learnt
    squared_error: float


class _TouchedRows:
    """One side's distinct rows, and how many ordinary events each has had."""

    def __init__(self) -> None:
        self.index = KeyIndex()
        self.events = np.zeros(0)

    def add(self, keys: Keys, events: NDArray[np.float64]) -> None:
        numbers, earlier = self.index.add(keys), self.events
        self.events = np.bincount(numbers, events, len(self.index)).astype(np.float64)
        self.events[: len(earlier)] += earlier


class _SolveBatch:
    """The writes whose rows are solved together."""

    def __init__(self) -> None:
        self.writes = self.size = 0
        self.rows = {side: _TouchedRows() for side in Side}
        self.listings = NO_KEYS  # items whose catalogue entry changed
        self.spans: list[Span] = []

    def add(self, events: KeyedEvents, weights: NDArray[np.float64], edited: Edited) -> None:
        """`weights` says how many ordinary events each one counts as."""
        self.writes += 1
        self.size += len(events.op)
        # Replayed events count too: the shard that lost them may have lost their solves.
        rated = (events.op == Op.RATE) | (events.op == Op.DELETE)
        for side, column, more in zip(
            Side, (events.user, events.item), (edited.users, edited.items), strict=True
        ):
            self.rows[side].add(
                np.append(column.key[rated], more), np.append(weights[rated], np.ones(len(more)))
            )
        if len(listings := np.append(events.item.key[events.op == Op.SET_ITEM], edited.listings)):
            self.listings = np.union1d(self.listings, listings)
        self.spans += filter(None, events.spans)


class Updater:
    """Not thread-safe. After any error, calling again with the same spans is safe."""

    def __init__(self, store: Store, settings: Settings) -> None:
        self.writes = self.visible_writes = 0  # counts of calls to `write`; they are solved in order
        self._store = store
        self._settings = settings
        self._solver = FoldInSolver(store)
        self._state = WriterState(self._solver)
        self._auto_retrain = AutoRetrain(store, settings)
        self._deferred = {side: DeferredRows(side) for side in Side}
        self._filling: _SolveBatch | None = None
        self._solving: tuple[_SolveBatch, deque[list[DueRows]]] | None = None
        self._inspected_at = -math.inf
        self._spared_at = -math.inf

    @property
    def has_unsolved(self) -> bool:
        return bool(self._filling or self._solving) and not self._state.is_lost

    def apply(self, batches: Sequence[EventBatch]) -> WriteResult:
        """At most one batch per source. Raises GapError if a shard has not reached a span's start."""
        result = self.write(KeyedEvents(batches))
        self.solve()
        return result

    def ingest(self, batch: EventBatch) -> WriteResult:
        """Apply a batch and leave no row deferred, giants excepted."""
        result = self.write(KeyedEvents([batch]))
        self.solve(spare=math.inf)
        self._remove_flag()
        return result

    def write(self, events: KeyedEvents, before_sending: Callable[[], None] | None = None) -> WriteResult:
        """The first half of `apply`. `before_sending` can start work that goes on while Redis does."""
        self._inspect()
        store, solver = self._store, self._solver
        self._state.is_dirty = True
        with self._working():
            written = store.event_writer.write(events, solver.writer, before_sending=before_sending)
            if solver.items is None:  # otherwise the solve syncs
                solver.sync()
            errors = self._errors(events)
            solver.reload(edited := self._finish_erasures(events, written.unfinished))
            scale = solver.items.generation.params.scale if solver.items else 1.0
            self._filling = self._filling or _SolveBatch()
            self._filling.add(
                events, np.fmax(np.abs(errors / scale) ** 3, 1.0).clip(max=_LARGEST_SURPRISE), edited
            )
        self.writes += 1
        known = errors[written.rows][~np.isnan(errors[written.rows])]
        return WriteResult(len(written.rows), written.rejects, len(known), float(np.square(known).sum()))

    def solve(self, spare: float | None = None) -> None:
        """Make every write visible. Deferred rows get `spare` entries, or the time there is."""
        while self.has_unsolved:
            self._solve_chunk(spare)

    def solve_some(self, *, behind: bool) -> None:
        """A moment's worth of `solve`. A worker that is `behind` first lets its batch fill."""
        if self.has_unsolved and (self._solving or not behind or self._is_full()):
            self._solve_chunk(0 if behind else None)

    def idle(self) -> bool:
        """Use a moment with no events. Returns whether there is more to do at once."""
        self._inspect()
        if self.has_unsolved:
            self.solve_some(behind=False)
            return True
        self._state.offer_blocked()
        worked = self._solve_deferred(_SPARE_AT_ONCE)
        self._remove_flag()
        return worked

    def flush(self, *, wait_for_retrain: bool = True) -> None:
        """Leave no row unsolved. An automatic retrain that is not waited for is abandoned at exit."""
        if self._state.is_lost:
            self.recover()
        self.solve(spare=math.inf)
        self._solve_deferred(math.inf, rest_giants=False)
        for _ in self._state.waits(for_others=False):
            self._inspect()
        self._remove_flag()
        if wait_for_retrain:
            self._auto_retrain.wait()

    def recover(self, *, lost_writes: bool = False) -> None:
        """Look now for work that a dead writer left. That costs no scan if there is none.

        `lost_writes` says that the store's positions have gone back.
        """
        self._state.is_lost |= lost_writes
        self._inspected_at = -math.inf
        self._inspect()

    def await_other_writers(self) -> None:
        """Wait until every writer with unsolved rows has either shown a heartbeat or been recovered."""
        self.solve()
        for _ in self._state.waits(for_others=True):
            self._inspect()

    def _finish_erasures(self, events: KeyedEvents, unfinished: bool) -> Edited:
        users, items, listings = self._store.erasure.finish() if unfinished else (NO_KEYS, NO_KEYS, NO_KEYS)
        # Another worker may have erased these first, and not have published that yet.
        deleted = events.item.key[events.op == Op.DELETE_ITEM]
        return Edited(users, np.append(items, deleted), np.append(listings, deleted))

    def _is_full(self) -> bool:
        """A row touched many times in a batch is solved once, so a larger store needs a larger batch."""
        assert self._filling is not None
        larger = self._filling.size + self._settings.records_per_write
        return (
            larger > self._settings.max_batch or larger > self._store.totals().ratings * _BATCH_SHARE_OF_STORE
        )

    def _solve_chunk(self, spare: float | None) -> None:
        with self._working():
            if not self._solving:
                assert self._filling is not None
                if spare is None:
                    spare = min((time.monotonic() - self._spared_at) * _SPARE_PER_SECOND, _SPARE_AT_ONCE)
                due = [self._due(side, touched, spare) for side, touched in self._filling.rows.items()]
                self._solving, self._filling = (self._filling, _chunks(due)), None
                self._spared_at = time.monotonic()
            batch, chunks = self._solving
            self._solver.solve(*chunks.popleft())
            if chunks:
                self._solver.publish()
                return
            self._solving = None
            self._state.publish(batch.listings, batch.spans, is_last=self._is_done())
            self.visible_writes += batch.writes
        with self._state.heartbeat:
            self._auto_retrain.note_events(batch.size, self._solver.generation)

    def _solve_deferred(self, entries: float, rest_giants: bool = True) -> bool:
        taken = [self._deferred[side].take(entries, rest_giants=rest_giants) for side in Side]
        if not any(len(due.keys) for due in taken):
            return False
        self._solving = _SolveBatch(), _chunks(taken)
        self.solve()
        return True

    def _due(self, side: Side, touched: _TouchedRows, spare: float) -> DueRows:
        deferred, keys = self._deferred[side], touched.index.keys
        due = deferred.touch(keys, touched.events, self._solver.sizes(side, keys))
        more = deferred.take(spare)
        return DueRows(side, np.append(due.keys, more.keys), np.append(due.sizes, more.sizes))

    def _errors(self, events: KeyedEvents) -> NDArray[np.float64]:
        """How far each rating is from the model that has not learnt it yet; NaN for other events."""
        errors = np.full(len(events.op), np.nan)
        if self._store.feedback == "ratings" and self._solver.items:
            rated = np.flatnonzero(events.op == Op.RATE)
            for start in range(0, len(rated), _PREDICTIONS_AT_ONCE):
                rows = rated[start : start + _PREDICTIONS_AT_ONCE]
                errors[rows] = events.value[rows] - self._solver.predict(
                    events.user.key[rows], events.item.key[rows]
                )
        return errors

    def _inspect(self) -> None:
        """About once a second, see whether the store needs a recovery or a retrain."""
        if time.monotonic() - self._inspected_at < _INSPECT_SECONDS and not self._state.is_lost:
            return
        self._store.attach(create=True)
        with self._state.heartbeat:
            if self._state.inspect():
                self._filling = self._solving = None
                for deferred in self._deferred.values():
                    deferred.clear()
                self.visible_writes = self.writes
            self._auto_retrain.check()
        self._inspected_at = time.monotonic()

    def _is_done(self) -> bool:
        return not (self.has_unsolved or any(self._deferred.values()))

    def _remove_flag(self) -> None:
        if self._is_done():
            self._state.remove_flag()

    @contextmanager
    def _working(self) -> Iterator[None]:
        """If the work breaks off, neither the caches nor the list of unsolved rows can be trusted."""
        try:
            with self._state.heartbeat:
                yield
        except BaseException:
            self._state.is_lost = True
            raise


def _chunks(sides: list[DueRows]) -> deque[list[DueRows]]:
    """The rows in the same order, in at least one part."""
    if sum(due.sizes.sum() for due in sides) <= _ENTRIES_PER_CHUNK:
        return deque([sides])
    return deque([due.take(places)] for due in sides for places in pieces(due.sizes, _ENTRIES_PER_CHUNK))
