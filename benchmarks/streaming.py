"""Kafka to Redis: one worker's rate on a backlog, and how it changes with the store."""

import threading
import tracemalloc
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np

from benchmarks import workload
from benchmarks.rig import BACKLOG, THOUSANDS, Rig
from benchmarks.stream_peers import implicit_rates, river_rate
from benchmarks.table import Row, markdown, megabytes, per_second
from benchmarks.workload import Workload
from stream_lfm import Recommender
from stream_lfm.store.layout import Side
from stream_lfm.store.servers import PendingWrites
from stream_lfm.store.store import Store
from stream_lfm.update.user_cache import UserCache


def shuffled(rig: Rig) -> Iterator[Row]:
    history, later = rig.w.events.split(len(rig.w.events.users) - rig.w.loaded)
    peer = implicit_rates(history, later)
    best = max(peer, key=peer.get)
    against = f"implicit `partial_fit`, batches of {best:,}: {per_second(peer[best])}"
    ours = rig.backlog.rate
    yield Row("Stream, shuffled", per_second(ours), against, ours / peer[best], 10)
    ours = rig.w.stream(rig.w.take(rig.sized(200_000)), 10_000).rate
    yield Row("Stream, shuffled, batches of 10,000", per_second(ours), against, ours / peer[best], 2)
    ours, against = rig.thousands.rate, f"implicit `partial_fit`: {per_second(peer[1_000])}"
    yield Row("Stream, shuffled, batches of 1,000", per_second(ours), against, ours / peer[1_000], 10)


def beside_lookups(rig: Rig) -> Iterator[Row]:
    """A backlog's rate when lookups make the worker keep its scripts short. It rates old pairs again."""
    alone, stop = rig.backlog.rate, threading.Event()

    def look_up() -> None:
        while not stop.wait(0.01):
            lfm.recommend("7")

    with Recommender(rig.w.settings) as lfm, ThreadPoolExecutor(1) as thread:
        looking = thread.submit(look_up)
        try:
            rate = rig.w.stream(rig.w.events.take(slice(rig.sized(BACKLOG)))).rate
        finally:
            stop.set()
        looking.result()
    yield flatness("Stream, shuffled, beside lookups", rate, alone, "with none", 2)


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
    store.settle()  # the kernels are timed next
    yield flatness(f"One item with {crowd:,} ratings, batches of 1,000", after.rate, before, "without it")


def flatness(work: str, rate: float, baseline: float, name: str, growth: float = 1.5) -> Row:
    """The cost per event may be `growth` times the baseline's."""
    return Row(work, per_second(rate), f"{name}: {per_second(baseline)}", rate / baseline, 1 / growth)


def worker_memory(rig: Rig) -> Iterator[Row | str]:
    """The most that a cache holds between reads of all W's users, who need about three times its bound."""
    settings = replace(rig.w.settings, cache_mb=max(rig.sized(10), 1))
    with Store.open(settings, create=False) as store:
        live, users = store.generations.live(), store.histories.survey(Side.USER)[0]
        UserCache(store, live, PendingWrites(store.servers)).numbers(users[:1])  # loads the compiled code
        tracemalloc.start()
        cache, held = UserCache(store, live, PendingWrites(store.servers)), 0
        for some in np.array_split(np.tile(users, 2), 200):
            cache.numbers(some)
            held = max(held, tracemalloc.get_traced_memory()[0])
        tracemalloc.stop()
    bound = settings.cache_mb << 20
    yield Row("A worker's cache, when full", megabytes(held), f"`cache_mb`: {megabytes(bound)}", bound / held)
    peaks = {"One event": rig.w.idle_worker, "Batches of 1,000": rig.thousands, "Backlog": rig.backlog}
    yield markdown(
        ("Worker on W", "Peak memory"), [(name, megabytes(one.peak_bytes)) for name, one in peaks.items()]
    )
