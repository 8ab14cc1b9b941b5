"""A server process's link to Redis and Kafka. Blocking calls run in threads, off the event loop."""

import asyncio
import gc
import logging
import sys
import threading
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Hashable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any, Literal, TypeVar

from stream_lfm.errors import StoreFullError, StreamLfmError, UnavailableError
from stream_lfm.events.decoder import EventDecoder
from stream_lfm.kafka.publisher import Publisher
from stream_lfm.kafka.topic import Lag, Topic
from stream_lfm.lookup.results import Page, ScoredItem
from stream_lfm.recommender import Recommender
from stream_lfm.settings import Settings

log = logging.getLogger(__name__)

T = TypeVar("T")
PoolName = Literal["light", "heavy", "write", "monitor"]
_Waiting = list[tuple[str, asyncio.Future[Page[ScoredItem]]]]

MAX_QUEUE_SECONDS = 10.0  # that a heavy request waits for its turn

_MAX_QUEUED = 2048
_MAX_LARGE_BODIES = 16
_MAX_BATCH = 128
_PAUSE_RATIO = 2  # so heavy requests take at most a third of the time while light ones are arriving
_PROBE_SECONDS = 0.25  # a Redis that is back answers a probe well within this
_OVERLOADED = "this server is overloaded"


class ThreadPool:
    """Threads for one kind of work, so that its queue holds up no other kind.

    A call that is cancelled, as when its client leaves, drops out of the queue.
    """

    def __init__(self, name: str, threads: int) -> None:
        self.executor = ThreadPoolExecutor(threads, f"http-{name}")
        self.last_used = 0.0
        self._queued = 0
        self._large_bodies = asyncio.Semaphore(_MAX_LARGE_BODIES)

    async def run(self, function: Callable[..., T], *arguments: object) -> T:
        if self._queued >= _MAX_QUEUED:
            raise UnavailableError(_OVERLOADED)
        self._queued += 1
        self.last_used = time.monotonic()
        try:
            return await asyncio.get_running_loop().run_in_executor(self.executor, function, *arguments)
        finally:
            self._queued -= 1

    @asynccontextmanager
    async def large_body(self) -> AsyncIterator[None]:
        """Bounds memory: the bodies of requests that wait here stay unread."""
        try:
            await asyncio.wait_for(self._large_bodies.acquire(), MAX_QUEUE_SECONDS)
        except TimeoutError:
            raise UnavailableError(_OVERLOADED) from None
        try:
            yield
        finally:
            self._large_bodies.release()


class ThrottledPool(ThreadPool):
    """One thread, which pauses between calls while `light` is in use: both need the interpreter lock."""

    def __init__(self, name: str, light: ThreadPool) -> None:
        super().__init__(name, 1)
        self._light = light
        self._resume_at = 0.0

    async def run(self, function: Callable[..., T], *arguments: object) -> T:
        cancelled = threading.Event()
        try:
            return await super().run(
                self._throttled, partial(function, *arguments), time.monotonic(), cancelled
            )
        finally:
            cancelled.set()

    def _throttled(self, work: Callable[[], T], queued_at: float, cancelled: threading.Event) -> T:
        now = time.monotonic()
        if now - queued_at > MAX_QUEUE_SECONDS or cancelled.wait(self._resume_at - now):
            raise UnavailableError(_OVERLOADED)
        started = time.thread_time()
        try:
            return work()
        finally:
            if time.monotonic() - self._light.last_used < 1:
                self._resume_at = time.monotonic() + _PAUSE_RATIO * (time.thread_time() - started)


