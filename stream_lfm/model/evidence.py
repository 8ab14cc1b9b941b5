"""The shapes that a signal's evidence takes, and how each adds to scores and explains them.

A score is `factors . query + boost`. Every shape is linear in its features' weights and adds to the query or
to the boost, so one exact search serves any set of signals.
"""

from functools import partial
from typing import Protocol

import numpy as np
from numba import boolean, float32, int32, int64
from numpy.typing import NDArray

from stream_lfm.maths import simd
from stream_lfm.maths.jit import kernel, reads
from stream_lfm.maths.parallel import run_chunks, split_evenly
from stream_lfm.maths.problem import TABLE
from stream_lfm.maths.simd import CACHE_LINE_FLOATS
from stream_lfm.maths.solve import Floats
from stream_lfm.maths.topk import search, top_n
from stream_lfm.model.links import LISTS, LONGEST, Lists
from stream_lfm.model.rows import Numbers
from stream_lfm.model.table import ItemTable, Mask

_AHEAD = 12  # rows that are prefetched
_BLOCK = 2_048  # items whose scores stay in the L1 cache


class Evidence(Protocol):
    def candidates(self, n: int, seen: Numbers) -> Numbers:
        """About n items that it speaks for most."""

    def features(self, rows: Numbers) -> Floats:
        """By feature and row."""

    def add_to(self, query: Floats, boost: Floats, weights: Floats) -> None:
        """Add the weighted features to every item's score."""

    def explain(self, row: int, weights: Floats, parts: NDArray[np.float64]) -> None:
        """Add an item's weighted features to the history entries behind them; the last part is nobody's."""

    def is_personal(self, seen: Numbers) -> bool:
        """Whether it tells this user from any other."""


class ItemFeatures:
    """Evidence that is the same for every user."""

    def __init__(self, features: Floats, size: int) -> None:
        self._features, self._size = features, size

    def candidates(self, n: int, seen: Numbers) -> Numbers:
        return top_n(self._features[0, : self._size], n, exclude=seen)

    def features(self, rows: Numbers) -> Floats:
        return self._features[:, rows]

    def add_to(self, query: Floats, boost: Floats, weights: Floats) -> None:
        run_chunks(partial(_add_features, self._features, weights, boost), split_evenly(len(boost), row_ns=1))

    def explain(self, row: int, weights: Floats, parts: NDArray[np.float64]) -> None:
        parts[-1] += self._features[:, row] @ weights

    def is_personal(self, seen: Numbers) -> bool:
        return False


@kernel((reads(float32, 2), reads(float32), float32[::1], int64, int64))
def _add_features(features: Floats, weights: Floats, boost: Floats, first: int, stop: int) -> None:
    for start in range(first, stop, _BLOCK):
        scores = boost[start : min(start + _BLOCK, stop)]
        for feature in range(len(weights)):
            values, weight = features[feature, start:], weights[feature]
            for row in range(len(scores) if weight else 0):
                scores[row] += weight * values[row]


class Queries:
    """Vectors in the space of the ranking factors: x_q = A^-1 sum_j pulls[j, q] y_j, over the history.

    `lower` is the Cholesky factor of A.
    """

    def __init__(
        self, table: ItemTable, items: Numbers, pulls: Floats, lower: Floats, vectors: Floats
    ) -> None:
        self._table, self._items, self._pulls, self._lower, self.vectors = (
            table,
            items,
            pulls,
            lower,
            vectors,
        )
        self._inverse: NDArray[np.float64] | None = None

    @property
    def factors(self) -> Floats:
        return self._table.factors

    def candidates(self, n: int, seen: Numbers) -> Numbers:
        if not self.is_personal(seen):
            return seen[:0]
        return search(
            self._table.factors, self.vectors.sum(axis=0), n, exclude=seen, sketch=self._table.sketch
        )[0]

    def features(self, rows: Numbers) -> Floats:
        return self.vectors @ self._table.factors[rows].T

    def add_to(self, query: Floats, boost: Floats, weights: Floats) -> None:
        query += weights @ self.vectors

    def explain(self, row: int, weights: Floats, parts: NDArray[np.float64]) -> None:
        table = self._table
        if self._inverse is None:
            self._inverse = np.linalg.inv(self._lower.astype(np.float64))
        direction = (self._inverse @ table.factors[row] @ self._inverse).astype(np.float32)
        parts[:-1] += np.vecdot(table.rows[self._items, table.params.ranking], direction) * (
            self._pulls @ weights
        )

    def is_personal(self, seen: Numbers) -> bool:
        return bool(self.vectors.any())


