"""Two stock consumers: one reads from offsets that we choose, the other holds a place in the group.

They are apart so that reading never waits for a rebalance, and a long solve never holds one up.
"""

import logging
import threading
import time
from collections import deque
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from kafka import ConsumerRebalanceListener, KafkaConsumer, OffsetAndMetadata, TopicPartition, errors
from kafka.admin import MemberToRemove
from kafka.coordinator.assignors.roundrobin import RoundRobinPartitionAssignor
from numpy.typing import NDArray

from stream_lfm.errors import StreamLfmError, UnavailableError
from stream_lfm.kafka.topic import Topic, TopicMetadata
from stream_lfm.settings import Settings
from stream_lfm.store.sources import NO_TOPIC_ID

log = logging.getLogger(__name__)

_FETCH_BYTES = 2**20
# A poll must empty the client's buffer. If it leaves some of a partition there, the next fetch goes out
# without that partition, and waits at the broker for the idle ones.
_POLL_RECORDS = 1_000_000
_BACKLOG_BYTES = 2**16  # a fetch with less was not cut short by its size limit
_BACKLOG_WAIT_SECONDS = 1.0
_BYTES_PER_READ = 64 * 2**20
_TOPIC_ID_SECONDS = 0.1  # no topic is deleted, created and refilled in less
_SCAN_SECONDS = 30.0
_COMMIT_SECONDS = 0.5
_LEAVE_SECONDS = 1.0


class PositionError(UnavailableError):
    """The log does not continue where it was being read; the offsets need checking."""


class Records(NamedTuple):
    """The committed records among the offsets [start, end) of one partition."""

    start: int
    end: int
    offsets: NDArray[np.int64]
    epochs: NDArray[np.int64]  # of the leader that wrote each
    times: NDArray[np.int64]  # microseconds since 1970; negative where the producer gave none
    keys: list[bytes | None]
    values: list[bytes | None]

    @classmethod
    def from_polled(cls, start: int, end: int, polled: Sequence[Any]) -> "Records":
        offsets = np.array([one.offset for one in polled], np.int64)
        epochs = np.array([one.leader_epoch for one in polled], np.int64)
        times = np.array([-1 if one.timestamp is None else one.timestamp for one in polled], np.int64) * 1000
        keys, values = [one.key for one in polled], [one.value for one in polled]
        return cls(start, end, offsets, epochs, times, keys, values)

    @classmethod
    def join(cls, parts: Sequence["Records"]) -> "Records":
        _, _, *arrays, keys, values = zip(*parts, strict=True)
        offsets, epochs, times = map(np.concatenate, arrays)
        return cls(
            parts[0].start, parts[-1].end, offsets, epochs, times, list(chain(*keys)), list(chain(*values))
        )

    def between(self, start: int, end: int) -> "Records":
        rows = slice(*np.searchsorted(self.offsets, [start, end]).tolist())
        return Records(
            start,
            end,
            self.offsets[rows],
            self.epochs[rows],
            self.times[rows],
            self.keys[rows],
            self.values[rows],
        )

    def holes(self) -> list[range]:
        """Offsets with no committed record: compacted, aborted, or a transaction's marker."""
        if len(self.offsets) == self.end - self.start:
            return []
        edges = np.concatenate([[self.start - 1], self.offsets, [self.end]])
        return [range(edges[at] + 1, edges[at + 1]) for at in np.flatnonzero(np.diff(edges) > 1)]


