"""Where a store starts reading a topic."""

import logging

import numpy as np

from stream_lfm.consume.bookmarks import Entry
from stream_lfm.events.batch import EventBatch, Op
from stream_lfm.kafka.topic import Topic, TopicMetadata

log = logging.getLogger(__name__)

_CLOCK_SKEW_MS = 3_600_000  # how far an event's own time may run ahead of its Kafka time


def choose_entry(topic: Topic, layout: TopicMetadata, start_at: int | None, read_before: bool) -> Entry:
    """Start at the oldest record, or where history that ends at `start_at` (microseconds) leaves off.

    `read_before` means that Redis has lost what it once read. What Kafka has dropped since is then a
    gap, not a start.
    """
    firsts, ends = dict(enumerate(topic.firsts(layout))), dict(enumerate(topic.ends(layout)))
    if start_at is None:
        if read_before:
            return Entry()
        if dropped := sum(firsts.values()):
            log.warning(
                "Starting at the oldest record of %r; Kafka has dropped %d older.", layout.name, dropped
            )
        return Entry(firsts, ends)

    milliseconds = start_at // 1000
    starts = dict(enumerate(topic.offsets_at(layout, milliseconds - _CLOCK_SKEW_MS)))
    for partition, offset in enumerate(topic.offsets_at(layout, milliseconds)):
        if offset == firsts[partition]:  # nothing older is left to show that the two overlap
            starts[partition] = 0
    return Entry(starts, {} if read_before else ends, start_at, ends)


def without_history(batch: EventBatch, entry: Entry, partition: int) -> EventBatch:
    """Leave out the ratings and deletes that the loaded history already reflects."""
    before = entry.history_before.get(partition, 0)
    if not len(batch) or batch.position[0] >= before:
        return batch
    loaded = (batch.position < before) & (batch.time < entry.history_until) & (batch.op <= Op.DELETE)
    return batch.take(np.flatnonzero(~loaded))
