import os
import signal
import subprocess
from dataclasses import replace

import numpy as np
import pytest

from stream_lfm.errors import UnavailableError
from stream_lfm.model.fold_in import predict_pairs
from stream_lfm.retrain.local import train_locally
from stream_lfm.retrain.run import retrain, rollback
from stream_lfm.settings.spark import SparkSettings
from stream_lfm.spark.engine import SparkEngine
from stream_lfm.store.layout import Side
from tests.support.direct import Direct, delete, forget, random_events, rate
from tests.support.plain_merge import plain_merge
from tests.support.waiting import wait_until

# Enough for the ridges and the blend to be tuned, and for 1 MB to hold the item rows but not the users'.
EVENTS = random_events(0, 30_000, users=4_000, items=300, deletes=0.02)


def filled(settings, events=EVENTS, **changes):
    direct = Direct(settings, auto_retrain=False, **changes)
    direct.ingest(*events)
    return direct


def executors(spark):
    """The process id of each executor that takes a task."""

    def executor(_):  # a worker is forked by a daemon, which the executor started
        return int(subprocess.check_output(["ps", "-o", "ppid=", "-p", str(os.getppid())]))

    return set(spark.sparkContext.parallelize(range(4), 4).map(executor).collect())


def killing(spark, before=lambda: None):
    """An `on_iteration` that kills one of two executors, and so its cached blocks, in mid-training."""
    wait_until(lambda: len(executors(spark)) == 2, seconds=120)
    victims = [min(executors(spark))]

    def on_iteration(step):
        if step["iteration"] == 2 and victims:
            before()
            os.kill(victims.pop(), signal.SIGKILL)

    return on_iteration, victims


def stored_rows(store, generation, width):
    keys = [store.histories.survey(side)[0] for side in Side]
    return [store.factors.read(generation, side, some, width) for side, some in zip(Side, keys, strict=True)]


def assert_like_local(direct, engine, on_iteration=None):
    store, local = direct.store, []

    def both(job):
        store.generations.mark("local", "writing")
        built = train_locally(job._replace(generation="local", on_iteration=None))
        local.extend([built, *stored_rows(store, "local", built.params.width)])
        return engine(job)

    made = retrain(store, direct.settings, on_iteration, engine=both)
    built, *expected = local
    params, found = built.params, stored_rows(store, made.id, built.params.width)
    for name in (
        "values",
        "ranking_strength",
        "rating_strength",
        "timeline",
        "trending_weight",
        "user_count",
    ):
        assert getattr(made.params, name) == getattr(params, name)
    fits = ([(step["loss"], step["rmse"]) for step in one.history] for one in (made, built))
    np.testing.assert_allclose(*fits, rtol=1e-3)

    def predictions(users, items):
        scores = users.vectors[:, params.ranking] @ items.vectors[:, params.ranking].T
        return scores, [predict_pairs(params, users.vectors, item[None]) for item in items.vectors]

    for ours, theirs in zip(predictions(*found), predictions(*expected), strict=True):
        assert np.std(theirs) > 0.01
        np.testing.assert_allclose(ours, theirs, atol=1e-3)
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_array_equal(ours[:3], theirs[:3])
        np.testing.assert_allclose(ours.vectors[:, -16:], theirs.vectors[:, -16:], rtol=1e-4)


def test_broadcasting_gives_the_local_engines_predictions(spark, settings):
    direct = filled(settings, iterations=4)
    first = direct.store.generations.live()
    assert_like_local(direct, SparkEngine(spark))
    direct.assert_sound(plain_merge(EVENTS))
    assert rollback(direct.store).id == first.id
    assert not spark.sparkContext._jsc.getPersistentRDDs()


def test_joining_gives_them_too_though_an_executor_is_killed(spark, settings):
    direct = filled(settings, iterations=3, feedback="implicit", half_life=20_000.0)
    on_iteration, alive = killing(spark)
    assert_like_local(direct, SparkEngine(spark, SparkSettings(spark_broadcast_mb=0)), on_iteration)
    assert not alive


def test_blocks_read_again_after_the_ratings_changed_leave_a_sound_store(spark, settings):
    direct = filled(settings, iterations=3)
    meanwhile = [
        *random_events(1, 2_000, users=4_200, items=330, deletes=0.3, start=20_000),
        *(forget(f"u{user}", 30_000) for user in range(20)),
    ]
    on_iteration, alive = killing(spark, before=lambda: direct.ingest(*meanwhile))
    engine = SparkEngine(spark, SparkSettings(spark_broadcast_mb=1))
    made = retrain(direct.store, direct.settings, on_iteration, engine=engine)
    assert not alive
    assert direct.store.generations.pointers().live == made.id
    assert made.history[-1]["rmse"] < 1  # the ratings spread by 1.6
    direct.assert_sound(plain_merge(EVENTS + meanwhile))


def test_more_blocks_than_rows(spark, settings):
    events = [rate("ann", "up", 5), rate("ann", "heat", 1), rate("bob", "up", 2), delete("bob", "up", 1)]
    direct = filled(settings, events, iterations=1)
    retrain(direct.store, direct.settings, engine=SparkEngine(spark, SparkSettings(spark_blocks=3)))
    direct.assert_sound(plain_merge(events))


def test_an_executor_that_finds_another_store_stops_the_retrain(spark, settings):
    direct = filled(settings, EVENTS[:50])
    live = direct.store.generations.pointers().live
    direct.store.settings = replace(direct.settings, namespace=settings.namespace + "-elsewhere")
    with pytest.raises(UnavailableError, match=r"^on a Spark executor: Redis does not have the generation"):
        retrain(direct.store, direct.settings, engine=SparkEngine(spark))
    assert direct.store.generations.pointers().live == live
