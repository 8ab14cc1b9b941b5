"""Leases that let one process at a time retrain or recover, and the heartbeats that keep them."""

import logging
import secrets
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Literal

from stream_lfm.errors import StreamLfmError, UnavailableError
from stream_lfm.store.hashes import as_dict, remove_unchanged
from stream_lfm.store.layout import Layout
from stream_lfm.store.servers import Servers

log = logging.getLogger(__name__)

HEARTBEAT_SECONDS = 1.0
EXPIRY_SECONDS = 10.0  # a process that misses its heartbeats for this long counts as dead

Work = Literal["retrain", "recovery"]
_FIELDS: dict[Work, str] = {"retrain": "lease", "recovery": "recovery"}


class Heartbeat:
    """Calls `beat` from a thread for as long as a `with` block is open, and never after it.

    The thread outlives a short block, so that a stream of them does not start one each.
    """

    def __init__(self, beat: Callable[[], object]) -> None:
        self._beat = beat
        self._lock = threading.Lock()
        self._open = 0
        self._thread: threading.Thread | None = None

    def __enter__(self) -> None:
        with self._lock:
            self._open += 1
            if not (self._thread and self._thread.is_alive()):
                self._thread = threading.Thread(target=self._run, name="heartbeat", daemon=True)
                self._thread.start()

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            self._open -= 1

    def _run(self) -> None:
        while True:
            time.sleep(HEARTBEAT_SECONDS)
            with self._lock:
                if not self._open:
                    self._thread = None
                    return
                with suppress(StreamLfmError):  # the work itself meets the same error, and reports it
                    self._beat()


class Leases:
    def __init__(self, servers: Servers, layout: Layout) -> None:
        self._servers = servers
        self._control = layout.control

    @contextmanager
    def hold(self, work: Work, *, wait: bool = False, token: str = "") -> Iterator[str]:
        """Gives the fencing token, or "" if another process has the lease and there is no `wait`.

        A caller that names its `token` gets back a lease that an outage kept it from releasing.
        """
        token, log_at = token or secrets.token_hex(8), time.monotonic() + 1
        while not self._renew(work, token, EXPIRY_SECONDS, taking=True):
            if not wait:
                yield ""
                return
            if time.monotonic() > log_at:
                log.info("Waiting for another %s to finish.", work)
                log_at = float("inf")
            time.sleep(0.05)
        try:
            with Heartbeat(lambda: self._renew(work, token, EXPIRY_SECONDS)):
                yield token
        finally:
            with suppress(UnavailableError):  # it expires by itself
                self._renew(work, token, 0)

    @contextmanager
    def worker(self) -> Iterator[None]:
        """Show that a worker runs on the namespace, even while it has nothing to write."""
        name = secrets.token_hex(8)
        beat = self._control.script("heartbeat", ["workers"], name, "set")
        remove_unchanged(self._servers, self._control, "workers", self._workers()[1])
        self._servers.one(beat)
        try:
            with Heartbeat(lambda: self._servers.one(beat)):
                yield
        finally:
            with suppress(UnavailableError):
                self._servers.one(self._control.call("HDEL", "workers", name))

    def worker_count(self) -> int:
        return self._workers()[0]

    def _workers(self) -> tuple[int, dict[bytes, bytes]]:
        """How many are alive, and the entries of those that were killed."""
        now, flat = self._servers.run(
            [(self._control.slot, ("TIME",)), self._control.call("HGETALL", "workers")]
        )
        dead = {
            name: at for name, at in as_dict(flat).items() if int(now[0]) - int(at) / 1e6 > EXPIRY_SECONDS
        }
        return len(flat) // 2 - len(dead), dead

    def _renew(self, work: Work, token: str, seconds: float, taking: bool = False) -> bool:
        call = self._control.script("lease", ["control"], _FIELDS[work], token, seconds, int(taking))
        return bool(self._servers.one(call))
