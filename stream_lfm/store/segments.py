"""Histories as Redis holds them.

A segment is one row's part in one shard: a user has one, an item one in each shard that holds
users of it. It is a folded base, written whole, and a tail of records appended since. The base
starts with a header record (random nonce, version); each appended record adds one to the version.
"""

import secrets
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from stream_lfm.store.layout import RECORD, Keys, Shard, Side, fields_of
from stream_lfm.store.merge import Entries, merge
from stream_lfm.store.servers import Call, section

# Only "correct" changes the current ratings, so only it raises the version.
Purpose = Literal["compact", "expire", "correct"]


def pack(side: Side, other: Keys, time: NDArray[np.int64], value: NDArray[np.float64]) -> NDArray[Any]:
    records = np.empty(len(other), RECORD[side])
    records["other"], records["time"], records["value"] = other, time, value
    return records


def cut(records: NDArray[Any], indptr: NDArray[Any]) -> list[bytes]:
    """The bytes of each row's records."""
    whole = records.tobytes()
    return [whole[start:end] for start, end in pairwise((indptr * records.itemsize).tolist())]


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
        self.bounds = np.stack([ends - lengths, ends], axis=1).reshape(-1, 4)
        based = lengths[::2] > 0
        self.tail_lengths = lengths[1::2]
        self.versions = self.tail_lengths.copy()
        self.versions[based] += self.records["time"][self.bounds[based, 0]]
        self.bounds[:, 0] += based

    def merge(
        self, implicit: bool, places: NDArray[np.intp] | None = None, keep_deletes: bool = False
    ) -> Entries:
        bounds = self.bounds if places is None else self.bounds[places]
        return merge(
            self.records, bounds, implicit=implicit, keep_deletes=keep_deletes, by_time=self.side is Side.USER
        )

    def owners(self, records: NDArray[np.intp]) -> NDArray[np.intp]:
        """The segment of each of these places in `records`."""
        return np.searchsorted(self.bounds[:, 3], records, side="right")

    def overgrown(self, slack: int) -> NDArray[np.intp]:
        """Segments worth compacting. The limit grows with the base, so the cost per record does not."""
        return np.flatnonzero(
            self.tail_lengths > np.maximum(slack, (self.bounds[:, 1] - self.bounds[:, 0]) // 8)
        )

    def rewrite_call(self, shard: Shard, places: NDArray[np.intp], folded: Entries, purpose: Purpose) -> Call:
        """Replace what was read of these segments, keeping records appended since.

        The reply counts the segments left alone because someone else rewrote them first.
        """
        nonces = np.full(len(places), secrets.randbits(63))
        headers = pack(
            self.side, nonces, self.versions[places] + (purpose == "correct"), np.zeros(len(places))
        )
        bodies = cut(pack(self.side, folded.other, folded.time, folded.value), folded.indptr)
        bases = [header.tobytes() + body for header, body in zip(headers, bodies, strict=True)]
        side = self.side.value
        return shard.script(
            "rewrite",
            ["erasing", f"names:{side}", "state", f"counts:{side}", "active", "generations"],
            side,
            purpose,
            shard.key("factors", ""),
            *section(fields_of(self.keys[places])),
            *section([self.parts[2 * at][:16] for at in places.tolist()]),
            *section([self.parts[2 * at + 1] for at in places.tolist()]),
            *section(bases),
            rows=shard.history_keys(self.side, self.keys[places]),
        )
