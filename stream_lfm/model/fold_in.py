"""Fold-in: rows solved from their histories against the other side's latent factors.

A user or item with a single entry says nothing about what goes with what. In the ranking head such a row is
solved from the other side but has no weight there, so one-off items and one-event accounts move no factors.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np
from numba import float32, int64
from numpy.typing import NDArray

from stream_lfm.maths import problem, simd
from stream_lfm.maths.heads import Head, implicit_weights
from stream_lfm.maths.jit import kernel, reads, subroutine
from stream_lfm.maths.loss import entry_sums
from stream_lfm.maths.problem import ENTRIES, TABLE, entry_arguments, target_of
from stream_lfm.maths.solve import Floats, TargetMap, aligned_zeros, gram_of
from stream_lfm.model.params import COUNT, DRIFT, Params
from stream_lfm.model.rows import Rows
from stream_lfm.model.trending import summarise_items

if TYPE_CHECKING:
    from stream_lfm.model.table import ItemTable

MICROSECONDS = 1e6
ACTIVITY_EXPONENT = -0.4
PRESENCE_SHARE = 0.75  # of an implicit weight: that an item was used says more than how much
START_LENGTH = 0.1
DRIFT_STEP = 0.05
DRIFT_GAIN = 1.2  # residuals measured after the solve are smaller than the next one will be
DRIFT_REACH = 64

HeadName = Literal["ranking", "rating"]
Heads = tuple[HeadName, ...]

empty_rows = aligned_zeros


def heads_of(params: Params) -> Heads:
    return ("ranking", "rating") if params.explicit else ("ranking",)


def objective_of(params: Params, head: HeadName) -> tuple[Head, slice]:
    """What a head minimises, and its columns."""
    return (params.rating_head, params.rating) if head == "rating" else (params.ranking_head, params.ranking)


class Core(NamedTuple):
    """The rows of one side that the other side is solved against. Those of several blocks add up."""

    gram: NDArray[np.floating]  # Y'Y
    size: int

    @classmethod
    def of(cls, params: Params, rows: Floats, head: HeadName = "ranking") -> "Core":
        inside = rows[:, COUNT] > (1 if head == "ranking" else 0)
        size, factors = int(np.count_nonzero(inside)), rows[:, objective_of(params, head)[1]]
        return cls(gram_of(factors if size == len(rows) else factors[inside]), size)


class TrainingSide(NamedTuple):
    """One side's histories with their weights: the half-iteration that training and live updates share."""

    rows: Rows
    weights: Floats | None  # of the rating head and the item summaries
    ranking_weights: Floats

    @classmethod
    def of_users(cls, params: Params, rows: Rows, item_counts: NDArray[np.number]) -> "TrainingSide":
        """`item_counts` is the number of entries of each item that `rows.other` may name."""
        weights = entry_weights(params, rows.value, rows.time)
        counts = rows.indptr[1:] - rows.indptr[:-1]
        ranking = activity_weights(params, counts).repeat(counts)
        ranking *= _per_entry(lambda n: n != 1, item_counts, rows.other)
        return cls(rows, weights, _combined(ranking, weights))

    @classmethod
    def of_items(cls, params: Params, rows: Rows, user_counts: NDArray[np.number]) -> "TrainingSide":
        """`user_counts` is the number of entries of each user that `rows.other` may name."""
        weights = entry_weights(params, rows.value, rows.time)
        ranking = _per_entry(lambda n: activity_weights(params, n) * (n != 1), user_counts, rows.other)
        return cls(rows, weights, _combined(ranking, weights))

    def without_later(self, cut: int | None) -> "TrainingSide":
        """The side with no ranking weight on entries after this time, if one is given."""
        if cut is None:
            return self
        return self._replace(ranking_weights=self.ranking_weights * (self.rows.time <= cut))

    def scaled(self, shares: Floats | None) -> "TrainingSide":
        """The side with each entry counting so many times."""
        if shares is None:
            return self
        return TrainingSide(self.rows, _combined(shares.copy(), self.weights), shares * self.ranking_weights)

    def entry_sums(self, params: Params, head: HeadName, own: Floats, others: Floats) -> tuple[float, float]:
        """These entries' part of the loss, and their squared error."""
        objective, columns = objective_of(params, head)
        weights = self.weights if head == "rating" else self.ranking_weights
        return entry_sums(objective, own[:, columns], others[:, columns], *self.rows[:3], weights)

    def solve(
        self, params: Params, heads: Heads, others: Floats, core: Core, out: Floats, refine: bool = False
    ) -> None:
        """Fill these heads' columns of `out`, given whole rows of the other side and their ranking core."""
        for head in heads:
            objective, columns = objective_of(params, head)
            objective.solve(
                others[:, columns],
                *self.rows[:3],
                weights=self.ranking_weights if head == "ranking" else self.weights,
                gram=core.gram if head == "ranking" else None,
                other_count=core.size,
                out=out[:, columns],
                refine=refine,
            )


