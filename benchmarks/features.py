"""Lookups over HTTP, and the time of every other feature at a tenth of W and at W."""

from collections.abc import Callable, Iterator
from urllib.request import urlopen

from benchmarks import http_load
from benchmarks.comparison import median_seconds
from benchmarks.deployment import RatingsDeployment
from benchmarks.rig import Rig
from benchmarks.table import Row, duration, markdown, per_second
from stream_lfm import Recommender

_EXPORT = "`export --recommendations`"
_DASHBOARD = ("status", "timeline", "generations", "rejects", "users", "items?search=film")


def http(rig: Rig) -> Iterator[Row]:
    one = http_load.against_empty_endpoint(rig.w.settings)
    against = f"empty endpoint: {per_second(1 / one.peer_seconds)}"
    yield Row(one.work, per_second(1 / one.our_seconds), against, one.ratio, 0.25)
    for phase in http_load.under_pressure(rig.w, rig.sized(200_000)):
        ours = f"p50 {duration(phase.p50)}, p99 {duration(phase.p99)}"
        yield Row(
            f"500 lookups/s {phase.name}", ours, "limit 25 ms", 0.025 / phase.p99, sound=not phase.errors
        )


def others(rig: Rig) -> Iterator[Row | str]:
    small, large = (dict(_times(store)) for store in (rig.small, rig.w))
    for name, limit in (("recommend", 0.0004), ("recommend, ten rules", 0.001)):
        yield Row(f"Python's {name}", duration(large[name]), f"limit {duration(limit)}", limit / large[name])
    rate = rig.w.events.shape[0] / large[_EXPORT]
    yield Row(f"{_EXPORT}, users", per_second(rate), "10,000/s", rate / 10_000)
    yield markdown(
        ("Feature", "W / 10", "W"), [(name, *map(duration, (small[name], large[name]))) for name in small]
    )


def _times(store: RatingsDeployment) -> Iterator[tuple[str, float]]:
    with Recommender(store.settings) as lfm:
        for name, lookup in _lookups(lfm).items():
            yield name, median_seconds(lookup, store.events.shape[0])
    with http_load.server(store.settings) as (port, _):
        for path in (*(f"/v1/{query}" for query in _DASHBOARD), "/metrics"):
            url = f"http://127.0.0.1:{port}{path}"
            yield f"`GET {path}`", median_seconds(lambda _, url=url: urlopen(url).read(), 1)
    backup = store.folder / "backup"
    commands = {
        "`status`": ["status"],
        "`export` to CSV": ["export", store.folder / "export.csv"],
        _EXPORT: ["export", store.folder / "lists.csv", "--recommendations"],
        "`check`": ["check"],
        "`backup`": ["backup", backup],
        "`evaluate`": ["evaluate", store.file],
    }
    for name, arguments in commands.items():
        yield name, store.run(*arguments).seconds


def _lookups(lfm: Recommender) -> dict[str, Callable[[str], object]]:
    """Each takes a user. W has one event a second, so a 15 minute window holds about 900 users."""
    items = [found.item for found in lfm.trending(1_000)]
    users = lfm.recent_users(1_000)
    rules = {
        "where": ["price>2", "price<90", "brand!=b1", "brand!=b2", "price!=50"],
        "boost": {"brand=b3": 2.0, "brand=b4": 0.5, "price<10": 1.2},
        "pin": items[:1],
        "diversity": 0.3,
    }
    return {
        "recommend": lfm.recommend,
        "recommend, unknown user": lambda user: lfm.recommend("nobody"),
        "recommend, n=100": lambda user: lfm.recommend(user, 100),
        "recommend, by tags": lambda user: lfm.recommend(user, tags=["g1", "g2"], exclude_tags="g3"),
        "recommend, 1,000 allowed": lambda user: lfm.recommend(user, allow=items),
        "recommend, by predicted rating": lambda user: lfm.recommend(user, order="predicted_rating"),
        "recommend, ten rules": lambda user: lfm.recommend(user, **rules),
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
