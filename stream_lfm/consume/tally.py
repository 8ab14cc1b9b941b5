"""What a worker has done since it started."""

import logging
import time
from collections.abc import Sequence

from stream_lfm.events.batch import Reject

log = logging.getLogger(__name__)

_REPORT_SECONDS = 60.0


class Tally:
    def __init__(self) -> None:
        self.applied = 0
        self.rejected = 0
        self.before_start = 0  # left to the loaded history by --start-at
        self._quiet_until = 0.0

    def add(self, applied: int, rejects: Sequence[Reject], before_start: int) -> None:
        self.applied += applied
        self.rejected += len(rejects)
        self.before_start += before_start
        if rejects and time.monotonic() >= self._quiet_until:
            self._quiet_until = time.monotonic() + _REPORT_SECONDS
            log.warning(
                "%d set aside so far (see `stream-lfm rejects`); the latest: %s",
                self.rejected,
                rejects[-1].reason,
            )
