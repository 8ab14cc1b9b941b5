"""Accuracy on real data, beside simple baselines and implicit.

python -m benchmarks.accuracy FOLDER [--sets NAME ...] [--parts PART ...] [--redis-url URL]

next     the next event, or the last item where a set has only an order
signals  the same, beside each signal of the blend alone
redis    the same, through Recommender; leaves a namespace in the Redis at --redis-url
random   a random split, beside implicit at several widths
cold     a random tenth of the items is hidden, and ranked alone for each user
baskets  the rest of an online-retail order, from three of its items
"""

import argparse
import secrets
from pathlib import Path

import numpy as np
from scipy import sparse

from benchmarks.accuracy_data import DATA_SETS, read_data_set
from benchmarks.accuracy_redis import ThroughRedis
from stream_lfm import Recommender
from stream_lfm.evaluate.baselines import ItemNeighbours, Popularity, SimilarContent, with_baselines
from stream_lfm.evaluate.dataset import RowEntries, by_user, merged
from stream_lfm.evaluate.models import LiveModel, single_signals
from stream_lfm.evaluate.protocols import given_protocol, last_protocol, random_protocol, stream_protocol
from stream_lfm.evaluate.report import cell, leads_of
from stream_lfm.evaluate.system import Baseline, System, Training
from stream_lfm.maths.topk import top_n
from stream_lfm.model.metrics import TOP
from stream_lfm.model.rows import owners
from stream_lfm.settings.model import ModelSettings

# factors, regularization, alpha
IMPLICIT_SETTINGS = [(16, 10.0, 2.0), (32, 10.0, 2.0), (64, 30.0, 2.0), (128, 50.0, 2.0), (256, 50.0, 2.0)]
BASKET_GIVEN, BASKET_LEAST = 3, 6


def in_order(name, dataset, log, systems):
    return (last_protocol if DATA_SETS[name].split == "last" else stream_protocol)(dataset, log, systems)


def next_event(name, dataset, log, arguments):
    systems = with_baselines(LiveModel(ModelSettings()), dataset, streamed=DATA_SETS[name].split == "stream")
    show(in_order(name, dataset, log, systems))


def signals(name, dataset, log, arguments):
    model = LiveModel(ModelSettings())
    show(in_order(name, dataset, log, [model, *single_signals(model)]))


def on_redis(name, dataset, log, arguments):
    namespace = f"accuracy-{secrets.token_hex(4)}"
    print(f"  in namespace {namespace}")
    with Recommender.connect(
        redis_url=arguments.redis_url, namespace=namespace, feedback=dataset.feedback
    ) as recommender:
        show(in_order(name, dataset, log, [ThroughRedis(recommender)]))


def random(name, dataset, log, arguments):
    from benchmarks.accuracy_peers import Implicit

    peers = [Implicit(*settings) for settings in IMPLICIT_SETTINGS]
    show(random_protocol(dataset, log, [LiveModel(ModelSettings()), Popularity(), ItemNeighbours(), *peers]))


def cold(name, dataset, log, arguments):
    hidden = np.random.default_rng(0).random(len(dataset.item_ids)) < 0.1
    hidden &= np.bincount(log.item, minlength=len(hidden)) > 0
    systems = [Among(LiveModel(ModelSettings()), hidden), BaselineAmong(SimilarContent(None, 1.0), hidden)]
    show(given_protocol(dataset, log.take(~hidden[log.item]), log.take(hidden[log.item]), systems))


class Among(System):
    """A system whose lists hold only the allowed items."""

    def __init__(self, system, allowed):
        self.name, self.fit = system.name, system.fit
        self._system, self._others = system, np.flatnonzero(~allowed)

    def recommend(self, user, history, n, exclude):
        return self._system.recommend(user, history, n, self._others)


class BaselineAmong(Among, Baseline):
    pass


def baskets(name, dataset, log, arguments):
    """An order is a customer's lines of one minute. The last tenth are tested, as anonymous baskets."""
    cut = np.searchsorted(log.time, log.time[int(0.9 * len(log.time))])
    training, size = log.take(slice(cut)), len(dataset.item_ids)
    model = LiveModel(ModelSettings())
    model.fit(Training(dataset, training, by_user(merged(training, dataset), len(dataset.user_ids))))
    earlier, later = orders_of(dataset, training), orders_of(dataset, log.take(slice(cut, None)))
    lines = sparse.csr_array(
        (np.ones(len(earlier.other), np.float32), (owners(earlier), earlier.other)),
        shape=(len(earlier.indptr) - 1, size),
    )
    together = lines.T @ lines
    lengths = np.sqrt(together.diagonal() + 1)
    random, precisions = np.random.default_rng(0), []
    for items in np.split(later.other, later.indptr[1:-1]):
        if len(items) >= BASKET_LEAST:
            given, wanted = np.split(random.permutation(items), [BASKET_GIVEN])
            values = np.full(BASKET_GIVEN, model.trained.params.liked_value, np.float32)
            basket = RowEntries(given, values, np.full(BASKET_GIVEN, training.time[-1] + 1))
            counts = together[given]
            scores = counts.sum(axis=0), (1 / lengths[given]) @ counts / lengths
            lists = model.recommend(-1, basket, TOP, given), *(top_n(s, TOP, exclude=given) for s in scores)
            precisions.append([np.isin(listed, wanted).sum() / TOP for listed in lists])
    means, errors = np.mean(precisions, axis=0), np.std(precisions, axis=0) / np.sqrt(len(precisions))
    for system, mean, error in zip(
        (model.name, "co-purchase counts", "co-purchase cosine"), means, errors, strict=True
    ):
        print(f"  {system:24} precision@10 {mean:.4f} ±{1.96 * error:.4f} on {len(precisions)} orders")


def orders_of(dataset, log):
    numbers = np.unique(log.time // 60_000_000 << 32 | log.user, return_inverse=True)[1].astype(np.int32)
    return by_user(merged(log._replace(user=numbers), dataset), numbers.max() + 1)


def show(evaluation) -> None:
    for name, system in evaluation.figures.items():
        ndcg, rmse = cell(system, "ndcg"), cell(system, "rmse")
        print(f"  {name:24} nDCG@10 {ndcg:15} RMSE {rmse:15} trained in {system.training_seconds:.1f} s")
    if lead := leads_of(evaluation).get("nDCG@10"):
        print(f"  nDCG@10 {lead}")


FILMS_AND_SHOP = ["ml-latest-small", "movietweetings-100k", "online-retail"]
PARTS = {
    "next": (next_event, DATA_SETS),
    "signals": (signals, DATA_SETS),
    "redis": (on_redis, DATA_SETS),
    "random": (random, FILMS_AND_SHOP),
    "cold": (cold, ["ml-latest-small", "online-retail"]),
    "baskets": (baskets, ["online-retail"]),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--sets", nargs="+", choices=DATA_SETS, default=list(DATA_SETS), metavar="NAME")
    parser.add_argument("--parts", nargs="+", choices=PARTS, metavar="PART")
    parser.add_argument("--redis-url")
    arguments = parser.parse_args()
    parts = arguments.parts or [part for part in PARTS if part != "redis" or arguments.redis_url]
    if "redis" in parts and not arguments.redis_url:
        parser.error("the part redis needs --redis-url")
    for name in arguments.sets:
        dataset, log = read_data_set(arguments.folder, name)
        for part in parts:
            run, sets = PARTS[part]
            if name in sets:
                print(f"\n{name}, {part}", flush=True)
                run(name, dataset, log, arguments)


if __name__ == "__main__":
    main()
