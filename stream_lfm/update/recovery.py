"""Finds rows that were not solved from their current history, and solves them.

A catch-up compares versions, and serves retraining, rollback, loading, restoring and repair. A recovery
is a catch-up after which every process reloads its items. It is needed only when a writer has lost track
of its unsolved rows: it died, so its dirty flag expired; it met an error; or Redis lost writes.
"""

import logging
import math
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_lfm.events.batch import Span
from stream_lfm.store.dirty_flags import SeenFlags
from stream_lfm.store.layout import Keys, Side, distinct
from stream_lfm.store.leases import Heartbeat
from stream_lfm.store.store import Store
from stream_lfm.update.solver import DueRows, FoldInSolver

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.05
# Offsets that stay unsolved for this long are no living writer's: Redis has lost the fact that they were.
_BLOCKED_SECONDS = 60.0


class StaleRows(NamedTuple):
    keys: Keys
    sizes: NDArray[np.int64]
    ahead: NDArray[np.bool_]  # solved from events that Redis has since lost


def stale_rows(store: Store, generation: str | None, side: Side) -> StaleRows:
    # Stamps first: histories only move forward, so a stamp found to be ahead really is.
    stamps = [store.factors.stamps(name, side) for name in {None, generation}]
    held, held_versions, held_sizes = store.histories.survey(side)
    keys = distinct(np.concatenate([held, *(one.keys for one in stamps)]))

    def spread(some: Keys, values: NDArray[np.int64]) -> NDArray[np.int64]:
        whole = np.zeros(len(keys), np.int64)
        whole[np.searchsorted(keys, some)] = values
        return whole

    behind = spread(held, held_versions) - np.array([spread(one.keys, one.versions) for one in stamps])
    stale = behind.any(axis=0)
    return StaleRows(keys[stale], spread(held, held_sizes)[stale], (behind < 0).any(axis=0)[stale])


def catch_up(solver: FoldInSolver, *, after_loss: bool = False) -> None:
    store = solver.store
    edited = store.erasure.finish(after_loss=after_loss)
    solver.sync()
    solver.reload(edited)
    for side in Side:
        keys, sizes, ahead = stale_rows(store, solver.generation, side)
        solver.solve(DueRows(side, keys, sizes).take(~ahead))
        solver.solve(DueRows(side, keys, sizes).take(ahead), force=True)
    # An item that has left the store has no row to be stale, but other processes still hold one.
    solver.solve(DueRows(Side.ITEM, edited.listings, store.factors.counts(Side.ITEM, edited.listings)))
    solver.publish(edited.listings)


def finish_erasures(store: Store) -> None:
    """Complete any erasure that another writer has begun, along with its solves."""
    if any(map(store.erasure.is_pending, store.layout.shards)):
        with dirty(solver := FoldInSolver(store)):
            catch_up(solver)


@contextmanager
def dirty(solver: FoldInSolver) -> Iterator[None]:
    """Hold a dirty flag for the block. If the block fails, the flag expires and a worker recovers."""
    flags = solver.store.dirty_flags
    flags.set(solver.writer)
    with Heartbeat(lambda: flags.renew(solver.writer)):
        yield
    flags.remove(solver.writer)


def recover(solver: FoldInSolver) -> None:
    """Return once a recovery that began after this call has finished, whichever process ran it."""
    store = solver.store
    store.dirty_flags.set(solver.writer)
    solver.discard_caches()
    with store.leases.hold("recovery", wait=True, token=solver.writer):
        if solver.writer in (flags := store.dirty_flags.read()).renewed:
            _recover(solver, flags)


def recover_expired(solver: FoldInSolver) -> bool:
    """Recover if a writer has died, unless another process is recovering. Returns whether this one did."""
    store = solver.store
    if not store.dirty_flags.read().expired:
        return False
    with store.leases.hold("recovery", token=solver.writer) as token:
        if not (token and (flags := store.dirty_flags.read()).expired):
            return False
        log.info("A writer's heartbeat has stopped; solving the rows that it left.")
        _recover(solver, flags)
        return True


def repair_rows(store: Store, wrong: dict[Side, Keys]) -> None:
    """Solve rows that claim to be current but are not right, and then every stale one."""
    solver = FoldInSolver(store)
    with dirty(solver):
        # Without its factors a row is stale, and cannot spoil the solves of its neighbours.
        if live := store.generations.pointers().live:
            for side, keys in wrong.items():
                store.factors.discard(live, side, keys)
        solver.sync()
        for side, keys in wrong.items():
            solver.solve(DueRows(side, keys, store.factors.counts(side, keys).clip(0)), force=True)
        recover(solver)


