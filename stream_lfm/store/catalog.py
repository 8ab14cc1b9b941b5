"""Items' titles, tags and availability. Each is stored with its time, and the latest wins."""

import struct
from collections.abc import Iterator
from typing import Any, NamedTuple

import msgspec

from stream_lfm.events.batch import ItemDetails
from stream_lfm.store.hashes import read_all
from stream_lfm.store.layout import Keys, Layout, fields_of, keys_from
from stream_lfm.store.servers import Servers

_NAME = b"n"
_PARTS: dict[bytes, tuple[str, Any]] = {
    _NAME: ("item", list[str]),
    b"t": ("title", list[str]),
    b"g": ("tags", list[tuple[str, ...]]),
    b"a": ("available", list[bool]),
}


class Listing(NamedTuple):
    item: str
    title: str | None = None
    tags: tuple[str, ...] = ()
    available: bool = True


def encode(key: int, name: bytes, time: int, details: ItemDetails) -> list[tuple[bytes, bytes]]:
    """The hash fields and values that a `set_item` writes."""
    field, stamp = struct.pack("<q", key), struct.pack("<q", time)
    parts = zip(_PARTS, (name.decode(), *details[:3]), strict=True)
    return [(field + part, stamp + msgspec.json.encode(value)) for part, value in parts if value is not None]


class Catalog:
    def __init__(self, servers: Servers, layout: Layout) -> None:
        self._servers = servers
        self._layout = layout

    def read(self, keys: Keys | None = None) -> dict[int, Listing]:
        """The listings of these keys, or all. An item that no `set_item` named has none."""
        listings = {}
        for stored in self._by_shard(keys):
            names, titles, tags, available = (_decoded(stored, part) for part in _PARTS)
            for key, name in names.items():
                listings[key] = Listing(name, titles.get(key), tags.get(key, ()), available.get(key, True))
        return listings

    def changes(self) -> Iterator[tuple[str, int, ItemDetails]]:
        """The `set_item` events (item, time, details) that rebuild the catalogue."""
        for stored in self._by_shard(None):
            values = {part: _decoded(stored, part) for part in _PARTS}
            for field, stamped in stored.items():
                (key, time), part = struct.unpack("<qq", field[:8] + stamped[:8]), field[8:]
                if key in values[_NAME]:
                    details = {} if part == _NAME else {_PARTS[part][0]: values[part][key]}
                    yield values[_NAME][key], time, ItemDetails(**details)

    def _by_shard(self, keys: Keys | None) -> Iterator[dict[bytes, bytes]]:
        if keys is None:
            yield from (read_all(self._servers, shard, "catalog") for shard in self._layout.shards)
            return
        wanted = [
            (shard, [field + part for field in fields_of(keys[places]) for part in _PARTS])
            for shard, places in self._layout.split(keys)
        ]
        replies = self._servers.run([shard.call("HMGET", "catalog", *fields) for shard, fields in wanted])
        for (_, fields), reply in zip(wanted, replies, strict=True):
            yield {field: value for field, value in zip(fields, reply, strict=True) if value}


def _decoded(stored: dict[bytes, bytes], part: bytes) -> dict[int, Any]:
    """One part of each listing, by key; decoded in one call, as a catalogue can be large."""
    fields = [field for field in stored if field[8] == part[0]]
    text = b"[%b]" % b",".join([stored[field][8:] for field in fields])
    keys = keys_from([field[:8] for field in fields]).tolist()
    return dict(zip(keys, msgspec.json.decode(text, type=_PARTS[part][1]), strict=True))
