"""Records that were set aside, newest kept."""

import json
import re
import time
from collections.abc import Collection

import msgspec

from stream_lfm.events.batch import Reject
from stream_lfm.store.layout import Layout
from stream_lfm.store.servers import Servers

BYTE_LIMIT = 64 << 20  # over all shards
RAW_LIMIT = 64 << 10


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
        everything = [reject for held in self._by_shard(newest) for reject in held]
        everything.sort(key=lambda reject: (round(reject.stored_at), reject.source, reject.position))
        return everything[-newest:] if newest else everything

    def remove(self, rejects: Collection[StoredReject]) -> None:
        unwanted = set(rejects)
        for shard, held in zip(self._layout.shards, self._by_shard(None), strict=True):
            if entries := [msgspec.msgpack.encode(reject) for reject in held if reject in unwanted]:
                self._servers.one(shard.script("remove_rejects", ["state", "rejects"], *entries))

    def remove_about(self, users: Collection[str]) -> None:
        """Remove these users' rejects, and unreadable ones in which one of their ids appears."""
        spellings = {
            spelling for user in users for spelling in (user.encode(), json.dumps(user)[1:-1].encode())
        }
        mention = re.compile(rb"(?<![0-9A-Za-z])(?:%b)(?![0-9A-Za-z])" % b"|".join(map(re.escape, spellings)))
        theirs = [
            reject
            for reject in self.read()
            if (mention.search(reject.raw) if reject.user is None else reject.user in users)
        ]
        if theirs:
            self.remove(theirs)

    def _by_shard(self, newest: int | None) -> list[list[StoredReject]]:
        calls = [shard.call("LRANGE", "rejects", -(newest or 0), -1) for shard in self._layout.shards]
        decoder = msgspec.msgpack.Decoder(StoredReject)
        return [[decoder.decode(entry) for entry in reply] for reply in self._servers.run(calls)]
