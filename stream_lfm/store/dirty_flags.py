"""Marks left by writers whose events may not all have been solved for yet.

The apply script sets a writer's mark with its events, and the writer removes it once every row is
solved. So a mark that outlives its writer is all that recovery needs to find. A source's batch marks
every shard, so one that loses solved rows in a failover also gets the mark back.
"""

from typing import NamedTuple

from stream_lfm.store.hashes import as_dict, remove_unchanged
from stream_lfm.store.layout import Layout
from stream_lfm.store.servers import Servers


class Marks(NamedTuple):
    by_shard: list[dict[bytes, bytes]]
    ages: dict[str, float]  # seconds since each writer last wrote


class DirtyFlags:
    def __init__(self, servers: Servers, layout: Layout) -> None:
        self._servers = servers
        self._layout = layout

    def marks(self) -> Marks:
        calls = [shard.call("HGETALL", "writers") for shard in self._layout.shards]
        now, *replies = self._servers.run([(self._layout.control.slot, ("TIME",)), *calls])
        by_shard = [as_dict(reply) for reply in replies]
        oldest_first = sorted((int(at), writer) for marks in by_shard for writer, at in marks.items())
        return Marks(by_shard, {writer.decode(): int(now[0]) - at / 1e6 for at, writer in oldest_first})

    def mark(self, writer: str) -> None:
        self._servers.one(self._layout.control.script("mark_writer", ["writers"], writer))

    def unmark(self, writer: str) -> None:
        self._servers.run([shard.call("HDEL", "writers", writer) for shard in self._layout.shards])

    def clear(self, marks: Marks) -> None:
        """Remove marks that a catch-up has made good, unless their writers have written since."""
        for shard, fields in zip(self._layout.shards, marks.by_shard, strict=True):
            remove_unchanged(self._servers, shard, "writers", fields)
