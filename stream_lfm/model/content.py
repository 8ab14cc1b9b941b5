"""Items' tags and the words of their titles, as TF-IDF vectors. A term is a hash, so any script works."""

import copy
import functools
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numba import boolean, float32, int32, int64, uint8, uint32
from numpy.typing import NDArray

from stream_lfm.maths.jit import kernel, reads, subroutine
from stream_lfm.maths.solve import Floats
from stream_lfm.model.links import LISTS, Lists
from stream_lfm.model.rows import Numbers, offsets

MOST_TERMS = 64  # of one item
MOST_POSTINGS = 100_000  # pairs of a term and an item that one lookup reads
PATCHED_FROM = 20_000  # described items
REGRESSION_RIDGE, REGRESSION_STEPS = 2.0, 12
REGRESSION_ITEMS = 100_000  # those with the most entries
HANDOVER = 2.0  # entries at which an item's own factors and those of its terms count alike

# How a character takes part in terms.
_BREAK, _LETTER, _UNSPACED, _TAG, _END = range(5)
_TAG_MARK, _END_MARK = "\x1f", "\x1e"
# Scripts written without spaces are read in pairs of characters.
_UNSPACED_SCRIPTS = ("CJK", "HIRAGANA", "KATAKANA", "THAI", "LAO", "KHMER", "MYANMAR", "TIBETAN")


class Terms(NamedTuple):
    """Pairs of an item's row and the hash of one of its terms."""

    rows: NDArray[np.int32]
    hashes: NDArray[np.int64]

    @property
    def item_count(self) -> int:
        return int(self.rows.max(initial=-1)) + 1

    def among(self, item_count: int) -> "Terms":
        """Those of the first so many items."""
        kept = self.rows < item_count
        return Terms(self.rows[kept], self.hashes[kept])

    def replaced(self, changes: "Changes", item_count: int) -> "Terms":
        """After each change in turn has given some rows new terms."""
        parts, version = [self], np.zeros(item_count, np.int32)
        for rows, terms in changes:
            version[rows] = len(parts)
            parts.append(terms)
        kept = np.concatenate([version[part.rows] == at for at, part in enumerate(parts)])
        return Terms(*(np.concatenate(column)[kept] for column in zip(*parts, strict=True)))


class TermFactors(NamedTuple):
    """The ranking factors that each term suggests for an item."""

    hashes: NDArray[np.int64]  # ascending
    factors: Floats


Changes = Sequence[tuple[Numbers, Terms]]  # some rows, and all the terms that they now have
NO_TERMS = Terms(np.empty(0, np.int32), np.empty(0, np.int64))


def terms_of(rows: Numbers, titles: Sequence[str | None], tags: Sequence[Sequence[str]]) -> Terms:
    """Each word of a title is a term, and so is each whole tag."""
    texts = [_TAG_MARK.join((title or "", *own)) for title, own in zip(titles, tags, strict=True)]
    if not texts:
        return NO_TERMS
    text = _END_MARK.join(texts)
    if text.count(_END_MARK) >= len(texts):
        text = _END_MARK.join([one.replace(_END_MARK, " ") for one in texts])
    text = unicodedata.normalize("NFKC", text).casefold() + _END_MARK
    codes = np.frombuffer(text.encode("utf-32-le", "surrogatepass"), np.uint32)
    kinds = np.zeros(codes.max() + 1, np.uint8)
    kinds[codes] = 1
    used = np.flatnonzero(kinds)
    kinds[used] = list(map(_kind_of, used.tolist()))
    room = min(len(codes), MOST_TERMS * len(texts))
    places, hashes = np.empty(room, np.int32), np.empty(room, np.int64)
    size = _split(codes, kinds, places, hashes)
    return Terms(np.asarray(rows, np.int32)[places[:size]], hashes[:size].copy())


@functools.cache
def _kind_of(code: int) -> int:
    character = chr(code)
    if character in (_TAG_MARK, _END_MARK):
        return _TAG if character == _TAG_MARK else _END
    if unicodedata.category(character)[0] not in "LMN":
        return _BREAK
    return _UNSPACED if unicodedata.name(character, "").startswith(_UNSPACED_SCRIPTS) else _LETTER


