"""A view of one shard as of one instant, while events keep arriving.

From that instant the apply script keeps, in one expiring hash, what it first overwrites of each user.
"""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from stream_lfm.errors import StreamLfmError, UnavailableError
from stream_lfm.store.event_writer import EVENT_ID_BYTES
from stream_lfm.store.hashes import as_dict, scan
from stream_lfm.store.layout import Shard, Side, fields_of
from stream_lfm.store.segments import Segments
from stream_lfm.store.store import Store

_SECONDS = 30  # what a killed backup leaves behind goes after this long


class Snapshot:
    def __init__(self, store: Store, shard: Shard) -> None:
        self._store = store
        self._shard = shard
        self._token = secrets.token_hex(8).encode()
        positions = store.servers.one(
            shard.script("begin_backup", ["backup", "positions"], self._token, _SECONDS)
        )
        if positions is None:
            raise StreamLfmError(f"another backup is running, or was killed less than {_SECONDS} s ago")
        self.positions = {source.decode(): int(at) for source, at in as_dict(positions).items()}

    def users(self) -> Iterator[Segments]:
        for current in self._store.histories.scan(Side.USER, self._shard):
            kept = self._kept([part + field for field in fields_of(current.keys) for part in (b"b", b"t")])
            parts = [now if then is None else then for now, then in zip(current.parts, kept, strict=True)]
            yield Segments(Side.USER, current.keys, parts)

    def event_ids(self) -> Iterator[dict[bytes, bytes]]:
        """The remembered ids, each with its expiry; in pieces."""
        for piece in scan(self._store.servers, self._shard, "seen", "ZSCAN"):
            ids = [member for member in piece if len(member) == EVENT_ID_BYTES]
            later = self._kept([b"e" + member for member in ids])
            yield {member: piece[member] for member, mark in zip(ids, later, strict=True) if mark is None}

    def _kept(self, fields: list[bytes]) -> list[bytes | None]:
        (token, *values), _ = self._store.servers.run(
            [
                self._shard.call("HMGET", "backup", "token", *fields),
                self._shard.call("EXPIRE", "backup", _SECONDS),
            ]
        )
        if token != self._token:
            raise StreamLfmError(
                "Redis lost the backup's starting point, by a failover or a long pause: try again"
            )
        return values


@contextmanager
def snapshot(store: Store, shard: Shard) -> Iterator[Snapshot]:
    view = Snapshot(store, shard)
    try:
        yield view
    finally:
        with suppress(UnavailableError):
            store.servers.one(shard.call("UNLINK", "backup"))
