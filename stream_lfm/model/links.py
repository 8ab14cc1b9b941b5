"""Item-to-item lists, counted at each retrain: what follows an item, and what the same users have.

A few dozen factors cannot hold "this track follows that one" for thousands of items, and these counts can.
"""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np
from numba import boolean, float32, int32, int64
from numpy.typing import NDArray

from stream_lfm.maths import heap, simd
from stream_lfm.maths.jit import inlined, kernel, reads, subroutine
from stream_lfm.maths.parallel import run_chunks, split_rows
from stream_lfm.maths.solve import Floats
from stream_lfm.model.fold_in import vote_weights
from stream_lfm.model.params import Params
from stream_lfm.model.rows import NEVER, Rows, offsets, owners, transpose

LONGEST, SHORTEST = 100, 10  # links for each item
MOST_LINKS = 10_000_000  # of one kind; a large catalogue gets shorter lists
FOLLOW_REACH = 10  # entries
NEIGHBOUR_REACH = 500
MOST_PAIRS = 100_000_000  # counted for one kind of list
VISIT = 3_600_000_000  # microseconds between two entries that count as made together
SHRINKAGE = 3  # entries added to each item's, so that a rare item's links are weak

_AHEAD = 4  # occurrences that are prefetched

Scales = NDArray[np.floating]
LISTS = reads(int64), reads(int32), reads(float32, 2)  # the type of `Lists` in a kernel


class Lists(NamedTuple):
    """List s holds the items items[indptr[s]:indptr[s + 1]], each with a row of values."""

    indptr: NDArray[np.int64]
    items: NDArray[np.int32]
    values: Floats

    def renumbered(self, numbers: NDArray[np.int32]) -> "Lists":
        """Item-to-item lists in which item i is called numbers[i]."""
        if (numbers == np.arange(len(numbers))).all():
            return self
        lengths, starts = np.zeros((2, numbers.max(initial=-1) + 1), np.int64)
        lengths[numbers], starts[numbers] = np.diff(self.indptr), self.indptr[:-1]
        indptr = offsets(lengths)
        links = (starts - indptr[:-1]).repeat(lengths) + np.arange(indptr[-1])
        return Lists(indptr, numbers.take(self.items.take(links)), self.values.take(links, axis=0))

    def transposed(self, size: int) -> "Lists":
        """For each of so many items, the lists that hold it. Only the first column of values is kept."""
        no_times = np.empty(len(self.items), np.int64)
        rows = transpose(Rows(self.indptr, self.items, self.values[:, 0], no_times), size)
        return Lists(rows.indptr, rows.other, rows.value[:, None])


def count_links(
    params: Params, sample: Rows, item_count: int, until: int = NEVER, kinds: Collection[str] | None = None
) -> dict[str, Lists]:
    """These kinds of list, or all, from some users' liked entries up to a time."""
    liked = vote_weights(params, sample.value, sample.time) * (sample.time <= until)
    counter = _PairCounter(params, sample._replace(value=liked), item_count)
    return {kind: count(counter) for kind, count in KINDS.items() if kinds is None or kind in kinds}


def _follows(counter: "_PairCounter") -> Lists:
    """The columns are the direct successor, anything soon after, anything shortly before, and a root."""
    distance = np.arange(-FOLLOW_REACH, FOLLOW_REACH + 1)
    nearness = 1 / np.maximum(np.abs(distance), 1)
    by_distance = np.stack([distance == 1, (distance > 0) * nearness, (distance < 0) * nearness], axis=1)
    lists = counter.count(by_distance, counter.totals**-0.75, ties=counter.params.timeline.fine)
    # Roots add up to most for an item on which several of a user's items agree.
    roots = np.sqrt(lists.values[:, 1] + lists.values[:, 2] / 2) / 4
    return lists._replace(values=np.column_stack([lists.values, roots]))


def _baskets(counter: "_PairCounter") -> Lists:
    """Pairs made in one visit, as a share of the first item's entries, less so if the second is popular."""
    return counter.count(
        counter.anywhere, counter.totals**-0.75, counter.shared * counter.totals**-0.25, within=VISIT
    )


