"""A Redis or Valkey server on loopback, with a password and the append-only file on."""

import time
from collections.abc import Sequence
from pathlib import Path

from stream_lfm.local.address import HOST
from stream_lfm.local.programs import redis_program
from stream_lfm.local.server import Server

_COMPACT_FROM_BYTES = 2 << 20


class RedisServer(Server):
    """`config` holds extra lines of redis.conf. `password` is random unless given; empty means none."""

    name = "Redis"
    ready_line = "Ready to accept connections"

    def __init__(
        self,
        folder: Path,
        config: Sequence[str] = (),
        *,
        password: str | None = None,
        program: Path | None = None,
    ) -> None:
        super().__init__(folder)
        self.config = list(config)
        self.password = self._address.password if password is None else password
        self._program = program

    @property
    def url(self) -> str:
        credentials = f":{self.password}@" if self.password else ""
        return f"redis://{credentials}{HOST}:{self.port}/0"

    def _base_config(self) -> list[str]:
        # Redis acts on SIGTERM at its next tick, so `hz` bounds how long a short command takes to exit.
        # Keys and factors hardly compress, and trying takes most of each rewrite's time.
        return ["appendonly yes", 'save ""', "hz 50", "rdbcompression no"]

    def _prepare(self) -> list[str]:
        listening = [f"bind {HOST}", f"port {self.port}", f'requirepass "{self.password}"']
        config = self.folder / "redis.conf"
        config.write_text("\n".join([*listening, *self._base_config(), *self.config, ""]))
        return [str(self._program or redis_program()), str(config)]

    def _before_last_stop(self) -> None:
        """Compact the append-only file, which the next command must wait for Redis to replay.

        Redis only does so when the file has doubled since start-up, which short runs never reach.
        """
        if self._size("*.incr.aof") < max(_COMPACT_FROM_BYTES, self._size("*.base.*") / 4):
            return
        from redis import Redis, RedisError

        try:
            with Redis.from_url(self.url) as client:
                if not _is_rewriting(client.info("persistence")):
                    client.bgrewriteaof()
                while _is_rewriting(client.info("persistence")):
                    time.sleep(0.01)
        except RedisError:
            # The longer file holds the same data.
            return

    def _size(self, pattern: str) -> int:
        return sum(file.stat().st_size for file in (self.folder / "appendonlydir").glob(pattern))


def _is_rewriting(persistence: dict[str, int]) -> bool:
    return bool(persistence["aof_rewrite_in_progress"] or persistence["aof_rewrite_scheduled"])