@kernel((reads(uint32), reads(uint8), int32[::1], int64[::1]))
def _split(
    codes: NDArray[np.uint32], kinds: NDArray[np.uint8], places: NDArray[np.int32], hashes: NDArray[np.int64]
) -> int:
    """Fill in the distinct terms of each text, and return how many there are."""
    size = first = text = at = 0
    while at < len(codes):
        kind, start, end = kinds[codes[at]], at, at + 1
        if kind == _TAG:
            while kinds[codes[end]] < _TAG:
                end += 1
        elif kind == _LETTER:
            while kinds[codes[end]] == _LETTER:
                end += 1
        at = end
        if kind == _UNSPACED and kinds[codes[end]] == _UNSPACED:
            end += 1
        elif kind == _UNSPACED and start and kinds[codes[start - 1]] == _UNSPACED:
            continue  # the end of the last pair
        if (
            kind == _LETTER
            and end - start <= 2
            and 48 <= min(codes[start], codes[end - 1]) <= max(codes[start], codes[end - 1]) <= 57
        ):
            continue  # a number in a series, which relates "Part 2" only to other second parts
        if kind == _END:
            text, first = text + 1, size
        elif kind != _BREAK and size - first < MOST_TERMS:
            term = np.int64(0x2545F4914F6CDD1D)
            for place in range(start, end):
                term = (term ^ np.int64(codes[place])) * 0x100000001B3
                term ^= term >> 29
            known = False
            for earlier in range(first, size):
                known |= hashes[earlier] == term
            if not known:
                places[size], hashes[size] = text, term
                size += 1
    return size