class CircuitBreaker:
    """Keeps requests from queueing up behind a Redis that does not answer.

    After a failure, one call at a time runs `probe`. The others go ahead only if that succeeds quickly.
    """

    def __init__(self, subject: str, probe: Callable[[], object]) -> None:
        self._subject = subject
        self._probe = probe
        self._probing = threading.Lock()
        self._outage: str | None = None
        self._failed_at = self._probed_at = 0.0
        self._reported = False

    def call(self, work: Callable[[], T], asked_at: float) -> T:
        if self._outage:
            self._await_recovery(asked_at)
        result = self._noting_failure(work)
        if self._reported and asked_at > self._failed_at:
            self._reported = False
            log.info("%s work again", self._subject)
        return result

    def _await_recovery(self, asked_at: float) -> None:
        probing = self._probing
        if probing.acquire(blocking=False) or probing.acquire(timeout=self._probe_time_left()):
            try:
                # A call that queued during the last failure would only meet the same one.
                if self._outage and asked_at > self._failed_at:
                    self._probed_at = time.monotonic()
                    self._noting_failure(self._probe)
                    self._outage = None
            finally:
                probing.release()
        if outage := self._outage:
            raise UnavailableError(outage)

    def _probe_time_left(self) -> float:
        return max(self._probed_at + _PROBE_SECONDS - time.monotonic(), 0.001)

    def _noting_failure(self, work: Callable[[], T]) -> T:
        try:
            return work()
        except StoreFullError:
            raise  # a quick refusal, and deletes may still pass
        except UnavailableError as error:
            self._failed_at, self._outage = time.monotonic(), str(error)
            if not self._reported:
                self._reported = True
                log.warning("%s get a 503 for now: %s", self._subject, error)
            raise


class Batcher:
    """Answers requests that differ only in their user with one call of `recommend_many`.

    A batch is whatever arrived while the one before it was being answered, so no request waits for others.
    Under load that shares the Redis round trip and the thread hand-over, which cost more than a list itself.
    """

    def __init__(self, run: Callable[[Callable[[Recommender], Any]], Awaitable[Any]]) -> None:
        self._run = run
        self._queues: dict[Hashable, tuple[_Waiting, asyncio.Task[None]]] = {}

    def recommend(self, user: str, options: dict[str, Any]) -> asyncio.Future[Page[ScoredItem]]:
        kind = tuple(options.items())
        if kind not in self._queues:
            self._queues[kind] = [], asyncio.create_task(self._answer(kind, options))
        waiting, task = self._queues[kind]
        if len(waiting) >= _MAX_QUEUED:
            raise UnavailableError(_OVERLOADED)
        page: asyncio.Future[Page[ScoredItem]] = task.get_loop().create_future()
        waiting.append((user, page))
        return page

    async def _answer(self, kind: Hashable, options: dict[str, Any]) -> None:
        waiting, _ = self._queues[kind]
        while wanted := [(user, answer) for user, answer in waiting if not answer.cancelled()]:
            batch, waiting[:] = wanted[:_MAX_BATCH], wanted[_MAX_BATCH:]
            try:
                pages = await self._run(partial(_lists, [user for user, _ in batch], options))
            except Exception as error:
                # Those who queued behind a failure would only wait for the same one.
                for _, answer in batch + waiting:
                    if not answer.cancelled():
                        answer.set_exception(error)
                break
            for (_, answer), page in zip(batch, pages, strict=True):
                if not answer.cancelled():
                    answer.set_result(page)
        del self._queues[kind]


def _lists(users: list[str], options: dict[str, Any], lfm: Recommender) -> list[Page[ScoredItem]]:
    if len(users) == 1:
        return [lfm.recommend(users[0], **options)]
    pages = lfm.recommend_many(users, **options)
    for page in pages:
        page.user = None
    return pages