def solve_users(table: "ItemTable", rows: Rows) -> Floats:
    """User rows from histories whose `other` names rows of the table."""
    side = TrainingSide.of_users(table.params, rows, table.counts)
    return solve_user_side(table, side, heads_of(table.params))


def solve_user_side(table: "ItemTable", side: TrainingSide, heads: Heads) -> Floats:
    """The same from weighted histories, in some of the heads."""
    params, rows = table.params, side.rows
    solved = empty_rows(len(rows.indptr) - 1, params.width)
    side.solve(params, heads, table.rows, table.core, solved)
    if params.explicit:
        _add_drift(params, rows, table.rows, solved)
    solved[:, COUNT] = rows.indptr[1:] - rows.indptr[:-1]
    return solved


def solve_items(
    params: Params,
    rows: Rows,
    user_rows: Floats,
    user_count: int,
    shares: Floats | None = None,
    user_counts: Floats | None = None,
) -> Floats:
    """Item rows from histories whose `other` names rows of `user_rows`, out of `user_count` users in all.

    With `shares`, each entry stands for so many in the factors. Counts and trends take every entry once.
    `user_counts` may give the rows' count column in a form that is quicker to read.
    """
    solved = empty_rows(len(rows.indptr) - 1, params.width)
    user_counts = user_rows[:, COUNT] if user_counts is None else user_counts
    side = TrainingSide.of_items(params, rows, user_counts)
    core = Core(params.gram_per_user * user_count, round(params.core_users * user_count))
    side.scaled(shares).solve(params, heads_of(params), user_rows, core, solved)
    summarise_items(params, rows, side.weights, user_counts, solved)
    return solved


def predict_pairs(params: Params, user_rows: Floats, item_rows: Floats) -> Floats:
    """Each user's rating of the item beside it, or for implicit feedback their preference from 0 to 1.

    A row of zeros stands for an unknown user or item, and one user row may stand for every pair.
    """
    if params.explicit:
        factors, bias = slice(params.rating.start, params.bias), params.bias
        z = np.vecdot(user_rows[:, factors], item_rows[:, factors])
        z += item_rows[:, bias] + (user_rows[:, bias] + user_rows[:, DRIFT])
        predicted = z * params.scale + params.mean
    else:
        predicted = np.vecdot(user_rows[:, params.ranking], item_rows[:, params.ranking])
    return np.minimum(np.maximum(predicted, params.low), params.high)


def seeded_rows(params: Params, keys: NDArray[np.int64]) -> Floats:
    """Small rows that depend on the keys alone. Zero would not do: it is a fixed point of ALS."""
    rows = aligned_zeros(len(keys), params.width)
    state = keys.astype(np.uint64)[:, None] * np.uint64(0x9E3779B97F4A7C15)
    state = state + np.arange(1, params.factors + 1, dtype=np.uint64) * np.uint64(0xD1B54A32D192ED03)
    for multiplier in (0xBF58476D1CE4E5B9, 0x94D049BB133111EB):
        state ^= state >> np.uint64(31)
        state *= np.uint64(multiplier)
    uniform = (state >> np.uint64(40)).astype(np.float32) / 2**23 - 1
    rows[:, params.ranking] = uniform * (START_LENGTH * (3 / params.factors) ** 0.5)
    if params.explicit:
        rows[:, params.rating] = rows[:, params.ranking]
        rows[:, params.bias] = 0
    return rows


