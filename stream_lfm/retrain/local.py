"""Trains in this process."""

from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_lfm.errors import StreamLfmError
from stream_lfm.model.als import Alternation
from stream_lfm.model.rows import Rows, offsets, other_counts
from stream_lfm.model.train import train
from stream_lfm.retrain.engine import Built, Job, TrainedUsers
from stream_lfm.store.factors import FactorRows
from stream_lfm.store.histories import History
from stream_lfm.store.item_cache import catalog_terms, save_associations
from stream_lfm.store.key_index import KeyIndex
from stream_lfm.store.layout import Keys, Shard, Side
from stream_lfm.store.read_ahead import read_ahead
from stream_lfm.store.store import Store
from stream_lfm.update.recovery import finish_erasures


def survey_items(job: Job) -> tuple[KeyIndex, NDArray[np.int64], NDArray[np.int64]]:
    """The items, numbered as in the live item cache, with each one's version and size.

    Call it before reading the ratings, so that an item rated meanwhile counts as stale.
    """
    store = job.store
    surveyed, surveyed_versions, surveyed_sizes = store.histories.survey(Side.ITEM)
    # An erasure changes the items first, so these versions may cover one that the users do not show yet.
    finish_erasures(store)
    items = KeyIndex()
    if job.live:
        items.add(job.live.index.keys)
    numbers = items.add(surveyed)
    versions, sizes = np.ones(len(items), np.int64), np.zeros(len(items), np.int64)
    versions[numbers], sizes[numbers] = surveyed_versions, surveyed_sizes
    return items, versions, sizes


def read_users(store: Store, shard: Shard, keys: Keys | None = None) -> Iterator[History]:
    """A shard's users, in pieces. Reading all of them anyway, this also compacts and expires."""
    for segments in read_ahead(store.histories.scan(Side.USER, shard, compact=True, keys=keys)):
        store.erasure.tidy(shard, segments)
        yield History(segments.keys, segments.versions, store.histories.entries(segments))


def train_locally(job: Job) -> Built:
    store = job.store
    items, item_versions, _ = survey_items(job)
    users, ratings = _read_ratings(store, items)

    def save_users(solved: Alternation) -> None:
        rows = FactorRows(users.keys, users.versions, np.diff(ratings.indptr), solved.user_rows)
        saving.append(thread.submit(store.factors.save, job.generation, Side.USER, rows, users.latest))

    previous, terms = job.live.table if job.live else None, catalog_terms(store, items)
    saving: list[Future[None]] = []
    with ThreadPoolExecutor(1, thread_name_prefix="save") as thread:  # learning the blend leaves a core free
        trained = train(
            ratings, len(items), store.feedback, job.settings, previous, job.on_iteration, save_users, terms
        )
    saving[0].result()

    item_versions = np.pad(item_versions, (0, len(items) - len(item_versions)), constant_values=1)
    item_counts = other_counts(ratings, len(items))
    store.factors.save(
        job.generation, Side.ITEM, FactorRows(items.keys, item_versions, item_counts, trained.item_rows)
    )
    save_associations(store, job.generation, items.keys, item_counts, trained.associations)
    return Built(trained.params, trained.history, users)


def _read_ratings(store: Store, items: KeyIndex) -> tuple[TrainedUsers, Rows]:
    users: list[TrainedUsers] = []
    counts, size = [], 0
    # Room costs nothing until it is used, and joining pieces would hold every rating twice.
    room = store.totals().ratings * 9 // 8
    columns: list[NDArray[Any]] = [np.empty(room, dtype) for dtype in (np.int32, np.float32, np.int64)]
    for shard in store.layout.shards:
        for keys, versions, entries in read_users(store, shard):
            users.append(TrainedUsers(keys, versions, entries.latest))
            counts.append(entries.counts)
            start, size = size, size + len(entries.other)
            for at, piece in enumerate((items.add(entries.other), entries.value, entries.time)):
                if size > len(columns[at]):
                    columns[at], filled = np.empty(2 * size, columns[at].dtype), columns[at][:start]
                    columns[at][:start] = filled
                columns[at][start:size] = piece
    if not users:
        raise StreamLfmError("the last ratings were removed while the retrain was starting")
    ratings = Rows(offsets(np.concatenate(counts)), *(column[:size] for column in columns))
    return TrainedUsers(*map(np.concatenate, zip(*users, strict=True))), ratings
