"""Records that were set aside, newest kept, each indexed by the users whom it may be about."""

import re
import struct
import time
from collections.abc import Collection, Iterator
from contextlib import suppress

import msgspec
import numpy as np

from stream_lfm.events.batch import Reject
from stream_lfm.store.feed import NO_KEYS
from stream_lfm.store.hashes import ROWS_PER_CALL, chunks
from stream_lfm.store.layout import Keys, Layout, Shard, keys_of
from stream_lfm.store.servers import Servers

BYTE_LIMIT = 64 << 20  # over all shards
RAW_LIMIT = 64 << 10
SCRIPT_KEYS = ["state", "rejects:log", "rejects:users"]

_TEXT = r'"(?:[^"\\]|\\.)*+"'
_JSON_VALUE = re.compile(rf"({_TEXT})\s*+:|({_TEXT}|-?\d[\d.eE+-]*+)")  # a field's name, or a value
_WORD = re.compile(r"[\w.@+-]+")
_NUMBER = re.compile(r"-?\d{1,6}(\.\d+)?")  # short enough to be a rating, a quantity or another id
_USER_FIELD = re.compile(
    r"user|usr|uid|visitor|customer|member|account|client|person|who|into|^\W*(u|id)\W*$", re.IGNORECASE
)
_OTHER_FIELDS = {
    f'"{name}"' for name in ("op", "item", "items", "rating", "timestamp", "type", "title", "tags")
}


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
    kept = raw[:RAW_LIMIT]
    return _indexed(
        StoredReject(
            source, int(position), kind, reason, kept, kept != raw, int(record_time), user, time.time()
        )
    )


class Rejects:
    def __init__(self, servers: Servers, layout: Layout) -> None:
        self._servers = servers
        self._layout = layout

    def read(self, newest: int | None = None) -> list[StoredReject]:
        """All of them, or the newest so many; oldest first."""
        everything = [reject for shard in self._layout.shards for _, reject in self._numbered(shard, newest)]
        everything.sort(key=lambda reject: (round(reject.stored_at), reject.source, reject.position))
        return everything[-newest:] if newest else everything

    def remove(self, rejects: Collection[StoredReject]) -> None:
        unwanted = set(rejects)
        for shard in self._layout.shards:
            numbers = [number for number, reject in self._numbered(shard) if reject in unwanted]
            for some in chunks(np.array(numbers, np.int64)):
                self._remove(shard, numbers=some)

    def remove_about(self, users: Keys) -> None:
        for shard in self._layout.shards:
            for some in chunks(users):
                self._remove(shard, users=some)

    def migrate(self, shard: Shard) -> None:
        """Move format 1's list of rejects. Several processes may do so at once."""
        reads = [shard.call("LLEN", "rejects"), shard.call("LRANGE", "rejects", 0, ROWS_PER_CALL - 1)]
        while (replies := self._servers.run(reads))[1]:
            self._servers.one(
                shard.script(
                    "migrate_rejects",
                    [*SCRIPT_KEYS, "rejects"],
                    length=replies[0],
                    rejects=[_indexed(_decode(entry)) for entry in replies[1]],
                    byte_limit=BYTE_LIMIT // len(self._layout.shards),
                )
            )

    def _numbered(self, shard: Shard, newest: int | None = None) -> Iterator[tuple[int, StoredReject]]:
        for entry in self._servers.one(shard.call("ZRANGE", "rejects:log", -(newest or 0), -1)):
            number, size = struct.unpack_from("<qI", entry)
            yield number, _decode(entry[12 + size :])

    def _remove(self, shard: Shard, numbers: Keys = NO_KEYS, users: Keys = NO_KEYS) -> None:
        wanted = {"numbers": numbers.tobytes(), "users": users.tobytes(), "most": ROWS_PER_CALL}
        while self._servers.one(shard.script("remove_rejects", SCRIPT_KEYS, rows=(), **wanted)):
            pass


def _indexed(reject: StoredReject) -> bytes:
    ids = {reject.user} if reject.user else set(_possible_users(reject.raw.decode(errors="replace")))
    users = keys_of([one.encode() for one in ids if one]).tobytes()
    return struct.pack("<I", len(users)) + users + msgspec.msgpack.encode(reject)


def _possible_users(raw: str) -> Iterator[str]:
    """What could be a user's id in a record whose user was not read, which may be cut short or not JSON.

    A short number counts only under a name that suggests a user, or at the start of a plain line.
    """
    if not raw.lstrip().startswith(("{", "[")):
        yield raw.partition(",")[0].strip(' "')
        yield from (word for word in _WORD.findall(raw) if not _NUMBER.fullmatch(word))
        return
    name = ""
    for new_name, text in _JSON_VALUE.findall(raw):
        name = new_name or name
        if text and name not in _OTHER_FIELDS:
            with suppress(msgspec.DecodeError):
                value = str(msgspec.json.decode(text)).removesuffix("" if text[0] == '"' else ".0")
                if _USER_FIELD.search(name) or not _NUMBER.fullmatch(value):
                    yield value
    if raw.count('"') % 2:  # cut short inside a value
        yield raw.rpartition('"')[2]
