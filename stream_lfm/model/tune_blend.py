"""Chooses how fast trending fades and how much it counts, by replaying the latest events."""

from collections import defaultdict

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from stream_lfm.maths.topk import search, top_n
from stream_lfm.model.alternation import Alternating
from stream_lfm.model.corpus import Corpus, Events
from stream_lfm.model.metrics import DISCOUNTS, TOP, is_relevant
from stream_lfm.model.params import Params
from stream_lfm.model.rows import history_of
from stream_lfm.model.scorer import UserScorer, trending_weight
from stream_lfm.model.table import ItemTable
from stream_lfm.model.trending import HORIZON, momentum_of, prior_of, timeline_of
from stream_lfm.model.weights import targets_of

MEMORIES = np.array([200.0, 600.0, 2_000.0, 6_000.0, 20_000.0])  # events
LATEST_EVENTS = int(HORIZON * MEMORIES[-1])  # as many as the longest memory reaches
WEIGHTS = np.array([0.1, 0.2, 0.3, 0.45, 0.7, 1.0, 1.5, 2.5, 4.0])
USUAL = 3, 2  # the memory and weight to keep unless another is convincingly better
DEFAULT_MEMORY = float(MEMORIES[USUAL[0]])
CAUTION = 2.0  # standard errors
REPLAYED = 10_000  # the latest events, or a tenth of all if that is fewer
LEAST_CASES, MOST_CASES = 200, 2_000
SCORED_ITEMS = 30_000_000  # cases times items
BLOCKS = 25  # times that trending is brought up to date during the replay
CANDIDATES = 40  # from each source of a score
NEARLY = 0.99  # of the best result: among such weights the smallest wins, as it keeps lists personal


def tune_blend(
    params: Params, corpus: Corpus, trained: Alternating, latest: Events, fixed_weight: float | None
) -> Params:
    """The parameters with the trending weight and memory that would have foreseen the latest events best."""
    params = params if fixed_weight is None else replace(params, trending_weight=fixed_weight)
    replayed = min(REPLAYED, int(corpus.counts.sum()) // 10)
    if replayed < LEAST_CASES:
        return params
    cut = int(latest.time[-replayed - 1])
    # A larger implicit total than usual is likely a repeat, which no list would have held.
    first_time = params.explicit | (latest.value <= params.mean)
    cases = np.flatnonzero((latest.time > cut) & is_relevant(params, latest.value) & first_time)
    if len(cases) < LEAST_CASES:
        return params
    affordable = np.clip(SCORED_ITEMS // len(corpus.rated), LEAST_CASES, MOST_CASES)
    cases = np.sort(np.random.default_rng(0).permutation(cases)[:affordable])
    weights = WEIGHTS if fixed_weight is None else np.array([fixed_weight])
    gains = _replay(_table_as_of(params, trained, cut), corpus, latest, cases, weights)
    memory, weight = _choose(gains, (USUAL[0], USUAL[1] if fixed_weight is None else 0))
    timeline = timeline_of(latest.time, float(MEMORIES[memory]))
    return replace(params, trending_weight=float(weights[weight]), timeline=timeline)


def _choose(gains: NDArray[np.float64], usual: tuple[int, int]) -> tuple[int, int]:
    """The best memory and weight of those whose lead over the usual ones is beyond luck."""
    leads = gains - gains[:, usual[0], usual[1], None, None]
    convincing = leads.sum(axis=0) > CAUTION * np.sqrt(np.square(leads).sum(axis=0))
    if not convincing.any():
        return usual
    totals = gains.sum(axis=0) * convincing
    memory = int(totals.max(axis=1).argmax())
    return memory, int(np.argmax(totals[memory] >= NEARLY * totals[memory].max()))


def _table_as_of(params: Params, trained: Alternating, cut: int) -> ItemTable:
    """The items trained on without the events after `cut`, whose answers they would give away."""
    before = trained.without_later(cut)
    before.solve_items(params, ("ranking",))
    before.solve_users(params, ("ranking",), rough=True)
    before.solve_items(params, ("ranking",), rough=True)
    return ItemTable(params, before.summarised_items(params))


def _replay(
    table: ItemTable, corpus: Corpus, latest: Events, cases: NDArray[np.int64], weights: NDArray[np.float64]
) -> NDArray[np.float64]:
    """Each user's summed nDCG over their cases, by memory and weight."""
    params = table.params
    users = np.unique(latest.user[cases])
    histories = corpus.users(users)
    factors = table.rows[:, params.ranking]
    liking = targets_of(params.appeal, latest.value)
    gains: defaultdict[int, NDArray[np.float64]] = defaultdict(
        lambda: np.zeros((len(MEMORIES), len(weights)))
    )
    discounts = np.append(DISCOUNTS, 0)
    trends = np.zeros((len(MEMORIES), table.size), np.float32)
    later = latest.time >= latest.time[cases[0]]
    popularity = (
        (table.popularity - np.bincount(latest.item[later], liking[later], table.size))
        .clip(0)
        .astype(np.float32)
    )
    done = 0
    for block in np.array_split(cases, BLOCKS):
        known = int(np.searchsorted(latest.time, latest.time[block[0]]))
        for trend, memory in zip(trends, MEMORIES, strict=True):
            trend *= np.exp(max((done - known) / memory, -30))
            decay = np.exp(np.maximum(np.arange(done - known, 0) / memory, -30))
            np.add.at(trend, latest.item[done:known], (liking[done:known] * decay).astype(np.float32))
        done = known
        priors = np.array([prior_of(trend, popularity) for trend in trends])
        momenta = np.array([momentum_of(trend, popularity) for trend in trends])
        hot = np.unique([top_n(prior, 2 * CANDIDATES) for prior in priors])
        for case in block:
            items, values, times = history_of(histories, int(np.searchsorted(users, latest.user[case])))
            earlier = latest.place[case]
            seen, wanted = items[:earlier], latest.item[case]
            taste = UserScorer(table, seen, values[:earlier], times[:earlier], now=int(latest.time[case]))
            rivals = np.zeros(table.size, np.bool_)
            rivals[hot] = rivals[
                search(factors, taste.query, CANDIDATES, exclude=seen, sketch=table.sketch)[0]
            ] = True
            rivals[seen] = rivals[wanted] = False
            rows = np.append(np.flatnonzero(rivals), wanted)
            personal = (1 + taste.presence * momenta[:, rows]) * (factors[rows] @ taste.query)
            served = [trending_weight(weight, len(seen), taste.presence) for weight in weights]
            scores = personal[:, None] + priors[:, None, rows] * np.array(served, np.float32)[:, None]
            gains[latest.user[case]] += discounts[
                np.minimum((scores[..., :-1] >= scores[..., -1:]).sum(axis=2), TOP)
            ]
    return np.array(list(gains.values()))