def entry_weights(params: Params, values: Floats, times: NDArray[np.int64]) -> Floats | None:
    """The weight from an entry's implicit total and its age; None where every entry counts 1."""
    fading = _fading(params, times)
    if params.explicit:
        return fading
    weights = implicit_weights(values, params.mean)
    weights *= 1 - PRESENCE_SHARE
    np.add(weights, PRESENCE_SHARE, out=weights, where=values > 0)
    return _combined(weights, fading)


def activity_weights(params: Params, counts: NDArray[np.number]) -> Floats:
    """The ranking head's weight for users with this many entries, so that a few heavy ones do not rule it."""
    return (np.maximum(counts, 1, dtype=np.float32) / params.usual_history) ** ACTIVITY_EXPONENT


def _combined(weights: Floats, more: Floats | None) -> Floats:
    """The product, written over `weights`."""
    if more is not None:
        weights *= more
    return weights


def targets_of(target: TargetMap, values: Floats) -> Floats:
    mapped = values * np.float64(target.scale) + target.shift
    return np.minimum(np.maximum(mapped, target.low), target.high).astype(np.float32)


def _fading(params: Params, times: NDArray[np.int64]) -> Floats | None:
    """What the half-life and maximum age leave of each entry, as of training."""
    if params.half_life is None and params.max_age is None:
        return None
    age = np.maximum(params.timeline.clock - times, 0, dtype=np.float32)
    weights = np.exp2(age * np.float32(-1 / (MICROSECONDS * (params.half_life or np.inf))))
    if params.max_age is not None:
        weights[age > params.max_age * MICROSECONDS] = 0
    weights[weights < 1e-6] = 0  # denormal products would slow every solve
    return weights


def vote_weights(params: Params, values: Floats, times: NDArray[np.int64]) -> Floats:
    """How far each entry speaks for related items: 1 for a like, and 0 for a dislike or a return."""
    liked = np.minimum(targets_of(params.appeal, values), 1) if params.explicit else values > 0
    return _combined(liked.astype(np.float32, copy=False), _fading(params, times))


def _per_entry(
    function: Callable[[NDArray[Any]], NDArray[Any]], counts: NDArray[np.number], other: NDArray[np.int32]
) -> NDArray[Any]:
    """A function of the count of each entry's other row. A live batch must not cost more as rows grow."""
    return function(counts[other]) if len(other) < len(counts) else function(counts)[other]


def _add_drift(params: Params, rows: Rows, item_rows: Floats, user_rows: Floats) -> None:
    """Fill each solved user row's drift: a running mean of their latest residuals."""
    entries = entry_arguments(rows.indptr, rows.other, rows.value, None, params.rating_head.target)
    time = np.ascontiguousarray(rows.time, np.int64)
    columns = params.rating
    _drift(*entries, time, item_rows[:, columns], user_rows[:, columns], user_rows[:, DRIFT])


@subroutine
def instant_start(times: NDArray[np.int64], first: int, end: int) -> int:
    """Where the run of equal times that ends before `end` begins."""
    start = end - 1
    while start > first and times[start - 1] == times[start]:
        start -= 1
    return start


@kernel((*ENTRIES, reads(int64), TABLE, TABLE, float32[:]), uses=(simd, problem))
def _drift(
    indptr: NDArray[np.int64],
    other: NDArray[np.int32],
    values: Floats,
    _weights: Floats,
    target: TargetMap,
    times: NDArray[np.int64],
    items: Floats,
    users: Floats,
    out: Floats,
) -> None:
    bias = users.shape[1] - 1
    for row in range(len(indptr) - 1):
        first, end = indptr[row], indptr[row + 1]
        x = simd.pointer_to(np.int64(users.ctypes.data) + row * users.strides[0])
        drift, remaining = 0.0, 1.0
        while end > max(first, indptr[row + 1] - DRIFT_REACH):
            start = instant_start(times, first, end)
            residuals = 0.0
            for entry in range(start, end):
                y = simd.pointer_to(np.int64(items.ctypes.data) + other[entry] * items.strides[0])
                residuals += target_of(values[entry], target) - simd.dot(x, y, bias) - x[bias] - y[bias]
            share = remaining * (1 - (1 - DRIFT_STEP) ** (end - start))
            drift += share * residuals / (end - start)
            remaining -= share
            end = start
        out[row] = DRIFT_GAIN * drift
