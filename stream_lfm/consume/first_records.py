"""Keeps a wrongly configured consumer from setting a whole topic aside."""

import logging
from collections.abc import Sequence

from stream_lfm.errors import InputError
from stream_lfm.events.advice import suggest_settings
from stream_lfm.events.batch import Reject
from stream_lfm.settings import Settings

log = logging.getLogger(__name__)

_SURE_AT = 1000  # failures, whatever comes after them
_SUSPICIOUS_AT = 5  # failures, if the topic holds nothing else
_SAMPLES, _SHOWN, _SHOWN_BYTES = 20, 3, 300


class FirstRecords:
    """Counts the failures of a topic from which nothing has been accepted yet."""

    def __init__(self, settings: Settings, feedback: str) -> None:
        self.failures = 0
        self._settings = settings
        self._feedback = feedback
        self._samples: list[tuple[int, Reject]] = []
        self._warned = False

    def add(self, partition: int, rejects: Sequence[Reject]) -> None:
        self.failures += len(rejects)
        self._samples += [(partition, reject) for reject in rejects[: _SAMPLES - len(self._samples)]]

    def judge(self, caught_up: bool, final: bool) -> None:
        """Raise once the failures cannot be strays. `final` says that no more records will be read."""
        if self.failures >= _SURE_AT or (caught_up and (final or self.failures >= _SUSPICIOUS_AT)):
            raise InputError(
                f"Stopped without advancing. {self._account()}\n"
                "To set such records aside and read on, pass --no-stop-if-unreadable."
            )
        if caught_up and not self._warned:
            self._warned = True
            log.warning("Waiting for a readable record. %s", self._account())

    def _account(self) -> str:
        lines = [
            f"Nothing in topic {self._settings.topic!r} could be read so far ({self.failures:,} failed):"
        ]
        for partition, reject in self._samples[:_SHOWN]:
            lines.append(f"  partition {partition}, offset {reject.position}: {reject.reason}")
            lines.append(f"    {reject.raw[:_SHOWN_BYTES].decode(errors='replace')!r}")
        raws = [reject.raw for _, reject in self._samples]
        return "\n".join([*lines, suggest_settings(raws, self._settings, self._feedback)])
