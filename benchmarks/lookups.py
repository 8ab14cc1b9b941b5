"""Times every lookup through `Recommender`, on workload W.

    STREAM_LFM_REDIS_URL=... python -m benchmarks.lookups [SCALE]

The namespace `bench-lookups-SCALE` is filled on the first run, and left for the next.
"""

import sys
import time
from collections.abc import Callable, Iterator

import numpy as np

from benchmarks.comparison import timed
from benchmarks.workload import GENRES, Workload, shuffled
from stream_lfm import Event, Recommender


def fill(lfm: Recommender, workload: Workload) -> None:
    import pandas

    lfm.ingest(
        Event(
            op="set_item",
            item=item,
            title=f"Film {item}",
            tags=[f"g{item % GENRES}"],
            available=item % 50 > 0,
        )
        for item in range(workload.shape[1])
    )
    columns = workload.users, workload.items, workload.ratings, workload.times_us() // 1_000_000
    lfm.load(pandas.DataFrame(dict(zip(("user", "item", "rating", "timestamp"), columns, strict=True))))


def lookups(lfm: Recommender) -> dict[str, Callable[[str], object]]:
    """Each takes a user. W has one event a second, so a 15 minute window holds about 900 users."""
    items = [found.item for found in lfm.trending(1_000)]
    users = lfm.recent_users(1_000)
    return {
        "recommend": lfm.recommend,
        "recommend, unknown user": lambda user: lfm.recommend("nobody"),
        "recommend, n=100": lambda user: lfm.recommend(user, 100),
        "recommend, by tags": lambda user: lfm.recommend(user, tags=["g1", "g2"], exclude_tags="g3"),
        "recommend, 1,000 allowed": lambda user: lfm.recommend(user, allow=items),
        "recommend, by predicted rating": lambda user: lfm.recommend(user, order="predicted_rating"),
        "recommend, with context": lambda user: lfm.recommend(user, context=items[:3]),
        "recommend, with reasons": lambda user: lfm.recommend(user, reasons=3),
        "recommend, 15m window": lambda user: lfm.recommend(user, window="15m"),
        "recommend, 7d window": lambda user: lfm.recommend(user, window="7d"),
        "recommend_many, 1,000 users": lambda user: lfm.recommend_many(users),
        "mutual, 1h window": lambda user: lfm.mutual("1h"),
        "predict": lambda user: lfm.predict(user, items[5]),
        "explain": lambda user: lfm.explain(user, items[5]),
        "similar": lambda user: lfm.similar(items[5]),
        "similar_users": lfm.similar_users,
        "trending": lambda user: lfm.trending(),
        "history": lfm.history,
        "search_items": lambda user: lfm.search_items("film 12"),
    }


def measure(lfm: Recommender, seconds: float = 0.4) -> Iterator[tuple[str, float, float]]:
    """Each lookup's name, and the seconds of its first call and of a median one, over random users."""
    users = np.random.default_rng(0).integers(lfm.status().users, size=100_000).astype(str).tolist()
    for name, lookup in lookups(lfm).items():
        first, times, end = timed(lookup, users.pop())[0], [], time.perf_counter() + seconds
        while users and time.perf_counter() < end:
            times.append(timed(lookup, users.pop())[0])
        yield name, first, float(np.median(times))


def main(scale: float = 1.0) -> None:
    with Recommender.connect(namespace=f"bench-lookups-{scale:g}") as lfm:
        if not lfm.status().generation:
            fill(lfm, shuffled(scale))
        print(f"{'lookup':32}{'first, ms':>12}{'median, ms':>12}")
        for name, first, median in measure(lfm):
            print(f"{name:32}{first * 1e3:12.3f}{median * 1e3:12.3f}")


if __name__ == "__main__":
    main(*map(float, sys.argv[1:]))
