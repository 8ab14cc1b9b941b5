"""The catalogue in memory, with indexes of tags, attributes and titles.

It is a list of immutable segments, as in a search engine. A change adds a small segment whose rows hide those
of earlier ones, and segments of similar size are merged. So lookups need no lock, and a change costs little
however large the catalogue is. A segment builds each index when it is first needed.
"""

import copy
import operator
import re
import threading
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import lru_cache
from itertools import chain
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from stream_lfm.events.batch import Attribute
from stream_lfm.store.catalog import Listing, unpack, unpack_attributes, unpack_columns
from stream_lfm.store.layout import keys_of

T = TypeVar("T")
Mask = NDArray[np.bool_]
Numbers = NDArray[np.integer]

TAGS = "tags"  # the name by which a condition refers to an item's tags
COMPARISONS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}

_NO_ROWS = np.empty(0, np.int32)
_MASKS_KEPT = 64
_PIECE = 8192  # listings unpacked at a time; a multiple of 8, so that pieces of bits can be joined
_GRAM_BITS = 9
_START = "\0"  # stands before each title, so that a title's start has n-grams of its own
_unpacked = lru_cache(20_000)(unpack)
_strip_accents = re.compile("[\u0300-\u036f]").sub


class Condition(NamedTuple):
    """Names and text are in folded case."""

    name: str
    comparison: str  # "=", or one of COMPARISONS
    text: str
    number: float | None = None  # the text as a number, where it is one


class Matches(NamedTuple):
    mask: Mask  # shared between lookups, so not to be written to
    any: bool


class PackedListings:
    """Packed listings by row. Those that were loaded lie in one buffer, which processes can share."""

    def __init__(self, buffer: NDArray[np.uint8], spans: NDArray[np.int64]) -> None:
        """`spans` has each row's start and end in the buffer, and then an empty one for any other row."""
        self._buffer, self._spans = buffer, spans
        self._changed: dict[int, bytes | None] = {}

    def get(self, rows: Numbers) -> list[bytes | None]:
        buffer, changed = self._buffer.data, self._changed
        spans = self._spans[np.minimum(rows, len(self._spans) - 1)].tolist()
        return [
            changed[row] if row in changed else bytes(buffer[start:end]) or None
            for row, (start, end) in zip(rows.tolist(), spans, strict=True)
        ]

    def put(self, rows: Numbers, packed: list[bytes | None]) -> None:
        self._changed.update(zip(rows.tolist(), packed, strict=True))