class ContentIndex:
    """Unit TF-IDF vectors, by item and by term. It never changes once built."""

    def __init__(self, terms: Terms, item_count: int) -> None:
        self.hashes, numbers, counts = np.unique(terms.hashes, return_inverse=True, return_counts=True)
        self._described = int(np.count_nonzero(np.bincount(terms.rows)))
        self._rarity = np.log((self._described + 1) / counts)
        self._later_terms: dict[int, int] = {}  # the numbers of those added since, by hash
        self.patched_items = 0
        self.by_item = self._vectors(terms.rows, numbers, item_count)
        self.by_term = self.by_item.transposed(len(counts))

    def changed(self, changes: Changes, item_count: int) -> "ContentIndex":
        """With new terms for some items. A large index is patched, keeping its terms' rarity."""
        rows = np.concatenate([rows for rows, _ in changes])
        if self._described < PATCHED_FROM or self.patched_items + len(rows) > self._described // 10:
            own_rows = np.arange(len(self.by_item.indptr) - 1, dtype=np.int32).repeat(
                np.diff(self.by_item.indptr)
            )
            return ContentIndex(
                Terms(own_rows, self.hashes[self.by_item.items]).replaced(changes, item_count), item_count
            )
        index, terms = copy.copy(self), NO_TERMS.replaced(changes, item_count)
        index.patched_items += len(rows)
        numbers = index._number(terms.hashes)
        added, gone = index._vectors(terms.rows, numbers, item_count), np.zeros(item_count, np.bool_)
        gone[rows] = True
        no_terms = np.zeros(len(index.hashes), np.bool_)
        index.by_item = Lists(*_patch(*self.by_item, gone, no_terms, *added))
        index.by_term = Lists(*_patch(*self.by_term, no_terms, gone, *added.transposed(len(index.hashes))))
        return index

    def _number(self, hashes: NDArray[np.int64]) -> NDArray[np.intp]:
        """The terms' numbers, in a copy whose vocabulary grows to hold them."""
        ordered, later = len(self.hashes) - len(self._later_terms), dict(self._later_terms)
        numbers = self.hashes[:ordered].searchsorted(hashes).clip(max=ordered - 1)
        unknown = self.hashes[numbers] != hashes
        numbers[unknown] = [later.setdefault(term, ordered + len(later)) for term in hashes[unknown].tolist()]
        self._later_terms, self.hashes = (
            later,
            np.append(self.hashes[:ordered], np.array(list(later), np.int64)),
        )
        self._rarity = np.append(self._rarity[:ordered], [np.log(self._described / 2)] * len(later))
        return numbers

    def _vectors(self, rows: NDArray[np.int32], numbers: NDArray[np.intp], item_count: int) -> Lists:
        weights = self._rarity[numbers]
        weights /= np.sqrt(np.bincount(rows, weights**2, item_count))[rows]
        order = np.sort(rows.astype(np.int64) << 32 | np.arange(len(rows))) & 0xFFFFFFFF  # a stable argsort
        lengths = np.bincount(rows, minlength=item_count)
        return Lists(
            offsets(lengths), numbers[order].astype(np.int32), weights[order].astype(np.float32)[:, None]
        )

    def profile(self, rows: NDArray[np.int32], weights: Floats) -> tuple[Numbers, NDArray[np.int32], Floats]:
        """Two weighted sums of these items' vectors, each of length 1, as (place in `rows`, term, weights).

        The rarest terms come first, and the commonest are left out if too many items have them.
        """
        return _profile(*self.by_item, self.by_term.indptr, rows, weights)

    def cosines(self, rows: Numbers) -> Floats:
        """Between each two of these items, with 0 on the diagonal."""
        return _cosines(*self.by_item, self.by_term.indptr, rows.astype(np.int32))

    def regress(self, factors: Floats, counts: Floats) -> TermFactors | None:
        """Ridge regression from terms to the factors of items with these many entries."""
        from scipy import sparse  # slow to import, and lookups never need it

        indptr, terms, values = self.by_item
        known = np.flatnonzero((counts > 1) & (np.diff(indptr) > 0))
        known = known[np.argsort(-counts[known], kind="stable")[:REGRESSION_ITEMS]]
        if not len(known):
            return None
        x = sparse.csr_array((values[:, 0], terms, indptr), (len(counts), len(self.hashes)))[known]
        used = np.flatnonzero(np.bincount(x.indices, minlength=len(self.hashes)))
        x = x[:, used]
        # Conjugate gradients, for all factors at once.
        residual = x.T @ factors[known]
        diagonal = (x.power(2).sum(axis=0) + REGRESSION_RIDGE).astype(np.float32)[:, None]
        solved, direction, before = np.zeros_like(residual), np.zeros_like(residual), np.float32(1)
        for _ in range(REGRESSION_STEPS):
            scaled = residual / diagonal
            size = np.einsum("ij,ij->j", residual, scaled) + np.float32(1e-30)
            direction, before = scaled + direction * (size / before), size
            moved = x.T @ (x @ direction) + REGRESSION_RIDGE * direction
            step = size / (np.einsum("ij,ij->j", direction, moved) + np.float32(1e-20))
            solved += step * direction
            residual -= step * moved
        return TermFactors(self.hashes[used], solved)

    def places_in(self, model: TermFactors) -> NDArray[np.int32]:
        """Each term's row in a model that has some, or -1."""
        places = np.searchsorted(model.hashes, self.hashes).clip(max=len(model.hashes) - 1)
        return np.where(model.hashes[places] == self.hashes, places, -1).astype(np.int32)

    def add_suggested(
        self, model: TermFactors, places: NDArray[np.int32], rows: Numbers, counts: Floats, factors: Floats
    ) -> None:
        """Add to these items' factors what their terms suggest, which gives way as their entries arrive."""
        shares = (HANDOVER / (HANDOVER + counts)) ** 2
        _add_terms(*self.by_item, places, model.factors, rows.astype(np.int64), shares, factors)


@kernel((*LISTS, reads(boolean), reads(boolean), *LISTS))
def _patch(
    indptr: NDArray[np.int64],
    items: NDArray[np.int32],
    values: Floats,
    lists_gone: NDArray[np.bool_],
    items_gone: NDArray[np.bool_],
    added_indptr: NDArray[np.int64],
    added_items: NDArray[np.int32],
    added_values: Floats,
) -> tuple[NDArray[np.int64], NDArray[np.int32], Floats]:
    """The lists without what has gone, and with what is added. There are as many as the added ones."""
    room, size = len(items) + len(added_items), 0
    new_indptr, new_items = np.zeros(len(added_indptr), np.int64), np.empty(room, np.int32)
    new_values = np.empty((room, 1), np.float32)
    for at in range(len(added_indptr) - 1):
        if at < len(indptr) - 1 and not lists_gone[at]:
            for entry in range(indptr[at], indptr[at + 1]):
                new_items[size], new_values[size, 0] = items[entry], values[entry, 0]
                size += not items_gone[items[entry]]
        for entry in range(added_indptr[at], added_indptr[at + 1]):
            new_items[size], new_values[size, 0] = added_items[entry], added_values[entry, 0]
            size += 1
        new_indptr[at + 1] = size
    return new_indptr, new_items[:size], new_values[:size]


