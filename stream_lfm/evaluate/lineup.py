"""Which systems `evaluate` compares."""

from stream_lfm.evaluate.baselines import TRENDING_HALF_LIFE, Biases, GradientDescent, Popularity
from stream_lfm.evaluate.dataset import Dataset
from stream_lfm.evaluate.models import FrozenModel, LiveModel
from stream_lfm.evaluate.neighbours import ItemNeighbours
from stream_lfm.evaluate.system import System


def with_baselines(model: LiveModel, dataset: Dataset, *, streamed: bool) -> list[System]:
    """The model first. Without a stream it is frozen already, and implicit feedback has no ratings to fit."""
    return [
        model,
        *([FrozenModel(model)] if streamed else []),
        Popularity(),
        Popularity("trending", TRENDING_HALF_LIFE),
        ItemNeighbours(),
        *([Biases(), GradientDescent()] if dataset.explicit else []),
    ]
