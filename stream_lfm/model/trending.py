"""What is trending, from a summary that each item's row keeps of that item's own history.

Trending fades per event, not per second, so one setting suits a busy site, a quiet one and a replayed file.
Events up to training are aged exactly, through the `Timeline`. Later events take over from them at the rate
they arrive, however long the pause before them, and are aged among themselves by the pace seen at training.
"""

import math
import time
from typing import NamedTuple

import numpy as np
from numba import float32, float64, int64
from numpy.typing import NDArray

from stream_lfm.maths import problem
from stream_lfm.maths.jit import kernel, reads, subroutine
from stream_lfm.maths.problem import ENTRIES, TABLE, Floats, TargetMap, entry_arguments, target_of
from stream_lfm.model import params as layout
from stream_lfm.model.params import (
    COUNT,
    FRESH,
    LATEST,
    LATEST_REST,
    PAST,
    POPULARITY,
    RECENT,
    UNPROVEN,
    Params,
    Timeline,
)
from stream_lfm.model.rows import NEVER, Rows

MEMORY = 3_000.0  # events, for the medium count
SPEEDS = (10.0, 1.0, 0.1, 1.0)  # how much faster each count of PAST and RECENT fades than the medium one
LATEST_EVENTS = 160_000  # older ones weigh under 0.5% in the slow count
KNOTS = 64
STRAGGLERS = 5  # this many events or items may be dated ahead without moving the present
CLOCK_TOLERANCE = 60_000_000  # microseconds that a producer's clock may be ahead of ours
AHEAD_LEVEL = 0.1  # what an event dated later than that counts, as its real age is unknown
MOST_AHEAD = 27 * 3_600_000_000  # no time zone explains more, so later times are taken as simulated
ESTABLISHED = 10  # entries that make an account count in full, or a usual history's if that is shorter
CORROBORATION = 1.5  # an item may have this many times the events that its established users suggest
BENEFIT_OF_DOUBT = 0.3  # events
BELIEVED_FROM = 400.0  # new accounts on one item, from which they are believed without such support
POPULARITY_SHARE = 0.5
PRIOR_LENGTH = 10.0  # like that of the personal scores from the factors


class Trends(NamedTuple):
    """Each item's demand."""

    trend: Floats  # the medium count
    popularity: Floats  # the all-time count
    # By feature and item: the prior, then the logarithms of the fast, medium, slow and all-time counts.
    features: Floats
    highest: float  # of the last feature
    clock: int  # the present, in microseconds since 1970


def wall_clock() -> int:
    """The latest time that a correct clock can have given to an event."""
    return time.time_ns() // 1_000 + CLOCK_TOLERANCE


def present_limit(last_times: NDArray[np.int64]) -> int:
    """The latest that a training's present may be, given each user's last event.

    Events dated ahead must not become the present, unless they are most of the data or are simulated.
    """
    now = wall_clock()
    ahead = last_times[last_times > now]
    return (
        NEVER
        if 2 * len(ahead) > len(last_times) or 2 * np.sum(ahead > now + MOST_AHEAD) > len(ahead)
        else now
    )


