"""Bulk access to Redis hashes that are spread over the shards."""

from collections.abc import Iterator

import numpy as np

from stream_lfm.store.layout import Keys, Layout, Shard, fields_of
from stream_lfm.store.servers import Servers

# Bulk work holds Redis for a millisecond or two at a time: a live batch may wait that long per round trip.
ROWS_PER_CALL = 500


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


def read_all(servers: Servers, shard: Shard, name: str) -> dict[bytes, bytes]:
    whole: dict[bytes, bytes] = {}
    for piece in scan(servers, shard, name):
        whole |= piece
    return whole


def as_dict(flat: list[bytes]) -> dict[bytes, bytes]:
    return dict(zip(flat[::2], flat[1::2], strict=True))


def remove_unchanged(servers: Servers, shard: Shard, name: str, fields: dict[bytes, bytes]) -> None:
    flat = [value for pair in fields.items() for value in pair]
    for start in range(0, len(flat), step := 2 * ROWS_PER_CALL):
        servers.one(shard.script("remove_unchanged", [name], *flat[start : start + step]))
