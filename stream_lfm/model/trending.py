"""What is trending, from a summary that each item's row keeps of that item's own history.

Trending fades per event, not per second, so one setting suits a busy site, a quiet one and a replayed file.
Events up to training are aged exactly, through the `Timeline`. Later events take over from them at the rate
they arrive, however long the pause before them, and are aged among themselves by the pace seen at training.
"""

import math

import numpy as np
from numba import float32, float64, int64
from numpy.typing import NDArray

from stream_lfm.maths import problem
from stream_lfm.maths.jit import kernel, reads
from stream_lfm.maths.problem import ENTRIES, Floats, TargetMap, entry_arguments, target_of
from stream_lfm.model.params import (
    COUNT,
    FRESH,
    LATEST,
    LATEST_REST,
    PAST,
    POPULARITY,
    RECENT,
    Params,
    Timeline,
)
from stream_lfm.model.rows import Rows

HORIZON = 8  # in memories; older events weigh under 0.04%
KNOTS = 64
POPULARITY_SHARE = 0.5
MOMENTUM_EXPONENT = 0.35
STRAGGLERS = 5  # this many events or items may be dated ahead without moving the present


def timeline_of(times: NDArray[np.int64], memory: float) -> Timeline:
    """The timeline of events at these times; the latest HORIZON * memory of them are enough."""
    if not len(times):
        return Timeline(memory)
    kept = min(len(times), int(HORIZON * memory) + 1)
    tail = np.sort(np.partition(times, len(times) - kept)[-kept:])
    clock = tail[-1 - min(STRAGGLERS, kept // 20)]
    tail = tail[tail <= clock]
    knots = np.unique(tail[np.linspace(0, len(tail) - 1, KNOTS).astype(np.int64)])
    # Events of one instant share the age of the middle one.
    ages = len(tail) - (np.searchsorted(tail, knots) + np.searchsorted(tail, knots, "right") + 1) / 2
    ages[-1] = min(ages[-1], memory)
    pace = 86_400 * 1e6
    if len(knots) > 1:
        # The median over stretches of about one memory ignores a long pause between two events.
        step = max(1, min(len(knots) // HORIZON, len(knots) - 1))
        pace = float(np.median((knots[step:] - knots[:-step]) / (ages[:-step] - ages[step:]))) * memory
    return Timeline(
        memory, int(clock), pace, tuple(knots.tolist()), tuple(ages.tolist()), fine=len(knots) == KNOTS
    )


def summarise_items(params: Params, rows: Rows, weights: Floats | None, out: Floats) -> None:
    """Fill the summary columns of item rows. An event counts as much as it was liked."""
    entries = entry_arguments(rows.indptr, rows.other, rows.value, weights, params.appeal)
    timeline = params.timeline
    knots = np.array(timeline.times, np.int64)
    levels = np.exp(np.array(timeline.ages) / -timeline.memory)
    _summarise(*entries, np.ascontiguousarray(rows.time, np.int64), knots, levels, timeline.pace, out)


@kernel((*ENTRIES, reads(int64), reads(int64), reads(float64), float64, float32[:, :]), uses=(problem,))
def _summarise(
    indptr: NDArray[np.int64],
    _users: NDArray[np.int32],
    values: Floats,
    weights: Floats,
    target: TargetMap,
    time: NDArray[np.int64],
    knots: NDArray[np.int64],
    levels: NDArray[np.float64],
    pace: float,
    out: Floats,
) -> None:
    oldest, clock = knots[0], knots[-1]
    for row in range(len(indptr) - 1):
        popularity = past = fresh = recent = latest = 0.0
        for entry in range(indptr[row], indptr[row + 1]):
            liking = np.float64(target_of(values[entry], target))
            if len(weights):
                liking *= min(weights[entry], 1.0)
            popularity += liking
            when = time[entry]
            if when > clock:
                fresh += liking
                since = (when - clock) / pace
                if since > latest:
                    recent = recent * math.exp(latest - since) + liking
                    latest = since
                elif latest - since < 16:
                    recent += liking * math.exp(since - latest)
            elif when == clock:
                past += liking * levels[-1]
            elif when >= oldest:
                low, high = 0, len(knots) - 1
                while high - low > 1:
                    middle = (low + high) // 2
                    if knots[middle] <= when:
                        low = middle
                    else:
                        high = middle
                share = (when - knots[low]) / (knots[high] - knots[low])
                past += liking * (levels[low] + share * (levels[high] - levels[low]))
        out[row, COUNT] = indptr[row + 1] - indptr[row]
        out[row, POPULARITY] = popularity
        out[row, PAST] = past
        out[row, FRESH] = fresh
        out[row, RECENT] = recent
        out[row, LATEST] = latest
        out[row, LATEST_REST] = latest - out[row, LATEST]


def trend_of(timeline: Timeline, rows: Floats) -> tuple[Floats, int]:
    """Each item's decayed count of liked events, and the present in microseconds."""
    trend = rows[:, PAST].copy()
    moved = np.flatnonzero(rows[:, FRESH])
    if not len(moved):
        return trend, timeline.clock
    fresh, recent, latest, rest = rows[moved, FRESH : LATEST_REST + 1].T.astype(np.float64)
    latest += rest
    ahead = min(STRAGGLERS, len(moved) // 20)
    now = np.partition(latest, -1 - ahead)[-1 - ahead]
    recent *= np.exp(np.clip(latest - now, -30, 0))
    # After a lull few events are recent, and the rest of those since training stand in for them.
    arrived = fresh.sum()
    recent += fresh * (0.1 * timeline.memory / max(arrived, timeline.memory))
    kept = math.exp(-min(arrived / timeline.memory, 30))
    trend *= kept
    trend[moved] += np.minimum(recent * (timeline.memory * (1 - kept) / recent.sum()), fresh)
    return trend, timeline.clock + int(now * timeline.pace)


def prior_of(trend: Floats, popularity: Floats) -> Floats:
    """Scores of length 1 for a user of whom nothing is known: trending, steadied by all-time popularity."""
    prior = _unit(trend)
    prior += POPULARITY_SHARE * _unit(popularity)
    return _unit(prior)


def momentum_of(trend: Floats, popularity: Floats) -> Floats:
    """The share by which to raise an item's personal scores, as it is in more demand now than it was overall.

    Factors reflect all of an item's past, so they overrate one that is out of season and underrate a new one.
    """
    even = 1 / (
        int(np.count_nonzero(popularity)) or 1
    )  # added to both shares, so that rare items move little
    now, overall = (counts / (counts.sum() or 1) + np.float32(even) for counts in (trend, popularity))
    return (now / overall) ** np.float32(MOMENTUM_EXPONENT) - 1


def _unit(scores: Floats) -> Floats:
    return scores / (math.sqrt(np.einsum("i,i", scores, scores)) or 1.0)