def timeline_of(times: NDArray[np.int64]) -> Timeline:
    """The timeline of the latest events, whose times are in order."""
    if not len(times):
        return Timeline(MEMORY)
    clock = times[-1 - min(STRAGGLERS, len(times) // 20)]
    times = times[times <= clock]
    knots = np.unique(times[-np.geomspace(1, len(times), 2 * KNOTS).round().astype(np.int64)])
    ages = np.minimum(_ages(times, knots), np.where(knots == clock, MEMORY / SPEEDS[0], np.inf))
    tail = times[-int(8 * MEMORY) :]
    even = np.unique(tail[np.linspace(0, len(tail) - 1, KNOTS).astype(np.int64)])
    pace = 86_400 * 1e6
    if len(even) > 1:
        # The median over stretches of about one memory ignores a long pause between two events.
        step, spread = max(1, len(even) // 8), _ages(times, even)
        pace = float(np.median((even[step:] - even[:-step]) / (spread[:-step] - spread[step:]))) * MEMORY
    fine = len(even) > KNOTS * 3 // 4
    return Timeline(MEMORY, int(clock), pace, tuple(knots.tolist()), tuple(ages.tolist()), fine)


def _ages(times: NDArray[np.int64], instants: NDArray[np.int64]) -> NDArray[np.float64]:
    """Events of one instant share the age of the middle one."""
    return len(times) - (np.searchsorted(times, instants) + np.searchsorted(times, instants, "right") + 1) / 2


def summarise_items(
    params: Params, rows: Rows, weights: Floats | None, user_counts: Floats, out: Floats
) -> None:
    """Fill the summary columns of item rows. An event counts as much as it was liked."""
    entries = entry_arguments(rows.indptr, rows.other, rows.value, weights, params.appeal)
    timeline, now = params.timeline, wall_clock()
    _summarise(
        *entries,
        np.ascontiguousarray(rows.time, np.int64),
        user_counts.astype(np.float32, copy=False),
        min(max(params.usual_history, 2), ESTABLISHED),
        *timeline.knots,
        timeline.pace,
        now if timeline.clock <= now else NEVER,  # data set in the future keeps its own time
        out,
    )


@subroutine
def _faded(memories: float) -> tuple[float, float, float]:
    """What is left of an event in the fast, medium and slow counts; one exponential serves all three."""
    slow = math.exp(-SPEEDS[2] * memories) if memories < 100 else 0.0
    medium = slow**10 if memories < 30 else 0.0
    return medium**10 if memories < 3 else 0.0, medium, slow


@kernel(
    (
        *(*ENTRIES, reads(int64), reads(float32, 1, "A"), float64),
        *(reads(int64), reads(float64), float64, int64, float32[:, :]),
    ),
    uses=(problem, layout),
)
def _summarise(
    indptr: NDArray[np.int64],
    users: NDArray[np.int32],
    values: Floats,
    weights: Floats,
    target: TargetMap,
    times: NDArray[np.int64],
    user_counts: Floats,
    established: float,
    knots: NDArray[np.int64],
    ages: NDArray[np.float64],
    pace: float,
    now: int,
    out: Floats,
) -> None:
    oldest, clock = knots[0], knots[-1]
    sums = np.empty((2, len(SPEEDS)))  # past and recent
    for row in range(len(indptr) - 1):
        latest = clock
        for entry in range(indptr[row], indptr[row + 1]):
            latest = max(latest, clock if 0 < times[entry] - now < MOST_AHEAD else times[entry])
        popularity = unproven = fresh = 0.0
        sums[:] = 0
        for entry in range(indptr[row], indptr[row + 1]):
            liking = np.float64(target_of(values[entry], target))
            if len(weights):
                liking *= min(weights[entry], 1.0)
            doubt, count = 0.0, user_counts[users[entry]]
            if count < established:
                doubt = 1 - (max(count - 1, 0) / (established - 1)) ** 2
            popularity += liking
            unproven += liking * doubt
            when = times[entry]
            if when < oldest:
                continue
            if 0 < when - now < MOST_AHEAD:
                part, fast, medium, slow = 0, 0.0, AHEAD_LEVEL, AHEAD_LEVEL
            elif when > clock:
                fresh += liking
                part, (fast, medium, slow) = 1, _faded((latest - when) / pace)
            else:
                part, (fast, medium, slow) = 0, _faded(_interpolated(knots, ages, when))
            sums[part, 0] += liking * fast
            sums[part, 1] += liking * medium
            sums[part, 2] += liking * slow
            sums[part, 3] += liking * medium * doubt
        out[row, COUNT] = indptr[row + 1] - indptr[row]
        out[row, POPULARITY] = popularity
        out[row, UNPROVEN] = unproven
        out[row, FRESH] = fresh
        for speed in range(len(SPEEDS)):
            out[row, PAST[speed]], out[row, RECENT[speed]] = sums[0, speed], sums[1, speed]
        out[row, LATEST] = (latest - clock) / pace
        out[row, LATEST_REST] = (latest - clock) / pace - out[row, LATEST]


@subroutine
def _interpolated(knots: NDArray[np.int64], ages: NDArray[np.float64], when: int) -> float:
    if when == knots[-1]:
        return ages[-1]
    low, high = 0, len(knots) - 1
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if knots[middle] <= when else (low, middle)
    return ages[low] + (when - knots[low]) / (knots[high] - knots[low]) * (ages[high] - ages[low])


def trends_of(timeline: Timeline, rows: Floats, size: int) -> Trends:
    """From rows whose summaries are filled. Those beyond `size` count as empty."""
    features = np.zeros((5, len(rows)), np.float32)
    now = _count(rows[:size], timeline.memory, features)
    trend, popularity = features[2].copy(), features[4].copy()
    features[0] = PRIOR_LENGTH * _unit(_unit(trend) + POPULARITY_SHARE * _unit(popularity))
    features[1:] += 1
    np.log(features[1:], out=features[1:])
    return Trends(
        trend,
        popularity,
        features,
        float(features[4].max(initial=0)),
        timeline.clock + int(now * timeline.pace),
    )


@kernel((TABLE, float64, float32[:, ::1]), uses=(layout,))
def _count(rows: Floats, memory: float, out: Floats) -> float:
    """Fill out[1:] with the fast, medium, slow and all-time counts. Returns the memories since the clock."""
    size, speeds = len(rows), len(SPEEDS)
    moved, arrived, last = 0, 0.0, np.zeros(STRAGGLERS + 1)
    for row in range(size):
        if rows[row, FRESH] > 0:
            moved += 1
            arrived += rows[row, FRESH]
            when = np.float64(rows[row, LATEST]) + rows[row, LATEST_REST]
            if when > last[-1]:
                for place in range(len(last)):
                    last[place], when = max(last[place], when), min(last[place], when)
    now = last[min(STRAGGLERS, moved // 20)]

    counts, totals = np.zeros((size, speeds), np.float32), np.zeros(speeds)
    for row in range(size if moved else 0):
        fresh = rows[row, FRESH]
        if fresh > 0:
            left = _faded(max(now - rows[row, LATEST] - rows[row, LATEST_REST], 0.0))
            for speed in range(3):
                # After a lull few events are recent, and the rest of those since training stand in for them.
                stand_in = fresh * 0.1 * min(memory / SPEEDS[speed] / arrived, 1.0)
                counts[row, speed] = rows[row, RECENT[speed]] * left[speed] + stand_in
                totals[speed] += counts[row, speed]
            counts[row, 3] = counts[row, 1] * rows[row, RECENT[3]] / max(rows[row, RECENT[1]], 1e-20)
    totals[3] = totals[1]
    kept, gains = np.empty(speeds), np.empty(speeds)
    for speed in range(speeds):
        kept[speed] = math.exp(-min(arrived * SPEEDS[speed] / memory, 30))
        gains[speed] = memory / SPEEDS[speed] * (1 - kept[speed]) / max(totals[speed], 1e-20)

    lately = unproven_lately = ever = unproven_ever = 1e-9
    for row in range(size):
        for speed in range(speeds):
            since = min(counts[row, speed] * gains[speed], rows[row, FRESH])
            counts[row, speed] = rows[row, PAST[speed]] * kept[speed] + since
        out[4, row], out[0, row] = rows[row, POPULARITY], rows[row, UNPROVEN]
        lately += counts[row, 1]
        unproven_lately += counts[row, 3]
        ever += out[4, row]
        unproven_ever += out[0, row]
    proven_lately, proven_ever = 1 - unproven_lately / lately, 1 - unproven_ever / ever
    for row in range(size):
        credible = _credible(counts[row, 1], counts[row, 3], proven_lately)
        credible_ever = _credible(out[4, row], out[0, row], proven_ever)
        out[1, row], out[2, row] = counts[row, 0] * credible, counts[row, 1] * credible
        out[3, row], out[4, row] = counts[row, 2] * credible_ever, out[4, row] * credible_ever
    return now


@subroutine
def _credible(count: float, unproven: float, usually_proven: float) -> float:
    """The share of an item's count to believe, given the part of it that came from new accounts.

    Accounts cost nothing to make, so established users must support the count about as they do other items'.
    Where nearly everyone is new, that asks for nothing.
    """
    proven, count = max(count - unproven, 0.0), max(count, 1e-9)
    slack = BENEFIT_OF_DOUBT + 3 * (1 - usually_proven) ** 6  # few established users may miss any item
    supported = (CORROBORATION * proven + slack) / max(usually_proven, 1e-9)
    # The further a count outruns its support, the less of it is believed.
    return min(max(proven / count, (supported / count) ** 2) + (count / (count + BELIEVED_FROM)) ** 3, 1.0)


def _unit(scores: Floats) -> Floats:
    return scores / (math.sqrt(np.einsum("i,i", scores, scores)) or 1.0)
