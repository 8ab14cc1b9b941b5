"""A worker's link to Redis and Kafka. Blocking calls run in threads, so the event loop never waits."""

import asyncio
import logging
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from typing import Literal, TypeVar

from stream_lfm.errors import StoreFullError, StreamLfmError, UnavailableError
from stream_lfm.log.publisher import Publisher
from stream_lfm.log.topic import Lag, Topic
from stream_lfm.recommender import Recommender
from stream_lfm.settings import Settings

log = logging.getLogger(__name__)

T = TypeVar("T")

# Each kind of work has threads of its own, so that a queue of one kind does not hold up another.
Lane = Literal["quick", "slow", "write", "watch"]
_THREADS: dict[Lane, int] = {"quick": 8, "slow": 2, "write": 2, "watch": 4}
_MOST_WAITING: dict[Lane, int] = {"quick": 2048, "slow": 64, "write": 512, "watch": 2048}


class Backend:
    def __init__(self, settings: Settings) -> None:
        timeout = settings.request_timeout
        self.settings = replace(settings, redis_timeout=min(settings.redis_timeout, timeout))
        self.publisher = Publisher(settings, timeout) if settings.kafka_servers else None
        self._topic = Topic(settings, timeout=timeout) if settings.kafka_servers else None
        self._lanes = {lane: ThreadPoolExecutor(count, f"http-{lane}") for lane, count in _THREADS.items()}
        self._waiting = dict.fromkeys(_THREADS, 0)
        self._recommender: Recommender | None = None
        self._connecting = threading.Lock()
        self._outage: str | None = None
        self._outage_seen_at = 0.0
        self._probing = threading.Lock()
        self._lag_reading: asyncio.Task[tuple[Lag | None, str | None]] | None = None

    def warm_up(self) -> None:
        """Load the items and compiled code now, rather than in the first request."""
        self._lanes["watch"].submit(self.use, lambda lfm: None)

    def close(self) -> None:
        for lane in self._lanes.values():
            lane.shutdown(cancel_futures=True)
        for connection in (self.publisher, self._topic, self._recommender):
            if connection is not None:
                with suppress(StreamLfmError):
                    connection.close()

    async def run(self, work: Callable[[Recommender], T], lane: Lane = "quick") -> T:
        return await self.in_thread(lane, self.use, work, time.monotonic())

    async def in_thread(self, lane: Lane, function: Callable[..., T], *arguments: object) -> T:
        if self._waiting[lane] >= _MOST_WAITING[lane]:
            raise UnavailableError("this server is overloaded")
        self._waiting[lane] += 1
        try:
            return await asyncio.get_running_loop().run_in_executor(self._lanes[lane], function, *arguments)
        finally:
            self._waiting[lane] -= 1

    def use(self, work: Callable[[Recommender], T], asked_at: float = float("inf")) -> T:
        """In an outage one call at a time tries Redis, and the others fail without waiting for it."""
        outage = self._outage
        if outage and (asked_at < self._outage_seen_at or not self._probing.acquire(blocking=False)):
            raise UnavailableError(outage)
        try:
            lfm = self._recommender or self._connect(asked_at)
            if outage:
                lfm.store.feed.head()
                self._outage = None
                log.info("Redis answers again")
        except StreamLfmError as error:
            raise self._noted(error) from error
        finally:
            if outage:
                self._probing.release()
        try:
            return work(lfm)
        except StoreFullError:
            raise  # lookups still work
        except UnavailableError as error:
            raise self._noted(error) from error

    def feedback(self) -> str:
        """Asks Redis only until it is known, so that Kafka can take events while Redis is down."""
        if self._recommender and self._recommender.store.exists:
            return self._recommender.store.feedback
        return self.settings.feedback or self.use(_stored_feedback)

    async def lag(self) -> tuple[Lag | None, str | None]:
        """The topic's lag, or why Kafka does not tell. Callers share one question, as Kafka may be hung."""
        if self._topic is None:
            return None, None
        if self._lag_reading is None or self._lag_reading.done():
            self._lag_reading = asyncio.create_task(self._read_lag(self._topic))
        return await asyncio.shield(self._lag_reading)

    async def _read_lag(self, topic: Topic) -> tuple[Lag | None, str | None]:
        progress = await self.run(lambda lfm: lfm.store.sources.progress(), "watch")
        positions = {source: reached.lowest for source, reached in progress.items()}
        try:
            return await self.in_thread("watch", topic.lag, positions), None
        except StreamLfmError as error:
            return None, str(error)

    def _connect(self, asked_at: float) -> Recommender:
        with self._connecting:
            if self._recommender is None:
                if self._outage and asked_at < self._outage_seen_at:
                    raise UnavailableError(self._outage)
                try:
                    self._recommender = _warm_recommender(self.settings)
                except StreamLfmError as error:
                    raise self._noted(error) from error  # before the next in line looks
            return self._recommender

    def _noted(self, error: StreamLfmError) -> UnavailableError:
        if not self._outage:
            log.warning("Answering 503 for now: %s", error)
        self._outage_seen_at, self._outage = time.monotonic(), str(error)
        return UnavailableError(str(error))


def _warm_recommender(settings: Settings) -> Recommender:
    lfm = Recommender(settings, background=True)
    try:
        lfm.recommend(context=[found.item for found in lfm.trending(1)])
    except BaseException:
        lfm.close()
        raise
    return lfm


def _stored_feedback(lfm: Recommender) -> str:
    lfm.store.attach(create=False)
    return lfm.store.feedback
