"""Appending record batches exactly once each, by Kafka's idempotent producer protocol."""

import time
from collections import Counter, deque
from collections.abc import Iterator, Mapping, Sequence

from kafka import errors
from kafka.protocol.producer import InitProducerIdRequest, ProduceRequest

from stream_lfm.errors import InputError, UnavailableError
from stream_lfm.kafka.batch_format import write_batch
from stream_lfm.kafka.brokers import Brokers
from stream_lfm.kafka.failures import check, translated
from stream_lfm.kafka.topic import Topic, TopicMetadata
from stream_lfm.settings.kafka import KafkaSettings

_BATCH_BYTES = 2**18  # a quarter of what a broker takes by default
_RECORD_OVERHEAD = 8
_LAYOUT_SECONDS = 5.0
_RETRY_SECONDS = 0.1
_ALL_REPLICAS = -1
_PRODUCE_BY_TOPIC_ID = 13
_FORGOTTEN = (errors.UnknownProducerIdError.errno, errors.OutOfOrderSequenceNumberError.errno)


class Producer:
    """Has at most one batch in flight per partition, which keeps their order. Not thread-safe."""

    def __init__(self, settings: KafkaSettings, topic: str | None, timeout: float) -> None:
        self._settings = settings
        self._timeout = timeout
        self._topic = Topic(settings, topic, min(timeout, 5.0))
        self._brokers = Brokers(settings, min(timeout, 30.0))
        self._layout: TopicMetadata | None = None
        self._layout_expires = 0.0
        self._identity: tuple[int, int] | None = None
        self._sequences: Counter[int] = Counter()

    def layout(self) -> TopicMetadata:
        """The layout as last seen; `append` keeps it fresh."""
        if self._layout is None:
            self._layout = self._usable_layout()
            self._layout_expires = time.monotonic() + _LAYOUT_SECONDS
        return self._layout

    def append(self, bodies: Mapping[int, Sequence[bytes]]) -> dict[int, list[int]]:
        """Append record bodies to their partitions, and return the acknowledged offsets.

        An outage is waited out until no batch has been acknowledged for the timeout.
        """
        waiting = {partition: deque(_split(records)) for partition, records in bodies.items()}
        offsets: dict[int, list[int]] = {partition: [] for partition in bodies}
        deadline = time.monotonic() + self._timeout
        try:
            while any(waiting.values()):
                try:
                    self._refresh_layout(bodies)
                    with translated(self._settings):
                        self._send_round(waiting, offsets)
                    deadline = time.monotonic() + self._timeout
                except UnavailableError:
                    self._layout_expires = 0.0
                    if time.monotonic() + _RETRY_SECONDS >= deadline:
                        raise
                    time.sleep(_RETRY_SECONDS)
        except BaseException:
            # A batch may have arrived unacknowledged; reusing its sequence numbers would lose the next.
            self._identity = self._layout = None
            raise
        return offsets

    def close(self) -> None:
        self._topic.close()
        self._brokers.close()

    def _usable_layout(self) -> TopicMetadata:
        layout = self._topic.ensure()
        if layout.name == self._settings.topic:
            self._topic.refuse_compaction()
        return layout

    def _refresh_layout(self, partitions: Mapping[int, object]) -> None:
        if time.monotonic() < self._layout_expires:
            return
        before, self._layout = self._layout, self._usable_layout()
        self._layout_expires = time.monotonic() + _LAYOUT_SECONDS
        self._brokers.learn(self._layout.leaders)
        if before and before.id != self._layout.id:
            self._identity = None
        if max(partitions) not in self._layout.partitions:
            self._layout = before
            raise UnavailableError(f"Topic {self._topic.name!r} was re-created with fewer partitions.")

    def _send_round(self, waiting: dict[int, deque[Sequence[bytes]]], offsets: dict[int, list[int]]) -> None:
        """Send each partition's next batch. A repeat has the same sequence numbers, so Kafka drops it."""
        layout, identity, wanted = self.layout(), self._identify(), ProduceRequest.TopicProduceData
        now = time.time_ns() // 1_000_000
        futures = []
        for leader, partitions in layout.by_leader(p for p, batches in waiting.items() if batches).items():
            data = [
                wanted.PartitionProduceData(
                    index=p, records=write_batch(waiting[p][0], now, *identity, self._sequences[p] % 2**31)
                )
                for p in partitions
            ]
            request = ProduceRequest(
                transactional_id=None,
                acks=_ALL_REPLICAS,
                timeout_ms=int(self._brokers.timeout * 1000),
                topic_data=[wanted(name=layout.name, topic_id=layout.uuid, partition_data=data)],
                max_version=_PRODUCE_BY_TOPIC_ID,
            )
            futures.append(self._brokers.start(leader, request))
        for future in futures:
            while not future.is_done:
                self._brokers.wait([future], self._timeout)

        refusals = []
        for future in futures:
            for answer in future.value.responses[0].partition_responses if future.succeeded() else ():
                batches = waiting[answer.index]
                if answer.error_code == errors.MessageSizeTooLargeError.errno and len(batches[0]) > 1:
                    whole = batches.popleft()
                    batches.extendleft([whole[len(whole) // 2 :], whole[: len(whole) // 2]])
                elif answer.error_code:
                    refusals.append(answer.error_code)
                else:
                    count = len(batches.popleft())
                    offsets[answer.index] += range(answer.base_offset, answer.base_offset + count)
                    self._sequences[answer.index] += count
        for future in futures:
            self._brokers.result(future)
        self._raise_for(refusals)

    def _raise_for(self, refusals: list[int]) -> None:
        name = self._topic.name
        for code in refusals:
            if code == errors.MessageSizeTooLargeError.errno:
                raise InputError(f"A record is larger than max.message.bytes of topic {name!r}.")
            if code not in _FORGOTTEN:
                check(code, f"topic {name!r}")
        if refusals:  # nothing is in doubt: these batches were refused, the others acknowledged
            self._identity = None
            raise UnavailableError(f"Kafka has lost this producer's sequence numbers for topic {name!r}.")

    def _identify(self) -> tuple[int, int]:
        if self._identity is None:
            reply = self._brokers.ask_any(
                InitProducerIdRequest(transactional_id=None, transaction_timeout_ms=60_000, max_version=2)
            )
            check(reply.error_code, "asking for a producer id")
            self._identity = reply.producer_id, reply.producer_epoch
            self._sequences.clear()
        return self._identity


def _split(bodies: Sequence[bytes]) -> Iterator[Sequence[bytes]]:
    first = size = 0
    for index, body in enumerate(bodies):
        size += len(body) + _RECORD_OVERHEAD
        if size > _BATCH_BYTES and index > first:
            yield bodies[first:index]
            first, size = index, len(body) + _RECORD_OVERHEAD
    yield bodies[first:]
