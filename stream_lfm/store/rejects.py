"""Records that were set aside, newest kept."""

import json
import re
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Collection
from itertools import chain

import msgspec

from stream_lfm.events.batch import Reject
from stream_lfm.store.layout import Layout
from stream_lfm.store.servers import Servers

BYTE_LIMIT = 64 << 20  # over all shards
RAW_LIMIT = 64 << 10
_WORD = re.compile(rb"[0-9A-Za-z]+")


class StoredReject(msgspec.Struct, frozen=True, array_like=True):
    source: str
    position: int
    kind: str
    reason: str
    raw: bytes
    truncated: bool
    time: int  # the record's own, in microseconds
    user: str | None
    stored_at: float  # seconds


_decode = msgspec.msgpack.Decoder(StoredReject).decode


def encode(source: str, reject: Reject) -> bytes:
    position, kind, reason, raw, record_time, user = reject
    stored = StoredReject(
        source,
        int(position),
        kind,
        reason,
        raw[:RAW_LIMIT],
        len(raw) > RAW_LIMIT,
        int(record_time),
        user,
        time.time(),
    )
    return msgspec.msgpack.encode(stored)


class Rejects:
    def __init__(self, servers: Servers, layout: Layout) -> None:
        self._servers = servers
        self._layout = layout

    def read(self, newest: int | None = None) -> list[StoredReject]:
        """All of them, or the newest so many; oldest first."""
        calls = [shard.call("LRANGE", "rejects", -(newest or 0), -1) for shard in self._layout.shards]
        everything = [_decode(entry) for held in self._servers.run(calls) for entry in held]
        everything.sort(key=lambda reject: (round(reject.stored_at), reject.source, reject.position))
        return everything[-newest:] if newest else everything

    def remove(self, rejects: Collection[StoredReject]) -> None:
        self._remove_where(set(rejects).__contains__)

    def remove_about(self, users: Collection[str]) -> None:
        """Remove these users' rejects, and unreadable ones in which one of their ids appears."""
        mentions = _mention_of(users)
        self._remove_where(
            lambda reject: mentions(reject.raw) if reject.user is None else reject.user in users
        )

    def _remove_where(self, unwanted: Callable[[StoredReject], bool]) -> None:
        for shard in self._layout.shards:
            held = self._servers.one(shard.call("LRANGE", "rejects", 0, -1))
            if entries := [entry for entry in held if unwanted(_decode(entry))]:
                self._servers.one(shard.script("remove_rejects", ["state", "rejects"], *entries))


def _mention_of(ids: Collection[str]) -> Callable[[bytes], bool]:
    """Finds any of these ids, except inside a longer word. A search costs no more for many ids."""
    spellings = {spelling for one in ids for spelling in (one.encode(), json.dumps(one)[1:-1].encode())}
    words = {spelling: _WORD.findall(spelling) or [b""] for spelling in spellings}
    uses = Counter(chain.from_iterable(words.values()))
    by_rarest_word = defaultdict(list)
    for spelling, its_words in words.items():
        by_rarest_word[min(its_words, key=uses.__getitem__)].append(spelling)

    def mentions(raw: bytes) -> bool:
        return any(
            spelling in raw and re.search(rb"(?<![0-9A-Za-z])%b(?![0-9A-Za-z])" % re.escape(spelling), raw)
            for word in by_rarest_word.keys() & {b"", *_WORD.findall(raw)}
            for spelling in by_rarest_word[word]
        )

    return mentions
