"""Accuracy floors with default settings."""

from dataclasses import replace

import pytest

from benchmarks.accuracy import in_order
from benchmarks.accuracy_data import read_data_set
from benchmarks.accuracy_redis import ThroughRedis
from stream_lfm import Recommender
from stream_lfm.evaluate.baselines import Popularity
from stream_lfm.evaluate.models import LiveModel, single_signals
from stream_lfm.evaluate.protocols import held_out_protocol, random_protocol, random_split
from stream_lfm.settings.model import ModelSettings

# The highest RMSE and the lowest nDCG@10.
BOUNDS = {
    "ml-latest-small": (0.805, 0.093),
    "movietweetings-100k": (1.61, 0.145),
    "online-retail": (None, 0.059),
    "yoochoose-100k": (None, 0.235),
    "globo": (None, 0.44),
    "trivago": (None, 0.16),
    "amazon-beauty": (None, 0.07),
}


def assert_within_bounds(name, figures):
    rmse, ndcg = BOUNDS[name]
    assert figures.ndcg >= ndcg
    assert rmse is None or figures.rmse <= rmse


@pytest.mark.parametrize("name", BOUNDS)
def test_the_next_item(real_data, name):
    model = LiveModel(ModelSettings())
    assert_within_bounds(name, in_order(name, *read_data_set(real_data, name), [model]).figures[model.name])


def test_no_signal_alone_beats_the_blend(real_data):
    name, model = "yoochoose-100k", LiveModel(ModelSettings())
    evaluation = in_order(name, *read_data_set(real_data, name), [model, *single_signals(model)])
    blend, *signals = evaluation.figures.values()
    assert all(blend.ndcg > signal.ndcg for signal in signals)


@pytest.mark.parametrize("name", ["ml-latest-small", "yoochoose-100k"])
def test_the_next_item_on_redis(real_data, settings, name):
    dataset, log = read_data_set(real_data, name)
    with Recommender(replace(settings, feedback=dataset.feedback)) as recommender:
        (figures,) = in_order(name, dataset, log, [ThroughRedis(recommender)]).figures.values()
    assert_within_bounds(name, figures)


def test_a_random_split_of_movielens_with_and_without_timestamps(real_data):
    dataset, log = read_data_set(real_data, "ml-latest-small")
    systems = [LiveModel(ModelSettings())]
    for outcome in (
        random_protocol(dataset, log, systems),
        held_out_protocol("given", dataset, *random_split(dataset, log), systems),
    ):
        assert outcome.figures["stream-lfm"].rmse <= 0.85
        assert outcome.figures["stream-lfm"].ndcg >= 0.31


def test_a_random_split_of_movietweetings_beats_popularity(real_data):
    dataset, log = read_data_set(real_data, "movietweetings-100k")
    figures = random_protocol(dataset, log, [LiveModel(ModelSettings()), Popularity()]).figures
    assert figures["stream-lfm"].ndcg > figures["popularity"].ndcg