class Backend:
    def __init__(self, settings: Settings, draining: threading.Event, folder: Path | None) -> None:
        self._folder = folder  # which the server's processes share
        self.draining = draining  # set when the process is about to stop
        timeout = settings.request_timeout
        self.settings = replace(settings, redis_timeout=min(settings.redis_timeout, timeout))
        self.publisher = Publisher(settings, settings.publish_timeout) if settings.kafka_servers else None
        self._topic = Topic(settings, timeout=timeout) if settings.kafka_servers else None
        self.batcher = Batcher(self.run)
        light = ThreadPool("light", 4)
        self.pools: dict[PoolName, ThreadPool] = {
            "light": light,
            "heavy": ThrottledPool("heavy", light),
            "write": ThreadPool("write", 2),
            "monitor": ThreadPool("monitor", 4),
        }
        self._recommender: Recommender | None = None
        self._connecting = threading.Lock()
        self._failed_connect = (0.0, "")
        # Apart, because a Redis that refuses writes (a full disk, too few replicas) still answers lookups.
        self._reads, self._writes = (CircuitBreaker(name, self._ping) for name in ("Lookups", "Writes"))
        self._lag_reading: asyncio.Task[tuple[Lag | None, str | None]] | None = None

    def warm_up(self) -> None:
        """Load the items and compiled code now, rather than in the first request."""
        self.pools["monitor"].executor.submit(self._reads.call, self._ping, time.monotonic())

    def close(self) -> None:
        for pool in self.pools.values():
            pool.executor.shutdown(cancel_futures=True)
        for connection in (self.publisher, self._topic, self._recommender):
            if connection is not None:
                with suppress(StreamLfmError):
                    connection.close()

    async def run(self, work: Callable[[Recommender], T], pool: PoolName = "light") -> T:
        breaker = self._writes if pool == "write" else self._reads
        return await self.pools[pool].run(breaker.call, lambda: work(self._connected()), time.monotonic())

    def decoder(self, asked_at: float) -> EventDecoder:
        """While Redis is down it goes by what was last read or is set, so that Kafka still takes events."""
        try:
            self._reads.call(lambda: self._connected().store.attach(create=False), asked_at)
        except UnavailableError:
            if not (self.settings.feedback or (self._recommender and self._recommender.store.exists)):
                raise
        if self._recommender is None:
            return EventDecoder(self.settings, self.settings.feedback or "ratings")
        store = self._recommender.store
        return EventDecoder(self.settings, store.feedback, store.event_types)

    async def lag(self) -> tuple[Lag | None, str | None]:
        """The topic's lag, or why Kafka does not tell. Callers share one question, as Kafka may be hung."""
        if self._topic is None:
            return None, None
        if self._lag_reading is None or self._lag_reading.done():
            self._lag_reading = asyncio.create_task(self._read_lag(self._topic))
        return await asyncio.shield(self._lag_reading)

    async def _read_lag(self, topic: Topic) -> tuple[Lag | None, str | None]:
        progress = await self.run(lambda lfm: lfm.store.sources.progress(), "monitor")
        positions = {source: reached.lowest for source, reached in progress.items()}
        try:
            return await self.pools["monitor"].run(topic.lag, positions), None
        except StreamLfmError as error:
            return None, str(error)

    def _ping(self) -> None:
        self._connected().store.feed.head()

    def _connected(self) -> Recommender:
        if self._recommender:
            return self._recommender
        arrived = time.monotonic()
        with self._connecting:
            failed_at, reason = self._failed_connect
            if failed_at > arrived:  # the attempt that this call waited for
                raise UnavailableError(reason)
            try:
                self._recommender = self._recommender or _warm_recommender(self.settings, self._folder)
            except StreamLfmError as error:  # whatever its kind, it is not the caller's fault
                self._failed_connect = time.monotonic(), str(error)
                raise UnavailableError(str(error)) from error
            return self._recommender


def _warm_recommender(settings: Settings, folder: Path | None) -> Recommender:
    lfm = Recommender(settings, background=True, folder=folder)
    try:
        lfm.recommend(
            next(iter(lfm.recent_users(1)), None), context=[found.item for found in lfm.trending(1)]
        )
    except BaseException:
        lfm.close()
        raise
    _tune_interpreter()
    return lfm


@cache
def _tune_interpreter() -> None:
    # Left alone, the collector walks all of numba's and the server's objects every second.
    gc.collect()
    gc.freeze()
    gc.set_threshold(20_000)
    # A lookup gives up the interpreter lock a dozen times, and behind a busy thread waits this long for each.
    sys.setswitchinterval(0.0005)
