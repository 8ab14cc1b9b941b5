"""Bulk loading: write everything first, and solve each row once at the end."""

import logging
from collections.abc import Iterable
from typing import NamedTuple

from stream_lfm.errors import RetrainRefusedError
from stream_lfm.events.batch import EventBatch, Reject
from stream_lfm.refresh.catch_up import recover
from stream_lfm.refresh.refresher import Refresher
from stream_lfm.retrain.engine import OnIteration
from stream_lfm.retrain.run import has_ratings, retrain
from stream_lfm.settings import Settings
from stream_lfm.store.ahead import ahead
from stream_lfm.store.generations import Generation
from stream_lfm.store.layout import Side
from stream_lfm.store.store import Store

log = logging.getLogger(__name__)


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
    refresher = Refresher(store)
    offered, applied, rejects, generation = 0, 0, [], None
    for events in ahead(store.ledger.prepare([batch]) for batch in batches):
        written = store.ledger.write(events, refresher.writer)
        offered += len(events.op)
        applied += len(written.rows)
        rejects += written.rejects
    store.erasure.erase_forgotten()
    if train and has_ratings(store):
        for shard in store.layout.shards:
            store.histories.compact(Side.ITEM, shard)  # training compacts the users
        try:
            generation = retrain(store, settings, on_iteration)
        except RetrainRefusedError as error:
            log.warning("The ratings are loaded, but %s.", error)
    recover(refresher)
    return Loaded(applied, offered - applied - len(rejects), rejects, generation)
