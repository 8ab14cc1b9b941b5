"""Bulk loading: write everything first, and solve each row once at the end."""

import logging
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

from stream_lfm.errors import RetrainRefusedError
from stream_lfm.events.batch import EventBatch, Reject, Span
from stream_lfm.retrain.engine import OnIteration
from stream_lfm.retrain.run import retrain
from stream_lfm.settings import Settings
from stream_lfm.store.event_writer import KeyedEvents
from stream_lfm.store.generations import Generation
from stream_lfm.store.layout import Side
from stream_lfm.store.read_ahead import read_ahead
from stream_lfm.store.store import Store
from stream_lfm.update.recovery import dirty, recover
from stream_lfm.update.solver import FoldInSolver

log = logging.getLogger(__name__)

# One write's limits: on this process's memory, and on how long one shard's script holds Redis.
_EVENTS_PER_WRITE = 3_000_000
_EVENTS_PER_SCRIPT = 750_000
_ROWS_PER_SCRIPT = 400_000


class Loaded(NamedTuple):
    applied: int  # events new to the store
    skipped: int  # applied before, or of a forgotten user
    rejects: list[Reject]  # refused by the store itself
    generation: Generation | None  # the one it trained


def load_batches(
    store: Store,
    settings: Settings,
    batches: Iterable[EventBatch],
    *,
    train: bool = True,
    on_iteration: OnIteration | None = None,
) -> Loaded:
    solver = FoldInSolver(store)
    offered, applied, rejects, generation = 0, 0, [], None
    with dirty(solver):
        for events in read_ahead(
            KeyedEvents([batch]) for batch in _joined(batches, len(store.layout.shards))
        ):
            written = store.event_writer.write(events, solver.writer)
            offered += len(events.op)
            applied += len(written.rows)
            rejects += written.rejects
        store.erasure.erase_forgotten()
        if train and store.factors.has_ratings():
            for shard in store.layout.shards:
                store.histories.compact(Side.ITEM, shard)  # training compacts the users
            try:
                generation = retrain(store, settings, on_iteration)
            except RetrainRefusedError as error:
                log.warning("The ratings are loaded, but %s.", error)
        recover(solver)
    return Loaded(applied, offered - applied - len(rejects), rejects, generation)


def _joined(batches: Iterable[EventBatch], shards: int) -> Iterator[EventBatch]:
    """Runs of batches that follow one another, as one: Redis's work goes by rows touched, not by events."""
    most_events = min(_EVENTS_PER_WRITE, _EVENTS_PER_SCRIPT * shards)
    run: list[EventBatch] = []
    users: set[str] = set()
    items: set[str] = set()
    for batch in batches:
        rows = (len(users) + len(batch.user_ids)) // shards + len(items) + len(batch.item_ids)
        fits = sum(map(len, run)) + len(batch) <= most_events and rows <= _ROWS_PER_SCRIPT
        if run and not (fits and _continues(run[-1].span, batch.span)):
            yield _join(run)
            run, users, items = [], set(), set()
        run.append(batch)
        users.update(batch.user_ids)
        items.update(batch.item_ids)
    if run:
        yield _join(run)


def _continues(earlier: Span | None, later: Span | None) -> bool:
    return bool(earlier and later and (earlier.source, earlier.end) == (later.source, later.start))


def _join(run: list[EventBatch]) -> EventBatch:
    first, last = run[0].span, run[-1].span
    if len(run) == 1 or not (first and last):
        return run[0]
    return replace(EventBatch.join(run), span=Span(first.source, first.start, last.end))