def _recover(solver: FoldInSolver, flags: SeenFlags) -> None:
    store = solver.store
    visible = store.sources.visible()  # read first, it is beyond the positions only if a shard lost writes
    applied = [Span(source, 0, progress.lowest) for source, progress in store.sources.progress().items()]
    for source, _, position in applied:
        if visible.get(source, 0) > position:
            store.feed.lower_visible(source, position)
    solver.discard_caches()
    catch_up(solver, after_loss=True)
    # A dead writer may have saved rows and catalogue entries without publishing them.
    solver.publish(solved=applied, everything=True)
    store.dirty_flags.clear(flags)


def joined_spans(spans: Iterable[Span]) -> list[Span]:
    """The same positions as the fewest spans, in order."""
    joined: list[Span] = []
    for span in sorted(spans):
        if joined and joined[-1].source == span.source and joined[-1].end >= span.start:
            joined[-1] = joined[-1]._replace(end=max(joined[-1].end, span.end))
        else:
            joined.append(span)
    return joined


class WriterState:
    """What a stream's writer owes the others: a dirty flag with a heartbeat, and its solved offsets.

    An offset becomes visible only when all before it are. After a rebalance the partition's last owner
    may still be solving those, so this writer's ranges are `blocked` and are offered again.
    """

    def __init__(self, solver: FoldInSolver) -> None:
        self.is_dirty = False  # whether shards may hold this writer's flag
        self.is_lost = False  # whether it has lost track of its unsolved rows
        self.blocked: list[Span] = []
        self.heartbeat = Heartbeat(self._renew_flag)
        self._solver = solver
        self._store = solver.store
        self._blocked_since = math.inf
        self._server_runs: list[str] | None = None

    def publish(self, listings: Keys, solved: list[Span], *, is_last: bool) -> None:
        """`is_last` says that no row is unsolved. Then the flag goes too, unless a span may be blocked."""
        spans = joined_spans([*self.blocked, *solved])
        then = self._store.dirty_flags.remove_calls(self._solver.writer) if is_last and not spans else []
        self._note_blocked(self._solver.publish(listings, spans, then=then))
        self.is_dirty &= not then

    def offer_blocked(self) -> None:
        if self.blocked:
            self._note_blocked(self._store.feed.make_visible(self.blocked))

    def remove_flag(self) -> None:
        """To be called when every row is solved."""
        if self.is_dirty and not (self.is_lost or self.blocked):
            self._store.dirty_flags.remove(self._solver.writer)
            self.is_dirty = False

    def inspect(self) -> bool:
        """Recover if anything calls for it. Returns whether every row written so far is now solved."""
        self._renew_flag()
        runs = self._store.server_facts("server", "run_id")  # changes with a restart or a failover
        self.is_lost |= self._server_runs not in (None, runs)
        self.is_lost |= time.monotonic() - self._blocked_since > _BLOCKED_SECONDS
        self._server_runs = runs
        if self.is_lost:
            recover(self._solver)
            recovered = True
        elif recovered := bool(self._store.dirty_flags.read().expired):
            self.is_lost = True  # and stays so if the recovery breaks off
            recovered = recover_expired(self._solver)
        self.is_lost = False
        if recovered:
            self._note_blocked([])
        return recovered

    def waits(self, for_others: bool) -> Iterator[None]:
        """Pause and yield until nothing is blocked.

        `for_others` also waits until each other writer has shown that it lives, or has been recovered.
        """
        flags = self._store.dirty_flags
        unproven = set(flags.read().renewed.items()) if for_others else set()
        while self.blocked or any(writer != self._solver.writer for writer, _ in unproven):
            yield
            time.sleep(_POLL_SECONDS)
            self.offer_blocked()
            unproven &= set(flags.read().renewed.items())

    def _renew_flag(self) -> None:
        if self.is_dirty and not self.is_lost:  # a recovery clears only flags that have not changed
            self._store.dirty_flags.renew(self._solver.writer)

    def _note_blocked(self, blocked: list[Span]) -> None:
        if blocked and self._store.dirty_flags.read().renewed.keys() <= {self._solver.writer}:
            # Nobody else has unsolved rows, so the offsets in between were skipped rather than written.
            blocked = self._store.feed.make_visible([span._replace(start=0) for span in blocked])
        self.blocked = blocked
        self._blocked_since = min(self._blocked_since, time.monotonic()) if blocked else math.inf
