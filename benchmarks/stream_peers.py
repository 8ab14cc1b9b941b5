"""The rates at which implicit and River learn events, in memory."""

import time

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.comparison import timed
from benchmarks.workload import Workload


def implicit_rates(
    history: Workload, events: Workload, batch_sizes=(1_000, 3_000, 10_000)
) -> dict[int, float]:
    """Events a second of `partial_fit` of a batch's users and items, in the median batch of each size.

    Only those two calls are timed: keeping the histories and picking their rows is free.
    """
    from implicit.cpu.als import AlternatingLeastSquares

    by_user = history.matrix()
    by_item = by_user.T.tocsr()
    rates = {}
    with threadpool_limits(1, "blas"):
        model = AlternatingLeastSquares(32, regularization=100, iterations=1, random_state=0)
        model.fit(by_user, show_progress=False)
        for size in batch_sizes:
            seconds = []
            for start in range(0, max(3 * size, 10_000), size):
                batch = events.take(slice(start, start + size))
                users, items = np.unique(batch.users), np.unique(batch.items)
                seconds.append(
                    timed(model.partial_fit_users, users, by_user[users])[0]
                    + timed(model.partial_fit_items, items, by_item[items])[0]
                )
            rates[size] = size / np.median(seconds)
    return rates


def river_rate(events: Workload) -> float:
    """Events a second of BiasedMF's `learn_one`, with its default 10 factors, once it knows every id."""
    from river import reco

    model = reco.BiasedMF(seed=0)
    triples = list(zip(*(column[:200_000].tolist() for column in events[:3]), strict=True))
    for _ in range(2):
        start = time.perf_counter()
        for user, item, rating in triples:
            model.learn_one(user, item, rating)
    return len(triples) / (time.perf_counter() - start)
