"""Where a local server listens. Kept in its folder, so that it is the same from one run to the next."""

import json
import secrets
import socket
from dataclasses import asdict, dataclass, replace
from pathlib import Path

HOST = "127.0.0.1"
# Below the ports of outgoing connections, one of which could otherwise take a stopped server's port.
_PORTS = range(12_000, 22_000)


def is_free(port: int) -> bool:
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind((HOST, port))
        except OSError:
            return False
    return True


def free_port() -> int:
    return next(filter(is_free, secrets.SystemRandom().sample(_PORTS, 200)))


@dataclass(frozen=True)
class Address:
    port: int
    password: str

    @classmethod
    def load(cls, path: Path) -> "Address":
        if not path.exists():
            return cls(free_port(), secrets.token_hex(24))._saved(path)
        return cls(**json.loads(path.read_text()))

    def moved_if_taken(self, path: Path) -> "Address":
        return self if is_free(self.port) else replace(self, port=free_port())._saved(path)

    def _saved(self, path: Path) -> "Address":
        draft = path.with_suffix(".new")
        draft.write_text(json.dumps(asdict(self)))
        draft.replace(path)
        return self
