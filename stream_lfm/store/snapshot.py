"""A view of each shard as of one instant, while events keep arriving.

From that instant the scripts keep, in one hash, what they first overwrite of each user.
"""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from stream_lfm.errors import StreamLfmError, UnavailableError
from stream_lfm.store.hashes import as_dict, scan
from stream_lfm.store.keyed_events import EVENT_ID_BYTES
from stream_lfm.store.layout import Shard, Side, fields_of
from stream_lfm.store.leases import Heartbeat
from stream_lfm.store.segments import Segments
from stream_lfm.store.store import Store

_SECONDS = 30  # a killed backup stops the copying after this long


class Snapshot:
    def __init__(self, store: Store, shard: Shard, token: bytes, positions: list[bytes]) -> None:
        self.shard = shard
        self.positions = {source.decode(): int(at) for source, at in as_dict(positions).items()}
        self._store = store
        self._token = token

    def users(self) -> Iterator[Segments]:
        for current in self._store.histories.scan(Side.USER, self.shard):
            kept = self._kept([part + field for field in fields_of(current.keys) for part in (b"b", b"t")])
            parts = [now if then is None else then for now, then in zip(current.parts, kept, strict=True)]
            yield Segments(Side.USER, current.keys, parts)

    def event_ids(self) -> Iterator[dict[bytes, bytes]]:
        """The remembered ids, each with its expiry; in pieces."""
        for piece in scan(self._store.servers, self.shard, "seen", "ZSCAN"):
            ids = [member for member in piece if len(member) == EVENT_ID_BYTES]
            later = self._kept([b"e" + member for member in ids])
            yield {member: piece[member] for member, added in zip(ids, later, strict=True) if added is None}

    def markers(self, table: str) -> Iterator[dict[bytes, bytes]]:
        """Read them after the users: a marker that is newer than the snapshot then covers what it erased."""
        for piece in scan(self._store.servers, self.shard, table):
            kept = self._kept([table.encode() + b":" + field for field in piece])
            yield {
                field: then or piece[field] for field, then in zip(piece, kept, strict=True) if then != b""
            }

    def _kept(self, fields: list[bytes]) -> list[bytes | None]:
        token, *values = self._store.servers.one(self.shard.call("HMGET", "backup", "token", *fields))
        if token != self._token:
            raise StreamLfmError(
                "Redis lost the backup's starting point, by a failover or a long pause: try again"
            )
        return values


@contextmanager
def snapshots(store: Store) -> Iterator[list[Snapshot]]:
    """One for each shard, begun together so that few merges of users fall between them."""
    shards, token = store.layout.shards, secrets.token_hex(8).encode()

    def run(step: str) -> list[Any]:
        return store.servers.run(
            [shard.script("backup", ["backup", "positions"], step, token, _SECONDS) for shard in shards]
        )

    try:
        if None in (positions := run("begin")):
            raise StreamLfmError(f"another backup is running, or was killed less than {_SECONDS} s ago")
        with Heartbeat(lambda: run("renew")):
            yield [Snapshot(store, shard, token, at) for shard, at in zip(shards, positions, strict=True)]
    finally:
        with suppress(UnavailableError):
            run("end")
