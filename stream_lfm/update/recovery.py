"""Finds rows that were not solved from their current history, and solves them.

This one comparison of versions serves retraining, rollback, loading, restoring and crash recovery.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_lfm.store.layout import Keys, Side, distinct
from stream_lfm.store.store import Store
from stream_lfm.update.solver import Due, FoldInSolver

# A writer silent for this long with rows unsolved has died. A wrong guess only costs a catch-up.
_ABANDONED_SECONDS = 30.0


class Stale(NamedTuple):
    keys: Keys
    sizes: NDArray[np.int64]
    ahead: NDArray[np.bool_]  # solved from events that Redis has since lost


def stale_rows(store: Store, generation: str | None, side: Side) -> Stale:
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
    return Stale(keys[stale], spread(held, held_sizes)[stale], (behind < 0).any(axis=0)[stale])


def catch_up(refresher: FoldInSolver) -> None:
    store = refresher.store
    store.erasure.erase_forgotten()
    refresher.sync()
    for side in Side:
        keys, sizes, ahead = stale_rows(store, refresher.generation, side)
        refresher.refresh(Due(side, keys, sizes).take(~ahead))
        refresher.refresh(Due(side, keys, sizes).take(ahead), force=True)
    refresher.publish()


def recover(refresher: FoldInSolver) -> None:
    """Finish whatever any writer has left unfinished."""
    store = refresher.store
    marks = store.dirty_flags.marks()
    applied = {source: progress.lowest for source, progress in store.sources.progress().items()}
    refresher.discard_caches()
    catch_up(refresher)
    # A dead writer may have saved rows and catalogue entries without announcing them.
    refresher.publish(visible=applied, everything=True)
    store.dirty_flags.clear(marks)


def has_abandoned_work(refresher: FoldInSolver) -> bool:
    ages = refresher.store.dirty_flags.marks().ages
    return any(age > _ABANDONED_SECONDS for writer, age in ages.items() if writer != refresher.writer)
