"""Erases forgotten users, and expires deletion markers."""

import struct
import time

import numpy as np
from numpy.typing import NDArray

from stream_lfm.model.rows import offsets
from stream_lfm.store.feed import NO_KEYS
from stream_lfm.store.hashes import as_dict, read_all, remove_unchanged
from stream_lfm.store.histories import Histories
from stream_lfm.store.layout import Keys, Layout, Shard, Side, keys_from
from stream_lfm.store.merge import Entries, merge
from stream_lfm.store.pairs import PairEditor
from stream_lfm.store.rejects import Rejects
from stream_lfm.store.segments import Segments
from stream_lfm.store.servers import Servers


class Erasure:
    def __init__(
        self, servers: Servers, layout: Layout, histories: Histories, editor: PairEditor, rejects: Rejects
    ) -> None:
        self._servers = servers
        self._layout = layout
        self._histories = histories
        self._editor = editor
        self._rejects = rejects

    def erase_forgotten(self) -> tuple[Keys, Keys]:
        """Finish every `forget_user` that has been applied. Returns the users and items to solve again."""
        replies = self._servers.run([shard.call("HGETALL", "erasing") for shard in self._layout.shards])
        by_shard = [as_dict(reply) for reply in replies]
        if names := {value[8:].decode() for pending in by_shard for value in pending.values()}:
            self._rejects.remove_about(names)
        items = [NO_KEYS]
        for shard, pending in zip(self._layout.shards, by_shard, strict=True):
            if pending:
                users, until = keys_from(list(pending)), keys_from([value[:8] for value in pending.values()])
                for places in self._histories.split(Side.USER, shard, users):
                    items.append(self._erase(shard, users[places], until[places]))
                remove_unchanged(self._servers, shard, "erasing", pending)
        return keys_from([key for pending in by_shard for key in pending]), np.concatenate(items)

    def markers(self, shard: Shard) -> dict[bytes, bytes]:
        """For each forgotten user's key: the time it covers, then when it was stored (microseconds)."""
        return read_all(self._servers, shard, "forgotten")

    def expire_markers(self, memory: float) -> None:
        cutoff = (time.time() - memory) * 1e6
        for shard in self._layout.shards:
            markers = self.markers(shard)
            expired = {
                key: value for key, value in markers.items() if struct.unpack("<qq", value)[1] <= cutoff
            }
            remove_unchanged(self._servers, shard, "forgotten", expired)

    def expire_deletes(self, shard: Shard, users: Segments, memory: float) -> None:
        """Drop these users' deletes that were stored more than `memory` seconds ago."""
        cutoff = time.time() - memory

        def without_expired(segments: Segments) -> tuple[Entries, Keys]:
            # Fold first: dropping a delete before that would revive the rating it hides.
            indptr, other, times, values = segments.merge(self._editor.implicit, keep_deletes=True)
            kept = (other >= 0) | (values > cutoff)
            return Entries(offsets(kept)[indptr], other[kept], times[kept], values[kept]), ~other[~kept]

        expired = np.flatnonzero((users.records["other"] < 0) & (users.records["value"] <= cutoff))
        if len(expired):
            self._editor.drop(shard, users.keys[np.unique(users.owners(expired))], without_expired, "expire")

    def _erase(self, shard: Shard, users: Keys, until: NDArray[np.int64]) -> Keys:
        def without_forgotten(segments: Segments) -> tuple[Entries, Keys]:
            # Filter first: folding would add forgotten counts to those of a new history.
            places = np.arange(len(segments.records))
            owners = segments.owners(places)
            is_header = places < segments.bounds[owners, 0]
            kept = (segments.records["time"] > until[owners]) & ~is_header
            records = segments.records[kept]
            records.flags.writeable = False  # as when read from Redis, so the same compiled code serves
            bounds = offsets(kept)[segments.bounds]
            dropped = segments.records["other"][~kept & ~is_header]
            entries = merge(records, bounds, implicit=self._editor.implicit, keep_deletes=True, by_time=True)
            return entries, np.maximum(dropped, ~dropped)

        return self._editor.drop(shard, users, without_forgotten, "correct")
