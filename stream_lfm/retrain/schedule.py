"""Decides when to retrain: at intervals, and when the data has no generation or has outgrown it."""

import logging
import math
import threading
import time

from stream_lfm.errors import RetrainRefusedError, StoreFullError, StreamLfmError, UnavailableError
from stream_lfm.retrain.engine import Engine, OnIteration
from stream_lfm.retrain.local import train_locally
from stream_lfm.retrain.run import build_and_switch, stored_settings_checksum
from stream_lfm.settings import Settings
from stream_lfm.settings.model import ModelSettings
from stream_lfm.store.generations import Generation, LeaseLostError, Pointers
from stream_lfm.store.store import Store

log = logging.getLogger(__name__)

_LONGEST_POLL = 5.0
_SMALL_STORE = 2_000  # ratings; below this a retrain takes a moment, and each new rating tells a lot
_INLINE_RATINGS = 200_000  # a larger store is retrained beside the stream
# Seconds from the start of each automatic retrain that did not succeed to the next one. A large one may
# have had its worker killed for lack of memory, so the third is the last until some retrain succeeds.
_SMALL_PAUSES = (10, 40, 160, 600)
_LARGE_PAUSES = (900, 6 * 3600, 1 << 40)


def _lacks_generation(store: Store, pointers: Pointers) -> bool:
    return pointers.live is None or not store.generations.all_are(pointers.live, "complete")


def _outgrown_at(live: Generation, pointers: Pointers) -> int:
    """The number of ratings that calls for an automatic retrain."""
    ratings = pointers.trained_ratings or live.ratings
    if live.trigger == "growth" and ratings < _SMALL_STORE:
        return ratings * 5 // 4 + 1
    return max(2 * ratings, _SMALL_STORE)  # if someone chose this generation, do not replace it lightly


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
                    self._retrain_if_due()
                    waiting = False
                except (RetrainRefusedError, LeaseLostError, StoreFullError) as error:
                    log.warning("Retrain: %s.", error)
                    self._not_before = time.monotonic() + self._seconds
                except UnavailableError as error:
                    self.ready.clear()
                    if not waiting:
                        log.warning("%s. Retraining waits for it.", str(error).rstrip("."))
                    waiting = True
                stop.wait(min(self._seconds / 4, _LONGEST_POLL))
        finally:
            if self.store:
                self.store.close()

    def _retrain_if_due(self) -> None:
        self.store = store = self.store or Store.open(self._settings, create=False)
        store.attach(create=False)  # the first writer decides the namespace's feedback and shards
        due = self._is_due(store)
        self.ready.set()
        if not due or time.monotonic() < self._not_before:
            return
        with store.leases.hold("retrain") as token:
            if token and self._is_due(store):
                made = build_and_switch(
                    store, token, self._settings, "schedule", self._on_iteration, self._engine
                )
                log.info("Generation %d is live: %d users in %.1f s.", made.number, made.users, made.seconds)

    def _is_due(self, store: Store) -> bool:
        pointers = store.generations.pointers()
        if not store.histories.any():
            return False
        return _lacks_generation(store, pointers) or (
            (
                store.totals().events != pointers.trained_events
                or stored_settings_checksum(store) != pointers.trained_settings
            )
            and time.time() - store.generations.recent()[0].created >= self._seconds
        )


class AutoRetrain:
    """A writer's retrains. A failure is only logged, as events can be stored without a new generation."""

    def __init__(self, store: Store, settings: Settings) -> None:
        self._store = store
        self._settings = settings
        self._thread: threading.Thread | None = None
        self._live: Generation | None = None
        self._room = 0.0  # how many more ratings the live generation was last known to have room for
        self._retry_at = 0  # a pause that this process has reported
        self._outage = False  # whether its last attempt ended in one, which says nothing about the next

    def note_events(self, count: int, generation: str | None) -> None:
        """`generation` is the one that the events were solved into."""
        self._room -= count
        if self._room <= 0 or not (self._live and self._live.id == generation):
            self.check()

    def check(self) -> None:
        if self._thread and self._thread.is_alive():
            return
        ratings, pointers = self._store.totals().ratings, self._store.generations.pointers()
        if not self._is_needed(ratings, pointers) or time.time() < pointers.retry_at == self._retry_at:
            return
        if ratings <= _INLINE_RATINGS:
            self._retrain()
        else:
            self._thread = threading.Thread(target=self._retrain, name="retrain", daemon=True)
            self._thread.start()

    def wait(self) -> None:
        if self._thread:
            self._thread.join()

    def _is_needed(self, ratings: int, pointers: Pointers) -> bool:
        if not (self._live and self._live.id == pointers.live):
            self._live = self._store.generations.get(pointers.live)
        if self._live is None or _lacks_generation(self._store, pointers):
            self._room = 0
            return ratings > 0
        self._room = _outgrown_at(self._live, pointers) - ratings if self._settings.auto_retrain else math.inf
        return self._room <= 0

    def _retrain(self) -> None:
        store = self._store
        try:
            # With a generation serving, someone else's retrain will do; with none, wait to see one.
            with store.leases.hold("retrain", wait=self._live is None) as token:
                if token and self._begin_attempt(token):
                    build_and_switch(
                        store, token, ModelSettings() if self._live else self._settings, "growth"
                    )
        except StreamLfmError as error:
            log.warning("Automatic retrain: %s.", error)
            self._outage = type(error) is UnavailableError
        except MemoryError:
            log.warning("Automatic retrain: this process has too little memory.")

    def _begin_attempt(self, token: str) -> bool:
        """Store the pause before training, so that it holds even if training gets this process killed."""
        ratings, pointers = self._store.totals().ratings, self._store.generations.pointers()
        if not self._is_needed(ratings, pointers):
            return False
        if time.time() < pointers.retry_at and not self._outage:
            log.warning(
                "The last automatic retrain failed or was killed, so the next is put off. "
                "Run `stream-lfm retrain` on a machine with enough memory."
            )
            self._retry_at = pointers.retry_at
            return False
        pauses = _SMALL_PAUSES if ratings <= _INLINE_RATINGS else _LARGE_PAUSES
        attempts, self._outage = max(pointers.attempts + (not self._outage), 1), False
        retry_at = int(time.time()) + pauses[min(attempts, len(pauses)) - 1]
        self._store.generations.switch(token, attempts=attempts, retry_at=retry_at)
        return True
