"""Whole commands, from start to exit: load, retrain and start-up, and the memory they leave."""

from collections.abc import Iterator
from statistics import median

from threadpoolctl import threadpool_limits

from benchmarks import als, workload
from benchmarks.comparison import timed
from benchmarks.rig import BACKLOG, Rig
from benchmarks.streaming import flatness
from benchmarks.table import Row, duration, markdown, megabytes, per_second


def load(rig: Rig) -> Iterator[Row]:
    rate = rig.w.loaded / rig.w.load.seconds
    yield Row("`load` from CSV, before training", per_second(rate), "500,000/s", rate / 500_000)


def retrain(rig: Rig) -> Iterator[Row]:
    matrix = rig.w.events.take(slice(rig.w.taken)).matrix()
    matrix.data[:] = 1
    als.irspack_ranking(matrix[:100], 32, 1)  # imports it
    runs, peer = [], []
    for _ in range(3):  # in turns, so that both meet the same state of the machine
        runs.append(rig.w.run("retrain", "--force"))
        with threadpool_limits(1, "blas"):
            peer.append(sum(timed(als.irspack_ranking, matrix, 32, als.ITERATIONS)[0] for _ in range(2)))
    ours, peak = [ran.seconds for ran in runs], max(ran.peak_bytes for ran in runs)
    against = f"irspack, two models in memory: {_with_range(peer)}"
    yield Row(
        "Whole `retrain`, Redis to Redis", _with_range(ours), against, median(peer) / median(ours), 1 / 1.5
    )
    yield Row("Retrain memory", megabytes(peak), "limit 1,000 MB", 1e9 / peak)
    used = rig.w.redis_bytes_per_rating()
    yield Row("Redis per rating, two generations", f"{used:.1f} B", "limit 64 B", 64 / used)


def _with_range(seconds: list[float]) -> str:
    return f"{duration(median(seconds))} ({min(seconds):.3g} to {max(seconds):.3g})"


def start_up(rig: Rig) -> Iterator[Row]:
    for arguments, limit in ((["--help"], 0.3), (["recommend", "7"], 1.0)):
        seconds = sorted(rig.w.run(*arguments).seconds for _ in range(5))[2]
        yield Row(f"`stream-lfm {arguments[0]}`", duration(seconds), f"limit {limit:g} s", limit / seconds)

    # Loading with training, streaming and a lookup, each with an empty cache of compiled code and without.
    store, cache = rig.small, {"NUMBA_CACHE_DIR": str(rig.small.folder / "numba")}
    compiling, announced = 0.0, False
    for sign in (1, -1):
        runs = [store.run("load", store.write(store.take(100), "more.csv"), **cache)]
        store.publish(store.take(100))
        runs += [store.run("consume", "--drain", **cache), store.run("recommend", "7", **cache)]
        compiling += sign * sum(ran.seconds for ran in runs)
        announced |= "Compiling" in runs[0].messages
    ours = f"{duration(compiling)}, {'announced' if announced else 'silent'}"
    yield Row("First-run compilation", ours, "limit 30 s", 30 / compiling, sound=announced)


def tenfold(rig: Rig) -> Iterator[Row | str]:
    """W times ten, through load, retrain and stream."""
    store = rig.deploy("tenfold", workload.shuffled(10 * rig.scale), rig.sized(11 * BACKLOG + 10_000))
    steps = [
        (f"`load` of {store.loaded:,} ratings", duration(store.load.seconds), store.load.peak_bytes),
        ("`retrain`", duration(store.training.seconds), store.training.peak_bytes),
    ]
    rate, on_w = (one.loaded / one.load.seconds for one in (store, rig.w))
    yield flatness("W times ten, `load`", rate, on_w, "W", 1.3)
    for length, growth in ((10 * BACKLOG, 1.5), (BACKLOG, 2.5)):
        streamed, name = store.stream(store.take(rig.sized(length))), f"a backlog of {rig.sized(length):,}"
        steps.append((f"`consume`, {name}", per_second(streamed.rate), streamed.peak_bytes))
        yield flatness(f"W times ten, {name}", streamed.rate, rig.backlog.rate, "W", growth)
    cells = [(step, figure, megabytes(peak)) for step, figure, peak in steps]
    cells.append(("Redis, one generation", "", f"{store.redis_bytes_per_rating():.1f} B a rating"))
    yield markdown(("W times ten", "Time or rate", "Peak memory"), cells)
