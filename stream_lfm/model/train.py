"""A full training: describe the data, choose the ridges, alternate, then choose the blend."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import replace

from stream_lfm.maths.solve import Floats
from stream_lfm.model.alternation import Alternation, heads_of
from stream_lfm.model.params import Feedback, Params
from stream_lfm.model.rows import Rows
from stream_lfm.model.scale import Scale
from stream_lfm.model.seeding import seeded_rows
from stream_lfm.model.table import ItemTable
from stream_lfm.model.trending import summarise_items, timeline_of
from stream_lfm.model.tune_blend import DEFAULT_MEMORY, latest_events, tune_blend
from stream_lfm.model.tune_ridge import tune_ridges
from stream_lfm.settings.model import ModelSettings

DEFAULT_FACTORS = 32


class Trained(NamedTuple):
    params: Params
    user_rows: Floats
    item_rows: Floats
    history: list[dict[str, Any]]  # iteration, head, loss, rmse


def train(
    ratings: Rows,
    item_count: int,
    feedback: Feedback,
    settings: ModelSettings,
    previous: ItemTable | None = None,
    on_iteration: Callable[[dict[str, Any]], object] | None = None,
) -> Trained:
    """Train on ratings given by user, starting from the `previous` rows of the same item numbers."""
    factors = settings.factors or (previous.params.factors if previous else DEFAULT_FACTORS)
    latest = latest_events(ratings)
    params = describe(ratings, feedback, factors, settings)
    params = replace(params, timeline=timeline_of(latest.time, DEFAULT_MEMORY))
    params = tune_ridges(params, ratings, item_count, settings.regularisation)

    alternation = Alternation(params, ratings, starting_rows(params, item_count, previous))
    history = []
    for iteration in range(1, settings.iterations + 1):
        for head in heads_of(params):
            alternation.step(params, head, rough=1 < iteration < settings.iterations)
            history.append({"iteration": iteration, "head": head, **alternation.fit(params, head)._asdict()})
            if on_iteration:
                on_iteration(history[-1])
    user_gram = tuple(alternation.user_gram.astype(np.float32).ravel().tolist())
    params = replace(params, user_gram=user_gram, user_count=alternation.user_count)

    params = tune_blend(params, alternation, latest, settings.trending_weight)
    summarise_items(params, alternation.items.rows, alternation.items.weights, alternation.item_rows)
    return Trained(params, alternation.user_rows, alternation.item_rows, history)


def describe(ratings: Rows, feedback: Feedback, factors: int, settings: ModelSettings) -> Params:
    """The parameters that come from the settings and plain statistics. A sample of users will do."""
    counts = np.diff(ratings.indptr)
    counts = counts[counts > 0]
    # A geometric mean over entries, in which no one user counts for more than a hundredth of them.
    shares = np.minimum(counts, len(ratings.value) / 100)
    return Params(
        feedback,
        factors,
        Scale.of_ratings(ratings.value) if feedback == "ratings" else Scale.of_totals(ratings.value),
        usual_history=float(np.exp(np.average(np.log(counts), weights=shares))) if len(counts) else 1.0,
        half_life=settings.half_life,
        max_age=settings.max_age,
    )


def starting_rows(params: Params, item_count: int, previous: ItemTable | None) -> Floats:
    """The previous rows plus a little noise, from which factors that had died out can grow again."""
    rows = seeded_rows(params, np.arange(item_count))
    if previous is not None and previous.params.feedback == params.feedback:
        old, count = previous.params, min(item_count, previous.size)
        kept = np.nan_to_num(previous.rows[:count], nan=0, posinf=0, neginf=0)
        shared = min(params.factors, old.factors)
        rows[:count, :shared] += kept[:, :shared]
        if params.explicit:
            rows[:count, params.rating][:, : shared - 1] += kept[:, old.rating][:, : shared - 1]
            rows[:count, params.bias] = kept[:, old.bias]
    return rows
