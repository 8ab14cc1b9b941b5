"""A full training: describe the data, choose the ridges, alternate, then choose the blend."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import numpy as np
from msgspec.structs import replace

from stream_lfm.maths.solve import Floats
from stream_lfm.model.alternation import Alternating, Alternation
from stream_lfm.model.corpus import Corpus, MemoryCorpus
from stream_lfm.model.params import Feedback, Params
from stream_lfm.model.rows import Rows
from stream_lfm.model.scale import Scale, sampled_entries
from stream_lfm.model.seeding import seeded_rows
from stream_lfm.model.sides import heads_of
from stream_lfm.model.table import ItemTable
from stream_lfm.model.trending import timeline_of
from stream_lfm.model.tune_blend import DEFAULT_MEMORY, LATEST_EVENTS, tune_blend
from stream_lfm.model.tune_ridge import tune_ridges
from stream_lfm.settings.model import ModelSettings

DEFAULT_FACTORS = 32

Solver = TypeVar("Solver", bound=Alternating)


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
    on_solved: Callable[[Alternation], object] | None = None,
) -> Trained:
    """Train on ratings given by user, starting from the `previous` rows of the same item numbers."""
    corpus = MemoryCorpus(ratings, item_count)
    params, alternation, history = train_corpus(corpus, feedback, settings, previous, on_iteration, on_solved)
    return Trained(params, alternation.user_rows, alternation.summarised_items(params), history)


def train_corpus(
    corpus: Corpus[Solver],
    feedback: Feedback,
    settings: ModelSettings,
    previous: ItemTable | None,
    on_iteration: Callable[[dict[str, Any]], object] | None,
    on_solved: Callable[[Solver], object] | None = None,
) -> tuple[Params, Solver, list[dict[str, Any]]]:
    """The training that every engine runs. The rows stay with the alternation.

    `on_solved` is called once the users' rows are final, which is before the blend is chosen.
    """
    factors = settings.factors or (previous.params.factors if previous else DEFAULT_FACTORS)
    latest = corpus.latest(LATEST_EVENTS)
    params = describe(corpus, feedback, factors, settings)
    params = replace(params, timeline=timeline_of(latest.time, DEFAULT_MEMORY))
    params = tune_ridges(params, corpus, settings.regularisation)

    alternation = corpus.alternation(params, starting_rows(params, len(corpus.rated), previous))
    heads, history = heads_of(params), []
    for iteration in range(1, settings.iterations + 1):
        rough = 1 < iteration < settings.iterations
        alternation.solve_users(params, heads, rough)
        alternation.solve_items(params, heads, rough)
        for head in heads:
            history.append({"iteration": iteration, "head": head, **alternation.fit(params, head)._asdict()})
            if on_iteration:
                on_iteration(history[-1])
    user_gram = tuple(alternation.user_gram.astype(np.float32).ravel().tolist())
    params = replace(params, user_gram=user_gram, user_count=alternation.user_count)
    if on_solved:
        on_solved(alternation)

    return tune_blend(params, corpus, alternation, latest, settings.trending_weight), alternation, history


def describe(corpus: Corpus, feedback: Feedback, factors: int, settings: ModelSettings) -> Params:
    """The parameters that come from the settings and plain statistics."""
    counts = corpus.counts[corpus.counts > 0]
    values = corpus.values(sampled_entries(int(counts.sum())))
    # A geometric mean over entries, in which no one user counts for more than a hundredth of them.
    shares = np.minimum(counts, counts.sum() / 100)
    return Params(
        feedback,
        factors,
        Scale.of_ratings(values) if feedback == "ratings" else Scale.of_totals(values),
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