class Votes:
    """History entries vote for the items on lists, each vote with two weights.

    Entry `entries[v]` votes for the list `sources[v]`; votes for one list should be adjacent. An item has a
    total for each column of the lists' values and each of the two weights. Its features are those totals,
    then their square roots, which let the first few votes count for more than the rest.
    """

    def __init__(
        self, lists: Lists, entries: Numbers, sources: NDArray[np.int32], weights: Floats, item_count: int
    ) -> None:
        self._votes, self._entries = (*lists, sources, weights), entries
        self.slots = np.zeros(item_count, np.int32)  # each item's place in the totals; 0 has no votes
        self.rows, self.totals = _tally(*self._votes, self.slots)

    def candidates(self, n: int, seen: Numbers) -> Numbers:
        totals = self.totals.sum(axis=0)
        totals[self.slots[seen]] = totals[0] = 0
        best = totals.argpartition(max(len(totals) - n, 0))[-n:]
        return self.rows[best[totals[best] > 0]].astype(np.int64)

    def features(self, rows: Numbers) -> Floats:
        totals = self.totals[:, self.slots[rows]]
        return np.concatenate([totals, np.sqrt(totals)])

    def add_to(self, query: Floats, boost: Floats, weights: Floats) -> None:
        _add_totals(self.rows, self.totals, weights, boost)

    def explain(self, row: int, weights: Floats, parts: NDArray[np.float64]) -> None:
        """Each total's worth is shared among the entries in proportion to their votes."""
        if slot := self.slots[row]:
            totals = self.totals[:, slot]
            per_vote = weights[: len(totals)] + weights[len(totals) :] / np.sqrt(np.maximum(totals, 1e-30))
            parts += np.bincount(self._entries, _votes_for(*self._votes, row, per_vote), len(parts))

    def is_personal(self, seen: Numbers) -> bool:
        return len(self.rows) - 1 > int(np.count_nonzero(self.slots[seen]))


class Unrated:
    """Two features of other evidence again, for items without ratings alone, then a constant for those.

    Only the items that have votes are looked at, so a large catalogue costs no more than the votes did.
    """

    def __init__(self, live: Mask, queries: Queries, query: int, votes: Votes, total: int) -> None:
        self._live, self._votes = live, votes
        self._columns = queries.factors, queries.vectors[query], votes.rows, votes.totals[total]
        self._parts: tuple[tuple[Evidence, int], ...] = (queries, query), (votes, total)

    def candidates(self, n: int, seen: Numbers) -> Numbers:
        return np.empty(0, np.int64)

    def features(self, rows: Numbers) -> Floats:
        features, unrated = np.zeros((3, len(rows)), np.float32), ~self._live[rows]
        chosen = np.flatnonzero(unrated & (self._votes.slots[rows] > 0))
        features[:2, chosen] = [evidence.features(rows[chosen])[at] for evidence, at in self._parts]
        features[2] = unrated
        return features

    def add_to(self, query: Floats, boost: Floats, weights: Floats) -> None:
        _add_unrated(self._live, *self._columns, weights, boost)

    def explain(self, row: int, weights: Floats, parts: NDArray[np.float64]) -> None:
        parts[-1] += weights[2] * (not self._live[row])
        if not self._live[row] and self._votes.slots[row]:
            for (evidence, at), weight in zip(self._parts, weights, strict=False):
                own = np.zeros(len(evidence.features(np.array([row]))), np.float32)
                own[at] = weight
                evidence.explain(row, own, parts)

    def is_personal(self, seen: Numbers) -> bool:
        return False


@kernel(
    (reads(boolean), TABLE, reads(float32), reads(int32), reads(float32), reads(float32), float32[::1]),
    uses=(simd,),
)
def _add_unrated(
    live: Mask,
    factors: Floats,
    query: Floats,
    rows: NDArray[np.int32],
    totals: Floats,
    weights: Floats,
    boost: Floats,
) -> None:
    for row in range(len(boost)):
        boost[row] += np.float32(0) if live[row] else weights[2]
    slots, count = np.empty(len(rows), np.int32), 0
    for slot in range(1, len(rows)):
        slots[count] = slot
        count += not live[np.uint32(rows[slot])]
    table, stride = simd.pointer_to(factors.ctypes.data), factors.strides[0] >> 2
    for at in range(count):
        upcoming = rows[slots[min(at + _AHEAD, count - 1)]] * stride
        for column in range(0, len(query), CACHE_LINE_FLOATS):
            simd.prefetch(table, upcoming + column)
        row = rows[slots[at]]
        product = simd.dot(simd.advance(table, row * stride), simd.pointer_to(query.ctypes.data), len(query))
        boost[row] += weights[0] * product + weights[1] * totals[slots[at]]


