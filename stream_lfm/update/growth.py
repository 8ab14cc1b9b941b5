"""Retrains unasked when there is no usable generation, or the data has outgrown it."""

import logging
import threading
import time

from stream_lfm.errors import RetrainRefusedError, StreamLfmError
from stream_lfm.retrain.run import build_and_switch, turn
from stream_lfm.settings import Settings
from stream_lfm.settings.model import ModelSettings
from stream_lfm.store.generations import LeaseLostError
from stream_lfm.store.store import Store

log = logging.getLogger(__name__)

_INLINE_RATINGS = 200_000  # a larger store is retrained beside the stream
_PAUSE_AFTER_FAILURE = 10.0


class GrowthTrainer:
    def __init__(self, store: Store, settings: Settings) -> None:
        self._store = store
        self._settings = settings
        self._thread: threading.Thread | None = None
        self._not_before = 0.0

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
            self._thread = threading.Thread(target=self._retrain_beside, name="retrain", daemon=True)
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
        generations = self._store.generations
        # With a generation serving, someone else's retrain will do; with none, wait to see one.
        with generations.lease() if generations.pointers().live else turn(self._store) as token:
            if token and self._is_needed(self._store.totals().ratings, for_losses=True):
                live = generations.live()
                settings = ModelSettings(**live.settings) if live else self._settings
                try:
                    build_and_switch(self._store, token, settings, "growth")
                except (RetrainRefusedError, LeaseLostError) as error:
                    self._back_off(error)

    def _retrain_beside(self) -> None:
        try:
            self._retrain()
        except StreamLfmError as error:
            self._back_off(error)

    def _back_off(self, error: Exception) -> None:
        log.warning("Automatic retrain: %s.", error)
        self._not_before = time.monotonic() + _PAUSE_AFTER_FAILURE
