"""Hashes of what a file's rows say, so that its name, format and compression do not matter."""

import hashlib
from collections.abc import Sequence
from itertools import repeat
from typing import Any, NamedTuple
from zlib import crc32

import numpy as np
from numpy.typing import NDArray

from stream_lfm.events.batch import EventBatch
from stream_lfm.events.rules import Draft, microseconds
from stream_lfm.events.types import UNTYPED, EventTypes
from stream_lfm.files.columns import Wanted

HEAD_ROWS = 20
_SAMPLE_ROWS = 1024
_END_ROWS = 32
_FILTER_MASK = np.uint64((1 << 22) - 1)

Hashes = NDArray[np.uint64]


class EarlierFiles(NamedTuple):
    """What to look for in a file, from the files that were loaded before."""

    rows: Sequence[int] = ()  # their lengths
    hashes: Hashes = np.empty(0, np.uint64)  # sampled rows, sorted and distinct
    format_1: bool = False  # whether any was noted in format 1, whose digest had weights in place of types

    def fingerprint(self, wanted: Wanted, table_format: str) -> "Fingerprint":
        had_ids = "JSON" in table_format or "event_id" in wanted.named or "event_id" in wanted.places
        return Fingerprint(self, wanted.types, wanted.implicit, had_ids)


class Fingerprint:
    """A digest of the rows in order, and a sample of them that does not depend on their order.

    A row's hash is odd if an equal row must be the same event: it is implicit, with a time or an event id.
    """

    def __init__(self, marks: EarlierFiles, types: EventTypes, implicit: bool, format_1_ids: bool) -> None:
        self._types, self._implicit, self._format_1_ids = types, implicit, format_1_ids
        self._hashes = [hashlib.sha256() for _ in range(1 + marks.format_1)]
        self._marks = sorted(set(marks.rows) - {0}, reverse=True)
        self._first_pairs: list[int] = []
        self._wanted, self._filter = marks.hashes, np.zeros(int(_FILTER_MASK) + 1, np.bool_)
        self._filter[marks.hashes & _FILTER_MASK] = True
        self._found_at = np.full(len(marks.hashes), -1)
        self._ends: dict[str, tuple[Hashes, NDArray[Any]]] = {}
        self._examples: list[EventBatch] = []
        self.rows = self.untimed_rows = self.rows_without_id = 0
        self.prefixes: dict[int, set[str]] = {}  # the digests of the first N rows, for each N in the marks

    @property
    def digest(self) -> str:
        return self._hashes[0].hexdigest()[:32]

    @property
    def head(self) -> str:
        """A hash of the first users and items. Files that share it are taken for versions of one."""
        return hashlib.sha256(repr(self._first_pairs).encode()).hexdigest()[:32]

    def ends(self, which: str) -> Hashes:
        """The hashes of the "first", "last", "earliest" or "latest" rows, or of the "smallest" hashes."""
        return self._ends[which][0] if self._ends else np.empty(0, np.uint64)

    @property
    def sample(self) -> Hashes:
        return np.unique(np.concatenate([np.empty(0, np.uint64), *map(self.ends, self._ends)]))

    def examples(self, start: int) -> EventBatch:
        """The sampled rows from a position on. Without a rating, `value` is NaN."""
        rows = EventBatch.join(self._examples)
        return rows.take(np.flatnonzero(rows.position >= start))

    def found(self, hashes: Hashes, start: int) -> NDArray[np.bool_]:
        """Which of these hashes of the marks belong to a row from a position on."""
        if not len(self._wanted):  # these are of a load that began after the file was read
            return np.zeros(len(hashes), np.bool_)
        at = self._wanted.searchsorted(hashes).clip(max=len(self._wanted) - 1)
        return (self._wanted[at] == hashes) & (self._found_at[at] >= start)

    def add(self, draft: Draft, good: NDArray[np.bool_]) -> None:
        """Bad rows count towards the digest only."""
        words = np.empty((len(draft.op), 4), np.uint64)
        words[:, 0] = _checksums(draft.user_ids)[draft.user] << 32 | _checksums(draft.item_ids)[draft.item]
        self._first_pairs += words[: HEAD_ROWS - len(self._first_pairs), 0].tolist()
        words[:, 1], words[:, 2], words[:, 3] = _bits(draft.rating), _bits(draft.timestamp), draft.op
        listings = {row: repr(details._replace(attributes=None)) for row, details in draft.details.items()}
        _mix_in(words, {row: text.removesuffix(", attributes=None)") + ")" for row, text in listings.items()})
        attributes = {row: details.attributes for row, details in draft.details.items() if details.attributes}
        versions = [words, words.copy()] if len(self._hashes) > 1 else [words]
        for extras in (draft.event_ids, draft.into, draft.impressions, attributes):
            _mix_in(words, {row: repr(value) for row, value in extras.items()})
        if draft.type_names:
            words[:, 3] ^= _checksums(draft.type_names)[draft.type] << 32
        for old in versions[1:]:
            _mix_in(old, {row: repr(text) for row, text in draft.event_ids.items() if self._format_1_ids})
            meanings = [*(self._types.get(name) or UNTYPED for name in draft.type_names), UNTYPED]
            weights = np.array([np.nan if m.uses_quantity else m.weight for m in meanings])[draft.type]
            old[:, 1] = np.where(np.isnan(weights), old[:, 1], _bits(weights))
        self._sample(draft, words, good)
        done = 0
        while done < len(words):
            count = min([len(words) - done, *(mark - self.rows for mark in self._marks[-1:])])
            for digest, version in zip(self._hashes, versions, strict=True):
                digest.update(version[done : done + count].ravel().data)
            done, self.rows = done + count, self.rows + count
            if self._marks and self._marks[-1] == self.rows:
                self.prefixes[self._marks.pop()] = {digest.hexdigest()[:32] for digest in self._hashes}

    def _sample(self, draft: Draft, words: NDArray[np.uint64], good: NDArray[np.bool_]) -> None:
        rows = np.flatnonzero(good)
        timed, has_id = ~np.isnan(draft.timestamp), np.zeros(len(good), np.bool_)
        has_id[list(draft.event_ids)] = True
        self.untimed_rows += int(np.count_nonzero(good & ~timed))
        self.rows_without_id += int(np.count_nonzero(good & ~has_id))
        # The time tells implicit events apart, and the value tells ratings apart.
        time = microseconds(draft.timestamp) if self._implicit else np.zeros(len(good))
        hashes = _mixed(_mixed(words[:, 0]) + words[:, 3] + (_bits(time) if self._implicit else words[:, 1]))
        hashes = (hashes & ~np.uint64(1)) | ((timed | has_id) & self._implicit)
        if len(self._wanted):
            likely = np.flatnonzero(self._filter[hashes & _FILTER_MASK] & good)
            at = self._wanted.searchsorted(hashes[likely]).clip(max=len(self._wanted) - 1)
            hit = self._wanted[at] == hashes[likely]
            np.maximum.at(self._found_at, at[hit], draft.position[likely[hit]])
        ends, timed_rows = rows[-_END_ROWS:], np.flatnonzero(good & timed) if self._implicit else rows[:0]
        chosen = [
            self._keep("smallest", hashes, rows, hashes[rows], _SAMPLE_ROWS),
            self._keep("first", hashes, rows[:_END_ROWS], draft.position[rows[:_END_ROWS]]),
            self._keep("last", hashes, ends, -draft.position[ends]),
            self._keep("earliest", hashes, timed_rows, time[timed_rows]),
            self._keep("latest", hashes, timed_rows, -time[timed_rows]),
        ]
        columns = (draft.user_ids, draft.item_ids, draft.op, draft.user, draft.item, draft.rating)
        examples, times = np.unique(np.concatenate(chosen)), np.zeros(len(good), np.int64)
        times[examples] = np.nan_to_num(time[examples])
        batch = EventBatch(*columns, times, draft.position, type_names=draft.type_names, type=draft.type)
        batch.timed = timed
        self._examples.append(batch.take(examples))

    def _keep(
        self, which: str, hashes: Hashes, rows: NDArray[np.intp], order: NDArray[Any], most: int = _END_ROWS
    ) -> NDArray[np.intp]:
        """Keep the hashes of the rows that come first in this order so far, and return those that are new."""
        kept, kept_order = self._ends.get(which, (hashes[:0], order[:0]))
        best = np.flatnonzero(order < kept_order[-1]) if len(kept) == most else np.arange(len(order))
        best = best[np.argpartition(order[best], most)[:most]] if len(best) > most else best
        kept, kept_order = np.append(kept, hashes[rows[best]]), np.append(kept_order, order[best])
        first = np.argsort(kept_order, kind="stable")[:most]
        self._ends[which] = kept[first], kept_order[first]
        return rows[best]


def _bits(numbers: NDArray[np.float64]) -> Hashes:
    return np.where(np.isnan(numbers), np.inf, numbers).view(np.uint64)


def _mixed(words: Hashes) -> Hashes:
    words = (words ^ (words >> 32)) * np.uint64(0x9E3779B97F4A7C15)
    return (words ^ (words >> 29)) * np.uint64(0xBF58476D1CE4E5B9)


def _mix_in(words: NDArray[np.uint64], texts: dict[int, str]) -> None:
    words[list(texts), 3] ^= _checksums(list(texts.values()))[:-1] << 8


def _checksums(texts: list[str]) -> Hashes:
    """With a 0 at the end, for the index -1."""
    encoded = map(str.encode, [*texts, ""], repeat("utf-8"), repeat("surrogatepass"))
    return np.fromiter(map(crc32, encoded), np.uint64, len(texts) + 1)
