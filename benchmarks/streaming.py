"""Kafka to Redis: one worker's rate on a backlog, and how it changes with the store."""

from collections.abc import Iterator

import numpy as np

from benchmarks import workload
from benchmarks.rig import THOUSANDS, Rig
from benchmarks.stream_peers import implicit_rates, river_rate
from benchmarks.table import Row, megabytes, per_second
from benchmarks.workload import Workload

_FLAT = 1 / 1.5  # the cost per event may grow by half


def shuffled(rig: Rig) -> Iterator[Row]:
    history, later = rig.w.events.split(len(rig.w.events.users) - rig.w.loaded)
    peer = implicit_rates(history, later)
    best = max(peer, key=peer.get)
    ours = rig.backlog.rate
    against = f"implicit `partial_fit`, batches of {best:,}: {per_second(peer[best])}"
    yield Row("Stream, shuffled", per_second(ours), against, ours / peer[best], 5)
    ours, against = rig.thousands.rate, f"implicit `partial_fit`: {per_second(peer[1_000])}"
    yield Row("Stream, shuffled, batches of 1,000", per_second(ours), against, ours / peer[1_000], 10)


def bursty(rig: Rig) -> Iterator[Row]:
    store = rig.deploy("bursty", workload.bursty(rig.scale), rig.sized(1_200_000))
    events = store.take(rig.sized(1_000_000))
    ours, peer = store.stream(events).rate, river_rate(events)
    yield Row("Stream, in bursts", per_second(ours), f"River `learn_one`: {per_second(peer)}", ours / peer)


def growth(rig: Rig) -> Iterator[Row]:
    small = rig.small.stream(rig.small.take(rig.sized(THOUSANDS)), 1_000).rate
    yield flatness("Store 10 times larger, batches of 1,000", rig.thousands.rate, small, "W / 10")


def giant(rig: Rig) -> Iterator[Row]:
    """Gives the least rated item a million new users, and then one event in ten. It spoils W's store."""
    before, store, crowd = rig.thousands.rate, rig.w, rig.sized(1_000_000)
    item = np.bincount(store.events.items).argmin()
    users = store.events.shape[0] + np.arange(crowd)
    ratings = Workload(users, np.full(crowd, item), store.events.ratings[:crowd], store.events.shape)
    store.run("load", store.write(ratings, "giant.csv"), "--no-retrain")
    events = store.take(rig.sized(THOUSANDS))
    events = events._replace(items=np.where(np.arange(len(events.items)) % 10, events.items, item))
    after = store.stream(events, 1_000)
    yield flatness(f"One item with {crowd:,} ratings, batches of 1,000", after.rate, before, "without it")


def flatness(work: str, rate: float, baseline: float, name: str) -> Row:
    return Row(work, per_second(rate), f"{name}: {per_second(baseline)}", rate / baseline, _FLAT)


def worker_memory(rig: Rig) -> Iterator[Row]:
    """All that a worker grows by bounds its cache from above."""
    grown, bound = rig.thousands.peak_bytes - rig.w.idle_worker.peak_bytes, rig.w.settings.cache_mb << 20
    ours = f"{megabytes(grown)} above an idle worker's {megabytes(rig.w.idle_worker.peak_bytes)}"
    yield Row(
        "Worker memory, batches of 1,000", ours, f"`cache_mb`: {megabytes(bound)}", bound / max(grown, 1)
    )
