"""The capped feed of changed items, by which in-memory copies of the items keep up."""

import secrets
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import msgspec
import numpy as np

from stream_lfm.events.batch import Span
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


def visible_call(layout: Layout, skipped: Mapping[str, tuple[int, int]]) -> Call:
    """Count each source's range (start, end) as solved, because nothing in it is to be applied."""
    return _publish_call(layout, b"", [Span(source, *ends) for source, ends in skipped.items()])


def _publish_call(layout: Layout, entry: bytes, solved: Sequence[Span]) -> Call:
    return layout.control.script(
        "publish",
        ["control", "feed", "visible"],
        *(secrets.token_bytes(8), entry, _BYTE_LIMIT),
        *section([span.source for span in solved]),
        *section([int(span.start) for span in solved]),
        *section([int(span.end) for span in solved]),
    )


class Published(NamedTuple):
    before: bytes  # the feed's positions
    after: bytes
    blocked: list[Span]  # solved, but not visible until another writer has solved what comes before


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
        self._layout = layout
        self._control = layout.control
        self._head_call = head_call(layout)

    def head(self) -> FeedHead:
        return FeedHead.of(self._servers.one(self._head_call))

    def start_reading_head(self) -> Callable[[], FeedHead]:
        started = self._servers.start([self._head_call])
        return lambda: FeedHead.of(started.replies()[0])

    def publish(
        self,
        writer: str,
        items: Keys = NO_KEYS,
        listings: Keys = NO_KEYS,
        *,
        everything: bool = False,
        solved: Sequence[Span] = (),
        then: Sequence[Call] = (),
    ) -> Published:
        """`everything` makes every follower reload. `solved` is in order within each source.

        The calls of `then` run afterwards: in the same round trip where one server keeps their order.
        """
        entry = msgspec.msgpack.encode(_Entry(writer, items.tobytes(), listings.tobytes(), everything))
        together, later = ((), then) if self._servers.is_cluster else (then, ())
        before, after, blocked = self._servers.run([_publish_call(self._layout, entry, solved), *together])[0]
        if later:
            self._servers.run(later)
        return Published(before, after, [solved[at] for at in blocked])

    def make_visible(self, solved: Sequence[Span]) -> list[Span]:
        """Try blocked ranges again, and return those that still are."""
        return [solved[at] for at in self._servers.one(_publish_call(self._layout, b"", solved))[2]]

    def lower_visible(self, source: str, position: int) -> None:
        self._servers.one(self._control.script("move", ["visible"], source, position, "down"))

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
