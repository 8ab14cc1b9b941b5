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
from stream_lfm.store.generations import Generation
from stream_lfm.store.keyed_events import KeyedEvents
from stream_lfm.store.layout import Side
from stream_lfm.store.read_ahead import read_ahead
from stream_lfm.store.store import Store
from stream_lfm.update.recovery import dirty, recover
from stream_lfm.update.solver import FoldInSolver

log = logging.getLogger(__name__)

_EVENTS_PER_WRITE = 3_000_000  # bounds this process's memory; the writer bounds each script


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
        for events in read_ahead(KeyedEvents([batch]) for batch in _joined(batches)):
            written = store.event_writer.write(events, solver.writer, bulk=True)
            offered += len(events.op)
            applied += len(written.rows)
            rejects += written.rejects
        store.erasure.finish(after_loss=True)  # a restored merge may be half done
        if train and store.histories.any():
            for shard in store.layout.shards:
                store.histories.compact(Side.ITEM, shard)  # training compacts the users
            try:
                generation = retrain(store, settings, on_iteration)
            except RetrainRefusedError as error:
                log.warning("The events are loaded, but %s.", error)
        recover(solver)
    return Loaded(applied, offered - applied - len(rejects), rejects, generation)


def _joined(batches: Iterable[EventBatch]) -> Iterator[EventBatch]:
    """Runs of batches that follow one another, as one: Redis's work goes by rows touched, not by events."""
    run: list[EventBatch] = []
    for batch in batches:
        fits = sum(map(len, run)) + len(batch) <= _EVENTS_PER_WRITE
        if run and not (fits and _continues(run[-1].span, batch.span)):
            yield _join(run)
            run = []
        run.append(batch)
    if run:
        yield _join(run)


def _continues(earlier: Span | None, later: Span | None) -> bool:
    return bool(earlier and later and (earlier.source, earlier.end) == (later.source, later.start))


def _join(run: list[EventBatch]) -> EventBatch:
    first, last = run[0].span, run[-1].span
    if len(run) == 1 or not (first and last):
        return run[0]
    return replace(EventBatch.join(run), span=Span(first.source, first.start, last.end))
