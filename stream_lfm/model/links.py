"""Item-to-item lists, counted at each retrain: what follows an item, and what the same users have.

A few dozen factors cannot hold "this track follows that one" for thousands of items, and these counts can.
"""

from typing import NamedTuple

import numpy as np
from numba import boolean, float32, int32, int64
from numpy.typing import NDArray

from stream_lfm.maths import heap
from stream_lfm.maths.jit import kernel, reads
from stream_lfm.maths.parallel import run_chunks, split_rows
from stream_lfm.maths.solve import Floats
from stream_lfm.model.fold_in import vote_weights
from stream_lfm.model.params import Params
from stream_lfm.model.rows import NEVER, Rows, offsets, owners, transpose

LONGEST, SHORTEST = 100, 10  # links for each item
MOST_LINKS = 10_000_000  # of one kind; a large catalogue gets shorter lists
FOLLOW_REACH = 10  # entries
NEIGHBOUR_REACH = 500
MOST_PAIRS = 200_000_000  # counted for one kind of list
VISIT = 3_600_000_000  # microseconds between two entries that count as made together
LISTS = reads(int64), reads(int32), reads(float32, 2)  # the type of `Lists` in a kernel


class Lists(NamedTuple):
    """List s holds the items items[indptr[s]:indptr[s + 1]], each with a row of values."""

    indptr: NDArray[np.int64]
    items: NDArray[np.int32]
    values: Floats

    def renumbered(self, numbers: NDArray[np.int32]) -> "Lists":
        """Item-to-item lists in which item i is called numbers[i]."""
        lengths, starts = np.zeros((2, numbers.max(initial=-1) + 1), np.int64)
        lengths[numbers], starts[numbers] = np.diff(self.indptr), self.indptr[:-1]
        indptr = offsets(lengths)
        links = (starts - indptr[:-1]).repeat(lengths) + np.arange(indptr[-1])
        return Lists(indptr, numbers[self.items[links]], self.values[links])

    def transposed(self, size: int) -> "Lists":
        """For each of so many items, the lists that hold it. Only the first column of values is kept."""
        no_times = np.empty(len(self.items), np.int64)
        rows = transpose(Rows(self.indptr, self.items, self.values[:, 0], no_times), size)
        return Lists(rows.indptr, rows.other, rows.value[:, None])


def count_links(params: Params, sample: Rows, item_count: int, until: int = NEVER) -> dict[str, Lists]:
    """Each kind of list, from these users' liked entries up to a time."""
    liked = vote_weights(params, sample.value, sample.time) * (sample.time <= until)
    counter = _PairCounter(sample._replace(value=liked), item_count)
    lengths = np.diff(sample.indptr)
    totals = np.bincount(sample.other, liked, item_count)
    everyone, plain = np.ones(len(lengths), np.float32), np.ones(item_count, np.float32)

    # The columns are the direct successor, anything soon after, and anything shortly before.
    distance = np.arange(-FOLLOW_REACH, FOLLOW_REACH + 1)
    nearness = 1 / np.maximum(np.abs(distance), 1)
    by_distance = np.stack([distance == 1, (distance > 0) * nearness, (distance < 0) * nearness], axis=1)
    follows = counter.count(by_distance, everyone, plain, ties=params.timeline.fine)
    shares = follows.values * _of_sources(follows, (totals + 3) ** -0.75)
    # The fourth adds up roots, so that an item on which several of a user's items agree wins.
    shares = np.column_stack([shares, np.sqrt(shares[:, 1] + shares[:, 2] / 2) / 4])

    # Cosines of the items' columns, in which a user with a long history counts for less.
    weights = np.maximum(lengths, 1, dtype=np.float32) ** np.float32(-0.5)
    norms = np.bincount(sample.other, liked**2 * weights[owners(sample)], item_count)
    scales = ((norms + params.usual_history**-0.5) ** -0.5).astype(np.float32)
    reach = NEIGHBOUR_REACH
    while reach > FOLLOW_REACH and lengths @ np.minimum(lengths, 2 * reach) > MOST_PAIRS:
        reach = reach * 3 // 4
    neighbours = counter.count(np.ones((2 * reach + 1, 1)), weights, scales)
    cosines = neighbours.values * _of_sources(neighbours, scales)
    visits = counter.count(
        np.ones((2 * reach + 1, 1)), everyone, ((totals + 3) ** -0.25).astype(np.float32), VISIT
    )
    together = visits.values * _of_sources(visits, (totals + 3) ** -0.75)
    return {
        "follows": follows._replace(values=shares),
        "neighbours": neighbours._replace(values=cosines),
        "baskets": visits._replace(values=together),
    }


