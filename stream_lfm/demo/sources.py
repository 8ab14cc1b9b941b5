"""Where the demo's events come from: a past to start from, then a stream."""

import time
from abc import ABC, abstractmethod

import numpy as np

from stream_lfm.demo.simulation import Simulation
from stream_lfm.errors import InputError
from stream_lfm.events.batch import EventBatch, Op
from stream_lfm.events.decoder import EventDecoder
from stream_lfm.events.event import Event
from stream_lfm.settings.fields import FieldSettings

_PAST_SHARE = 0.8


class EventSource(ABC):
    past: list[EventBatch]
    top_rating: float

    def __init__(self, feedback: str) -> None:
        self.feedback = feedback
        self._decoder = EventDecoder(FieldSettings(), feedback)

    @abstractmethod
    def next(self, count: int) -> EventBatch:
        """The next events of the stream; none once it has ended."""

    @abstractmethod
    def now(self) -> float:
        """The stream's own time, in seconds."""

    def checked(self, events: list[Event]) -> EventBatch:
        """Events without a timestamp happen at the stream's time."""
        return self._decoder.from_events(events, int(self.now() * 1e6))


class SimulatedSource(EventSource):
    top_rating = 5.0

    def __init__(self) -> None:
        super().__init__("ratings")
        self._simulation = Simulation()
        self.past = [self.checked(self._simulation.past(self.now()))]

    def next(self, count: int) -> EventBatch:
        return self.checked([self._simulation.rating(self.now()) for _ in range(count)])

    def now(self) -> float:
        return time.time()


class FileSource(EventSource):
    """A file's events in time order, with their own timestamps."""

    def __init__(self, events: EventBatch, feedback: str) -> None:
        super().__init__(feedback)
        self._events = events.take(np.argsort(events.time, kind="stable"))
        self._events.position, self._events.span = np.arange(len(events)), None
        self._played = 0
        past = self.next(int(len(events) * _PAST_SHARE))
        ratings = past.value[past.op == Op.RATE]
        if not len(ratings):
            raise InputError("the file has too few ratings for a demo")
        self.past = [past]
        # Not the maximum, which may be a typing error.
        self.top_rating = float(np.quantile(ratings, 0.99, method="lower")) if feedback == "ratings" else 1.0

    def next(self, count: int) -> EventBatch:
        start, self._played = self._played, min(self._played + count, len(self._events))
        return self._events.take(np.arange(start, self._played))

    def now(self) -> float:
        return int(self._events.time[self._played - 1]) / 1e6
