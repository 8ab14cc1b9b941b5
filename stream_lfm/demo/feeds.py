"""The ways that the demo's events reach the model, and the pace at which they go."""

import logging
import threading
import time
from collections.abc import Callable

from stream_lfm.demo.programme import Programme
from stream_lfm.events.batch import EventBatch
from stream_lfm.events.encoder import encode_batch
from stream_lfm.kafka.publisher import Publisher
from stream_lfm.store.store import Store

log = logging.getLogger(__name__)

Deliver = Callable[[EventBatch], object]

_SHORTEST_TICK = 0.05


def through_kafka(publisher: Publisher, store: Store, stop: threading.Event) -> Deliver:
    """Publish, and return once lookups reflect the events."""

    def deliver(batch: EventBatch) -> None:
        wanted = publisher.send(*encode_batch(batch)).positions
        while not stop.wait(0.001):
            visible = store.sources.visible()
            if all(visible.get(source, 0) >= position for source, position in wanted.items()):
                return

    return deliver


class Player:
    """Sends about `rate` events of the programme each second."""

    def __init__(self, programme: Programme, deliver: Deliver, rate: float) -> None:
        self.played = 0
        self._programme, self._deliver = programme, deliver
        self._per_tick = max(1, round(rate * _SHORTEST_TICK))
        self._tick = self._per_tick / rate

    def step(self) -> bool:
        batch = self._programme.next(self._per_tick)
        if len(batch):
            self._deliver(batch)
            self.played += len(batch)
        return len(batch) > 0

    def run(self, stop: threading.Event) -> None:
        due = time.monotonic()
        while not stop.wait(max(due - time.monotonic(), 0)):
            due = time.monotonic() + self._tick
            if not self.step():
                log.info("The whole file has been played.")
                return
