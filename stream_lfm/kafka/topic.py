"""What the admin client knows about a topic: its id, leaders, offsets and configuration."""

import logging
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple, Self

from kafka import KafkaAdminClient, OffsetSpec, TopicPartition, errors
from kafka.admin import ConfigResource

from stream_lfm.errors import StreamLfmError, UnavailableError
from stream_lfm.kafka.clients import Clients, deadline
from stream_lfm.settings.kafka import KafkaSettings
from stream_lfm.store.sources import NO_TOPIC_ID, Source

log = logging.getLogger(__name__)

_CREATION_SECONDS = 15.0
# A client stays with one broker, and one that has lost its controller gives old leaders for good.
_ONE_BROKER_SECONDS = 20.0


class TopicMetadata(NamedTuple):
    """A topic's id and its partitions' leaders at one moment."""

    name: str
    id: str
    leaders: tuple[int | None, ...]  # broker ids
    stored_id: str | None = None  # where a store first read the topic with, or without, an id

    @property
    def partitions(self) -> range:
        return range(len(self.leaders))

    @property
    def online(self) -> list[int]:
        return [partition for partition, leader in enumerate(self.leaders) if leader is not None]

    def source(self, partition: int) -> str:
        return str(Source(self.name, self.stored_id or self.id, partition))


