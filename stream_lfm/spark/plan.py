"""Numbers the users and items once, and cuts each side into blocks.

A task that Spark runs again reads newer ratings. It still fills the same rows, whose stamps were taken
before any rating was read, so whatever has changed is solved again by the catch-up.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_lfm.model.rows import offsets
from stream_lfm.retrain.engine import Job
from stream_lfm.retrain.local import survey_items
from stream_lfm.store.layout import Keys, Side, shard_numbers

_ENTRIES_PER_BLOCK = 5_000_000  # 80 MB
_ROW_COST = 20  # solving a row takes about as long as reading this many entries


class SidePlan(NamedTuple):
    keys: Keys  # by row number
    versions: NDArray[np.int64]
    bounds: list[int]  # block b holds the rows bounds[b]:bounds[b + 1]


class Plan(NamedTuple):
    users: SidePlan
    items: SidePlan


def make_plan(job: Job, blocks: int | None, cores: int) -> Plan:
    """Rows are numbered as in the local engine, so both draw the same samples and starting rows."""
    store = job.store
    # Users first: then every rating that a user's stamp covers is of an item that has a number.
    users, user_versions, user_sizes = store.histories.survey(Side.USER)
    items, item_versions, item_sizes = survey_items(job)
    order = np.argsort(shard_numbers(users, len(store.layout.shards)), kind="stable")

    blocks = blocks or cores * (int(user_sizes.sum()) // (cores * _ENTRIES_PER_BLOCK + 1) + 1)
    return Plan(
        SidePlan(users[order], user_versions[order], _even_bounds(user_sizes[order], blocks)),
        SidePlan(items.keys, item_versions, _even_bounds(item_sizes, blocks)),
    )


def _even_bounds(sizes: NDArray[np.int64], blocks: int) -> list[int]:
    work = offsets(sizes + _ROW_COST)
    return [*np.searchsorted(work, np.arange(blocks) * (work[-1] / blocks)).tolist(), len(sizes)]
