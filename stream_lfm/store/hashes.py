"""Bulk access to Redis hashes that are spread over the shards."""

from collections.abc import Iterator, Mapping
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_lfm.store.layout import Keys, Layout, Shard, fields_of, keys_from
from stream_lfm.store.servers import Servers, Started

# Bulk work holds Redis for a millisecond or two at a time: a live batch may wait that long per round trip.
ROWS_PER_CALL = 500
_ROWS_PER_SCAN = 2_000  # which only reads


def read_fields(servers: Servers, layout: Layout, name: str, keys: Keys) -> list[bytes | None]:
    """Each key's value in the hash `name` of its home shard."""
    groups = list(layout.split(keys))
    replies = servers.run([shard.call("HMGET", name, *fields_of(keys[places])) for shard, places in groups])
    values = np.empty(len(keys), object)
    for (_, places), reply in zip(groups, replies, strict=True):
        values[places] = reply
    return values.tolist()


def scan(servers: Servers, shard: Shard, name: str, command: str = "HSCAN") -> Iterator[dict[bytes, bytes]]:
    """A hash or sorted set in pieces. Redis may repeat a field in a later piece."""
    cursor = b"0"
    while True:
        cursor, flat = servers.one(shard.call(command, name, cursor, "COUNT", ROWS_PER_CALL))
        yield as_dict(flat)
        if cursor == b"0":
            return


def scan_shards(servers: Servers, layout: Layout, name: str) -> Iterator[tuple[Keys, list[bytes]]]:
    """The keys and values of every shard's hash, in pieces; Redis reads the next meanwhile."""

    def ask() -> Started:
        return servers.start(shard.call("HSCAN", name, at, "COUNT", count) for shard, at in cursors)

    count = _ROWS_PER_SCAN // len(layout.shards) + 1
    cursors = [(shard, b"0") for shard in layout.shards]
    asked = ask()
    while cursors:
        replies = asked.replies()
        cursors = [(shard, at) for (shard, _), (at, _) in zip(cursors, replies, strict=True) if at != b"0"]
        asked = ask()
        flat = [*chain.from_iterable(piece for _, piece in replies)]
        yield keys_from(flat[::2]), flat[1::2]


def read_all(servers: Servers, shard: Shard, name: str) -> dict[bytes, bytes]:
    whole: dict[bytes, bytes] = {}
    for piece in scan(servers, shard, name):
        whole |= piece
    return whole


def as_dict(flat: list[bytes]) -> dict[bytes, bytes]:
    return dict(zip(flat[::2], flat[1::2], strict=True))


def swap(servers: Servers, shard: Shard, name: str, changes: Mapping[bytes, tuple[bytes, bytes]]) -> bool:
    """Give each field that has its (old, new) pair's old value the new one; empty means absent.

    Returns whether all of them had.
    """
    flat = [value for field, pair in changes.items() for value in (field, *pair)]
    step = 3 * ROWS_PER_CALL
    missed = [
        servers.one(shard.script("swap", [name], *flat[at : at + step])) for at in range(0, len(flat), step)
    ]
    return not any(missed)


def remove_unchanged(servers: Servers, shard: Shard, name: str, fields: Mapping[bytes, bytes]) -> None:
    swap(servers, shard, name, {field: (value, b"") for field, value in fields.items()})


def chunks(values: NDArray[Any]) -> list[NDArray[Any]]:
    """Runs that are short enough for one call."""
    return [values[at : at + ROWS_PER_CALL] for at in range(0, len(values), ROWS_PER_CALL)]
