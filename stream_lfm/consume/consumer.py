"""Runs a worker through outages until it is told to stop."""

import logging
import threading
import time

from stream_lfm.consume.intake import Intake
from stream_lfm.consume.tally import Tally
from stream_lfm.errors import GapError, UnavailableError
from stream_lfm.settings import Settings
from stream_lfm.telemetry.recorder import ConsumerRecorder

log = logging.getLogger(__name__)

_FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 2.0
_DRAIN_CONNECT_SECONDS = 15.0  # a script with a wrong address should fail, not hang


class Consumer:
    """Applies a topic to the store. Any number may run, in threads or processes.

    `start_at` (microseconds) is where loaded history ends; it matters only to a store new to the topic.
    """

    def __init__(self, settings: Settings, start_at: int | None = None) -> None:
        self.ready = threading.Event()  # set while events are being applied as they come
        self.tally = Tally()
        self.recorder = ConsumerRecorder()
        self._settings = settings
        self._start_at = start_at
        self._pause = _FIRST_PAUSE
        self._outage_since: float | None = None
        self._outage_causes: set[str] = set()

    def run(self, stop: threading.Event, drain: bool = False) -> None:
        """Work until `stop` is set or, with `drain`, until the store has what the topic holds now."""
        with self.recorder:
            intake = self._connect(stop, drain)
            if intake is None:
                return
            try:
                self._work(intake, stop, drain)
            finally:
                self.ready.clear()
                intake.close()

    def _connect(self, stop: threading.Event, drain: bool) -> Intake | None:
        deadline = time.monotonic() + _DRAIN_CONNECT_SECONDS
        while not stop.is_set():
            try:
                return Intake(self._settings, self.recorder, self.tally, self._start_at, drain)
            except UnavailableError as error:
                if drain and time.monotonic() > deadline:
                    raise
                self._wait_out(error, stop)
        return None

    def _work(self, intake: Intake, stop: threading.Event, drain: bool) -> None:
        while not stop.is_set():
            try:
                if intake.step():
                    self._note_health()
                if drain and intake.drained:
                    return intake.finish(wait_for_retrain=True)
            except GapError:  # a shard has gone back; the next step says so and rewinds
                intake.distrust()
            except UnavailableError as error:
                self._wait_out(error, stop)
                intake.distrust()
        try:
            intake.finish(wait_for_retrain=False)
        except UnavailableError as error:
            log.warning("%s. The next worker will finish what is left.", str(error).rstrip("."))

    def _wait_out(self, error: UnavailableError, stop: threading.Event) -> None:
        self.ready.clear()
        self.recorder.problem = str(error)
        self._outage_since = self._outage_since or time.monotonic()
        # One line per server, however its errors are worded as it goes down and comes up.
        cause = f"{type(error)} {str(error).split()[0]}"
        if cause not in self._outage_causes:
            self._outage_causes.add(cause)
            log.warning("%s. Waiting; nothing is lost.", str(error).rstrip("."))
        stop.wait(self._pause)
        self._pause = min(2 * self._pause, _LONGEST_PAUSE)

    def _note_health(self) -> None:
        if self._outage_since:
            log.info("Consuming again after %.1f s.", time.monotonic() - self._outage_since)
        self._pause, self._outage_since, self.recorder.problem = _FIRST_PAUSE, None, None
        self._outage_causes.clear()
        self.ready.set()
