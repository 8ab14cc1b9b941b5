"""Decides whether a new generation may replace the live one."""

import math

import numpy as np

from stream_lfm.model.quality import clearly_worse
from stream_lfm.model.rows import keep_entries
from stream_lfm.model.table import ItemTable
from stream_lfm.retrain.engine import Built, TrainedUsers
from stream_lfm.store.item_cache import ItemFactorCache, as_rows
from stream_lfm.store.key_index import KeyIndex
from stream_lfm.store.layout import Keys, Side
from stream_lfm.store.store import Store

_MOST_USERS = 1_000
_LARGEST_HISTORY = 5_000  # a bot should not decide


def is_finite(built: Built, candidate: ItemFactorCache) -> bool:
    figures = [value for step in built.history for value in step.values() if isinstance(value, float)]
    return all(map(math.isfinite, figures)) and bool(np.isfinite(candidate.table.rows).all())


def objection(
    store: Store, trained: TrainedUsers, candidate: ItemFactorCache, live: ItemFactorCache
) -> str | None:
    """Compare two mirrors, both as of the start of training, on the ratings that came after it."""
    keys, versions, sizes = store.histories.survey(Side.USER)
    index = KeyIndex()
    index.add(trained.keys)
    places = index.find(keys)  # -1, for a new user, picks the value appended below
    changed = (versions != np.append(trained.versions, 0)[places]) & (sizes <= _LARGEST_HISTORY)
    chosen = np.flatnonzero(changed)[:_MOST_USERS]  # in key order, so a fair sample
    entries = store.histories.read(Side.USER, keys[chosen]).entries
    later = entries.time > entries.repeat(np.append(trained.latest, -1)[places[chosen]])

    rows = as_rows(entries, candidate.numbers(entries.other))
    return clearly_worse(
        candidate.table,
        _renumbered(live, candidate.index.keys),
        keep_entries(rows, ~later),
        keep_entries(rows, later),
    )


def _renumbered(mirror: ItemFactorCache, keys: Keys) -> ItemTable:
    numbers = mirror.numbers(keys)
    table = ItemTable(mirror.generation.params)
    table.reserve(np.arange(len(keys), dtype=np.int32), keys)
    live = np.flatnonzero(mirror.table.live[numbers]).astype(np.int32)
    table.put(live, mirror.table.rows[numbers[live]])
    return table
