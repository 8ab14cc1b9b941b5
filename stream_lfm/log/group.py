"""Membership of the consumer group, which shares partitions out and shows lag tools our offsets."""

import threading
import time
from collections.abc import Collection, Mapping
from contextlib import suppress

from kafka import ConsumerRebalanceListener, KafkaConsumer, OffsetAndMetadata, TopicPartition, errors

from stream_lfm.errors import UnavailableError
from stream_lfm.log.config import client_options
from stream_lfm.log.failures import translated
from stream_lfm.settings import Settings

_POLL_MS = 200
_REQUEST_MS = 2000
_METADATA_MS = 3000  # how soon added partitions are shared out
_COMMIT_SECONDS = 1.0
_LEAVE_SECONDS = 4.0  # a new group takes 3 s to form under a broker's default settings


def group_name(settings: Settings) -> str:
    return settings.kafka_group or f"stream-lfm.{settings.namespace}.{settings.topic}"


class Member(ConsumerRebalanceListener):
    """Keeps a place in the group from a thread of its own, so a long batch never holds up a rebalance.

    It reads no records. Correctness does not rest on it: the store refuses what it has applied.
    """

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._partitions: frozenset[int] | None = None
        self._offsets: Mapping[int, int] = {}
        self._failure: Exception | None = None
        self._leaving = threading.Event()
        self._abandoned = False
        self._thread = threading.Thread(target=self._run, name="kafka-group", daemon=True)
        self._thread.start()

    def partitions(self) -> frozenset[int] | None:
        """This worker's latest share; None until the group has given one."""
        if self._failure:
            raise self._failure
        return self._partitions

    def commit(self, offsets: Mapping[int, int]) -> None:
        """Have these offsets committed soon, if Kafka will take them."""
        self._offsets = offsets

    def leave(self) -> None:
        self._leaving.set()
        self._thread.join(_LEAVE_SECONDS)
        self._abandoned = True

    def on_partitions_assigned(self, assigned: Collection[TopicPartition]) -> None:
        for partition in assigned:
            self._client.pause(partition)
            self._client.seek(partition, 0)  # never fetched from; saves the client looking one up
        self._partitions = frozenset(partition.partition for partition in assigned)

    def on_partitions_revoked(self, revoked: Collection[TopicPartition]) -> None:
        """The old share is read on until the new one is known."""

    def _run(self) -> None:
        while not self._leaving.is_set():
            try:
                with translated(self._settings):
                    self._take_part()
            except UnavailableError:
                self._leaving.wait(1.0)
            except Exception as error:
                self._failure = error
                return

    def _take_part(self) -> None:
        session_ms = int(self._settings.kafka_session_timeout * 1000)
        self._client = KafkaConsumer(
            **client_options(self._settings),
            group_id=group_name(self._settings),
            session_timeout_ms=session_ms,
            heartbeat_interval_ms=min(session_ms // 3, 1000),
            max_poll_interval_ms=max(session_ms, 30_000),
            metadata_max_age_ms=_METADATA_MS,
            reconnect_backoff_max_ms=2000,
            enable_auto_commit=False,
            allow_auto_create_topics=False,
            metrics_enabled=False,
        )
        try:
            self._client.subscribe([self._settings.topic], listener=self)
            committed, due = None, 0.0
            # Leaving halfway through the first join would strand a share with a member that is gone.
            while not self._leaving.is_set() or (self._partitions is None and not self._abandoned):
                self._client.poll(timeout_ms=_POLL_MS)
                offsets = self._offsets
                if time.monotonic() >= due and offsets != committed and self._commit(offsets):
                    committed, due = offsets, time.monotonic() + _COMMIT_SECONDS
            self._commit(self._offsets)
        finally:
            self._client.close(timeout_ms=_REQUEST_MS)

    def _commit(self, offsets: Mapping[int, int]) -> bool:
        if self._partitions is None:
            return False
        topic = self._settings.topic
        wanted = {TopicPartition(topic, number): OffsetAndMetadata(at) for number, at in offsets.items()}
        with suppress(errors.KafkaError):
            self._client.commit(wanted, timeout_ms=_REQUEST_MS)
            return True
        return False
