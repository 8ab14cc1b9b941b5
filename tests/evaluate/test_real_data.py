"""Accuracy floors with default settings."""

from dataclasses import replace

import pytest

from benchmarks.accuracy_data import read_data_set
from benchmarks.accuracy_redis import ThroughRedis
from stream_lfm import Recommender
from stream_lfm.evaluate.baselines import TRENDING_HALF_LIFE, Popularity
from stream_lfm.evaluate.models import LiveModel
from stream_lfm.evaluate.protocols import given_protocol, random_protocol, random_split, stream_protocol
from stream_lfm.settings.model import ModelSettings


@pytest.mark.parametrize("on_redis", [False, True], ids=["in memory", "on Redis"])
@pytest.mark.parametrize(
    ("name", "rmse", "ndcg"),
    [("ml-latest-small", 0.805, 0.034), ("movietweetings-100k", 1.61, 0.105), ("online-retail", None, 0.022)],
)
def test_stream_protocol(real_data, settings, on_redis, name, rmse, ndcg):
    dataset, log = read_data_set(real_data, name)
    with Recommender(replace(settings, feedback=dataset.feedback)) as recommender:
        model = ThroughRedis(recommender) if on_redis else LiveModel(settings)
        systems = [model, Popularity(), Popularity("trending", TRENDING_HALF_LIFE)]
        ours, *baselines = stream_protocol(dataset, log, systems).figures.values()
    assert ours.ndcg >= ndcg
    assert all(ours.ndcg > baseline.ndcg for baseline in baselines)
    assert rmse is None or ours.rmse <= rmse


def test_a_random_split_of_movielens_with_and_without_timestamps(real_data):
    dataset, log = read_data_set(real_data, "ml-latest-small")
    systems = [LiveModel(ModelSettings())]
    for outcome in (
        random_protocol(dataset, log, systems),
        given_protocol(dataset, *random_split(dataset, log), systems),
    ):
        assert outcome.figures["stream-lfm"].rmse <= 0.85
        assert outcome.figures["stream-lfm"].ndcg >= 0.31


def test_a_random_split_of_movietweetings_beats_popularity(real_data):
    dataset, log = read_data_set(real_data, "movietweetings-100k")
    figures = random_protocol(dataset, log, [LiveModel(ModelSettings()), Popularity()]).figures
    assert figures["stream-lfm"].ndcg > figures["popularity"].ndcg
