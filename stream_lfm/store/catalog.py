"""Items' titles, tags, availability and attributes.

An item's listing is one field of the hash `listings`: a msgpack map from each part's name to its time and
value. The write script merges a change into it part by part, and the latest value of each wins.
"""

import struct
from collections import defaultdict
from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

import msgspec

from stream_lfm.events.batch import Attribute, ItemDetails
from stream_lfm.store.hashes import ROWS_PER_CALL, read_fields, scan, scan_shards
from stream_lfm.store.layout import Keys, Layout, Shard
from stream_lfm.store.servers import Servers

_PARTS = ("n", "t", "g", "a")  # the id, title, tags and availability
_ATTRIBUTE = "="  # what an attribute's name follows, as the name of its part


class Listing(msgspec.Struct, gc=False):
    item: str
    title: str | None = None
    tags: tuple[str, ...] = ()
    available: bool = True
    attributes: dict[str, Attribute] = {}


class ListingColumns(NamedTuple):
    titles: list[Any]
    tags: list[Any]
    available: list[Any]


class _Part(msgspec.Struct, array_like=True, frozen=True, gc=False):
    time: int
    value: Attribute | bool | None = None  # None is a removed attribute


class _Stored(msgspec.Struct, gc=False):
    """A listing without its attributes, which decodes twice as fast."""

    n: _Part
    t: _Part = _Part(0)
    g: _Part = _Part(0, ())
    a: _Part = _Part(0, True)


_UNLISTED = msgspec.msgpack.encode(_Stored(_Part(0)))
_decode_parts = msgspec.msgpack.Decoder(dict[str, _Part]).decode
_decode_stored = msgspec.msgpack.Decoder(_Stored).decode
_decode_many = msgspec.msgpack.Decoder(list[_Stored]).decode


def pack(item: str, time: int, details: ItemDetails) -> bytes:
    """The listing that one `set_item` makes, or merges into the stored one."""
    values = zip(_PARTS, (item, *details), strict=False)
    parts: dict[str, Any] = {part: value for part, value in values if value is not None}
    parts |= {_ATTRIBUTE + name: value for name, value in (details.attributes or {}).items()}
    return msgspec.msgpack.encode({part: (int(time), value) for part, value in parts.items()})


def unpack(packed: bytes) -> Listing:
    stored: Any = _decode_stored(packed)
    return Listing(stored.n.value, stored.t.value, stored.g.value, stored.a.value, unpack_attributes(packed))


def unpack_attributes(packed: bytes | None) -> dict[str, Any]:
    if not packed or _ATTRIBUTE.encode() not in packed:
        return {}
    parts = _decode_parts(packed).items()
    return {name[1:]: part.value for name, part in parts if name not in _PARTS and part.value is not None}


def unpack_columns(packed: list[bytes | None]) -> ListingColumns:
    """None stands for an item with no listing."""
    array = b"\xdd" + len(packed).to_bytes(4, "big")  # msgpack's header; one call decodes twice as fast
    stored = _decode_many(b"".join([array, *(listing or _UNLISTED for listing in packed)]))
    return ListingColumns(
        [one.t.value for one in stored], [one.g.value for one in stored], [one.a.value for one in stored]
    )


class Catalog:
    def __init__(self, servers: Servers, layout: Layout) -> None:
        self._servers = servers
        self._layout = layout

    def packed(self, keys: Keys) -> list[bytes | None]:
        """Each key's packed listing. An item that no `set_item` named has none."""
        return read_fields(self._servers, self._layout, "listings", keys)

    def size(self) -> int:
        return sum(self._servers.run([shard.call("HLEN", "listings") for shard in self._layout.shards]))

    def scan(self) -> Iterator[tuple[Keys, list[bytes]]]:
        """Every key and its packed listing, in pieces. While items are added, one may come twice."""
        return scan_shards(self._servers, self._layout, "listings")

    def read(self) -> dict[int, Listing]:
        return {
            key: unpack(listing)
            for keys, listings in self.scan()
            for key, listing in zip(keys.tolist(), listings, strict=True)
        }

    def changes(self) -> Iterator[tuple[str, int, ItemDetails]]:
        """The `set_item` events (item, time, details) that rebuild the catalogue."""
        for _, listings in self.scan():
            for parts in map(_decode_parts, listings):
                item = str(parts["n"].value)
                by_time: defaultdict[int, dict[str, Any]] = defaultdict(dict)
                for name, part in parts.items():
                    by_time[part.time][name] = part.value
                for time, values in by_time.items():
                    attributes = {name[1:]: value for name, value in values.items() if name not in _PARTS}
                    title, tags, available = map(values.get, _PARTS[1:])
                    yield item, time, ItemDetails(title, tags, available, attributes or None)

    def migrate(self, shard: Shard) -> None:
        """Rewrite a shard's catalogue of format 1. If this is interrupted, it can be run again.

        That had a field for each part: the key and the part's name, holding its time and JSON.
        """
        listings: defaultdict[bytes, dict[str, _Part]] = defaultdict(dict)
        for piece in scan(self._servers, shard, "catalog"):
            for field, stamped in piece.items():
                [time] = struct.unpack_from("<q", stamped)
                listings[field[:8]][field[8:].decode()] = _Part(time, msgspec.json.decode(stamped[8:]))
        calls = (
            shard.call("HSETNX", "listings", field, msgspec.msgpack.encode(parts))
            for field, parts in listings.items()
        )
        while some := list(islice(calls, ROWS_PER_CALL)):
            self._servers.run(some)
        self._servers.one(shard.call("UNLINK", "catalog"))
