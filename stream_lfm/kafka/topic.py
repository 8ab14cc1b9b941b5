"""What Kafka knows about a topic: its identity, leaders and offsets."""

import logging
import threading
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple, Self
from uuid import UUID

from kafka import errors
from kafka.protocol.admin import CreateTopicsRequest, DescribeConfigsRequest
from kafka.protocol.consumer import ListOffsetsRequest, OffsetFetchRequest, OffsetForLeaderEpochRequest
from kafka.protocol.metadata import FindCoordinatorRequest, MetadataRequest

from stream_lfm.errors import StreamLfmError, UnavailableError
from stream_lfm.kafka.brokers import Brokers
from stream_lfm.kafka.config import Address
from stream_lfm.kafka.failures import check, translated
from stream_lfm.settings.kafka import KafkaSettings


class Source(NamedTuple):
    """A partition. The topic's id is part of the name, so a re-created topic never inherits positions."""

    topic: str
    topic_id: str
    partition: int

    def __str__(self) -> str:
        return f"kafka:{self.topic}:{self.topic_id}:{self.partition}"


def parse_source(name: str) -> Source | None:
    """The partition a source name stands for; None for a file or another writer."""
    match name.split(":"):
        case ["kafka", topic, topic_id, partition] if partition.isdecimal():
            return Source(topic, topic_id, int(partition))
    return None


log = logging.getLogger(__name__)

READ_COMMITTED = 1
_FIRST, _END = -2, -1  # ListOffsets' special times
_TOPIC_RESOURCE = 2
_CREATION_SECONDS = 15.0


@dataclass(frozen=True)
class TopicMetadata:
    """A topic's identity and its partitions' leaders at one moment."""

    name: str
    uuid: UUID | None  # None on brokers before 2.8
    leaders: tuple[Address, ...]

    @property
    def id(self) -> str:
        return self.uuid.hex[:8] if self.uuid else "0"

    @property
    def partitions(self) -> range:
        return range(len(self.leaders))

    def source(self, partition: int) -> str:
        return str(Source(self.name, self.id, partition))

    def by_leader(self, partitions: Iterable[int]) -> dict[Address, list[int]]:
        groups = defaultdict(list)
        for partition in partitions:
            groups[self.leaders[partition]].append(partition)
        return groups


class PartitionLag(NamedTuple):
    partition: int
    first: int  # the oldest offset Kafka still has
    position: int | None  # None before the partition was first read
    end: int


class Lag(NamedTuple):
    events: int  # offsets not applied yet
    headroom: int | None  # how many offsets retention can delete before one is unread
    partitions: list[PartitionLag]


