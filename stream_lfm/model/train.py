"""A full training: describe the data, tune, alternate, count the links, then learn the blend."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from stream_lfm.maths.solve import Floats
from stream_lfm.model.als import Alternating, Alternation, Corpus, MemoryCorpus
from stream_lfm.model.blend import learn_blend
from stream_lfm.model.content import NO_TERMS, Terms
from stream_lfm.model.fold_in import heads_of
from stream_lfm.model.metrics import relevant_from
from stream_lfm.model.params import Feedback, Params, Scale, sampled_entries
from stream_lfm.model.rows import Rows
from stream_lfm.model.table import Associations, ItemTable, associated
from stream_lfm.model.trending import LATEST_EVENTS, present_limit, timeline_of
from stream_lfm.model.tuning import counted_seeds, tune
from stream_lfm.settings.model import ModelSettings

DEFAULT_FACTORS = 32
DEFAULT_ITERATIONS = 10
# Links are counted from the most recently active users: a sixth of all entries, within these bounds.
LEAST_LINKED, MOST_LINKED = 1_500_000, 30_000_000
LONGEST_LINKED = 50_000  # entries of one user; a longer history is a bot's

Solver = TypeVar("Solver", bound=Alternating)
Step = dict[str, Any]  # iteration, head, loss, rmse


class Trained(NamedTuple):
    params: Params
    user_rows: Floats
    item_rows: Floats
    history: list[Step]
    associations: Associations


def train(
    ratings: Rows,
    item_count: int,
    feedback: Feedback,
    settings: ModelSettings,
    previous: ItemTable | None = None,
    on_iteration: Callable[[Step], object] | None = None,
    on_solved: Callable[[Alternation], object] | None = None,
    terms: Terms = NO_TERMS,
) -> Trained:
    """Train on ratings given by user, starting from the `previous` rows of the same item numbers."""
    corpus = MemoryCorpus(ratings, item_count)
    table, alternation, history = train_corpus(
        corpus, feedback, settings, previous, on_iteration, on_solved, terms
    )
    return Trained(table.params, alternation.user_rows, table.rows, history, table.associations)


def train_corpus(
    corpus: Corpus[Solver],
    feedback: Feedback,
    settings: ModelSettings,
    previous: ItemTable | None,
    on_iteration: Callable[[Step], object] | None,
    on_solved: Callable[[Solver], object] | None = None,
    terms: Terms = NO_TERMS,
) -> tuple[ItemTable, Solver, list[Step]]:
    """The training that every engine runs. The table has all of the model but the users' rows.

    `on_solved` is called once those are final, which is before the blend is learned. `terms` should go on
    to the catalogue's other items, or the blend would learn that every unrated item is about to be taken.
    """
    last_times = corpus.last_times[corpus.counts > 0]
    latest = corpus.latest(LATEST_EVENTS, present_limit(last_times))
    params = replace(describe(corpus, feedback, settings), timeline=timeline_of(latest.time))
    params = tune(params, corpus, settings)

    alternation = corpus.alternation(params, starting_rows(params, corpus.item_counts, previous))
    heads, history, iterations = heads_of(params), [], settings.iterations or DEFAULT_ITERATIONS
    for iteration in range(1, iterations + 1):
        rough = 1 < iteration < iterations
        alternation.solve_users(params, heads, rough)
        alternation.solve_items(params, heads, rough)
        for head in heads:
            history.append({"iteration": iteration, "head": head, **alternation.fit(params, head)._asdict()})
            if on_iteration:
                on_iteration(history[-1])
    gram, core_size = alternation.user_core
    params = replace(
        params,
        user_gram=tuple(gram.astype(np.float32).ravel().tolist()),
        user_count=len(last_times),
        core_users=core_size / max(len(last_times), 1),
    )
    if on_solved:
        on_solved(alternation)

    sample = corpus.users(_linked_users(corpus))
    params = learn_blend(params, corpus, alternation, sample, latest, terms)
    rows = alternation.summarised_items(params)
    return associated(params, rows, sample, terms.among(len(rows))), alternation, history


def describe(corpus: Corpus, feedback: Feedback, settings: ModelSettings) -> Params:
    """The parameters that come from the settings and plain statistics."""
    values = corpus.values(sampled_entries(int(corpus.counts.sum())))
    # A geometric mean over entries, in which no one user counts for more than a hundredth of them.
    counts = corpus.counts[corpus.counts > 1]
    shares = np.minimum(counts, counts.sum() / 100)
    return Params(
        feedback,
        settings.factors or DEFAULT_FACTORS,
        Scale.of_ratings(values) if feedback == "ratings" else Scale.of_totals(values),
        trending_weight=settings.trending_weight,
        usual_history=float(np.exp(np.average(np.log(counts), weights=shares))) if len(counts) else 1.0,
        half_life=settings.half_life,
        max_age=settings.max_age,
        relevant_from=relevant_from(values, feedback),
    )


def starting_rows(params: Params, item_counts: NDArray[np.int64], previous: ItemTable | None) -> Floats:
    """The previous rows plus a little noise, from which factors that had died out can grow again."""
    rows = counted_seeds(params, item_counts)
    if previous is not None and previous.params.feedback == params.feedback:
        old, count = previous.params, min(len(rows), previous.size)
        kept = np.nan_to_num(previous.rows[:count], nan=0, posinf=0, neginf=0)
        shared = min(params.factors, old.factors)
        rows[:count, :shared] += kept[:, :shared]
        if params.explicit:
            rows[:count, params.rating][:, : shared - 1] += kept[:, old.rating][:, : shared - 1]
            rows[:count, params.bias] = kept[:, old.bias]
        rows[item_counts == 0] = 0
    return rows


def _linked_users(corpus: Corpus) -> NDArray[np.int64]:
    counts = corpus.counts
    users = np.flatnonzero((counts > 1) & (counts <= LONGEST_LINKED))
    users = users[np.argsort(-corpus.last_times[users], kind="stable")]
    return np.sort(users[np.cumsum(counts[users]) <= np.clip(counts.sum() // 6, LEAST_LINKED, MOST_LINKED)])
