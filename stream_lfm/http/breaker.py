"""Keeps requests from queueing up behind a Redis that does not answer."""

import logging
import threading
import time
from collections.abc import Callable
from typing import TypeVar

from stream_lfm.errors import StoreFullError, UnavailableError

log = logging.getLogger(__name__)

T = TypeVar("T")

_PATIENCE = 0.25  # seconds; a Redis that is back answers a probe well within this


class Breaker:
    """After a failure, one call at a time runs `probe`. The others go ahead only if that succeeds quickly."""

    def __init__(self, subject: str, probe: Callable[[], object]) -> None:
        self._subject = subject
        self._probe = probe
        self._probing = threading.Lock()
        self._outage: str | None = None
        self._failed_at = self._probed_at = 0.0
        self._reported = False

    def call(self, work: Callable[[], T], asked_at: float) -> T:
        if self._outage:
            self._await_recovery(asked_at)
        result = self._noting_failure(work)
        if self._reported and asked_at > self._failed_at:
            self._reported = False
            log.info("%s work again", self._subject)
        return result

    def _await_recovery(self, asked_at: float) -> None:
        probing = self._probing
        if probing.acquire(blocking=False) or probing.acquire(timeout=self._patience_left()):
            try:
                # A call that queued during the last failure would only meet the same one.
                if self._outage and asked_at > self._failed_at:
                    self._probed_at = time.monotonic()
                    self._noting_failure(self._probe)
                    self._outage = None
            finally:
                probing.release()
        if outage := self._outage:
            raise UnavailableError(outage)

    def _patience_left(self) -> float:
        return max(self._probed_at + _PATIENCE - time.monotonic(), 0.001)

    def _noting_failure(self, work: Callable[[], T]) -> T:
        try:
            return work()
        except StoreFullError:
            raise  # a quick refusal, and deletes may still pass
        except UnavailableError as error:
            self._failed_at, self._outage = time.monotonic(), str(error)
            if not self._reported:
                self._reported = True
                log.warning("%s get a 503 for now: %s", self._subject, error)
            raise
