"""Fetching committed records from given offsets."""

import time
from collections.abc import Iterable, Mapping
from typing import Any

from kafka import errors
from kafka.future import Future
from kafka.protocol.consumer import FetchRequest

from stream_lfm.errors import InputError
from stream_lfm.kafka.brokers import Brokers
from stream_lfm.kafka.config import Address
from stream_lfm.kafka.failures import PositionError, check, translated
from stream_lfm.kafka.records import Records, read_records
from stream_lfm.kafka.topic import READ_COMMITTED, TopicMetadata
from stream_lfm.settings.kafka import KafkaSettings

_TIMEOUT_SECONDS = 15.0
_BROKER_WAIT_MS = 500  # a broker answers as soon as it has a record, or after this long
_MIN_FETCH_BYTES, _MAX_FETCH_BYTES = 2**12, 2**25
_FETCH_BY_TOPIC_ID = 13


class Reader:
    """Keeps one fetch waiting at each leader. Reads what is there: little when idle, much under backlog."""

    def __init__(self, settings: KafkaSettings, layout: TopicMetadata) -> None:
        self.positions: dict[int, int] = {}
        self.epochs: dict[int, int] = {}  # of the record before each position, once one was read
        self._settings = settings
        self._layout = layout
        self._brokers = Brokers(settings, _TIMEOUT_SECONDS)
        self._fetches: dict[Address, tuple[Future, dict[int, int]]] = {}
        self._caught_up: set[int] = set()
        self._record_bytes = 30.0
        self._turn = 0

    @property
    def caught_up(self) -> bool:
        """Whether the latest fetch of every partition reached its end."""
        return self.has_reached_ends(self.positions)

    def has_reached_ends(self, partitions: Iterable[int]) -> bool:
        return self._caught_up.issuperset(partitions)

    def seek(self, layout: TopicMetadata, positions: Mapping[int, int]) -> None:
        """Read exactly these partitions from now on, each from its offset."""
        kept = {partition for partition, at in positions.items() if self.positions.get(partition) == at}
        self._layout = layout
        self.positions = dict(positions)
        self.epochs = {partition: epoch for partition, epoch in self.epochs.items() if partition in kept}
        self._caught_up &= kept

    def read(self, seconds: float) -> dict[int, Records]:
        """Wait up to `seconds` for records, and move past them. After an error, nothing has moved."""
        found = self.peek(seconds)
        self.advance(found)
        return found

    def peek(self, seconds: float) -> dict[int, Records]:
        deadline = time.monotonic() + seconds
        with translated(self._settings):
            while True:
                self._start_fetches()
                self._brokers.wait(
                    [fetch for fetch, _ in self._fetches.values()], deadline - time.monotonic()
                )
                found = self._collect()
                if found or time.monotonic() >= deadline:
                    return found

    def advance(self, found: Mapping[int, Records]) -> None:
        for partition, records in found.items():
            self.positions[partition], self.epochs[partition] = records.end, records.epoch
        if count := sum(len(records.values) for records in found.values()):
            self._record_bytes = sum(records.size for records in found.values()) / count

    def close(self) -> None:
        self._brokers.close()

    def _share(self) -> int:
        """Records that one partition may add to a batch."""
        return max(
            self._settings.records_per_write // max(len(self.positions.keys() - self._caught_up), 1), 1
        )

    def _start_fetches(self) -> None:
        wanted = FetchRequest.FetchTopic
        size = int(min(max(self._share() * self._record_bytes, _MIN_FETCH_BYTES), _MAX_FETCH_BYTES))
        for leader, partitions in self._layout.by_leader(self.positions).items():
            if leader in self._fetches:
                continue
            # Only the first partition asked for is sure to get a batch larger than its share: take turns.
            self._turn += 1
            first = self._turn % len(partitions)
            asked = [
                wanted.FetchPartition(
                    partition=partition,
                    fetch_offset=self.positions[partition],
                    last_fetched_epoch=self.epochs.get(partition, -1),
                    partition_max_bytes=size,
                )
                for partition in partitions[first:] + partitions[:first]
            ]
            request = FetchRequest(
                max_wait_ms=_BROKER_WAIT_MS if self.has_reached_ends(partitions) else 0,
                min_bytes=1,
                max_bytes=_MAX_FETCH_BYTES,
                isolation_level=READ_COMMITTED,
                topics=[wanted(topic=self._layout.name, topic_id=self._layout.uuid, partitions=asked)],
                max_version=_FETCH_BY_TOPIC_ID,
            )
            offsets = {partition: self.positions[partition] for partition in partitions}
            self._fetches[leader] = self._brokers.start(leader, request), offsets

    def _collect(self) -> dict[int, Records]:
        found: dict[int, Records] = {}
        share, room = self._share(), self._settings.records_per_write
        for leader, (fetch, offsets) in list(self._fetches.items()):
            if not fetch.is_done:
                continue
            del self._fetches[leader]
            reply = self._brokers.result(fetch)
            check(reply.error_code or 0, f"topic {self._layout.name!r}")
            for answer in (answer for topic in reply.responses for answer in topic.partitions):
                partition = answer.partition_index
                if self.positions.get(partition) != offsets[partition]:  # fetched before a seek
                    continue
                records = self._read(answer, share) if room > 0 else None
                if records:
                    found[partition] = records
                    room -= len(records.values)
                if (records.end if records else offsets[partition]) >= answer.last_stable_offset:
                    self._caught_up.add(partition)
                else:
                    self._caught_up.discard(partition)
        return found

    def _read(self, answer: Any, limit: int) -> Records | None:
        start = self.positions[answer.partition_index]
        where = f"Topic {self._layout.name!r}, partition {answer.partition_index}"
        diverged = answer.diverging_epoch is not None and answer.diverging_epoch.end_offset >= 0
        if diverged or answer.error_code == errors.OffsetOutOfRangeError.errno:
            raise PositionError(f"{where} does not continue at offset {start}")
        check(answer.error_code, where)
        if not answer.records:
            return None
        aborted = [(txn.first_offset, txn.producer_id) for txn in answer.aborted_transactions or ()]
        try:
            records = read_records(answer.records, start, aborted, limit)
        except InputError as error:
            raise InputError(f"{where}: {error}. Nothing was skipped.") from error
        return records if records.end > start else None
