"""Publishing records through the stock idempotent producer, with a receipt for each send."""

import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import repeat
from queue import Empty, SimpleQueue
from typing import Any, Literal, NamedTuple, Self

from kafka import KafkaProducer

from stream_lfm.errors import UnavailableError
from stream_lfm.events.batch import EventBatch
from stream_lfm.events.encoder import encode_batch
from stream_lfm.kafka.topic import Topic, TopicMetadata
from stream_lfm.settings.kafka import KafkaSettings

Headers = Sequence[tuple[str, bytes]]

_METADATA_SECONDS = 5.0
_RETRY_SECONDS = 0.1
_MOST_PER_SEND = 20_000
_SENDS_PER_SECOND = 100


class Receipt(NamedTuple):
    """Where Kafka put each record."""

    partitions: list[int]
    offsets: list[int]
    positions: dict[str, int]  # the store reflects the records once each source has reached its position


@dataclass
class _Send:
    keys: Sequence[bytes | None]
    values: Sequence[bytes | None]
    headers: Iterable[Headers]
    deadline: float
    receipt: Future[Receipt] = field(default_factory=Future)
    producer: KafkaProducer | None = None
    futures: list[Any] = field(default_factory=list)  # the producer's, one per record
    ends_before: dict[int, int] = field(default_factory=dict)
    awaited: int = -1  # the first of them that was not done


