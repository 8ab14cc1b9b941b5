"""Accuracy on real data, beside River and implicit.

python -m benchmarks.accuracy FOLDER [--redis-url URL] [--only NAME]
"""

import argparse
import secrets
from functools import partial
from pathlib import Path

from benchmarks.accuracy_data import DATA_SETS, read_data_set
from benchmarks.accuracy_peers import Implicit, River
from benchmarks.accuracy_redis import ThroughRedis
from stream_lfm import Recommender
from stream_lfm.evaluate.baselines import Popularity
from stream_lfm.evaluate.lineup import with_baselines
from stream_lfm.evaluate.models import LiveModel
from stream_lfm.evaluate.protocols import given_protocol, random_protocol, random_split, stream_protocol
from stream_lfm.evaluate.summary import shown
from stream_lfm.settings.model import ModelSettings

# factors, regularization, alpha
IMPLICIT_SETTINGS = [(32, 0.05, 1.0), (32, 10.0, 2.0), (32, 30.0, 5.0), (64, 1.0, 1.0), (64, 30.0, 2.0)]


def compare(folder: Path, name: str, redis_url: str | None) -> None:
    dataset, log = read_data_set(folder, name)
    model = partial(LiveModel, ModelSettings())
    implicit = [Implicit(*settings) for settings in IMPLICIT_SETTINGS]
    systems = [*with_baselines(model(), dataset, streamed=True), *implicit, *[River()] * dataset.explicit]
    show(f"{name}, stream", stream_protocol(dataset, log, systems))
    if redis_url:
        namespace = f"accuracy-{secrets.token_hex(4)}"
        with Recommender.connect(redis_url=redis_url, namespace=namespace, feedback=dataset.feedback) as lfm:
            show(
                f"{name}, stream, in namespace {namespace}",
                stream_protocol(dataset, log, [ThroughRedis(lfm)]),
            )
    systems = [*with_baselines(model(), dataset, streamed=False), *implicit]
    show(f"{name}, random split", random_protocol(dataset, log, systems))
    timed = given_protocol(dataset, *random_split(dataset, log), [model(), Popularity()])
    show(f"{name}, random split with its timestamps", timed)


def show(title: str, outcome) -> None:
    print(f"\n{title}")
    for name, figures in outcome.figures.items():
        print(f"  {name:28} RMSE {shown(figures.rmse):7} nDCG@10 {shown(figures.ndcg)}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument(
        "--redis-url", help="Also stream through Recommender, leaving a namespace in this Redis."
    )
    parser.add_argument("--only", choices=DATA_SETS)
    arguments = parser.parse_args()
    for name in [arguments.only] if arguments.only else DATA_SETS:
        compare(arguments.folder, name, arguments.redis_url)
