"""Trains on Spark. Promotion, catch-up and rollback are those of any engine."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pyspark import RDD, Broadcast, SparkContext
from pyspark.sql import SparkSession

from stream_lfm.model.train import train_corpus
from stream_lfm.retrain.engine import Built, Job, TrainedUsers
from stream_lfm.settings.spark import SparkSettings
from stream_lfm.spark.cluster import SparkJobs, per_block
from stream_lfm.spark.corpus import SparkCorpus
from stream_lfm.spark.plan import SidePlan, make_plan
from stream_lfm.spark.session import explained
from stream_lfm.spark.tables import RowPlacement, Table, table_of
from stream_lfm.spark.target import Target
from stream_lfm.store.factors import FactorRows
from stream_lfm.store.item_cache import catalog_terms, save_associations
from stream_lfm.store.key_index import KeyIndex
from stream_lfm.store.layout import Side

# Each task allocates the same large arrays; glibc would hand them back, to be faulted in anew.
_KEEP_MEMORY = dict.fromkeys(("MALLOC_MMAP_THRESHOLD_", "MALLOC_TRIM_THRESHOLD_"), str(512 * 2**20))


class SparkEngine:
    """A `retrain.engine.Engine`. Executors need this package, and must reach Redis at `redis_url`."""

    def __init__(self, session: SparkSession, settings: SparkSettings | None = None) -> None:
        self._context = session.sparkContext
        self._settings = settings or SparkSettings()

    def __call__(self, job: Job) -> Built:
        context, settings, target = self._context, self._settings, Target.of(job)
        with explained(), _worker_environment(context) as threads:
            plan = make_plan(job, settings.spark_blocks, max(context.defaultParallelism // threads, 1))
            with closing(SparkJobs(context, len(plan.users.bounds) - 1)) as cluster:
                corpus = SparkCorpus(cluster, target, plan, settings.spark_broadcast_mb * 2**20)
                previous = job.live.table if job.live else None
                index = KeyIndex()
                index.add(plan.items.keys)
                terms = catalog_terms(job.store, index)
                table, trained, history = train_corpus(
                    corpus, job.store.feedback, job.settings, previous, job.on_iteration, terms=terms
                )
                params = table.params
                counts = table.counts[: len(plan.items.keys)]
                save_associations(job.store, job.generation, plan.items.keys, counts, table.associations)
                users, items = trained.users.layout, trained.items.layout
                item_rows = table_of(cluster, items, table.rows)
                user_stamps = _stamps(plan.users, corpus.counts, corpus.last_times)
                item_stamps = _stamps(plan.items, corpus.item_counts, np.zeros_like(corpus.item_counts))
                _save(cluster, target, Side.USER, users, trained.users.table, user_stamps)
                _save(cluster, target, Side.ITEM, items, item_rows, item_stamps)
        return Built(params, history, TrainedUsers(plan.users.keys, plan.users.versions, corpus.last_times))


def _stamps(plan: SidePlan, counts: NDArray[np.int64], latest: NDArray[np.int64]) -> NDArray[np.int64]:
    return np.stack([plan.keys, plan.versions, counts, latest])


def _save(
    cluster: SparkJobs,
    target: Target,
    side: Side,
    layout: RowPlacement,
    table: Table,
    stamps: NDArray[np.int64],
) -> None:
    bounds, shared = layout.bounds, table if isinstance(table, Broadcast) else None

    def save(block: int, values: list[NDArray[Any]]) -> None:
        (keys, versions, counts, latest), *joined = values
        rows = shared.value[bounds[block] : bounds[block + 1]] if shared else joined[0]
        with target.store() as store:
            store.factors.save(target.generation, side, FactorRows(keys, versions, counts, rows), latest)

    dealt = cluster.deal(stamps[:, first:stop] for first, stop in pairwise(bounds))
    per_block(save, dealt, *([table] if isinstance(table, RDD) else [])).count()


@contextmanager
def _worker_environment(context: SparkContext) -> Iterator[int]:
    """Keep each task's solves to the cores that Spark has given it, and yield how many those are."""
    threads, before = int(context.getConf().get("spark.task.cpus") or 1), context.environment
    context.environment = {"NUMBA_NUM_THREADS": str(threads), **_KEEP_MEMORY, **before}
    try:
        yield threads
    finally:
        context.environment = before