@subroutine
def _by_rarity(
    indptr: NDArray[np.int64],
    terms: NDArray[np.int32],
    values: Floats,
    term_indptr: NDArray[np.int64],
    rows: NDArray[np.int32],
) -> tuple[NDArray[np.int64], NDArray[np.int32], Floats]:
    """These items' terms as (place in `rows`, term, value), the rarest term first."""
    places, entries = np.empty((2, len(rows) * MOST_TERMS), np.int64)
    size = 0
    for place, row in enumerate(rows):
        if row < len(indptr) - 1:  # else it is newer than the index
            for entry in range(indptr[row], indptr[row + 1]):
                places[size], entries[size] = place, entry
                size += 1
    own = terms[entries[:size]]
    order = np.argsort((term_indptr[own + 1] - term_indptr[own]) << 32 | own, kind="mergesort")
    return places[order], own[order], values[:, 0][entries[order]]


@kernel((*LISTS, reads(int64), reads(int32), reads(float32, 2, "A")))
def _profile(
    indptr: NDArray[np.int64],
    terms: NDArray[np.int32],
    values: Floats,
    term_indptr: NDArray[np.int64],
    rows: NDArray[np.int32],
    weights: Floats,
) -> tuple[NDArray[np.int64], NDArray[np.int32], Floats]:
    places, own, strengths = _by_rarity(indptr, terms, values, term_indptr, rows)
    votes = np.empty((len(own), 2), np.float32)
    for column in range(2):
        squares = total = 0.0
        for at in range(len(own)):
            votes[at, column] = strengths[at] * weights[places[at], column]
            total += votes[at, column]
            if at + 1 == len(own) or own[at + 1] != own[at]:
                squares, total = squares + total * total, 0.0
        # A profile that is faint, as of dislikes or of items long ago, stays so.
        votes[:, column] /= max(np.sqrt(squares), 0.5)
    kept = postings = 0
    for at, term in enumerate(own):
        holders = term_indptr[term + 1] - term_indptr[term]
        postings += holders * (not at or own[at - 1] != term)
        kept += postings <= MOST_POSTINGS and holders <= max(len(indptr) // 2, MOST_POSTINGS // 100)
    return places[:kept], own[:kept], votes[:kept]


@kernel((*LISTS, reads(int64), reads(int32)))
def _cosines(
    indptr: NDArray[np.int64],
    terms: NDArray[np.int32],
    values: Floats,
    term_indptr: NDArray[np.int64],
    rows: NDArray[np.int32],
) -> Floats:
    places, own, strengths = _by_rarity(indptr, terms, values, term_indptr, rows)
    cosines, first = np.zeros((len(rows), len(rows)), np.float32), 0
    for at in range(len(own)):
        first = first if own[first] == own[at] else at
        for other in range(first, at):
            cosines[places[at], places[other]] += strengths[at] * strengths[other]
    return cosines + cosines.T


@kernel((*LISTS, reads(int32), reads(float32, 2), reads(int64), reads(float32), float32[:, ::1]))
def _add_terms(
    indptr: NDArray[np.int64],
    terms: NDArray[np.int32],
    values: Floats,
    places: NDArray[np.int32],
    term_factors: Floats,
    rows: NDArray[np.int64],
    shares: Floats,
    out: Floats,
) -> None:
    for at, row in enumerate(rows):
        if row < len(indptr) - 1:
            for entry in range(indptr[row], indptr[row + 1]):
                place = places[terms[entry]] if terms[entry] < len(places) else -1  # a term patched in
                weight = shares[at] * values[entry, 0]
                for column in range(out.shape[1] if place >= 0 else 0):
                    out[at, column] += weight * term_factors[place, column]