class Topic:
    """Questions about one topic. Thread-safe; connects on first use, and fails fast in an outage."""

    def __init__(self, settings: KafkaSettings, name: str | None = None, timeout: float = 5.0) -> None:
        self.name = name or settings.topic
        self._settings = settings
        self._brokers = Brokers(settings, timeout)
        self._lock = threading.RLock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        with self._lock:
            self._brokers.close()

    def layout(self) -> TopicMetadata | None:
        """None if the topic does not exist."""
        with self._asking():
            reply = self._metadata()
            (topic,) = reply.topics
            if topic.error_code == errors.UnknownTopicOrPartitionError.errno:
                return None
            check(topic.error_code, f"topic {self.name!r}")
            addresses = {broker.node_id: (broker.host, broker.port) for broker in reply.brokers}
            self._brokers.learn(addresses.values())
            leaders = {part.partition_index: addresses.get(part.leader_id) for part in topic.partitions}
            led = tuple(leader for _, leader in sorted(leaders.items()) if leader)
            if not led or len(led) < len(leaders):
                raise errors.LeaderNotAvailableError(f"a partition of {self.name!r} has no leader")
            return TopicMetadata(self.name, topic.topic_id, led)

    def ensure(self) -> TopicMetadata:
        """The layout, after creating the topic if it is missing."""
        if layout := self.layout():
            return layout
        self._create()
        deadline = time.monotonic() + _CREATION_SECONDS
        while time.monotonic() < deadline:
            try:
                if layout := self.layout():
                    self.ends(layout)  # leaders are announced before they are ready
                    return layout
            except UnavailableError:
                pass
            time.sleep(0.02)
        raise UnavailableError(f"Topic {self.name!r} was created but is not ready yet.")

    def firsts(self, layout: TopicMetadata) -> list[int]:
        return self._offsets(layout, _FIRST)

    def ends(self, layout: TopicMetadata) -> list[int]:
        """Where each partition's readable part ends; an open transaction holds that back."""
        return self._offsets(layout, _END)

    def offsets_at(self, layout: TopicMetadata, milliseconds: int) -> list[int]:
        """Each partition's first offset with a Kafka time at or after the given one, else its end."""
        ends = self.ends(layout)
        found = self._offsets(layout, max(milliseconds, 0))
        return [offset if offset >= 0 else end for offset, end in zip(found, ends, strict=True)]

    def epoch_end(self, layout: TopicMetadata, partition: int, epoch: int) -> int | None:
        """Where the records written under a leader epoch end; None if the log has not come that far."""
        wanted = OffsetForLeaderEpochRequest.OffsetForLeaderTopic
        asked = wanted.OffsetForLeaderPartition(partition=partition, leader_epoch=epoch)
        request = OffsetForLeaderEpochRequest(
            replica_id=-1, topics=[wanted(topic=self.name, partitions=[asked])]
        )
        with self._asking():
            answer = self._brokers.ask(layout.leaders[partition], request).topics[0].partitions[0]
            check(answer.error_code, f"topic {self.name!r}")
        return answer.end_offset if answer.end_offset >= 0 else None

    def config(self) -> dict[str, str]:
        """The topic's clean-up policy and retention time; empty where we may not read them."""
        resource = DescribeConfigsRequest.DescribeConfigsResource(
            resource_type=_TOPIC_RESOURCE,
            resource_name=self.name,
            configuration_keys=["cleanup.policy", "retention.ms"],
        )
        with self._asking():
            reply = self._brokers.ask_any(DescribeConfigsRequest(resources=[resource]))
        return {entry.name: entry.value for entry in reply.results[0].configs}

    def is_compacted(self) -> bool:
        return "compact" in self.config().get("cleanup.policy", "")

    def refuse_compaction(self) -> None:
        """For publishers of events, which are keyed by user."""
        if self.is_compacted():
            raise StreamLfmError(
                f"topic {self.name!r} is compacted, so Kafka would keep one event per user: "
                "set its cleanup.policy to delete, or use another topic"
            )

    def coordinator(self, group: str) -> Address:
        with self._asking():
            found = self._brokers.ask_any(FindCoordinatorRequest(key=group, key_type=0, max_version=3))
            check(found.error_code, f"consumer group {group!r}")
        return found.host, found.port

    def was_read_by(self, group: str, layout: TopicMetadata) -> bool:
        """Whether the consumer group has ever committed an offset here."""
        wanted = OffsetFetchRequest.OffsetFetchRequestTopic(
            name=self.name, partition_indexes=list(layout.partitions)
        )
        with self._asking():
            request = OffsetFetchRequest(group_id=group, topics=[wanted], max_version=7)
            reply = self._brokers.ask(self.coordinator(group), request)
            check(reply.error_code, f"consumer group {group!r}")
        return any(part.committed_offset > 0 for topic in reply.topics for part in topic.partitions)

    def lag(self, positions: Mapping[str, int]) -> Lag:
        """How far the given positions, by source name, are from both ends of the topic."""
        layout = self.layout()
        if layout is None:
            return Lag(0, None, [])
        parts = [
            PartitionLag(partition, first, positions.get(layout.source(partition)), end)
            for partition, (first, end) in enumerate(zip(self.firsts(layout), self.ends(layout), strict=True))
        ]
        return Lag(
            sum(max(part.end - max(part.position or 0, part.first), 0) for part in parts),
            min((part.position - part.first for part in parts if part.position is not None), default=None),
            parts,
        )

    @contextmanager
    def _asking(self) -> Iterator[None]:
        with self._lock, translated(self._settings):
            yield

    def _metadata(self) -> Any:
        wanted = MetadataRequest.MetadataRequestTopic(name=self.name)
        return self._brokers.ask_any(MetadataRequest(topics=[wanted], allow_auto_topic_creation=False))

    def _offsets(self, layout: TopicMetadata, milliseconds: int) -> list[int]:
        wanted = ListOffsetsRequest.ListOffsetsTopic
        offsets = [0] * len(layout.leaders)
        with self._asking():
            for leader, partitions in layout.by_leader(layout.partitions).items():
                asked = [
                    wanted.ListOffsetsPartition(partition_index=partition, timestamp=milliseconds)
                    for partition in partitions
                ]
                request = ListOffsetsRequest(
                    replica_id=-1,
                    isolation_level=READ_COMMITTED,
                    topics=[wanted(name=self.name, partitions=asked)],
                    max_version=7,
                )
                for answer in self._brokers.ask(leader, request).topics[0].partitions:
                    check(answer.error_code, f"topic {self.name!r}")
                    offsets[answer.partition_index] = answer.offset
        return offsets

    def _create(self) -> None:
        wanted = CreateTopicsRequest.CreatableTopic(
            name=self.name, num_partitions=self._settings.topic_partitions, replication_factor=-1
        )
        request = CreateTopicsRequest(topics=[wanted], timeout_ms=int(self._brokers.timeout * 1000))
        with self._asking():
            cluster = self._metadata()
            for broker in cluster.brokers:
                if broker.node_id == cluster.controller_id:
                    (answer,) = self._brokers.ask((broker.host, broker.port), request).topics
                    break
            else:
                raise errors.NotControllerError("the cluster has no controller")
            error = errors.for_code(answer.error_code)
            if issubclass(error, errors.RetriableError):
                raise error(f"creating topic {self.name!r}")
        if error is errors.NoError:
            log.info("Created topic %r, which did not exist.", self.name)
        elif error is not errors.TopicAlreadyExistsError:
            raise StreamLfmError(
                f"Topic {self.name!r} does not exist and Kafka would not create it: "
                f"{answer.error_message or error.message}"
            )
