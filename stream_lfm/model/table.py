"""Every item's row in memory, with what solving and scoring need kept current."""

import copy
import time
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_lfm.maths.sketch import Sketch
from stream_lfm.maths.solve import Floats, aligned_zeros, gram_of
from stream_lfm.model.params import COUNT, POPULARITY, Params
from stream_lfm.model.seeding import seeded_rows
from stream_lfm.model.trending import momentum_of, prior_of, trend_of

Numbers = NDArray[np.integer]

# Working out trending reads every row, so a larger table keeps it for a while: about 20 times what it took.
ALWAYS_FRESH_ROWS = 20_000
KEPT_SECONDS_PER_ROW = 5e-7
SKETCH_FROM = 4_000  # rows


class _Trending(NamedTuple):
    trend: Floats
    prior: Floats
    momentum: Floats
    clock: int


class ItemTable:
    """Rows that grow in number. A row is live while its item has ratings. Writes need the caller's lock."""

    def __init__(self, params: Params, rows: Floats | None = None) -> None:
        self.params = params
        self.size = self.live_count = 0
        self.gram = np.zeros((params.factors, params.factors))  # Y'Y of the live ranking factors
        self._rows = aligned_zeros(0, params.width)
        self._live = np.zeros(0, np.bool_)
        self._trending: _Trending | None = None
        self._kept_until = 0.0
        self._sketch: Sketch | None = None
        if rows is not None:
            self.put(np.arange(len(rows)), rows)

    @property
    def rows(self) -> Floats:
        return self._rows[: self.size]

    @property
    def live(self) -> NDArray[np.bool_]:
        return self._live[: self.size]

    @property
    def counts(self) -> Floats:
        return self.rows[:, COUNT]

    @property
    def popularity(self) -> Floats:
        """Each item's events of all time, counted by how much they were liked."""
        return self.rows[:, POPULARITY]

    @property
    def trend(self) -> Floats:
        """Each item's recent events, counted by how much they were liked."""
        return self._current_trending().trend[: self.size]

    @property
    def prior(self) -> Floats:
        """Each item's score for a user of whom nothing is known."""
        return self._current_trending().prior[: self.size]

    @property
    def momentum(self) -> Floats:
        """The share by which each item's personal scores are raised, or lowered, for a user active now."""
        return self._current_trending().momentum[: self.size]

    @property
    def clock(self) -> int:
        """The present in event time, in microseconds since 1970."""
        return self._current_trending().clock

    @property
    def sketch(self) -> Sketch | None:
        """What speeds up a search of a large table; built by the first search that needs it."""
        if self._sketch is None and self.size >= SKETCH_FROM:
            sketch = Sketch(self.params.factors)
            sketch.put(np.arange(self.size), self.rows[:, self.params.ranking])
            self._sketch = sketch
        return self._sketch

    def put(self, numbers: Numbers, rows: Floats) -> None:
        """Set these distinct rows, growing to fit."""
        if not len(numbers):
            return
        self._grow(int(numbers.max()) + 1)
        ranking = self.params.ranking
        replaced = numbers[self._live[numbers]]
        live = rows[:, COUNT] > 0
        self.gram = self.gram + (gram_of(rows[live, ranking]) - gram_of(self._rows[replaced, ranking]))
        self.live_count += int(np.count_nonzero(live)) - len(replaced)
        self._rows[numbers] = rows
        self._live[numbers] = live
        if self.size <= ALWAYS_FRESH_ROWS or time.monotonic() > self._kept_until:
            self._trending = None
        if self._sketch is not None:
            self._sketch.put(numbers, rows[:, ranking])

    def remove(self, numbers: Numbers) -> None:
        """Drop items that have no ratings left."""
        self.put(numbers, aligned_zeros(len(numbers), self.params.width))

    def reserve(self, numbers: Numbers, keys: NDArray[np.int64]) -> None:
        """Give items that are not solved yet a small row that solves can use; they are in no list."""
        if len(numbers):
            self._grow(int(numbers.max()) + 1)
            unsolved = ~self._live[numbers]
            self.put(numbers[unsolved], seeded_rows(self.params, keys[unsolved]))

    def copy(self) -> "ItemTable":
        clone = copy.copy(self)
        clone._reallocate(self.size)
        clone._sketch = self._sketch and self._sketch.copy()
        return clone

    def _grow(self, size: int) -> None:
        if size > len(self._rows):
            self._reallocate(max(size, len(self._rows) * 3 // 2))
        self.size = max(self.size, size)

    def _reallocate(self, capacity: int) -> None:
        rows = aligned_zeros(capacity, self.params.width)
        rows[: self.size] = self.rows
        self._rows, self._live = rows, np.pad(self.live, (0, capacity - self.size))
        self._trending = None

    def _current_trending(self) -> _Trending:
        trending = self._trending
        if trending is None:
            # Over the spare rows too, so that items added before the next refresh have a place.
            trend, clock = trend_of(self.params.timeline, self._rows)
            popularity = self._rows[:, POPULARITY].copy()
            trending = _Trending(trend, prior_of(trend, popularity), momentum_of(trend, popularity), clock)
            self._trending, self._kept_until = trending, time.monotonic() + KEPT_SECONDS_PER_ROW * self.size
        return trending
