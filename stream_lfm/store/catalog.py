"""Items' titles, tags and availability. Each is stored with its time, and the latest wins."""

import struct
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import msgspec

from stream_lfm.events.batch import ItemDetails
from stream_lfm.store.hashes import read_all
from stream_lfm.store.layout import Keys, Layout, fields_of
from stream_lfm.store.servers import Servers

_PARTS = {b"n": "item", b"t": "title", b"g": "tags", b"a": "available"}


class Listing(NamedTuple):
    item: str
    title: str | None = None
    tags: tuple[str, ...] = ()
    available: bool = True


def encode(key: int, name: bytes, time: int, details: ItemDetails) -> list[tuple[bytes, bytes]]:
    """The hash fields and values that a `set_item` writes."""
    field, stamp = struct.pack("<q", key), struct.pack("<q", time)
    parts = zip(_PARTS, (name.decode(), *details), strict=True)
    return [(field + part, stamp + msgspec.json.encode(value)) for part, value in parts if value is not None]


class Catalog:
    def __init__(self, servers: Servers, layout: Layout) -> None:
        self._servers = servers
        self._layout = layout

    def read(self, keys: Keys | None = None) -> dict[int, Listing]:
        """The listings of these keys, or all. An item that no `set_item` named has none."""
        parts: dict[int, dict[str, Any]] = {}
        for key, part, _, value in self._parts(keys):
            parts.setdefault(key, {})[part] = value
        return {key: Listing(**found) for key, found in parts.items() if "item" in found}

    def changes(self) -> Iterator[tuple[str, int, ItemDetails]]:
        """The `set_item` events (item, time, details) that rebuild the catalogue."""
        parts = list(self._parts(None))
        names = {key: value for key, part, _, value in parts if part == "item"}
        for key, part, time, value in parts:
            if key in names:
                yield names[key], time, ItemDetails(**({} if part == "item" else {part: value}))

    def _parts(self, keys: Keys | None) -> Iterator[tuple[int, str, int, Any]]:
        for field, stored in self._fields(keys):
            if stored is not None:
                value = msgspec.json.decode(stored[8:])
                key, time = struct.unpack("<qq", field[:8] + stored[:8])
                yield key, _PARTS[field[8:]], time, tuple(value) if isinstance(value, list) else value

    def _fields(self, keys: Keys | None) -> Iterable[tuple[bytes, bytes | None]]:
        if keys is None:
            return (
                pair
                for shard in self._layout.shards
                for pair in read_all(self._servers, shard, "catalog").items()
            )
        wanted = [
            (shard, [field + part for field in fields_of(keys[places]) for part in _PARTS])
            for shard, places in self._layout.split(keys)
        ]
        replies = self._servers.run([shard.call("HMGET", "catalog", *fields) for shard, fields in wanted])
        return (
            pair
            for (_, fields), reply in zip(wanted, replies, strict=True)
            for pair in zip(fields, reply, strict=True)
        )
