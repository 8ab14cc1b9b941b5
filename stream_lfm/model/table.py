"""Every item's row in memory, with what solving and scoring need kept current."""

import copy
import time
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_lfm.maths.parallel import run_chunks
from stream_lfm.maths.sketch import Sketch
from stream_lfm.maths.solve import Floats, aligned_zeros, gram_of
from stream_lfm.model.content import NO_TERMS, ContentIndex, TermFactors, Terms, terms_of
from stream_lfm.model.fold_in import Core, seeded_rows
from stream_lfm.model.links import KINDS, Lists, count_links
from stream_lfm.model.params import COUNT, Params
from stream_lfm.model.rows import NEVER, Numbers, Rows
from stream_lfm.model.trending import PRIOR_LENGTH, Trends, trends_of

# Working out trends reads every row, so a larger table keeps them for a while: about 20 times what it took.
ALWAYS_FRESH_ROWS = 20_000
KEPT_SECONDS_PER_ROW = 5e-7
SKETCH_FROM = 4_000  # rows
_BLOCK_ROWS = 16_384

Mask = NDArray[np.bool_]


class Associations(NamedTuple):
    """What a retrain learns about items besides their rows. Only scoring needs it."""

    links: dict[str, Lists]
    term_factors: TermFactors | None = None


class _Searched(NamedTuple):
    """What a search scans."""

    factors: Floats | None  # None is the rows' own
    sketch: Sketch | None
    term_places: NDArray[np.int32] | None  # given if the factors include what items' terms suggest