class Reader:
    """Reads what is there: little when idle, `limit` records under a backlog. Close it after any error."""

    def __init__(self, topic: Topic, metadata: TopicMetadata, limit: int, **options: Any) -> None:
        self.metadata = metadata
        self.positions: dict[int, int] = {}  # after the records that `read` has given
        self._topic = topic
        self._limit = limit
        self._polled_to: dict[int, int] = {}
        self._buffer: deque[tuple[int, Records]] = deque()
        self._broker_has_more = False
        self._polled_at = self._id_checked_at = 0.0
        defaults = {
            "isolation_level": "read_committed",
            "auto_offset_reset": "none",
            "enable_auto_commit": False,
            "fetch_max_wait_ms": 500,  # brokers before 3.9 cancel a read from tiered storage after this long
            "fetch_max_bytes": _FETCH_BYTES,
            "request_timeout_ms": 15_000,
            "retry_backoff_ms": 10,
        }
        self._consumer = topic.clients.open(KafkaConsumer, topic.timeout, **defaults | options)

    @property
    def behind(self) -> bool:
        """Whether more records can be read at once."""
        return bool(self._buffer) or self._broker_has_more

    def seek(self, positions: Mapping[int, int]) -> None:
        """Read exactly these partitions from now on, each from its offset."""
        if positions.keys() != self.positions.keys():
            self._consumer.assign([TopicPartition(self._topic.name, partition) for partition in positions])
        kept = {partition for partition, at in positions.items() if self.positions.get(partition) == at}
        for partition in positions.keys() - kept:
            self._consumer.seek(TopicPartition(self._topic.name, partition), positions[partition])
        self._buffer = deque(part for part in self._buffer if part[0] in kept)
        self._polled_to = {p: self._polled_to[p] if p in kept else at for p, at in positions.items()}
        self.positions = dict(positions)

    def read(self, seconds: float) -> dict[int, Records]:
        """Wait up to `seconds` for records, and move past them."""
        count, size = sum(len(records.values) for _, records in self._buffer), 0
        if not self.behind:
            count, size = self._poll(seconds)
        while self._broker_has_more and count < self._limit and size < _BYTES_PER_READ:
            more_records, more_bytes = self._poll(_BACKLOG_WAIT_SECONDS)
            count, size = count + more_records, size + more_bytes
        if self._buffer and self._polled_at > self._id_checked_at + _TOPIC_ID_SECONDS:
            self._check_topic_id()
        parts: dict[int, list[Records]] = {}
        room = self._limit
        while self._buffer and room:
            partition, records = self._buffer.popleft()
            if len(records.values) > room:
                cut = int(records.offsets[room])
                self._buffer.appendleft((partition, records.between(cut, records.end)))
                records = records.between(records.start, cut)
            parts.setdefault(partition, []).append(records)
            self.positions[partition] = records.end
            room -= len(records.values)
        return {p: some[0] if len(some) == 1 else Records.join(some) for p, some in parts.items()}

    def close(self) -> None:
        self._consumer.close()

    def _poll(self, seconds: float) -> tuple[int, int]:
        """Add one fetch to the buffer. Returns how many records and bytes it had."""
        consumer, count, size, short_of_end = self._consumer, 0, 0, False
        with self._topic.clients.translated():
            try:
                polled = consumer.poll(seconds * 1000, _POLL_RECORDS)
                for partition, start in self._polled_to.items():
                    key = TopicPartition(self._topic.name, partition)
                    high_watermark = consumer.highwater(key) or 0
                    # Even with no records, the position may have passed markers and aborted transactions.
                    if (key in polled or high_watermark > start) and (
                        end := consumer.position(key, 0)
                    ) > start:
                        records = Records.from_polled(start, end, polled.get(key, ()))
                        self._buffer.append((partition, records))
                        self._polled_to[partition] = end
                        count += len(records.values)
                        size += sum(map(len, filter(None, records.values)))
                        short_of_end |= end < high_watermark
            except (errors.OffsetOutOfRangeError, errors.LogTruncationError) as error:
                raise PositionError(
                    f"Topic {self._topic.name!r} does not continue where it was read"
                ) from error
        self._polled_at = time.monotonic()
        self._broker_has_more = short_of_end and size >= _BACKLOG_BYTES
        return count, size

    def _check_topic_id(self) -> None:
        """The client fetches by name, and would read on in a topic that was deleted and created again."""
        now = self._topic.metadata()
        if now is None or len({now.id, self.metadata.id} - {NO_TOPIC_ID}) > 1:
            raise PositionError(f"Topic {self._topic.name!r} is no longer the one that was being read")
        self._id_checked_at = time.monotonic()


def scan(
    topic: Topic, metadata: TopicMetadata, partition: int, start: int, end: int, **options: Any
) -> Iterator[Records]:
    """The records of a range of offsets that the partition is known to have."""
    with closing(Reader(topic, metadata, min(end - start, 10_000), **options)) as reader:
        reader.seek({partition: start})
        deadline = time.monotonic() + _SCAN_SECONDS
        while reader.positions[partition] < end:
            for records in reader.read(0.05).values():
                yield records.between(records.start, min(records.end, end))
                deadline = time.monotonic() + _SCAN_SECONDS
            if time.monotonic() > deadline:
                raise UnavailableError(
                    f"Kafka sends nothing from topic {topic.name!r}, partition {partition}"
                )


def group_name(settings: Settings, store_id: str | None) -> str:
    """Without a store's id, what the groups of all stores with these settings are named after."""
    parts = ("stream-lfm", settings.namespace, settings.topic, store_id)
    return settings.kafka_group or ".".join(filter(None, parts))


