"""A worker's link to Redis and Kafka. Blocking calls run in threads, so the event loop never waits."""

import asyncio
import gc
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import cache
from typing import Literal, TypeVar

from stream_lfm.errors import StreamLfmError, UnavailableError
from stream_lfm.http.batching import Batcher
from stream_lfm.http.breaker import Breaker
from stream_lfm.kafka.publisher import Publisher
from stream_lfm.kafka.topic import Lag, Topic
from stream_lfm.recommender import Recommender
from stream_lfm.settings import Settings

T = TypeVar("T")

# Each kind of work has threads of its own, so that a queue of one kind does not hold up another.
Lane = Literal["quick", "slow", "write", "watch"]
_THREADS: dict[Lane, int] = {"quick": 4, "slow": 2, "write": 2, "watch": 4}
_MOST_WAITING: dict[Lane, int] = {"quick": 2048, "slow": 64, "write": 512, "watch": 2048}


class Backend:
    def __init__(self, settings: Settings) -> None:
        timeout = settings.request_timeout
        self.settings = replace(settings, redis_timeout=min(settings.redis_timeout, timeout))
        self.publisher = Publisher(settings, settings.publish_timeout) if settings.kafka_servers else None
        self._topic = Topic(settings, timeout=timeout) if settings.kafka_servers else None
        self.batcher = Batcher(self.run)
        self._lanes = {lane: ThreadPoolExecutor(count, f"http-{lane}") for lane, count in _THREADS.items()}
        self._waiting = dict.fromkeys(_THREADS, 0)
        self._recommender: Recommender | None = None
        self._connecting = threading.Lock()
        self._failed_connect = (0.0, "")
        # Apart, because a Redis that refuses writes (a full disk, too few replicas) still answers lookups.
        self._reads, self._writes = Breaker("Lookups", self._ping), Breaker("Writes", self._ping)
        self._lag_reading: asyncio.Task[tuple[Lag | None, str | None]] | None = None

    def warm_up(self) -> None:
        """Load the items and compiled code now, rather than in the first request."""
        self._lanes["watch"].submit(self._reads.call, self._ping, time.monotonic())

    def close(self) -> None:
        for lane in self._lanes.values():
            lane.shutdown(cancel_futures=True)
        for connection in (self.publisher, self._topic, self._recommender):
            if connection is not None:
                with suppress(StreamLfmError):
                    connection.close()

    async def run(self, work: Callable[[Recommender], T], lane: Lane = "quick") -> T:
        breaker = self._writes if lane == "write" else self._reads
        return await self.in_thread(lane, breaker.call, lambda: work(self._connected()), time.monotonic())

    async def in_thread(self, lane: Lane, function: Callable[..., T], *arguments: object) -> T:
        if self._waiting[lane] >= _MOST_WAITING[lane]:
            raise UnavailableError("this server is overloaded")
        self._waiting[lane] += 1
        try:
            return await asyncio.get_running_loop().run_in_executor(self._lanes[lane], function, *arguments)
        finally:
            self._waiting[lane] -= 1

    def feedback(self, asked_at: float) -> str:
        """Asks Redis only until it is known, so that Kafka can take events while Redis is down."""
        if self._recommender and self._recommender.store.exists:
            return self._recommender.store.feedback
        return self.settings.feedback or self._reads.call(self._stored_feedback, asked_at)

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

    def _ping(self) -> None:
        self._connected().store.feed.head()

    def _stored_feedback(self) -> str:
        store = self._connected().store
        store.attach(create=False)
        return store.feedback

    def _connected(self) -> Recommender:
        if self._recommender:
            return self._recommender
        arrived = time.monotonic()
        with self._connecting:
            failed_at, reason = self._failed_connect
            if failed_at > arrived:  # the attempt that this call waited for
                raise UnavailableError(reason)
            try:
                self._recommender = self._recommender or _warm_recommender(self.settings)
            except StreamLfmError as error:  # whatever its kind, it is not the caller's fault
                self._failed_connect = time.monotonic(), str(error)
                raise UnavailableError(str(error)) from error
            return self._recommender


def _warm_recommender(settings: Settings) -> Recommender:
    lfm = Recommender(settings, background=True)
    try:
        lfm.recommend(context=[found.item for found in lfm.trending(1)])
    except BaseException:
        lfm.close()
        raise
    _calm_garbage_collector()
    return lfm


@cache
def _calm_garbage_collector() -> None:
    """Left alone it walks all of numba's and the server's objects every second, stalling every request."""
    gc.collect()
    gc.freeze()
    gc.set_threshold(20_000)
