"""Retrains unasked when there is no usable generation, or the data has outgrown it."""

import logging
import threading
import time

from stream_lfm.errors import StreamLfmError, UnavailableError
from stream_lfm.retrain.run import build_and_switch, turn
from stream_lfm.settings import Settings
from stream_lfm.settings.model import ModelSettings
from stream_lfm.store.store import Store

log = logging.getLogger(__name__)

_INLINE_RATINGS = 200_000  # a larger store is retrained beside the stream
_FIRST_PAUSE, _LONGEST_PAUSE = 10.0, 600.0  # after failures


class GrowthTrainer:
    def __init__(self, store: Store, settings: Settings) -> None:
        self._store = store
        self._settings = settings
        self._thread: threading.Thread | None = None
        self._not_before = 0.0
        self._pause = _FIRST_PAUSE

    def check(self, *, for_losses: bool = False) -> None:
        """`for_losses` also asks each shard whether it still has the live generation."""
        if (self._thread and self._thread.is_alive()) or time.monotonic() < self._not_before:
            return
        ratings = self._store.totals().ratings
        if not self._is_needed(ratings, for_losses):
            return
        if ratings <= _INLINE_RATINGS:
            self._retrain()
        else:
            self._thread = threading.Thread(target=self._retrain, name="retrain", daemon=True)
            self._thread.start()

    def wait(self) -> None:
        if self._thread:
            self._thread.join()

    def _is_needed(self, ratings: int, for_losses: bool) -> bool:
        generations = self._store.generations
        pointers = generations.pointers()
        if pointers.live is None or (for_losses and not generations.all_are(pointers.live, "complete")):
            return ratings > 0
        return self._settings.auto_retrain and ratings >= pointers.retrain_at

    def _retrain(self) -> None:
        """A failure is only logged: the events are stored, and more can be without a new generation."""
        store, generations = self._store, self._store.generations
        try:
            # With a generation serving, someone else's retrain will do; with none, wait to see one.
            with generations.lease() if generations.pointers().live else turn(store) as token:
                if token and self._is_needed(store.totals().ratings, for_losses=True):
                    live = generations.live()
                    settings = ModelSettings(**live.settings) if live else self._settings
                    build_and_switch(store, token, settings, "growth")
            self._pause = _FIRST_PAUSE
        except StreamLfmError as error:
            log.warning("Automatic retrain: %s.", error)
            if type(error) is not UnavailableError:  # an outage says nothing about the next try
                self._not_before = time.monotonic() + self._pause
                self._pause = min(2 * self._pause, _LONGEST_PAUSE)