class CatalogIndex:
    """Listings by row of the serving model. Masks have at least one spare row, which is always False."""

    def __init__(self, listings: PackedListings) -> None:
        self._listings = listings
        self._mask_size = 1
        self._segments: list[_Segment] = []
        self._matches: dict[Condition | None, Matches] = {}

    def updated(
        self, size: int, rows: Numbers, packed: list[bytes | None] | None, withdrawn: Numbers
    ) -> "CatalogIndex":
        """An index of `size` items in which these distinct rows have new listings, or the loaded ones."""
        if size < self._mask_size and not len(rows):
            return self
        new = copy.copy(self)
        new._matches = {}
        if size >= self._mask_size:
            new._mask_size = size * 5 // 4 + 1
        if packed is not None:
            self._listings.put(rows, packed)
        if len(rows):
            new._segments = [*self._segments, _Segment(rows, self._listings, withdrawn)]
        while len(new._segments) > 1 and 2 * len(new._segments[-1].rows) >= len(new._segments[-2].rows):
            new._segments[-2:] = [new._segments[-2].merged(new._segments[-1])]
        return new

    def listings(self, rows: Numbers) -> list[Listing | None]:
        """Row -1 has none."""
        return [_unpacked(packed) if packed else None for packed in self.packed(rows)]

    def packed(self, rows: Numbers) -> list[bytes | None]:
        return self._listings.get(rows)

    def listed(self, rows: Numbers) -> Mask:
        return np.fromiter(map(bool, self.packed(rows)), np.bool_, len(rows))

    def withdrawn(self) -> Matches:
        return self._cached(None, lambda segment: segment.withdrawn)

    def matching(self, condition: Condition) -> Matches:
        return self._cached(condition, lambda segment: segment.matching(condition))

    def attributes(self) -> dict[str, bool]:
        """Each attribute's name, and whether any item has a number for it."""
        found = {TAGS: False}
        for segment in self._segments:
            for name, column in segment.attributes().items():
                found[name] = found.get(name, False) or bool(len(column.numbers))
        return found

    def titles_like(self, text: str, leading: bool) -> Mask:
        """At least the items whose `searchable` title starts with this text, or else has all its words."""
        words = [_START + text] if leading else text.split()
        grams = np.unique(np.concatenate([_NO_ROWS, *chain.from_iterable(_grams(_codes(w)) for w in words)]))
        return self._mask(lambda segment: segment.with_grams(grams))

    def build_indexes(self) -> None:
        """Spare the first lookups the wait."""
        for segment in self._segments:
            segment.tags(), segment.attributes(), segment.titles()

    def _cached(self, name: Condition | None, find: Callable[["_Segment"], Numbers]) -> Matches:
        matches = self._matches.get(name)
        if matches is None:
            if len(self._matches) >= _MASKS_KEPT:
                self._matches = {}
            mask = self._mask(find)
            matches = self._matches[name] = Matches(mask, bool(mask.any()))
        return matches

    def _mask(self, find: Callable[["_Segment"], Numbers]) -> Mask:
        mask = np.zeros(self._mask_size, np.bool_)
        for place, segment in enumerate(self._segments):
            if place:
                mask[segment.rows] = False
            mask[find(segment)] = True
        return mask


def searchable(text: str) -> str:
    """Text without case and accents."""
    return _strip_accents("", unicodedata.normalize("NFKD", text)).casefold()


class _Column:
    """One attribute's values: its numbers, and an inverted index of the hashes of its texts."""

    def __init__(self, pieces: list[tuple[NDArray[Any], ...]]) -> None:
        self.numbers, self._number_rows, hashes, rows = map(np.concatenate, zip(*pieces, strict=True))
        order = np.argsort(hashes)
        self._hashes, self._text_rows = hashes[order], rows[order]

    @staticmethod
    def piece(rows: Numbers, values: list[Attribute]) -> tuple[NDArray[Any], ...]:
        numeric = np.array([type(value) is float for value in values], np.bool_)
        texts = [value if type(value) is tuple else (value,) for value in values if type(value) is not float]
        return (
            np.array([value for value in values if type(value) is float]),
            rows[numeric],
            _hashes([*chain.from_iterable(texts)]),
            np.repeat(rows[~numeric].astype(np.int32), np.fromiter(map(len, texts), np.intp)),
        )

    def matching(self, condition: Condition) -> Numbers:
        found = [_NO_ROWS]
        if condition.number is not None:
            compare = COMPARISONS.get(condition.comparison, operator.eq)
            found.append(self._number_rows[compare(self.numbers, condition.number)])
        if condition.comparison == "=":
            [wanted] = _hashes([condition.text])
            first, last = self._hashes.searchsorted(wanted), self._hashes.searchsorted(wanted, "right")
            found.append(self._text_rows[first:last])
        return np.concatenate(found)


