"""Publishing records from any thread, with an acknowledgement for each."""

import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from functools import lru_cache
from itertools import repeat
from queue import SimpleQueue
from typing import NamedTuple, Self

from kafka.partitioner.default import murmur2

from stream_lfm.errors import UnavailableError
from stream_lfm.events.batch import EventBatch
from stream_lfm.events.encoder import encode_batch
from stream_lfm.kafka.batch_format import Headers, record_body
from stream_lfm.kafka.producer import Producer
from stream_lfm.settings.kafka import KafkaSettings


class Receipt(NamedTuple):
    """Where Kafka put each record."""

    partitions: list[int]
    offsets: list[int]
    positions: dict[str, int]  # the store reflects the records once each source has reached its position


class _Parcel(NamedTuple):
    hashes: list[int]
    bodies: list[bytes]
    expires: float
    receipt: Future[Receipt]


class Publisher:
    """Sends in the order of submission; whatever waits while a request is in flight shares the next one.

    Connects on first use and creates a missing topic. A failed send may have been written in part.
    """

    def __init__(self, settings: KafkaSettings, timeout: float = 120.0, topic: str | None = None) -> None:
        self._producer = Producer(settings, topic, timeout)
        self._timeout = timeout
        self._queue: SimpleQueue[_Parcel | None] = SimpleQueue()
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
        bodies = list(map(record_body, keys, values, headers or repeat(())))
        parcel = _Parcel(list(map(_hash, keys)), bodies, time.monotonic() + self._timeout, Future())
        self._queue.put(parcel)
        return parcel.receipt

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
        self._queue.put(None)
        if wait:
            self._thread.join()

    def _run(self) -> None:
        closing = False
        while not closing:
            queued = [self._queue.get(), *(self._queue.get() for _ in range(self._queue.qsize()))]
            closing = None in queued
            parcels = []
            for parcel in queued:
                if parcel is None or not parcel.receipt.set_running_or_notify_cancel():
                    continue
                if time.monotonic() > parcel.expires:
                    parcel.receipt.set_exception(UnavailableError("Kafka is not taking records."))
                else:
                    parcels.append(parcel)
            try:
                receipts = self._deliver(parcels) if parcels else []
            except Exception as error:
                for parcel in parcels:
                    parcel.receipt.set_exception(error)
            else:
                for parcel, receipt in zip(parcels, receipts, strict=True):
                    parcel.receipt.set_result(receipt)
        self._producer.close()

    def _deliver(self, parcels: list[_Parcel]) -> list[Receipt]:
        count = len(self._producer.layout().partitions)
        placements = [[hashed % count for hashed in parcel.hashes] for parcel in parcels]
        bodies = defaultdict(list)
        for parcel, partitions in zip(parcels, placements, strict=True):
            for partition, body in zip(partitions, parcel.bodies, strict=True):
                bodies[partition].append(body)
        acknowledged = {partition: iter(at) for partition, at in self._producer.append(bodies).items()}
        layout, receipts = self._producer.layout(), []
        for partitions in placements:
            offsets = [next(acknowledged[partition]) for partition in partitions]
            last = dict(zip(partitions, offsets, strict=True))
            positions = {layout.source(partition): offset + 1 for partition, offset in last.items()}
            receipts.append(Receipt(partitions, offsets, positions))
        return receipts


@lru_cache(maxsize=2**18)
def _hash(key: bytes | None) -> int:
    """As Kafka's Java client hashes keys, so that its producers and we agree on a user's partition."""
    return murmur2(key or b"") & 0x7FFF_FFFF


_MOST_PER_SEND = 20_000
_SENDS_PER_SECOND = 100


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
