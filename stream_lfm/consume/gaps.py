"""Finds events that Kafka no longer has. The consumer stops at such a gap, and never skips it."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from stream_lfm.errors import StreamLfmError
from stream_lfm.kafka.reader import scan
from stream_lfm.kafka.topic import Topic, TopicMetadata


class Gap(NamedTuple):
    cause: Literal["retention", "compaction", "truncation", "deletion"]
    topic: str
    partition: int
    start: int
    end: int | None  # None where it is not known

    def __str__(self) -> str:
        where = f"topic {self.topic!r}, partition {self.partition}"
        if self.end is None:
            return f"{where}: the topic was deleted or re-created, with anything from offset {self.start} on"
        offsets = f"offsets {self.start} to {self.end - 1}"
        return {
            "retention": f"{where}: retention has removed {offsets}, which the store has not applied",
            "compaction": f"{where}: some of {offsets} hold no record, and the topic is compacted or we lack "
            "DescribeConfigs on it (set allow_compaction if a key's latest record says all there is to know)",
            "truncation": f"{where}: Kafka has lost {offsets}, which were applied, and reuses their numbers",
        }[self.cause]


class MissingEventsError(StreamLfmError):
    """Reading on would skip events."""

    def __init__(self, gaps: Sequence[Gap]) -> None:
        self.gaps = gaps
        lines = "".join(f"\n  {gap}" for gap in gaps)
        super().__init__(
            f"Stopped, because Kafka no longer has what the store needs:{lines}\n"
            "Run `stream-lfm accept-gap` to go on with what Kafka has."
        )


class Checkpoint(NamedTuple):
    """No applied record before `offset` has a later leader epoch or Kafka time than these."""

    offset: int = 0
    epoch: int = -1
    time: int = 0  # microseconds


def find_truncation(
    topic: Topic, metadata: TopicMetadata, partition: int, checkpoint: Checkpoint, applied_to: int
) -> Gap | None:
    """Where a newer leader has cut the log back below `applied_to`, whether or not it has grown again.

    Only a new leader truncates, and all that it writes has its own epoch. So the gap starts at the first
    record of a later epoch than the checkpoint's, and reading on from there applies nothing twice.
    """
    first = topic.firsts(metadata)[partition]
    end = topic.ends(metadata, "read_uncommitted")[partition]
    if end.epoch <= checkpoint.epoch:
        return None
    cut = min(end.offset, applied_to)
    stop, width = min(cut, checkpoint.offset), 1
    while stop > first and checkpoint.epoch >= 0:  # backwards, until a record that was there before
        start, intact = max(stop - width, first), False
        for records in scan(topic, metadata, partition, start, stop, isolation_level="read_uncommitted"):
            newer = records.epochs > checkpoint.epoch
            cut = int(np.min(records.offsets[newer], initial=cut))
            intact |= not newer.all()
        stop, width = first if intact else start, 16 * width
    return Gap("truncation", topic.name, partition, cut, applied_to) if cut < applied_to else None