def _neighbours(counter: "_PairCounter") -> Lists:
    """Cosines of the items' columns, in which a user with a long history counts for less."""
    sample = counter.sample
    weights = np.maximum(np.diff(sample.indptr), 1) ** -0.5
    norms = np.bincount(sample.other, sample.value**2 * weights[owners(sample)], len(counter.totals))
    scales = (norms + counter.params.usual_history**-0.5) ** -0.5
    return counter.count(counter.anywhere, scales, counter.shared * scales, weights)


KINDS = {"follows": _follows, "baskets": _baskets, "neighbours": _neighbours}


class _PairCounter:
    """Counts pairs of entries in a sample whose values say how far each entry was liked."""

    def __init__(self, params: Params, sample: Rows, item_count: int) -> None:
        self.params, self.sample = params, sample
        self.totals = np.bincount(sample.other, sample.value, item_count) + SHRINKAGE
        # One-off items would crowd the lists that ignore order, and say nothing there.
        self.shared = np.bincount(sample.other, sample.value > 0, item_count) > 1
        lengths, reach = np.diff(sample.indptr), NEIGHBOUR_REACH
        while reach > FOLLOW_REACH and lengths @ np.minimum(lengths, 2 * reach) > MOST_PAIRS:
            reach = reach * 3 // 4
        self.anywhere = np.ones((2 * reach + 1, 1))  # as far as the work allows
        # Carrying each entry's place in the time column gives every item's occurrences.
        self._by_item = transpose(sample._replace(time=np.arange(len(sample.time))), item_count)
        used = int(np.count_nonzero(np.diff(self._by_item.indptr)))
        self._longest = min(max(MOST_LINKS // max(used, 1), SHORTEST), LONGEST)

    def count(
        self,
        by_distance: Scales,
        own_scales: Scales,
        partner_scales: Scales | None = None,
        user_weights: Scales | None = None,
        within: int = NEVER,
        ties: bool = True,
    ) -> Lists:
        """Each item's best partners: the entries near its own in users' histories, weighted by distance.

        Pairs further apart in time than `within` do not count, nor those of one instant without `ties`.
        """
        by_item, users = self._by_item, len(self.sample.indptr) - 1
        pairs = (*map(np.ascontiguousarray, self.sample), by_item.indptr, by_item.other, by_item.time)
        weights = (
            by_distance,
            by_distance.sum(axis=1),
            np.ones(users) if user_weights is None else user_weights,
            np.ones(len(own_scales)) if partner_scales is None else partner_scales,
        )
        rules = (*(one.astype(np.float32) for one in weights), within, ties, self._longest)

        def count(start: int, stop: int) -> tuple[NDArray[np.int64], NDArray[np.int32], Floats]:
            room = (by_item.indptr[stop] - by_item.indptr[start]) * len(by_distance)
            room = min(room, (stop - start) * self._longest)
            lengths, items = np.zeros(stop - start, np.int64), np.empty(room, np.int32)
            values = np.zeros((room, by_distance.shape[1]), np.float32)
            size = _count_pairs(*pairs, *rules, start, stop, lengths, items, values)
            return lengths, items[:size].copy(), values[:size].copy()

        parts = run_chunks(count, split_rows(by_item.indptr, 50 + len(by_distance), 100))
        lengths, items, values = map(np.concatenate, zip(*parts, strict=True))
        values *= own_scales.astype(np.float32).repeat(lengths)[:, None]
        return Lists(offsets(lengths), items, values)


@subroutine
def _spans(
    indptr: NDArray[np.int64],
    times: NDArray[np.int64],
    user: int,
    place: int,
    reach: int,
    within: int,
    ties: bool,
) -> tuple[tuple[int, int], tuple[int, int]]:
    """The entries before and after one of a user's that are near enough to it."""
    low, high = max(indptr[user], place - reach), min(indptr[user + 1], place + reach + 1)
    before, after = place, place + 1
    if within < NEVER:
        first, last, low, high = low, high, place, place + 1
        while low > first and times[place] - times[low - 1] <= within:
            low -= 1
        while high < last and times[high] - times[place] <= within:
            high += 1
    while not ties and before > low and times[before - 1] == times[place]:
        before -= 1
    while not ties and after < high and times[after] == times[place]:
        after += 1
    return (low, before), (after, high)


@inlined
def _prefetch(other: NDArray[np.int32], liked: Floats, place: int, reach: int) -> None:
    """An item's occurrences lie far apart, so each would otherwise wait for memory."""
    near = min(reach, 2 * simd.CACHE_LINE_FLOATS)
    for entry in range(place - near, place + near + simd.CACHE_LINE_FLOATS, simd.CACHE_LINE_FLOATS):
        simd.prefetch(simd.pointer_to(other.ctypes.data), entry)
        simd.prefetch(simd.pointer_to(liked.ctypes.data), entry)


@kernel(
    (
        *(reads(int64), reads(int32), reads(float32), reads(int64), reads(int64), reads(int32), reads(int64)),
        *(reads(float32, 2), reads(float32), reads(float32), reads(float32), int64, boolean, int64),
        *(int64, int64, int64[::1], int32[::1], float32[:, ::1]),
    ),
    uses=(heap, simd),
)
def _count_pairs(
    indptr: NDArray[np.int64],
    other: NDArray[np.int32],
    liked: Floats,
    times: NDArray[np.int64],
    item_indptr: NDArray[np.int64],
    users: NDArray[np.int32],
    places: NDArray[np.int64],
    by_distance: Floats,
    distance_totals: Floats,
    user_weights: Floats,
    item_scales: Floats,
    within: int,
    ties: bool,
    longest: int,
    start: int,
    stop: int,
    lengths: NDArray[np.int64],
    items: NDArray[np.int32],
    values: Floats,
) -> int:
    """Fill the lists of the items start:stop, and return their total length."""
    reach, columns = len(by_distance) // 2, by_distance.shape[1]
    totals, touched = np.zeros(len(item_scales), np.float32), np.empty(len(item_scales) + 1, np.int32)
    slots = np.zeros(len(item_scales), np.int64)  # where a chosen partner's values go, plus one
    best, scores, no_keys = np.empty(longest, np.int64), np.empty(longest, np.float32), np.empty(0, np.int64)
    size = 0
    for item in range(start, stop):
        found, first = 0, size
        begin, end = item_indptr[item], item_indptr[item + 1]
        for occurrence in range(begin, end):
            _prefetch(other, liked, places[min(occurrence + _AHEAD, len(places) - 1)], reach)
            user, place = users[occurrence], places[occurrence]
            weight = user_weights[user] * liked[place]
            for low, high in _spans(indptr, times, user, place, reach if weight > 0 else 0, within, ties):
                partners, likes = other[low:high], liked[low:high]
                nearness = distance_totals[low - place + reach :]
                for at in range(high - low):
                    partner, gain = np.uint32(partners[at]), weight * likes[at] * nearness[at]
                    touched[np.uint64(found)] = partner
                    found += (totals[partner] == 0) & (gain > 0)
                    totals[partner] += gain

        kept = min(found, longest)
        best[:kept], scores[:kept] = -1, 0
        for rival in touched[:found]:
            score = totals[rival] * item_scales[rival]
            if score > scores[0]:
                heap.replace_worst(best, scores, kept, rival, score, no_keys)
        for chosen in best[:kept][best[:kept] >= 0]:
            items[size], slots[chosen], values[size, 0] = chosen, size + 1, totals[chosen] * (columns == 1)
            size += 1
        for rival in touched[:found]:
            totals[rival] = 0

        # A second pass splits the best partners' totals into columns.
        for occurrence in range(begin, end if columns > 1 else begin):
            _prefetch(other, liked, places[min(occurrence + _AHEAD, len(places) - 1)], reach)
            user, place = users[occurrence], places[occurrence]
            weight = user_weights[user] * liked[place]
            for low, high in _spans(indptr, times, user, place, reach if weight > 0 else 0, within, ties):
                for entry in range(low, high):
                    slot = slots[np.uint32(other[entry])]
                    if slot:
                        for column in range(columns):
                            values[slot - 1, column] += (
                                weight * liked[entry] * by_distance[entry - place + reach, column]
                            )
        for link in range(first, size):
            slots[items[link]] = 0
            for column in range(columns):
                values[link, column] *= item_scales[items[link]]
        lengths[item - start] = size - first
    return size
