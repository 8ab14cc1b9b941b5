"""Plays the demo's events: the stream with its A/B test, and a new user whose list follows their ratings."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from zlib import crc32

import numpy as np

from stream_lfm.demo.sources import EventSource
from stream_lfm.events.batch import EventBatch, Op
from stream_lfm.events.event import Event
from stream_lfm.lookup.results import ScoredItem
from stream_lfm.recommender import Recommender

log = logging.getLogger(__name__)

Deliver = Callable[[EventBatch], object]

NEWCOMER = "newcomer"

_SHORTEST_TICK = 0.05
_LIST_LENGTH = 5
_WELL_KNOWN = 60


class Player:
    """Sends about `rate` of the source's events each second. With `lfm` it also sends impressions."""

    def __init__(
        self, source: EventSource, deliver: Deliver, rate: float, lfm: Recommender | None = None
    ) -> None:
        self.played = 0
        self._source, self._deliver, self._lfm = source, deliver, lfm
        self._per_tick = max(1, round(rate * _SHORTEST_TICK))
        self._tick = self._per_tick / rate

    def step(self) -> bool:
        batch = self._source.next(self._per_tick)
        if len(batch):
            if self._lfm and (impressions := _impressions(self._lfm, batch)):
                self._deliver(self._source.checked(impressions))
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


def _impressions(lfm: Recommender, batch: EventBatch) -> list[Event]:
    """Shows a list to the batch's first user just before their rating. Half of the users get trending."""
    impressions = []
    for row in np.flatnonzero(batch.op == Op.RATE)[:1]:
        user = batch.user_ids[batch.user[row]]
        if crc32(user.encode()) % 2:
            label, page = "personal", lfm.recommend(user, _LIST_LENGTH)
        else:
            label, page = "trending", lfm.trending(_LIST_LENGTH, user=user)
        if items := [found.item for found in page]:
            shown_at = int(batch.time[row]) / 1e6 - 0.001
            impressions.append(
                Event(op="impression", user=user, items=items, label=label, timestamp=shown_at)
            )
    return impressions


@dataclass(frozen=True)
class NewcomerStep:
    recommendations: list[ScoredItem]
    rated: ScoredItem | None = None  # none before the first rating
    rating: float | None = None
    milliseconds: float | None = None  # from sending the rating to holding the new list


def newcomers_steps(lfm: Recommender, source: EventSource, deliver: Deliver) -> Iterator[NewcomerStep]:
    yield NewcomerStep(lfm.recommend(NEWCOMER, _LIST_LENGTH).items)
    for item in _two_tastes(lfm):
        event = source.checked([Event(user=NEWCOMER, item=item.item, rating=source.top_rating)])
        started = time.perf_counter()
        deliver(event)
        page = lfm.recommend(NEWCOMER, _LIST_LENGTH)
        yield NewcomerStep(page.items, item, source.top_rating, 1000 * (time.perf_counter() - started))


def _two_tastes(lfm: Recommender) -> list[ScoredItem]:
    """The best-liked item and its neighbour, then the well-known item least like it and its neighbours."""
    known = lfm.trending(_WELL_KNOWN, all_time=True).items
    ids = [item.item for item in known]
    if len(known) < 5:
        return known
    ranked = lfm.similar(ids[0], _WELL_KNOWN, allow=ids).items
    first, other = [known[0], ranked[0]], ranked[-1]
    return [*first, other, *lfm.similar(other.item, 2, allow=ids, deny=[item.item for item in first])]