def _of_sources(lists: Lists, values: NDArray[np.floating]) -> Floats:
    return values.astype(np.float32).repeat(np.diff(lists.indptr))[:, None]


class _PairCounter:
    def __init__(self, sample: Rows, item_count: int) -> None:
        self._sample = tuple(map(np.ascontiguousarray, sample))
        # Carrying each entry's place in the time column gives every item's occurrences.
        self._by_item = transpose(sample._replace(time=np.arange(len(sample.time))), item_count)
        used = int(np.count_nonzero(np.diff(self._by_item.indptr)))
        self._longest = min(max(MOST_LINKS // max(used, 1), SHORTEST), LONGEST)

    def count(
        self,
        by_distance: NDArray[np.floating],
        user_weights: Floats,
        item_scales: Floats,
        within: int = NEVER,
        ties: bool = True,
    ) -> Lists:
        """Each item's best partners: the entries near its own in users' histories, weighted by distance."""
        by_item, by_distance = self._by_item, by_distance.astype(np.float32)
        pairs = (*self._sample, by_item.indptr, by_item.other, by_item.time)
        rules = (by_distance, by_distance.sum(axis=1), user_weights, item_scales, within, ties, self._longest)

        def count(start: int, stop: int) -> tuple[NDArray[np.int64], NDArray[np.int32], Floats]:
            room = (by_item.indptr[stop] - by_item.indptr[start]) * len(by_distance)
            room = min(room, (stop - start) * self._longest)
            lengths, items = np.zeros(stop - start, np.int64), np.empty(room, np.int32)
            values = np.zeros((room, by_distance.shape[1]), np.float32)
            size = _count_pairs(*pairs, *rules, start, stop, lengths, items, values)
            return lengths, items[:size].copy(), values[:size].copy()

        parts = run_chunks(count, split_rows(by_item.indptr, 50 + len(by_distance), 100))
        lengths, items, values = map(np.concatenate, zip(*parts, strict=True))
        return Lists(offsets(lengths), items, values)


@kernel(
    (
        *(reads(int64), reads(int32), reads(float32), reads(int64), reads(int64), reads(int32), reads(int64)),
        *(reads(float32, 2), reads(float32), reads(float32), reads(float32), int64, boolean, int64),
        *(int64, int64, int64[::1], int32[::1], float32[:, ::1]),
    ),
    uses=(heap,),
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
        # The first pass finds the best partners, and the second splits their totals into columns.
        for splitting in range(2 if columns > 1 else 1):
            for occurrence in range(item_indptr[item], item_indptr[item + 1]):
                user, place = users[occurrence], places[occurrence]
                weight = user_weights[user] * liked[place]
                for entry in range(
                    max(indptr[user], place - reach), min(indptr[user + 1], place + reach + 1)
                ):
                    gap, both = abs(times[entry] - times[place]), weight * liked[entry]
                    if entry == place or both <= 0 or gap > within or not (gap or ties):
                        continue
                    partner, step = np.uint32(other[entry]), np.uint64(entry - place + reach)
                    if not splitting:
                        touched[found] = partner
                        found += totals[partner] == 0
                        totals[partner] += both * distance_totals[step]
                    elif slots[partner]:
                        for column in range(columns):
                            values[slots[partner] - 1, column] += both * by_distance[step, column]
            if splitting:
                break
            kept = min(found, longest)
            best[:kept], scores[:kept] = 0, -np.inf
            for at in range(found):
                score = totals[touched[at]] * item_scales[touched[at]]
                if score > scores[0]:
                    heap.replace_worst(best, scores, kept, touched[at], score, no_keys)
            for at in range(kept):
                items[size], slots[best[at]] = best[at], size + 1
                if columns == 1:
                    values[size, 0] = totals[best[at]]
                size += 1
            for at in range(found):
                totals[touched[at]] = 0
        for link in range(first, size):
            slots[items[link]] = 0
            for column in range(columns):
                values[link, column] *= item_scales[items[link]]
        lengths[item - start] = size - first
    return size
