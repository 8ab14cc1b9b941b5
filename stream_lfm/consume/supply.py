"""Fetches and decodes records; under a backlog, on another thread while the worker waits for Redis."""

from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

from stream_lfm.consume.course import Course
from stream_lfm.consume.entry import without_history
from stream_lfm.events.batch import EventBatch, Span
from stream_lfm.events.decoder import EventDecoder
from stream_lfm.kafka.reader import Reader
from stream_lfm.kafka.records import Records
from stream_lfm.store.event_writer import KeyedEvents

_AHEAD_SECONDS = 1.0  # the records are there, and giving up early would end the batch


class Fetched(NamedTuple):
    records: dict[int, Records]  # by partition
    batches: dict[int, EventBatch]
    events: KeyedEvents  # the batches, less what loaded history covers
    behind: bool  # whether these partitions have more


class Supply:
    """After `look_ahead`, call `settle` before using the reader or the course for anything else."""

    def __init__(self, reader: Reader, decoder: EventDecoder, course: Course) -> None:
        self._course = course
        self._reader = reader
        self._decoder = decoder
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="supply")
        self._coming: Future[tuple[dict[int, int], Fetched]] | None = None

    def take(self, seconds: float) -> Fetched:
        """Wait up to `seconds` for records, and move the reader past them."""
        coming, self._coming = self._coming, None
        positions, fetched = coming.result() if coming else self._fetch(seconds)
        if positions != self._reader.positions:  # a seek came between
            _, fetched = self._fetch(seconds)
        self._reader.advance(fetched.records)
        return fetched

    def look_ahead(self) -> None:
        self._coming = self._thread.submit(self._fetch, _AHEAD_SECONDS)

    def settle(self) -> None:
        if self._coming:
            self._coming.exception()  # `take` raises it

    def discard(self) -> None:
        self.settle()
        self._coming = None

    def close(self) -> None:
        self._thread.shutdown()

    def _fetch(self, seconds: float) -> tuple[dict[int, int], Fetched]:
        reader, course = self._reader, self._course
        found, batches = reader.peek(seconds), {}
        for partition, records in found.items():
            batches[partition] = self._decoder.decode(records.values, records.offsets, records.times)
            batches[partition].span = Span(course.survey.layout.source(partition), records.start, records.end)
        events = KeyedEvents(
            [without_history(batch, course.entry, partition) for partition, batch in batches.items()]
        )
        return dict(reader.positions), Fetched(found, batches, events, not reader.has_reached_ends(found))
