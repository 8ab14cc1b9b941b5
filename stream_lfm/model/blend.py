"""Learns the blend's weights by replaying the latest events against a model that was trained without them."""

from collections.abc import Iterator
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace
from numba import float32, int32, int64
from numpy.typing import NDArray

from stream_lfm.maths.jit import kernel, reads, subroutine
from stream_lfm.maths.parallel import run_chunks, split_evenly
from stream_lfm.maths.solve import Floats, aligned_zeros
from stream_lfm.model.als import Alternating, Corpus, LatestEntries, MemoryCorpus
from stream_lfm.model.content import Terms
from stream_lfm.model.fold_in import entry_weights
from stream_lfm.model.metrics import is_relevant
from stream_lfm.model.params import (
    COUNT,
    FRESH,
    LATEST,
    LATEST_REST,
    LINE,
    POPULARITY,
    RECENT,
    UNPROVEN,
    Params,
)
from stream_lfm.model.rows import NEVER, Rows, history_of, offsets, owners
from stream_lfm.model.signals import AWAY, SIGNALS, UNKNOWN, Blend, Profile, starting_weights
from stream_lfm.model.table import ItemTable, associated
from stream_lfm.model.trending import summarise_items, timeline_of
from stream_lfm.model.tuning import counted_seeds

REPLAYED = 10_000  # the latest events, or a tenth of all if that is fewer
MOST_HELD_OUT = 0.3  # of all events, where many share the time of the cut
LEAST_CASES, QUICK_CASES, MOST_CASES = 200, 2_500, 6_000
SCORED_ITEMS = 1_000_000_000  # cases times items
QUICK_FROM = 2_000_000  # ratings, from which the holdout takes fewer iterations and cases
BLOCKS = 100  # times that trends are brought up to date during the replay
PROPOSED = 40  # candidates from each signal
CANDIDATES = 192  # for each case; random items fill the rest, so that obscure ones are kept down too
RIDGE = 3.0  # towards the starting weights
SCALE_RIDGE = 1.0
AWAY_RIDGE = 100.0  # few users return after months, and they must not speak for all who are away
FOCUS = 0.2  # a case counts as its likelihood to this power, since a list gains nothing from a hopeless one
LEAST_SHARE = 0.03  # of the blend, below which lists that depend on order are dropped
NEWTON_STEPS = 20
FIXED = 1e9  # the ridge of a weight that keeps its start

_ADDED = [COUNT, POPULARITY, UNPROVEN]
_SINCE_CLOCK = [FRESH, LATEST, LATEST_REST, *RECENT]


class _Holdout(NamedTuple):
    corpus: Corpus
    before: Alternating  # in which the later entries have no weight
    sample: Rows  # for the links
    latest: LatestEntries
    cut: int
    ordered: bool  # False if the times only mark a random choice of entries as later


class Examples(NamedTuple):
    features: Floats  # by case, feature and candidate; the first candidate is the item that the user took
    situations: Floats


