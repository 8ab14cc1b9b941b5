"""The capped feed of changed items, by which in-memory mirrors keep up."""

import secrets
from collections.abc import Mapping
from typing import NamedTuple

import msgspec
import numpy as np

from stream_lfm.store.layout import Keys, Layout, keys_from
from stream_lfm.store.servers import Call, Servers, section

_BYTE_LIMIT = 4 << 20
_NO_HEAD = bytes(16)
NO_KEYS = np.empty(0, np.int64)


class FeedHead(NamedTuple):
    generation: str | None  # the live one
    position: bytes

    @classmethod
    def of(cls, reply: list[bytes | None]) -> "FeedHead":
        generation, position = reply
        return cls(generation.decode() if generation else None, position or _NO_HEAD)


def head_call(layout: Layout) -> Call:
    return layout.control.call("HMGET", "control", "live", "head")


class Changes(NamedTuple):
    position: bytes
    items: Keys  # whose factors changed
    listings: Keys  # whose catalogue entry changed
    by_others: bool  # whether any came from another writer


class _Entry(msgspec.Struct, array_like=True):
    writer: str
    items: bytes
    listings: bytes
    everything: bool


class Feed:
    def __init__(self, servers: Servers, layout: Layout) -> None:
        self._servers = servers
        self._control = layout.control
        self._head_call = head_call(layout)

    def head(self) -> FeedHead:
        return FeedHead.of(self._servers.one(self._head_call))

    def publish(
        self,
        writer: str,
        items: Keys = NO_KEYS,
        listings: Keys = NO_KEYS,
        *,
        everything: bool = False,
        visible: Mapping[str, int] | None = None,
    ) -> tuple[bytes, bytes]:
        """Returns the positions before and after. `everything` makes every mirror reload."""
        entry = msgspec.msgpack.encode(_Entry(writer, items.tobytes(), listings.tobytes(), everything))
        sources, ends = list(visible or {}), list((visible or {}).values())
        arguments = (secrets.token_bytes(8), entry, _BYTE_LIMIT, *section(sources), *section(ends))
        before, after = self._servers.one(
            self._control.script("publish", ["control", "feed", "visible"], *arguments)
        )
        return before, after

    def since(self, position: bytes, reader: str = "") -> Changes | None:
        """What others than `reader` changed after a position; None if the feed cannot say."""
        reply = self._servers.one(self._control.script("follow", ["control", "feed"], position))
        if reply is None:
            return None
        entries = [msgspec.msgpack.decode(entry[len(_NO_HEAD) :], type=_Entry) for entry in reply[1]]
        if any(entry.everything for entry in entries):
            return None
        entries = [entry for entry in entries if entry.writer != reader]
        items = np.unique(keys_from([entry.items for entry in entries]))
        return Changes(
            reply[0], items, np.unique(keys_from([entry.listings for entry in entries])), bool(entries)
        )
