"""The rows of the table that need no servers: ALS iterations and the top 10."""

from collections.abc import Iterator
from itertools import groupby

from benchmarks import als, topn, workload
from benchmarks.rig import Rig
from benchmarks.table import Row, duration, markdown


def iterations(rig: Rig) -> Iterator[Row | str]:
    factor_counts = (16, 32, 50, 128, 200) if rig.scale == 1 else (32,)
    everyone = []
    for work, group in groupby(als.run(factor_counts, rig.scale), lambda one: one.work):
        everyone += (peers := list(group))
        best = min(peers, key=lambda one: one.peer_seconds)
        against = f"{best.peer}: {duration(best.peer_seconds)}"
        yield Row(work, duration(best.our_seconds), against, best.ratio, 3, best.sound)
    cells = [(one.work, one.peer, duration(one.peer_seconds), one.note) for one in everyone]
    yield markdown(("Work", "Peer", "Its time", "Held-out accuracy, ours against its"), cells)

    events, peak = workload.shuffled(rig.scale), als.peak_rate()
    rates = {factors: als.exact_solve_rate(events, factors) for factors in factor_counts}
    cells = [(str(factors), f"{rate:.0f}", f"{rate / peak:.0%}") for factors, rate in rates.items()]
    yield markdown(("Factors", "Exact solve, GFLOP/s", f"Share of the peak, {peak:.0f} GFLOP/s"), cells)


def top_ten(rig: Rig) -> Iterator[Row]:
    for one in topn.run(rig.sized(1_000_000)):
        against = f"implicit `recommend`: {duration(one.peer_seconds)}"
        yield Row(one.work, duration(one.our_seconds), against, one.ratio, 3)
