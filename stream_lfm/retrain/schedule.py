"""Decides when to retrain: at intervals, and when the data has no generation or has outgrown it."""

import logging
import threading
import time

from stream_lfm.errors import RetrainRefusedError, StoreFullError, StreamLfmError, UnavailableError
from stream_lfm.retrain.engine import Engine, OnIteration
from stream_lfm.retrain.local import train_locally
from stream_lfm.retrain.run import build_and_switch, has_ratings, turn
from stream_lfm.settings import Settings
from stream_lfm.settings.model import ModelSettings
from stream_lfm.store.generations import LeaseLostError
from stream_lfm.store.store import Store

log = logging.getLogger(__name__)

_LONGEST_PAUSE = 5.0


class Schedule:
    """Time is counted from the store's last retrain, so any number of schedules give one per interval."""

    def __init__(
        self,
        settings: Settings,
        seconds: float,
        on_iteration: OnIteration | None = None,
        engine: Engine = train_locally,
    ) -> None:
        self._settings = settings
        self._seconds = seconds
        self._on_iteration = on_iteration
        self._engine = engine
        self._not_before = 0.0
        self.ready = threading.Event()  # set while Redis answers
        self.store: Store | None = None

    def run(self, stop: threading.Event) -> None:
        waiting = False
        try:
            while not stop.is_set():
                try:
                    self._turn()
                    waiting = False
                except (RetrainRefusedError, LeaseLostError, StoreFullError) as error:
                    log.warning("Retrain: %s.", error)
                    self._not_before = time.monotonic() + self._seconds
                except UnavailableError as error:
                    self.ready.clear()
                    if not waiting:
                        log.warning("%s. Retraining waits for it.", str(error).rstrip("."))
                    waiting = True
                stop.wait(min(self._seconds / 4, _LONGEST_PAUSE))
        finally:
            if self.store:
                self.store.close()

    def _turn(self) -> None:
        self.store = store = self.store or Store.open(self._settings, create=False)
        store.attach(create=False)  # the first writer decides the namespace's feedback and shards
        due = self._is_due(store)
        self.ready.set()
        if due and time.monotonic() >= self._not_before:
            with store.generations.lease() as token:
                if token and self._is_due(store):
                    made = build_and_switch(
                        store, token, self._settings, "schedule", self._on_iteration, self._engine
                    )
                    log.info(
                        "Generation %d is live: %d ratings in %.1f s.",
                        made.number,
                        made.ratings,
                        made.seconds,
                    )

    def _is_due(self, store: Store) -> bool:
        generations = store.generations
        pointers = generations.pointers()
        if pointers.live is None or not generations.all_are(pointers.live, "complete"):
            return has_ratings(store)
        changed = store.totals().events != pointers.trained_events
        return (
            changed and time.time() - generations.recent()[0].created >= self._seconds and has_ratings(store)
        )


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
