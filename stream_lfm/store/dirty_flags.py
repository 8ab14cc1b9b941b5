"""Dirty flags, which say that a writer has stored events whose rows may not be solved yet.

The apply script sets a writer's flag with its events. The writer renews it with a heartbeat, and removes
it once every row is solved. So an expired flag is all that recovery needs to find. A source's batch sets
the flag in every shard, so one that loses solved rows in a failover also gets the flag back.
"""

from typing import NamedTuple

from stream_lfm.store.hashes import as_dict, remove_unchanged
from stream_lfm.store.layout import Layout
from stream_lfm.store.leases import EXPIRY_SECONDS
from stream_lfm.store.servers import Call, Servers


class SeenFlags(NamedTuple):
    by_shard: list[dict[bytes, bytes]]
    renewed: dict[str, int]  # each writer's last heartbeat, in microseconds by the server's clock
    expired: list[str]  # the writers whose last heartbeat is too old


class DirtyFlags:
    def __init__(self, servers: Servers, layout: Layout) -> None:
        self._servers = servers
        self._layout = layout

    def read(self) -> SeenFlags:
        calls = [shard.call("HGETALL", "writers") for shard in self._layout.shards]
        now, *replies = self._servers.run([(self._layout.control.slot, ("TIME",)), *calls])
        by_shard = [as_dict(reply) for reply in replies]
        oldest_first = sorted((int(at), writer) for flags in by_shard for writer, at in flags.items())
        renewed = {writer.decode(): at for at, writer in oldest_first}
        expired = [writer for writer, at in renewed.items() if int(now[0]) - at / 1e6 > EXPIRY_SECONDS]
        return SeenFlags(by_shard, renewed, expired)

    def set(self, writer: str) -> None:
        self._servers.one(self._layout.control.script("heartbeat", ["writers"], writer, "set"))

    def renew(self, writer: str) -> None:
        self._servers.run(
            [shard.script("heartbeat", ["writers"], writer, "renew") for shard in self._layout.shards]
        )

    def remove(self, writer: str) -> None:
        self._servers.run(self.remove_calls(writer))

    def remove_calls(self, writer: str) -> list[Call]:
        return [shard.call("HDEL", "writers", writer) for shard in self._layout.shards]

    def clear(self, flags: SeenFlags) -> None:
        """Remove flags that a recovery has made good, unless their writers have renewed them since."""
        for shard, fields in zip(self._layout.shards, flags.by_shard, strict=True):
            remove_unchanged(self._servers, shard, "writers", fields)
