"""The Spark engine beside MLlib's ALS, on workload W and on the same master.

    STREAM_LFM_REDIS_URL=... python -m benchmarks.spark [--scale S] [--iterations N] [--master URL]

Ours is a whole retrain from a cold start: reading Redis, tuning, both heads, saving and the switch.
MLlib's is `fit` alone, one head, on a data frame that is already cached.
"""

import argparse
import secrets
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import parquet

from benchmarks.comparison import Comparison, timed
from benchmarks.workload import Workload, shuffled
from stream_lfm.events.batch import EventBatch, Op
from stream_lfm.model.fold_in import predict_pairs
from stream_lfm.retrain.run import retrain
from stream_lfm.settings import Settings
from stream_lfm.settings.loading import load_settings
from stream_lfm.store.keyed_events import KeyedEvents
from stream_lfm.store.layout import Side, keys_of
from stream_lfm.store.store import Store

FACTORS = 32
MLLIB_RIDGE = 0.05  # the best on W of six values from 0.02 to its default, 0.1
_WARM_UP_RATINGS = 20_000
_EVENTS_PER_BATCH = 500_000


def fill(store: Store, training: Workload) -> None:
    """Write the ratings and nothing else, so that the retrain has no generation to start from."""
    users, items = ([str(number) for number in range(count)] for count in training.shape)
    times = training.times_us()
    for start in range(0, len(times), _EVENTS_PER_BATCH):
        events = slice(start, start + _EVENTS_PER_BATCH)
        some = training.take(events)
        ops, positions = np.full(len(some.users), Op.RATE, np.int8), np.arange(len(some.users))
        columns = some.users, some.items, some.ratings.astype(np.float64), times[events], positions
        store.event_writer.write(KeyedEvents([EventBatch(users, items, ops, *columns)]), "benchmark")
    store.dirty_flags.clear(store.dirty_flags.read())
    for shard in store.layout.shards:
        store.histories.compact(Side.USER, shard)  # as any earlier retrain leaves them


def empty(store: Store) -> None:
    for shard in store.layout.shards:
        keys = store.servers.one((shard.slot, ("KEYS", shard.key("*"))))
        store.servers.run([(shard.slot, ("UNLINK", *keys))] if keys else [])


def ours(session, settings: Settings, training: Workload, held_out: Workload) -> tuple[float, np.ndarray]:
    from stream_lfm.spark.engine import SparkEngine

    with Store.open(settings) as store:
        try:
            fill(store, training)
            seconds, made = timed(lambda: retrain(store, settings, engine=SparkEngine(session, settings)))
            users, items = (
                store.factors.read(
                    made.id, side, keys_of([b"%d" % n for n in range(count)]), made.params.width
                )
                for side, count in zip(Side, training.shape, strict=True)
            )
        finally:
            empty(store)
    return seconds, predict_pairs(made.params, users.vectors[held_out.users], items.vectors[held_out.items])


def mllib(session, iterations: int, training: Workload, held_out: Workload) -> tuple[float, np.ndarray]:
    from pyspark.ml.recommendation import ALS

    mean, cores = training.ratings.mean(), session.sparkContext.defaultParallelism
    with tempfile.TemporaryDirectory() as folder:
        columns = {"user": training.users, "item": training.items, "rating": training.ratings - mean}
        parquet.write_table(pa.table(columns), path := Path(folder, "ratings.parquet"))
        frame = session.read.parquet(str(path)).cache()
        frame.count()
        # Centred ratings and one block a core, which suit it better than its defaults.
        als = ALS(rank=FACTORS, maxIter=iterations, regParam=MLLIB_RIDGE, seed=0).setNumBlocks(cores)
        seconds, model = timed(als.fit, frame)
        users, items = map(_dense, (model.userFactors, model.itemFactors), training.shape)
    predicted = mean + np.vecdot(users[held_out.users], items[held_out.items])
    return seconds, predicted.clip(training.ratings.min(), training.ratings.max())


def _dense(factors, count: int) -> np.ndarray:
    found, rows = factors.toArrow(), np.zeros((count, FACTORS), np.float32)
    rows[found["id"].to_numpy()] = (
        found["features"].combine_chunks().flatten().to_numpy().reshape(-1, FACTORS)
    )
    return rows


def run(
    settings: Settings, scale: float = 1.0, iterations: int = 10, master: str = "local-cluster[2,1,4096]"
) -> Iterator[Comparison]:
    from stream_lfm.spark.session import spark_session

    workload = shuffled(scale)
    training, held_out = workload.split(len(workload.users) // 50)
    settings = replace(
        settings,
        namespace=f"bench-spark-{secrets.token_hex(4)}",
        factors=FACTORS,
        iterations=iterations,
        spark_master=master,
        spark_conf={"spark.executor.memory": "4g", "spark.driver.memory": "4g", **settings.spark_conf},
    )
    with spark_session(settings) as session:
        # Neither side pays for starting executors, importing or compiling.
        few = training.take(slice(_WARM_UP_RATINGS))
        ours(session, replace(settings, iterations=2), few, held_out)
        mllib(session, 2, few, held_out)
        our_seconds, our_ratings = ours(session, settings, training, held_out)
        their_seconds, their_ratings = mllib(session, iterations, training, held_out)
    our_error, their_error = (
        np.sqrt(np.mean(np.square(ratings - held_out.ratings))) for ratings in (our_ratings, their_ratings)
    )
    work = f"Spark retrain, {len(training.users):,} ratings, {iterations} iterations, {master}"
    note = f"Held-out RMSE {our_error:.4f}, MLlib {their_error:.4f}."
    yield Comparison(work, our_seconds, "MLlib ALS", their_seconds, note)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, argument_default=argparse.SUPPRESS)
    parser.add_argument("--scale", type=float)
    parser.add_argument("--iterations", type=int)
    parser.add_argument("--master")
    print(*run(load_settings(), **vars(parser.parse_args())))