class LogEnd(NamedTuple):
    offset: int
    epoch: int  # of the leader that said so; -1 if it did not tell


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
    """Thread-safe; connects on first use. Offsets are given for the partitions that have a leader."""

    def __init__(self, settings: KafkaSettings, name: str | None = None, timeout: float = 5.0) -> None:
        self.name = name or settings.topic
        self.clients = Clients(settings)
        self.timeout = timeout
        self._partition_count = settings.topic_partitions
        self._client: KafkaAdminClient | None = None
        self._connected_at = 0.0
        self._lock = threading.RLock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Disconnect. A later call connects again, perhaps to another broker."""
        with self._lock:
            client, self._client = self._client, None
            if client:
                client.close()

    @contextmanager
    def admin(self) -> Iterator[KafkaAdminClient]:
        with self._lock:
            try:
                with self.clients.translated():
                    is_new = self._client is None
                    self._client = client = self._client or self.clients.open(
                        KafkaAdminClient, self.timeout, request_timeout_ms=int(self.timeout * 1000)
                    )
                    with deadline(3 * self.timeout, client.close):
                        if is_new:
                            self._connected_at = time.monotonic()
                            self._learn_brokers(client)
                        yield client
            except UnavailableError:
                self.close()  # the client never goes back to its bootstrap servers
                raise

    def metadata(self) -> TopicMetadata | None:
        """None if the broker that answers knows no such topic."""
        if len(self.clients.brokers) > 1 and time.monotonic() - self._connected_at > _ONE_BROKER_SECONDS:
            self.close()
        if self._client:
            try:
                return self._describe()
            except UnavailableError as error:
                # A connection that has lain idle may have died in an outage that is over.
                if not isinstance(error.__cause__, errors.NodeNotReadyError | errors.KafkaConnectionError):
                    raise
        return self._describe()

    def confirm_missing(self) -> None:
        """Raise if the controller has the topic that a broker, which may be starting, did not know."""
        with self.admin() as admin:
            if self._create(admin, validate_only=True)[0] is errors.TopicAlreadyExistsError:
                raise errors.UnknownTopicOrPartitionError(f"a broker does not know {self.name!r} yet")

    def ensure(self) -> TopicMetadata:
        """The metadata, after creating the topic if it is missing."""
        if metadata := self.metadata():
            return metadata
        with self.admin() as admin:
            error, message = self._create(admin, validate_only=False)
        if error is errors.NoError:
            log.info("Created topic %r, which did not exist.", self.name)
        elif error is not errors.TopicAlreadyExistsError:
            raise StreamLfmError(
                f"Topic {self.name!r} does not exist and Kafka would not create it: {message}"
            )
        ready_by = time.monotonic() + _CREATION_SECONDS
        while time.monotonic() < ready_by:
            with suppress(UnavailableError):
                if metadata := self.metadata():
                    self.ends(metadata)  # leaders are announced before they are ready
                    return metadata
            time.sleep(0.02)
        raise UnavailableError(f"Topic {self.name!r} was created but is not ready yet.")

    def firsts(self, metadata: TopicMetadata) -> dict[int, int]:
        return {p: found.offset for p, found in self._offsets(metadata, OffsetSpec.EARLIEST).items()}

    def ends(self, metadata: TopicMetadata, isolation: str = "read_committed") -> dict[int, LogEnd]:
        """Where each partition's readable part ends; an open transaction holds that back."""
        return {
            partition: LogEnd(found.offset, -1 if found.leader_epoch is None else found.leader_epoch)
            for partition, found in self._offsets(metadata, OffsetSpec.LATEST, isolation).items()
        }

    def offsets_at(self, metadata: TopicMetadata, milliseconds: int) -> dict[int, int]:
        """Each partition's first offset with a Kafka time at or after the given one, else its end."""
        ends, found = self.ends(metadata), self._offsets(metadata, max(milliseconds, 0))
        return {p: one.offset if one.offset >= 0 else ends[p].offset for p, one in found.items()}

    def config(self) -> dict[str, str]:
        """The topic's clean-up policy and retention; empty where we may not read them."""
        resource = ConfigResource("topic", self.name, ["cleanup.policy", "retention.ms", "retention.bytes"])
        with self.admin() as admin:
            described = admin.describe_configs([resource], config_filter="all")
        return {name: entry["value"] for name, entry in described["topic"][self.name].items()}

    def sizes(self, metadata: TopicMetadata) -> dict[int, int]:
        """Each partition's bytes on disk; empty where we may not read them."""
        leaders = list({metadata.leaders[partition] for partition in metadata.online})
        with self.admin() as admin:
            brokers = admin.describe_log_dirs({self.name: metadata.online}, leaders)
        return {
            one["partition_index"]: one["partition_size"]
            for broker in brokers
            for folder in broker["log_dirs"]
            for topic in folder["topics"]
            for one in topic["partitions"]
            if topic["name"] == self.name and metadata.leaders[one["partition_index"]] == broker["broker"]
        }

    def is_compacted(self, if_unknown: bool = False) -> bool:
        policy = self.config().get("cleanup.policy")
        return if_unknown if policy is None else "compact" in policy

    def refuse_compaction(self) -> None:
        """For publishers of events, which are keyed by user."""
        if self.is_compacted():
            raise StreamLfmError(
                f"topic {self.name!r} is compacted, so Kafka would keep one event per user: "
                "set its cleanup.policy to delete, or use another topic"
            )

    def was_read_by(self, group: str, metadata: TopicMetadata) -> bool:
        """Whether this consumer group, or one named GROUP.SUFFIX, has committed an offset here."""
        partitions = [TopicPartition(self.name, partition) for partition in metadata.partitions]
        with self.admin() as admin:
            names = [one["group_id"] for one in admin.list_groups()]
            return any(
                committed.offset > 0
                for name in names
                if group in (name, name.rpartition(".")[0])
                for committed in admin.list_group_offsets({name: partitions})[name].values()
            )

    def lag(self, positions: Mapping[str, int]) -> Lag:
        """How far the given positions, by source name, are from both ends of the topic."""
        metadata = self.metadata()
        if metadata is None:
            return Lag(0, None, [])
        if not any(metadata.source(partition) in positions for partition in metadata.partitions):
            metadata = metadata._replace(stored_id=NO_TOPIC_ID)
        firsts, ends = self.firsts(metadata), self.ends(metadata)
        parts = [PartitionLag(p, firsts[p], positions.get(metadata.source(p)), ends[p].offset) for p in ends]
        return Lag(
            sum(max(part.end - max(part.position or 0, part.first), 0) for part in parts),
            min((part.position - part.first for part in parts if part.position is not None), default=None),
            parts,
        )

    def _describe(self) -> TopicMetadata | None:
        with self.admin() as admin:
            (topic,) = admin.describe_topics([self.name])
            if topic["error_code"] == errors.UnknownTopicOrPartitionError.errno:
                self._learn_brokers(admin)
                return None
            if topic["error_code"]:
                raise errors.for_code(topic["error_code"])(f"topic {self.name!r}")
            leaders = sorted((one["partition_index"], one["leader_id"]) for one in topic["partitions"])
            metadata = TopicMetadata(
                self.name,
                str(topic.get("topic_id") or NO_TOPIC_ID)[:8],
                tuple(leader if leader >= 0 else None for _, leader in leaders),
            )
            if not metadata.online:
                raise errors.LeaderNotAvailableError(f"no partition of {self.name!r} has a leader")
            return metadata

    def _learn_brokers(self, admin: KafkaAdminClient) -> None:
        brokers = admin.describe_cluster()["brokers"]
        if not brokers:
            raise errors.NodeNotReadyError("the broker is starting, and has no metadata yet")
        self.clients.brokers = [
            f"[{one['host']}]:{one['port']}" if ":" in one["host"] else f"{one['host']}:{one['port']}"
            for one in brokers
            if not one.get("is_fenced")
        ]

    def _offsets(self, metadata: TopicMetadata, at: int, isolation: str = "read_committed") -> dict[int, Any]:
        asked = {TopicPartition(self.name, partition): at for partition in metadata.online}
        with self.admin() as admin:
            found = admin.list_partition_offsets(asked, isolation)
        return {one.partition: found[one] for one in asked}

    def _create(self, admin: KafkaAdminClient, validate_only: bool) -> tuple[type, str]:
        wanted = {self.name: {"num_partitions": self._partition_count}}
        (answer,) = admin.create_topics(wanted, validate_only=validate_only, raise_errors=False)["topics"]
        error = errors.for_code(answer["error_code"])
        if issubclass(error, errors.RetriableError):
            raise error(f"creating topic {self.name!r}")
        return error, answer.get("error_message") or error.message