def learn_blend(
    params: Params, corpus: Corpus, trained: Alternating, sample: Rows, latest: LatestEntries, terms: Terms
) -> Params:
    """The parameters with the weights that would have foreseen held-out events best, if there are enough."""
    replayed = min(REPLAYED, int(corpus.counts.sum()) // 10)
    if replayed < LEAST_CASES or len(sample.time) < 2 * replayed:
        return params
    holdout = _hold_out_latest(params, corpus, trained, sample, latest, replayed)
    holdout = holdout or _hold_out_at_random(params, sample, len(corpus.item_counts), replayed)
    examples = _replay(params, holdout, terms)
    return _fitted(params, examples) if examples else params


def _cases(params: Params, latest: LatestEntries, cut: int) -> NDArray[np.intp]:
    # A larger implicit total than usual is likely a repeat, which no list would have held.
    first_time = params.explicit | (latest.value <= params.mean)
    return np.flatnonzero((latest.time > cut) & is_relevant(params, latest.value) & first_time)


def _hold_out_latest(
    params: Params, corpus: Corpus, trained: Alternating, sample: Rows, latest: LatestEntries, replayed: int
) -> _Holdout | None:
    """None if the times do not set the latest events apart."""
    if len(latest.time) <= replayed:
        return None
    cut, ratings = int(latest.time[-replayed - 1]), int(corpus.counts.sum())
    if len(_cases(params, latest, cut)) < LEAST_CASES:
        cut -= 1
        if np.mean(sample.time > cut) > MOST_HELD_OUT or len(_cases(params, latest, cut)) < LEAST_CASES:
            return None
    before = trained.without_later(cut)
    before.solve_items(params, ("ranking",))
    _alternate(params, before, 1 if ratings > QUICK_FROM else 3)
    return _Holdout(corpus, before, sample, latest, cut, ordered=True)


def _hold_out_at_random(params: Params, sample: Rows, item_count: int, replayed: int) -> _Holdout:
    cut = params.timeline.clock
    held = np.random.default_rng(0).random(len(sample.time)) * len(sample.time) < replayed
    order = np.lexsort((held, owners(sample)))
    sample = Rows(sample.indptr, sample.other[order], sample.value[order], cut + held[order])
    corpus = MemoryCorpus(sample, item_count)
    before = corpus.alternation(params, counted_seeds(params, corpus.item_counts)).without_later(cut)
    _alternate(params, before, 6)
    return _Holdout(corpus, before, sample, corpus.latest(2 * replayed, NEVER), cut, ordered=False)


def _alternate(params: Params, alternation: Alternating, iterations: int) -> None:
    for _ in range(iterations):
        alternation.solve_users(params, ("ranking",), rough=True)
        alternation.solve_items(params, ("ranking",), rough=True)


def _replay(params: Params, holdout: _Holdout, terms: Terms) -> Examples | None:
    """The candidates' features for each case in which some signal proposed the right item, if many."""
    corpus, latest, random = holdout.corpus, holdout.latest, np.random.default_rng(0)
    ratings = int(corpus.counts.sum())
    most = min(max(ratings // 5_000, QUICK_CASES), MOST_CASES) if ratings > QUICK_FROM else MOST_CASES
    most = min(most, max(SCORED_ITEMS // max(len(corpus.item_counts), terms.item_count), LEAST_CASES))
    foreseeable = corpus.item_counts > 1
    foreseeable[terms.among(len(foreseeable)).rows] = True
    cases = _cases(params, latest, holdout.cut)
    cases = np.sort(random.permutation(cases[foreseeable[latest.item[cases]]])[:most])
    if len(cases) < LEAST_CASES // 2:
        return None
    users = np.unique(latest.user[cases])
    histories, weights = corpus.users(users), starting_weights(params)
    if not holdout.ordered:
        histories.time[:] = holdout.cut
    spans = _spans(weights)
    features = np.zeros((len(cases), sum(map(len, weights.values())), CANDIDATES), np.float32)
    situations: list[Floats] = []
    for table, block in _tables_before(params, holdout, terms, cases):
        listable = np.flatnonzero(table.listable) if table.live_count else np.arange(table.size)
        for case in block.tolist():
            items, values, times = history_of(histories, int(users.searchsorted(latest.user[case])))
            earlier = slice(latest.place[case])
            user = Profile(table, items[earlier], values[earlier], times[earlier])
            # As in a lookup, the present is the time of the event before.
            now = latest.time[max(latest.time.searchsorted(latest.time[case]) - 1, 0)]
            blend = Blend(user, max(int(now - user.times[-1]), 0) if len(user.times) else 0, weights)
            proposed = np.concatenate(
                [one.candidates(PROPOSED, user.seen) for one in blend.evidence.values()]
            )
            rows = np.empty(CANDIDATES, np.int64)
            spare = listable[random.integers(len(listable), size=2 * CANDIDATES)]
            if _choose(latest.item[case], proposed, spare, user.seen, rows):
                for name, evidence in blend.evidence.items():
                    features[len(situations), spans[name]] = evidence.features(rows)
                situations.append(blend.situation)
    return (
        Examples(features[: len(situations)], np.array(situations))
        if len(situations) >= LEAST_CASES // 2
        else None
    )


@subroutine
def _holds(values: NDArray[np.integer], wanted: int) -> bool:
    """Loading a kernel that uses numba's `in`, `any`, `max` or `sum` would import scipy."""
    found = False
    for value in values:
        found |= value == wanted
    return found


@kernel((int64, reads(int64), reads(int64), reads(int32), int64[::1]))
def _choose(
    taken: int,
    proposed: NDArray[np.int64],
    spare: NDArray[np.int64],
    seen: NDArray[np.int32],
    rows: NDArray[np.int64],
) -> bool:
    """Fill `rows` with the item taken, if it was proposed, then the other proposals and some spare items."""
    if not _holds(proposed, taken):
        return False
    rows[0], size = taken, 1
    for item in proposed:
        if size < len(rows) * 7 // 8 and not _holds(rows[:size], item):
            rows[size] = item
            size += 1
    for item in spare:
        if size < len(rows) and item != taken and not _holds(seen, item):
            rows[size] = item
            size += 1
    for place in range(size, len(rows)):  # few items are left that the user lacks
        rows[place] = rows[place - size + 1] if size > 1 else taken
    return True


def _tables_before(
    params: Params, holdout: _Holdout, terms: Terms, cases: NDArray[np.intp]
) -> Iterator[tuple[ItemTable, NDArray[np.intp]]]:
    """Blocks of cases, each with the table that would have served it: trained at the cut, trends live."""
    latest, user_counts = holdout.latest, holdout.corpus.counts.astype(np.float32)
    first = int(latest.time.searchsorted(holdout.cut, "right"))
    timeline = (
        timeline_of(latest.time[:first])
        if first
        else replace(params.timeline, times=(holdout.cut,), ages=(0.0,), clock=holdout.cut)
    )
    params = replace(params, timeline=replace(timeline, fine=params.timeline.fine and holdout.ordered))
    moved, places = np.unique(latest.item[first:], return_inverse=True)

    def summaries(stop: int) -> Floats:
        """Of the moved items' entries from the cut up to this one."""
        order = first + np.argsort(places[: stop - first], kind="stable")
        counts = np.bincount(places[: stop - first], minlength=len(moved))
        rows = Rows(
            offsets(counts), latest.user[order].astype(np.int32), latest.value[order], latest.time[order]
        )
        out = aligned_zeros(len(moved), LINE)
        summarise_items(params, rows, entry_weights(params, rows.value, rows.time), user_counts, out)
        return out

    rows = holdout.before.summarised_items(params)
    at_cut = rows[moved]
    at_cut[:, _ADDED] = np.maximum(at_cut[:, _ADDED] - summaries(len(latest.time))[:, _ADDED], 0)
    at_cut[:, _SINCE_CLOCK] = 0
    rows[moved] = at_cut
    table, done = associated(params, rows, holdout.sample, terms, holdout.cut), first
    for block in np.array_split(cases, max(min(BLOCKS, len(cases) // 20), 1)):
        known = int(latest.time.searchsorted(latest.time[block[0]])) if len(block) else done
        if known > done:
            changed = np.unique(places[done - first : known - first])
            rows, since = at_cut[changed], summaries(known)[changed]
            rows[:, _ADDED] += since[:, _ADDED]
            rows[:, _SINCE_CLOCK] = since[:, _SINCE_CLOCK]
            table.put(moved[changed], rows)
            table.refresh_trends()
            done = known
        yield table, block


def _spans(weights: dict[str, Floats]) -> dict[str, slice]:
    """Where each signal's features are among all."""
    bounds = offsets(np.array([len(own) for own in weights.values()])).tolist()
    return {name: slice(*span) for name, span in zip(weights, pairwise(bounds), strict=True)}


def _fitted(params: Params, examples: Examples) -> Params:
    by_signal = starting_weights(params)
    spans, start = _spans(by_signal), np.vstack(list(by_signal.values())).astype(np.float64)
    fixed = [name for name, signal in SIGNALS.items() if not signal.learned]
    fixed += ["trend"] * (params.trending_weight is not None)

    # First one multiple of each signal's starting weights, which a few cases are enough to find.
    parts = np.stack(_parts(examples, start, spans), axis=1)
    ridges = np.array([[FIXED if name in (*fixed, "new items") else SCALE_RIDGE] for name in spans])
    scales = fit_softmax(Examples(parts, np.ones((len(parts), 1), np.float32)), np.ones_like(ridges), ridges)
    ridges = np.full(start.shape, RIDGE)
    ridges[:, AWAY] = AWAY_RIDGE
    for (name, span), scale in zip(spans.items(), scales.ravel(), strict=True):
        start[span, :AWAY] *= max(scale, 0)
        ridges[span, UNKNOWN] = RIDGE if name == "trend" else FIXED
        if name in fixed:
            ridges[span, :UNKNOWN] = FIXED
    weights = fit_softmax(examples, start, ridges).astype(np.float32)

    # A signal decides as much as its part of the score varies among a case's best candidates.
    parts = np.stack(_parts(examples, weights, spans))
    best = np.argpartition(-parts.sum(axis=0), PROPOSED)[None, :, :PROPOSED]
    spread_of_each = np.take_along_axis(parts, best, axis=2).std(axis=2).mean(axis=1)
    spreads = dict(zip(spans, spread_of_each.tolist(), strict=True))
    for name in ("follows", "baskets"):
        if spreads[name] < LEAST_SHARE * sum(spreads.values()):
            spreads[name] = weights[spans[name]] = 0
    return replace(
        params,
        blend={name: tuple(map(tuple, weights[span].tolist())) for name, span in spans.items()},
        signal_shares={name: spread / (sum(spreads.values()) or 1) for name, spread in spreads.items()},
    )


def _parts(examples: Examples, weights: NDArray[np.floating], spans: dict[str, slice]) -> list[Floats]:
    """Each signal's part of the scores, by case and candidate."""
    per_case = examples.situations @ weights.T.astype(np.float32)
    return [np.einsum("cf,cfi->ci", per_case[:, span], examples.features[:, span]) for span in spans.values()]


def fit_softmax(
    examples: Examples, start: NDArray[np.float64], ridges: NDArray[np.float64]
) -> NDArray[np.float64]:
    """The weights, by feature and situation, under which a softmax favours the first candidates most.

    Newton's method, halving any step that does harm. Each weight has a ridge towards its start.
    """
    (features, situations), free = examples, ridges != FIXED
    cases, count, _ = features.shape
    pairs = (situations[:, :, None] * situations[:, None, :]).reshape(cases, -1)
    weights, step, best, moving = start.copy(), np.zeros_like(start), -np.inf, free.ravel()
    gains, gradients = np.empty(cases, np.float32), np.empty((cases, count), np.float32)
    curvatures = np.empty((cases, count, count), np.float32)
    for iteration in range(NEWTON_STEPS):
        arrays = features, (situations @ weights.T).astype(np.float32), gains, gradients, curvatures
        run_chunks(partial(_run_part, arrays), split_evenly(cases, 20_000))
        objective = gains.sum(dtype=np.float64) / FOCUS - np.vdot(ridges, np.square(weights - start)) / 2
        if not objective > best - 1e-3:
            step /= 2
            weights -= step
            continue
        if objective < best + 1:
            return weights
        best = objective
        gradient = gradients.T @ (situations * gains[:, None]) - ridges * (weights - start)
        hessian = curvatures.reshape(cases, -1).T @ (pairs * gains[:, None])
        hessian = (
            hessian.reshape(count, count, *2 * start.shape[1:]).transpose(0, 2, 1, 3).reshape(start.size, -1)
        )
        system = hessian[moving][:, moving] + np.diag(ridges[free])
        # The first steps are the longest, and would overshoot.
        step[free] = np.linalg.solve(system, gradient[free]) * (0.5 if iteration < 2 else 1)
        weights += step
    return weights - step


def _run_part(arrays: tuple[Floats, ...], start: int, stop: int) -> None:
    _softmax(*(array[start:stop] for array in arrays))


@kernel((reads(float32, 3), reads(float32, 2), float32[::1], float32[:, ::1], float32[:, :, ::1]))
def _softmax(features: Floats, weights: Floats, gains: Floats, gradients: Floats, curvatures: Floats) -> None:
    """Fill in each case's likelihood to the power FOCUS, and the derivatives of its logarithm."""
    cases, count, size = features.shape
    odds, centred = np.empty(size, np.float32), np.empty((count, size), np.float32)
    for case in range(cases):
        x = features[case]
        odds[:] = 0
        for f in range(count):
            for i in range(size):
                odds[i] += weights[case, f] * x[f, i]
        highest, total = odds[0], np.float32(0)
        for i in range(size):
            highest = max(highest, odds[i])
        first = odds[0] - highest
        for i in range(size):
            odds[i] = np.exp(max(odds[i] - highest, np.float32(-25)))
            total += odds[i]
        gains[case] = np.exp(FOCUS * (first - np.log(total / size)))
        odds /= total
        for f in range(count):
            mean = np.float32(0)
            for i in range(size):
                mean += odds[i] * x[f, i]
            gradients[case, f] = x[f, 0] - mean
            for i in range(size):
                centred[f, i] = (x[f, i] - mean) * np.sqrt(odds[i])
            for g in range(f + 1):
                product = np.float32(0)
                for i in range(size):
                    product += centred[f, i] * centred[g, i]
                curvatures[case, f, g] = curvatures[case, g, f] = product