class Publisher:
    """Thread-safe, and keeps the order of submission. Connects on first use, and creates a missing topic.

    A send that fails may have been written, in whole or in part.
    """

    def __init__(self, settings: KafkaSettings, timeout: float = 120.0, topic: str | None = None) -> None:
        self._topic = Topic(settings, topic, min(timeout, 5.0))
        self._holds_events = self._topic.name == settings.topic
        self._timeout = timeout
        self._producer: KafkaProducer | None = None
        self._metadata: TopicMetadata | None = None
        self._metadata_expires = 0.0
        self._ends: dict[int, int] = {}  # of what Kafka has acknowledged, by partition
        self._queue: SimpleQueue[_Send | Literal["progress", "close"]] = SimpleQueue()
        self._thread = threading.Thread(target=self._run, name="kafka-publisher", daemon=True)
        self._thread.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        self.close(wait=error is None)

    def submit(
        self,
        keys: Sequence[bytes | None],
        values: Sequence[bytes | None],
        headers: Sequence[Headers] | None = None,
    ) -> Future[Receipt]:
        """Queue records. The caller bounds memory by waiting for earlier receipts."""
        send = _Send(keys, values, headers or repeat(()), time.monotonic() + self._timeout)
        self._queue.put(send)
        return send.receipt

    def send(
        self,
        keys: Sequence[bytes | None],
        values: Sequence[bytes | None],
        headers: Sequence[Headers] | None = None,
    ) -> Receipt:
        """Return once every in-sync replica has the records."""
        return self.submit(keys, values, headers).result()

    def close(self, wait: bool = True) -> None:
        """Stop after what was submitted."""
        self._queue.put("close")
        if wait:
            self._thread.join()
        else:
            self._drop_producer()

    def _run(self) -> None:
        """Sends do not wait for each other, so a partition without a leader holds up only its own."""
        in_flight: list[_Send] = []
        closing = False
        while in_flight or not closing:
            with suppress(Empty):
                message = self._queue.get(timeout=_RETRY_SECONDS if in_flight else None)
                closing |= message == "close"
                if isinstance(message, _Send) and message.receipt.set_running_or_notify_cancel():
                    in_flight.append(message)
            for send in in_flight:
                try:
                    with self._topic.clients.translated():
                        self._advance(send)
                except Exception as error:
                    send.receipt.set_exception(error)
                    if send.producer is self._producer:  # its sequence numbers are in doubt
                        self._drop_producer()
            in_flight = [send for send in in_flight if not send.receipt.done()]
        self._drop_producer()
        self._topic.close()

    def _advance(self, send: _Send) -> None:
        if send.producer is None:
            send.producer = producer = self._connect(send.deadline)
            send.ends_before = self._ends
            send.futures = [
                # The client refuses a record with neither key nor value.
                producer.send(self._topic.name, b"" if key is value is None else value, key, list(headers))
                for key, value, headers in zip(send.keys, send.values, send.headers, strict=False)
            ]
        for index in range(max(send.awaited, 0), len(send.futures)):
            if not (future := send.futures[index]).is_done:
                if time.monotonic() > send.deadline:
                    raise TimeoutError(f"no acknowledgement within {self._timeout:g} s")
                if index != send.awaited:
                    send.awaited = index
                    future.add_both(lambda _: self._queue.put("progress"))
                return
        send.receipt.set_result(self._receipt(send))

    def _connect(self, deadline: float) -> KafkaProducer:
        if time.monotonic() > deadline:
            raise TimeoutError("it is not taking records")
        while True:
            try:
                if time.monotonic() >= self._metadata_expires:
                    self._refresh_metadata()
                self._producer = producer = self._producer or self._open_producer()
                return producer
            except UnavailableError:
                if time.monotonic() + _RETRY_SECONDS >= deadline:
                    raise
                time.sleep(_RETRY_SECONDS)

    def _refresh_metadata(self) -> None:
        metadata = self._topic.ensure()
        if self._holds_events:
            self._topic.refuse_compaction()
        if self._metadata and self._metadata.id != metadata.id:
            self._ends = {}
            self._drop_producer()
        self._metadata, self._metadata_expires = metadata, time.monotonic() + _METADATA_SECONDS

    def _open_producer(self) -> KafkaProducer:
        milliseconds = int(self._timeout * 1000)
        return self._topic.clients.open(
            KafkaProducer,
            self._topic.timeout,
            enable_idempotence=True,
            compression_type="lz4",
            batch_size=2**18,  # a quarter of what a broker takes by default
            max_request_size=2**24,  # counted before compression; the topic's own limit decides
            max_block_ms=int(self._topic.timeout * 1000),
            request_timeout_ms=min(milliseconds // 2, 15_000),
            delivery_timeout_ms=milliseconds,
        )

    def _drop_producer(self) -> None:
        producer, self._producer, self._metadata_expires = self._producer, None, 0.0
        if producer:  # closing waits for its unsent records to expire
            threading.Thread(target=producer.close, name="kafka-publisher-close", daemon=True).start()

    def _receipt(self, send: _Send) -> Receipt:
        acknowledged = [future.get() for future in send.futures]
        partitions, offsets = [one.partition for one in acknowledged], [one.offset for one in acknowledged]
        ends = {partition: offset + 1 for partition, offset in zip(partitions, offsets, strict=True)}
        if any(end <= send.ends_before.get(partition, 0) for partition, end in ends.items()):
            self._refresh_metadata()  # the topic may have been created again, under a new id
        self._ends = self._ends | ends
        assert self._metadata
        return Receipt(partitions, offsets, {self._metadata.source(p): end for p, end in ends.items()})


def publish_batches(
    publisher: Publisher,
    batches: Iterable[EventBatch],
    rate: float | None = None,
    on_progress: Callable[[int], object] = lambda count: None,
) -> int:
    """Publish at most `rate` events a second, and return how many there were once all are acknowledged.

    `on_progress` gets the size of each acknowledged piece.
    """
    acknowledged = 0
    in_flight: Future[Receipt] | None = None

    def settle() -> None:
        nonlocal acknowledged
        if in_flight is None:
            return
        try:
            count = len(in_flight.result().offsets)
        except UnavailableError as error:
            if not acknowledged:
                raise
            raise UnavailableError(
                f"{error}. The first {acknowledged:,} events were published, and perhaps some of the next."
            ) from error
        acknowledged += count
        on_progress(count)

    size = min(max(int(rate / _SENDS_PER_SECOND), 1), _MOST_PER_SEND) if rate else _MOST_PER_SEND
    due = 0.0
    # The next piece is encoded while this one is in flight, and sent only after it, to keep the order.
    for keys, values in _pieces(batches, size):
        settle()
        if rate:
            now = time.monotonic()
            time.sleep(max(due - now, 0))
            due = (due if now - due < 0.1 else now) + len(keys) / rate  # no burst after a stall
        in_flight = publisher.submit(keys, values)
    settle()
    return acknowledged


def _pieces(batches: Iterable[EventBatch], size: int) -> Iterator[tuple[list[bytes], list[bytes]]]:
    for batch in batches:
        keys, values = encode_batch(batch)
        for first in range(0, len(keys), size):
            yield keys[first : first + size], values[first : first + size]
