"""Events that Kafka no longer has: finding them, and going on without them."""

from collections.abc import Collection, Mapping, Sequence
from typing import Literal, NamedTuple

from stream_lfm.consume.bookmarks import Bookmarks, Entry
from stream_lfm.errors import StreamLfmError
from stream_lfm.kafka.topic import Topic, TopicMetadata, parse_source
from stream_lfm.store.sources import Progress
from stream_lfm.store.store import Store

NEVER_READ = Progress(0, 0)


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
            "compaction": f"{where}: compaction has removed records among {offsets}, not applied yet "
            "(set allow_compaction if a key's latest record always says all there is to know)",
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


class Survey(NamedTuple):
    """The store's progress beside the topic's bounds, by partition."""

    layout: TopicMetadata
    firsts: list[int]
    progress: list[Progress]
    ends: list[int]

    @classmethod
    def take(cls, topic: Topic, layout: TopicMetadata, store: Store) -> "Survey":
        # In this order, no other worker's progress meanwhile can look like a gap.
        firsts, progress, ends = topic.firsts(layout), store.sources.progress(), topic.ends(layout)
        return cls(
            layout, firsts, [progress.get(layout.source(p), NEVER_READ) for p in layout.partitions], ends
        )


def replaced_sources(
    progress: Mapping[str, Progress], topic: str, layout: TopicMetadata | None
) -> dict[str, Gap]:
    """The partitions the store has read of an earlier topic with this name."""
    return {
        name: Gap("deletion", topic, source.partition, progress[name].lowest, None)
        for name in sorted(progress)
        if (source := parse_source(name)) and source.topic == topic
        if layout is None or source.topic_id != layout.id
    }


def find_gaps(topic: Topic, survey: Survey, bookmarks: Bookmarks, thorough: Collection[int]) -> list[Gap]:
    """For the `thorough` partitions, also ask whether the log was cut back and has grown again."""
    gaps, name = [], survey.layout.name
    for partition, (lowest, highest) in enumerate(survey.progress):
        first, intact = survey.firsts[partition], survey.ends[partition]
        if lowest < first:
            gaps.append(Gap("retention", name, partition, lowest, first))
        if partition in thorough and (checkpoint := bookmarks.checkpoint(partition)):
            cut = topic.epoch_end(survey.layout, partition, checkpoint.epoch)
            if cut is None:  # a log from before that leader: where it differs cannot be told
                intact = min(intact, checkpoint.offset - 1)
            elif cut < checkpoint.offset:
                intact = min(intact, cut)
        if intact < highest:
            gaps.append(Gap("truncation", name, partition, intact, highest))
    return gaps


def accept_gaps(topic: Topic, store: Store) -> list[Gap]:
    """Move the store's positions to what Kafka has, and accept all compaction so far.

    Safe to repeat after an interruption. No rating changes.
    """
    layout = topic.layout()
    replaced = replaced_sources(store.sources.progress(), topic.name, layout)
    if layout is None and not replaced:
        return []
    layout = layout or topic.ensure()
    bookmarks, survey = Bookmarks(store, layout), Survey.take(topic, layout, store)
    gaps = find_gaps(topic, survey, bookmarks, layout.partitions)
    entry = bookmarks.entry
    if entry is None and not (replaced or any(progress.highest for progress in survey.progress)):
        return []  # never read, so nothing is missing; `consume` decides where to start
    entry = entry or Entry()
    if topic.is_compacted():
        gaps += [
            Gap("compaction", topic.name, partition, progress.lowest, end)
            for partition, (progress, end) in enumerate(zip(survey.progress, survey.ends, strict=True))
            if max(progress.lowest, entry.holes_before.get(partition, 0)) < end
        ]
    entry.holes_before = dict(enumerate(survey.ends))
    for gap in gaps:
        if gap.cause == "truncation":
            for offsets in (entry.starts, entry.history_before):
                offsets[gap.partition] = min(offsets.get(gap.partition, 0), gap.start)
    bookmarks.enter(entry, replace=True)

    for gap in gaps:
        source = layout.source(gap.partition)
        if gap.cause == "truncation":
            store.sources.retreat(source, gap.start)
            bookmarks.set_checkpoint(gap.partition, None)
        store.sources.advance(source, survey.firsts[gap.partition])
    for source in replaced:
        store.sources.drop(source)
    return [*replaced.values(), *gaps]
