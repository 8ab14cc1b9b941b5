"""Membership of the consumer group, which shares partitions out and shows lag tools our offsets."""

import threading
from collections.abc import Mapping
from contextlib import closing, suppress
from typing import Any

from kafka import errors
from kafka.protocol.consumer import (
    ConsumerProtocolAssignment,
    ConsumerProtocolSubscription,
    HeartbeatRequest,
    JoinGroupRequest,
    LeaveGroupRequest,
    OffsetCommitRequest,
    SyncGroupRequest,
)

from stream_lfm.errors import StreamLfmError, UnavailableError
from stream_lfm.kafka.brokers import Brokers
from stream_lfm.kafka.config import Address
from stream_lfm.kafka.failures import check, translated
from stream_lfm.kafka.topic import Topic
from stream_lfm.settings import Settings

_REQUEST_SECONDS = 5.0
_FAREWELL_SECONDS = 1.0
_RETRY_SECONDS = 0.25
_NO_GENERATION = -1
_JOIN_AGAIN = (
    errors.MemberIdRequiredError,
    errors.RebalanceInProgressError,
    errors.IllegalGenerationError,
    errors.UnknownMemberIdError,
)


def group_name(settings: Settings) -> str:
    return settings.kafka_group or f"stream-lfm.{settings.namespace}.{settings.topic}"


class Member:
    """Keeps a place in the group from a thread of its own, so a long batch never holds up a rebalance.

    Correctness does not rest on it: the store refuses what it has applied, whoever reads it.
    """

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._group = group_name(settings)
        self._session = settings.kafka_session_timeout
        self._topic = Topic(settings)
        # A join is answered only when every member has joined or timed out.
        self._brokers = Brokers(settings, 2 * self._session + _REQUEST_SECONDS)
        self._coordinator: Address | None = None
        self._id, self._generation = "", _NO_GENERATION
        self._partitions: frozenset[int] | None = None
        self._offsets: Mapping[int, int] = {}
        self._failure: Exception | None = None
        self._leaving = threading.Event()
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
        self._thread.join(3 * _FAREWELL_SECONDS)

    def _run(self) -> None:
        with self._topic, closing(self._brokers):
            while not self._leaving.is_set():
                try:
                    with translated(self._settings), suppress(*_JOIN_AGAIN, _LeavingError):
                        self._coordinator = self._topic.coordinator(self._group)
                        self._stay(self._join())
                except UnavailableError:
                    self._leaving.wait(_RETRY_SECONDS)
                except Exception as error:
                    self._failure = error
                    return
            with suppress(StreamLfmError), translated(self._settings):
                self._say_farewell()

    def _join(self) -> int | None:
        """Take a share. The member that deals the shares returns how many partitions it dealt."""
        self._generation = _NO_GENERATION
        topic, session_ms = self._topic.name, int(self._session * 1000)
        joined = self._ask(
            JoinGroupRequest(
                group_id=self._group,
                session_timeout_ms=session_ms,
                rebalance_timeout_ms=2 * session_ms,
                member_id=self._id,
                protocol_type="consumer",
                protocols=[("stream-lfm", ConsumerProtocolSubscription(0, [topic], b""))],
                max_version=5,
            )
        )
        self._id, count, shares = joined.member_id, None, []
        if joined.leader == self._id:
            count, members = self._count(), sorted(member.member_id for member in joined.members)
            for place, member in enumerate(members):
                dealt = list(range(place, count, len(members)))
                shares.append((member, ConsumerProtocolAssignment(0, [(topic, dealt)], b"")))
        synced = self._ask(
            SyncGroupRequest(
                group_id=self._group,
                generation_id=joined.generation_id,
                member_id=self._id,
                assignments=shares,
                max_version=3,
            )
        )
        self._generation = joined.generation_id
        share = ConsumerProtocolAssignment.decode(synced.assignment).partitions()
        self._partitions = frozenset(partition.partition for partition in share)
        return count

    def _stay(self, dealt: int | None) -> None:
        """Beat and commit until the shares must be dealt again."""
        committed: Mapping[int, int] = {}
        while not self._leaving.wait(min(self._session / 4, 0.5)):
            self._ask(
                HeartbeatRequest(group_id=self._group, generation_id=self._generation, member_id=self._id)
            )
            if (offsets := self._offsets) != committed:
                self._reply(self._commit_request(offsets))
                committed = offsets
            if dealt is not None and self._count() != dealt:
                return

    def _say_farewell(self) -> None:
        """On a new connection, since a join that is still unanswered would block the old one."""
        coordinator = self._coordinator or self._topic.coordinator(self._group)
        with closing(Brokers(self._settings, _FAREWELL_SECONDS)) as brokers:
            joined = self._generation != _NO_GENERATION
            if joined and self._offsets:
                brokers.ask(coordinator, self._commit_request(self._offsets))
            if self._id:
                leave = LeaveGroupRequest(group_id=self._group, member_id=self._id, max_version=2)
                brokers.ask(coordinator, leave)
            if not joined and self._offsets:  # an empty group takes offsets from anyone
                self._id = ""
                brokers.ask(coordinator, self._commit_request(self._offsets))

    def _count(self) -> int:
        layout = self._topic.layout()
        return len(layout.partitions) if layout else 0

    def _commit_request(self, offsets: Mapping[int, int]) -> Any:
        wanted = OffsetCommitRequest.OffsetCommitRequestTopic
        partitions = [
            wanted.OffsetCommitRequestPartition(partition_index=partition, committed_offset=offset)
            for partition, offset in offsets.items()
        ]
        return OffsetCommitRequest(
            group_id=self._group,
            generation_id_or_member_epoch=self._generation,
            member_id=self._id,
            topics=[wanted(name=self._topic.name, partitions=partitions)],
            max_version=8,
        )

    def _ask(self, request: Any) -> Any:
        reply = self._reply(request)
        if reply.error_code == errors.MemberIdRequiredError.errno:
            self._id = reply.member_id
        elif reply.error_code == errors.UnknownMemberIdError.errno:
            self._id = ""
        elif reply.error_code == errors.InvalidSessionTimeoutError.errno:
            raise StreamLfmError("kafka_session_timeout is outside the range that the brokers allow.")
        check(reply.error_code, f"consumer group {self._group!r}")
        return reply

    def _reply(self, request: Any) -> Any:
        assert self._coordinator
        future = self._brokers.start(self._coordinator, request)
        while not future.is_done:
            self._brokers.wait([future], 0.05)
            if self._leaving.is_set() and not future.is_done:
                raise _LeavingError
        return self._brokers.result(future)


class _LeavingError(Exception):
    """Ends the wait for a reply."""
