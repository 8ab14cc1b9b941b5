"""Histories as Redis holds them.

A segment is one row's part in one shard: a user has one, an item one in each shard that holds
users of it. It is a merged base, written whole, and a tail of records appended since. The base
starts with a header record (random nonce, version); each appended record adds one to the version.
"""

import secrets
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_lfm.store.layout import RECORD, Keys, Shard, Side, pack
from stream_lfm.store.merge import Ints, MergeRule
from stream_lfm.store.servers import Call

# "compact" and "expire" leave every pair's entry as it is, so they keep the version.
Purpose = Literal["compact", "expire", "correct", "move"]


def read_call(shard: Shard, *rows: tuple[Side, Keys]) -> Call:
    """One command, so one instant's view, of the base and tail of each row."""
    return shard.slot, ("MGET", *[name for side, keys in rows for name in shard.history_keys(side, keys)])


class Segments:
    def __init__(self, side: Side, keys: Keys, replies: Sequence[bytes | None]) -> None:
        """`replies` holds a base and a tail for each key."""
        self.side = side
        self.keys = keys
        self.parts = [reply or b"" for reply in replies]
        size = RECORD[side].itemsize
        lengths = np.fromiter(map(len, self.parts), np.int64, len(self.parts))
        self.broken = (lengths % size).reshape(-1, 2).any(axis=1)
        parts = self.parts
        if self.broken.any():  # not of our writing; keep the damage from shifting other rows
            parts = [part[: len(part) // size * size] for part in parts]
        self.records = np.frombuffer(b"".join(parts), RECORD[side])
        lengths //= size
        ends = np.cumsum(lengths)
        starts, based = ends[::2] - lengths[::2], lengths[::2] > 0
        # Where each segment's merged records start, where its tail starts, and where that ends.
        self.bounds = np.stack([starts + based, ends[::2], ends[1::2]], axis=1)
        self.versions = lengths[1::2].copy()
        self.versions[based] += self.records["time"][starts[based]]

    def survivors(
        self, rule: MergeRule, places: NDArray[np.intp] | None = None, *, keep_deletes: bool
    ) -> tuple[Ints, Ints]:
        """For all segments or those at `places`: an indptr, and the places of the records that count."""
        bounds = self.bounds if places is None else self.bounds[places]
        return rule.survivors(self.records, bounds, keep_deletes=keep_deletes, by_time=self.side is Side.USER)

    def overgrown(self, slack: int) -> NDArray[np.intp]:
        """Segments worth compacting. The limit grows with the base, so the cost per record does not."""
        start, middle, end = self.bounds.T
        return np.flatnonzero(end - middle > np.maximum(slack, (middle - start) // 8))


class Replacement(NamedTuple):
    """New merged records for some of the segments that were read."""

    segments: Segments
    places: NDArray[np.intp]
    indptr: Ints
    records: NDArray[Any]

    @classmethod
    def compacting(cls, segments: Segments, places: NDArray[np.intp], rule: MergeRule) -> "Replacement":
        indptr, kept = segments.survivors(rule, places, keep_deletes=True)
        return cls(segments, places, indptr, segments.records[kept])


def rewrite_call(shard: Shard, purpose: Purpose, *replacements: Replacement, **more: list[bytes]) -> Call:
    """Replace what was read of the segments, users' first, and keep the records appended since.

    The reply counts the segments left alone because someone else changed them first.
    """
    users, names, headers, tails, bases = b"", [], [], [], []
    for segments, places, indptr, records in replacements:
        side, keys = segments.side, segments.keys[places]
        versions = segments.versions[places] + (purpose in ("correct", "move"))
        new_headers = pack(side, np.full(len(keys), secrets.randbits(63)), versions, np.zeros(len(keys)))
        whole, ends = records.tobytes(), (indptr * records.itemsize).tolist()
        for header, (start, end) in zip(new_headers, pairwise(ends), strict=True):
            bases.append(header.tobytes() + whole[start:end])
        headers += [segments.parts[2 * at][:16] for at in places.tolist()]
        tails += [segments.parts[2 * at + 1] for at in places.tolist()]
        names += shard.history_keys(side, keys)
        users += keys.tobytes() if side is Side.USER else b""
    arguments = {"purpose": purpose, "users": users, "headers": headers, "tails": tails, "bases": bases}
    return shard.script("rewrite", ["state", "backup", "moved", "erasing"], rows=names, **arguments, **more)