_VOTES = (*LISTS, reads(int32), reads(float32, 2, "A"))


@kernel((*_VOTES, int32[::1]), uses=(simd,))
def _tally(
    indptr: NDArray[np.int64],
    items: NDArray[np.int32],
    values: Floats,
    sources: NDArray[np.int32],
    weights: Floats,
    slots: NDArray[np.int32],
) -> tuple[NDArray[np.int32], Floats]:
    """Fill `slots`, and return the item in each slot and the totals by column and slot."""
    # Votes for one list are merged first. Items that are newer than the lists have none.
    lists, merged = np.empty(len(sources), np.int32), np.zeros((len(sources), 2), np.float32)
    count = room = 0
    for vote, source in enumerate(sources):
        if source < len(indptr) - 1 and weights[vote, 0] + weights[vote, 1] > 0:
            if not count or lists[count - 1] != source:
                lists[count] = source
                count += 1
                room += indptr[source + 1] - indptr[source]
                # The lists lie far apart, so ask for all of them before reading the first.
                for entry in range(
                    indptr[source], min(indptr[source + 1], indptr[source] + LONGEST), CACHE_LINE_FLOATS
                ):
                    simd.prefetch(simd.pointer_to(items.ctypes.data), entry)
                    simd.prefetch(simd.pointer_to(values.ctypes.data), entry * values.shape[1])
            merged[count - 1, 0] += weights[vote, 0]
            merged[count - 1, 1] += weights[vote, 1]

    rows, places = np.zeros(min(room, len(slots)) + 2, np.int32), np.empty(room, np.uint32)
    size, link = 1, 0
    for source in lists[:count]:
        for item in items[indptr[source] : indptr[source + 1]]:
            slot = slots[np.uint32(item)]
            rows[size] = item
            slots[np.uint32(item)] = places[link] = slot if slot else size
            size += slot == 0
            link += 1

    totals = np.zeros((2 * values.shape[1], size), np.float32)
    for column in range(values.shape[1]):
        first, second, link = totals[2 * column], totals[2 * column + 1], 0
        for at in range(count):
            one, other = merged[at, 0], merged[at, 1]
            for entry in range(indptr[lists[at]], indptr[lists[at] + 1]):
                value, place = values[np.uint64(entry), column], places[np.uint64(link)]
                first[place] += one * value
                second[place] += other * value
                link += 1
    return rows[:size], totals


@kernel((reads(int32), reads(float32, 2), reads(float32), float32[::1]))
def _add_totals(rows: NDArray[np.int32], totals: Floats, weights: Floats, boost: Floats) -> None:
    scores = np.zeros(len(rows), np.float32)
    for column in range(len(totals)):
        total, plain, root = totals[column], weights[column], weights[len(totals) + column]
        for slot in range(len(rows)):
            scores[slot] += plain * total[slot] + root * np.sqrt(total[slot])
    for slot in range(1, len(rows)):
        boost[np.uint32(rows[slot])] += scores[slot]


@kernel((*_VOTES, int64, reads(float32)))
def _votes_for(
    indptr: NDArray[np.int64],
    items: NDArray[np.int32],
    values: Floats,
    sources: NDArray[np.int32],
    weights: Floats,
    row: int,
    per_vote: Floats,
) -> NDArray[np.float64]:
    """What each vote adds to one item's score."""
    parts, found = np.zeros(len(sources)), -1
    for vote, source in enumerate(sources):
        if source >= len(indptr) - 1:
            continue
        if not vote or source != sources[vote - 1]:
            found = -1
            for entry in range(indptr[source], indptr[source + 1]):
                found = max(found, entry if items[np.uint64(entry)] == row else -1)
        for column in range(values.shape[1] if found >= 0 else 0):
            worth = weights[vote, 0] * per_vote[2 * column] + weights[vote, 1] * per_vote[2 * column + 1]
            parts[vote] += values[found, column] * worth
    return parts