class ItemTable:
    """Rows that grow in number. A row is live while its item has ratings.

    One thread may change a `copy.copy` of the table while others read the original. They may then see newer
    rows, but never more of them.
    """

    def __init__(
        self, params: Params, rows: Floats | None = None, associations: Associations | None = None
    ) -> None:
        self.params = params
        self.size = self.live_count = 0
        self.core = Core(np.zeros((params.factors, params.factors)), 0)
        self.associations = associations or Associations({})
        self._rows = aligned_zeros(0, params.width)
        self._counts = np.zeros(0, np.float32)  # that column again, quicker to read
        self._live, self._described, self._listable = np.zeros((3, 0), np.bool_)
        self._trends: Trends | None = None
        self._trends_until = 0.0
        self._content: ContentIndex | None = None
        self._new_terms: tuple[tuple[Numbers, Terms], ...] = ()
        self._searched: _Searched | None = None
        self._prediction_sketch: Sketch | None = None
        if rows is not None:
            self.put(np.arange(len(rows)), rows)

    @property
    def rows(self) -> Floats:
        return self._rows[: self.size]

    @property
    def live(self) -> NDArray[np.bool_]:
        return self._live[: self.size]

    @property
    def described(self) -> Mask:
        """Whether each item has a title or tags."""
        return self._described[: self.size]

    @property
    def listable(self) -> NDArray[np.bool_]:
        """Whether each item has ratings, a title or tags."""
        return self._listable[: self.size]

    @property
    def counts(self) -> Floats:
        return self._counts[: self.size]

    @property
    def trends(self) -> Trends:
        """Over the spare rows too, so that items added before the next refresh have a place."""
        trends = self._trends
        if trends is None:
            trends = self._trends = trends_of(self.params.timeline, self._rows, self.size)
            self._trends_until = time.monotonic() + KEPT_SECONDS_PER_ROW * self.size
        return trends

    @property
    def popularity(self) -> Floats:
        """Each item's events of all time, counted by how much they were liked."""
        return self.trends.popularity[: self.size]

    @property
    def trend(self) -> Floats:
        """Each item's recent events, counted by how much they were liked."""
        return self.trends.trend[: self.size]

    @property
    def prior(self) -> Floats:
        """Trend steadied by popularity, scaled to length 1."""
        return self.trends.features[0, : self.size] / PRIOR_LENGTH

    @property
    def clock(self) -> int:
        """The present in event time, in microseconds since 1970."""
        return self.trends.clock

    @property
    def content(self) -> ContentIndex | None:
        """The items' terms; None until one is described."""
        if changes := self._new_terms:
            content, searched = (
                (self._content or ContentIndex(NO_TERMS, 0)).changed(changes, self.size),
                self._searched,
            )
            if searched and content.patched_items:
                self._update_search(content, searched, np.concatenate([rows for rows, _ in changes]))
            elif self.associations.term_factors:
                self._searched = None
            self._content, self._new_terms = content, ()
        return self._content

    @property
    def factors(self) -> Floats:
        """The ranking factors that are served: an item with few ratings leans on its terms' factors."""
        served = self._current_search().factors
        return self.rows[:, self.params.ranking] if served is None else served[: self.size]

    @property
    def sketch(self) -> Sketch | None:
        """What speeds up a search of `factors` in a large table."""
        return self._current_search().sketch

    @property
    def prediction_sketch(self) -> Sketch | None:
        """The same for the columns that predict ratings."""
        if self._prediction_sketch is None and self.size >= SKETCH_FROM:
            sketch = Sketch(self.params.factors, len(self._rows))
            sketch.put(np.arange(self.size), self.rows[:, self.params.predicting])
            self._prediction_sketch = sketch
        return self._prediction_sketch

    def listable_among(self, allowed: Mask | None) -> Mask:
        return self.listable if allowed is None else allowed[: self.size] & self.listable

    def refresh_trends(self) -> None:
        self._trends = None

    def prepare(self) -> None:
        """Work out now what the first list would."""
        _ = self.trends, self.sketch

    def put(self, numbers: Numbers, rows: Floats) -> None:
        """Set these distinct rows, growing to fit."""
        if not len(numbers):
            return
        self.grow(int(numbers.max()) + 1)
        ranking, live = self.params.ranking, rows[:, COUNT] > 0
        joining, leaving = rows[:, COUNT] > 1, numbers[self._counts[numbers] > 1]
        gram = self.core.gram + (gram_of(rows[joining, ranking]) - gram_of(self._rows[leaving, ranking]))
        self.core = Core(gram, self.core.size + int(np.count_nonzero(joining)) - len(leaving))
        self.live_count += int(np.count_nonzero(live)) - int(np.count_nonzero(self._live[numbers]))
        self._rows[numbers] = rows
        self._counts[numbers], self._live[numbers] = rows[:, COUNT], live
        self._listable[numbers] = live | self._described[numbers]
        if self.size <= ALWAYS_FRESH_ROWS or time.monotonic() > self._trends_until:
            self._trends = None
        if self._searched is not None:
            self._update_search(self._content, self._searched, numbers)
        if self._prediction_sketch is not None:
            self._prediction_sketch.put(numbers, rows[:, self.params.predicting])

    def remove(self, numbers: Numbers) -> None:
        """Drop items that have no ratings left."""
        self.put(numbers, aligned_zeros(len(numbers), self.params.width))

    def reserve(self, numbers: Numbers, keys: NDArray[np.int64]) -> None:
        """Give items that are not solved yet a small row that solves can use; they are in no list."""
        if len(numbers):
            self.grow(int(numbers.max()) + 1)
            unsolved = ~self._live[numbers]
            self.put(numbers[unsolved], seeded_rows(self.params, keys[unsolved]))

    def describe(self, numbers: Numbers, titles: Sequence[str | None], tags: Sequence[Sequence[str]]) -> None:
        """Set the titles and tags of these distinct rows."""
        self.put_terms(numbers, terms_of(numbers, titles, tags))

    def put_terms(self, numbers: Numbers, terms: Terms) -> None:
        if len(terms.rows) or self._described[numbers].any():
            self._described[numbers] = False
            self._described[terms.rows] = True
            self._listable[numbers] = self._live[numbers] | self._described[numbers]
            self._new_terms += ((numbers, terms),)

    def associate(self, associations: Associations) -> None:
        self.associations, self._searched = associations, None

    def copy(self) -> "ItemTable":
        """A table that shares nothing which changes."""
        clone = copy.copy(self)
        clone._reallocate(self.size)
        return clone

    def grow(self, size: int, room: int = 0) -> None:
        """Have at least so many rows, and room for so many."""
        if max(size, room) > len(self._rows):
            self._reallocate(max(size, room, len(self._rows) * 3 // 2))
        if self.size < SKETCH_FROM <= size:
            self._searched = None
        self.size = max(self.size, size)

    def _reallocate(self, capacity: int) -> None:
        rows = aligned_zeros(capacity, self.params.width)
        rows[: self.size] = self.rows
        flags = np.zeros((3, capacity), np.bool_)
        flags[:, : self.size] = self.live, self._described[: self.size], self.listable
        self._counts = np.pad(self.counts, (0, capacity - self.size))
        self._rows, (self._live, self._described, self._listable) = rows, flags
        self._trends = self._searched = self._prediction_sketch = None

    def _current_search(self) -> _Searched:
        content, searched, model = self.content, self._searched, self.associations.term_factors
        if searched is None:
            capacity, size = len(self._rows), self.params.factors
            searched = _Searched(
                aligned_zeros(capacity, size) if content and model else None,
                Sketch(size, capacity) if self.size >= SKETCH_FROM else None,
                content.places_in(model) if content and model else None,
            )
            update, blocks = partial(self._update_search, content, searched), range(0, self.size, _BLOCK_ROWS)
            run_chunks(lambda start, stop: update(np.arange(start, stop)), [*(blocks or [0]), self.size])
            self._searched = searched
        return searched

    def _update_search(self, content: ContentIndex | None, searched: _Searched, numbers: Numbers) -> None:
        factors, model = self._rows[numbers, self.params.ranking], self.associations.term_factors
        if content and model and searched.factors is not None and searched.term_places is not None:
            factors[~self._live[numbers]] = 0
            content.add_suggested(model, searched.term_places, numbers, self._counts[numbers], factors)
            searched.factors[numbers] = factors
        if searched.sketch:
            searched.sketch.put(numbers, factors)


def associated(params: Params, rows: Floats, sample: Rows, terms: Terms, until: int = NEVER) -> ItemTable:
    """A table of trained rows, with the links of a sample's entries up to a time and its terms' factors."""
    table = ItemTable(params, rows)
    table.grow(terms.item_count)
    table.put_terms(np.arange(table.size), terms)
    term_factors = (
        table.content.regress(table.rows[:, params.ranking], table.counts) if table.content else None
    )
    # A kind of list that the blend has no use for would only slow each lookup. Similar items need neighbours.
    kinds = [kind for kind in KINDS if kind == "neighbours" or params.signal_shares.get(kind, 1) > 0]
    table.associate(Associations(count_links(params, sample, len(rows), until, kinds), term_factors))
    return table