class _Segment:
    """Its indexes may take in listings that have changed since, but a later segment then hides those rows."""

    def __init__(self, rows: Numbers, listings: PackedListings, withdrawn: Numbers) -> None:
        self.rows = rows.astype(np.int32)
        self.withdrawn = withdrawn
        self._listings = listings
        self._indexes: dict[str, Any] = {}
        self._building: defaultdict[str, threading.Lock] = defaultdict(threading.Lock)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_building": defaultdict(threading.Lock)}

    def merged(self, later: "_Segment") -> "_Segment":
        return _Segment(
            np.append(self.rows[~np.isin(self.rows, later.rows)], later.rows),
            self._listings,
            np.append(self.withdrawn[~np.isin(self.withdrawn, later.rows)], later.withdrawn),
        )

    def matching(self, condition: Condition) -> Numbers:
        column = self.tags() if condition.name == TAGS else self.attributes().get(condition.name)
        return column.matching(condition) if column else _NO_ROWS

    def with_grams(self, grams: Numbers) -> Numbers:
        bits = np.bitwise_and.reduce(self.titles()[grams], axis=0)
        return self.rows[np.flatnonzero(np.unpackbits(bits, count=len(self.rows)).view(np.bool_))]

    def tags(self) -> _Column:
        return self._index("tags", self._index_tags)

    def attributes(self) -> dict[str, _Column]:
        return self._index("attributes", self._index_attributes)

    def titles(self) -> NDArray[np.uint8]:
        """A bit-sliced signature file: for each hash of an n-gram, a bit for each title."""
        return self._index("titles", self._index_titles)

    def _index(self, name: str, build: Callable[[], T]) -> T:
        if name not in self._indexes:
            with self._building[name]:  # only lookups that need this index wait for it
                if name not in self._indexes:
                    self._indexes[name] = build()
        return self._indexes[name]

    def _pieces(self) -> Iterator[tuple[Numbers, list[bytes | None]]]:
        for start in range(0, len(self.rows), _PIECE):
            yield self.rows[start : start + _PIECE], self._listings.get(self.rows[start : start + _PIECE])

    def _index_tags(self) -> _Column:
        return _Column([_Column.piece(rows, unpack_columns(packed).tags) for rows, packed in self._pieces()])

    def _index_attributes(self) -> dict[str, _Column]:
        pieces = defaultdict(list)
        for rows, packed in self._pieces():
            found: defaultdict[str, dict[int, Attribute]] = defaultdict(dict)
            for row, listing in zip(rows.tolist(), packed, strict=True):
                for name, value in unpack_attributes(listing).items():
                    found[name][row] = value
            for name, values in found.items():
                pieces[name.casefold()].append(
                    _Column.piece(np.fromiter(values, np.int32), [*values.values()])
                )
        return {name: _Column(column) for name, column in pieces.items()}

    def _index_titles(self) -> NDArray[np.uint8]:
        bits = np.empty((1 << _GRAM_BITS, -(-len(self.rows) // 8)), np.uint8)
        for number, (rows, packed) in enumerate(self._pieces()):
            titles = (title.replace(_START, " ") if title else "" for title in unpack_columns(packed).titles)
            codes = _codes(searchable(_START + _START.join(titles)))
            owners = np.cumsum(codes == ord(_START)) - 1
            present = np.zeros((len(bits), len(rows)), np.bool_)
            for grams in _grams(codes):
                present[grams, owners[: len(grams)]] = True
            bits[:, number * _PIECE // 8 : (number + 1) * _PIECE // 8] = np.packbits(present, axis=1)
        return bits


def _hashes(texts: list[Any]) -> NDArray[np.int64]:
    """Of texts in folded case. Python's own hash differs between the processes that share an index."""
    places = {text: place for place, text in enumerate(set(texts))}
    hashes = keys_of([text.casefold().encode(errors="surrogatepass") for text in places])
    return hashes[np.fromiter(map(places.__getitem__, texts), np.intp, len(texts))]


def _codes(text: str) -> NDArray[np.uint32]:
    return np.frombuffer(text.encode("utf-32-le"), np.uint32)


def _grams(codes: NDArray[np.uint32]) -> Iterator[Numbers]:
    """The hashes of a text's single characters, of its pairs, and of its triples."""
    hashes = np.zeros(len(codes), np.uint32)
    for last in range(3):
        hashes = (hashes[: len(codes[last:])] + codes[last:]) * np.uint32(0x9E3779B1)
        yield hashes >> (32 - _GRAM_BITS)