class GroupMember(ConsumerRebalanceListener):
    """Learns which partitions are this worker's, and commits offsets for lag tools. It fetches nothing.

    Correctness does not rest on it: the store refuses what it has applied, whoever reads it.
    """

    def __init__(self, settings: Settings, store_id: str) -> None:
        self.store_id = store_id
        self._settings = settings
        self._group = group_name(settings, store_id)
        self._topic = Topic(settings)
        self._consumer: Any = None
        self._assigned: frozenset[int] | None = None
        self._joined = self._refused = False
        self._offsets: Mapping[int, int] = {}
        self._failure: Exception | None = None
        self._leaving = threading.Event()
        self._thread = threading.Thread(target=self._run, name="kafka-group", daemon=True)
        self._thread.start()

    def partitions(self) -> frozenset[int] | None:
        """This worker's latest assignment; None until the group has made one."""
        if self._failure:
            raise self._failure
        return self._assigned

    def commit(self, offsets: Mapping[int, int]) -> None:
        """Have these offsets committed soon, if Kafka will take them."""
        self._offsets = dict(offsets)

    def close(self) -> None:
        self._leaving.set()
        self._thread.join(3 * _LEAVE_SECONDS)

    def on_partitions_assigned(self, assigned: Collection[TopicPartition]) -> None:
        self._consumer.pause(*assigned)
        for partition in assigned:
            self._consumer.seek(partition, 0)  # or the client looks for a position that it never uses
        self._assigned, self._joined = frozenset(one.partition for one in assigned), True

    def on_partitions_revoked(self, revoked: Collection[TopicPartition]) -> None:
        self._joined = False

    def _run(self) -> None:
        with self._topic:
            while not (self._leaving.is_set() or self._failure):
                try:
                    with self._topic.clients.translated():
                        self._poll_until_leaving()
                except UnavailableError:
                    self._leaving.wait(_COMMIT_SECONDS)
                except Exception as error:
                    self._failure = error
            with suppress(StreamLfmError), self._topic.clients.translated():
                self._leave()

    def _poll_until_leaving(self) -> None:
        self._consumer = self._consumer or self._subscribe()
        committed, commit_at = None, 0.0
        while not self._leaving.is_set():
            try:
                self._consumer.poll(100)
            except errors.InconsistentGroupProtocolError:
                if not self._refused:
                    log.warning(
                        "Consumer group %r is in use for another store, so this worker reads every partition "
                        "by itself. Unset kafka_group, or give each store its own.",
                        self._group,
                    )
                self._assigned, self._refused = None, True
                self._leaving.wait(self._settings.kafka_session_timeout)
            if (offsets := self._offsets) != committed and time.monotonic() >= commit_at and self._commit():
                committed, commit_at = offsets, time.monotonic() + _COMMIT_SECONDS

    def _subscribe(self) -> KafkaConsumer:
        assignor = RoundRobinPartitionAssignor()
        # A broker admits only members with an assignor in common, so two stores never share a group.
        assignor.name = f"roundrobin-{self.store_id}"
        session_ms = int(self._settings.kafka_session_timeout * 1000)
        consumer = self._topic.clients.open(
            KafkaConsumer,
            self._topic.timeout,
            group_id=self._group,
            partition_assignment_strategy=[assignor],
            enable_auto_commit=False,
            session_timeout_ms=session_ms,
            heartbeat_interval_ms=min(session_ms // 4, 500),
            max_poll_interval_ms=2 * session_ms,
            metadata_max_age_ms=1000,  # to notice added partitions
        )
        consumer.subscribe([self._topic.name], listener=self)
        return consumer

    def _commit(self) -> bool:
        if self._joined:
            with suppress(errors.CommitFailedError, errors.RebalanceInProgressError, errors.RetriableError):
                self._consumer.commit(self._kafka_offsets(), timeout_ms=_LEAVE_SECONDS * 1000)
                return True
        return False

    def _leave(self) -> None:
        if self._consumer is None:
            return
        member, committed = self._consumer.group_metadata(), False
        try:
            committed = self._commit()
        finally:
            self._consumer.close(timeout_ms=_LEAVE_SECONDS * 1000 if committed else 0)
        if not (committed or self._refused):
            # An unanswered join blocks the consumer's connection. An empty group takes offsets from anyone.
            with self._topic.admin() as admin:
                if member.member_id and not member.group_instance_id:
                    admin.remove_group_members(self._group, [MemberToRemove(member_id=member.member_id)])
                admin.alter_group_offsets(self._group, self._kafka_offsets())

    def _kafka_offsets(self) -> dict[TopicPartition, OffsetAndMetadata]:
        return {TopicPartition(self._topic.name, p): OffsetAndMetadata(at) for p, at in self._offsets.items()}
