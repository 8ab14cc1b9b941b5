"""Compares the offsets stored in Redis, which are the only ones that count, with what Kafka has."""

import logging
import time
from collections.abc import Collection, Mapping
from typing import NamedTuple, Self

import msgspec
import numpy as np
from numpy.typing import NDArray

from stream_lfm.consume.gaps import Checkpoint, Gap, MissingEventsError, find_truncation
from stream_lfm.errors import UnavailableError
from stream_lfm.kafka.reader import Records, group_name
from stream_lfm.kafka.topic import LogEnd, Topic, TopicMetadata
from stream_lfm.settings import Settings
from stream_lfm.store.sources import NO_TOPIC_ID, Progress, note_name, parse_source
from stream_lfm.store.store import Store

log = logging.getLogger(__name__)

TimeRange = tuple[int, int]  # [from, to) in microseconds of Kafka time

_CLOCK_SKEW_MS = 3_600_000  # how far an event's own time may run ahead of its Kafka time
_SKIP_NOTE = "skip:"


class StartOffsets(msgspec.Struct):
    """How the store joined the topic. Partitions added later are absent, which reads as offset 0."""

    starts: dict[int, int] = {}
    holes_before: dict[int, int] = {}  # compaction below these offsets is accepted
    history_until: int = 0  # microseconds; earlier ratings were loaded another way...
    history_before: dict[int, int] = {}  # ...if they lie below these offsets
    copies_until: dict[int, int] = {}  # records up to these Kafka times were read from an earlier topic


def skip_ranges(notes: Mapping[str, str]) -> list[TimeRange]:
    texts = (text for name, text in notes.items() if name.startswith(_SKIP_NOTE))
    return sorted(msgspec.json.decode(text, type=TimeRange) for text in texts)


def is_skipped(times: NDArray[np.int64], skips: Collection[TimeRange]) -> NDArray[np.bool_]:
    inside = np.zeros(len(times), np.bool_)
    for start, end in skips:
        inside |= (times >= start) & (times < end)
    return inside


class TopicState:
    """What the store has of one topic, as it was when read. Writes go through to the store."""

    def __init__(self, store: Store, topic: str, topic_id: str | None) -> None:
        self._sources = store.sources
        self._topic = topic
        self.progress = store.sources.progress()
        self._notes = store.sources.notes()
        self.id = self._stored_id(topic_id) if topic_id else None

    @property
    def start(self) -> StartOffsets | None:
        text = self._note("entry")
        return msgspec.json.decode(text, type=StartOffsets) if text else None

    def set_start(self, start: StartOffsets, *, replace: bool) -> None:
        self._write("entry", msgspec.json.encode(start).decode(), replace=replace)

    @property
    def readable(self) -> bool:
        """Whether any record of the topic has ever been accepted."""
        return bool(self._note("readable"))

    def mark_readable(self) -> None:
        self._write("readable", "yes")

    def checkpoint(self, partition: int, topic_id: str | None = None) -> Checkpoint:
        text = self._note(f"{partition}:checkpoint", topic_id) or "null"
        return msgspec.json.decode(text, type=Checkpoint | None) or Checkpoint()

    def set_checkpoint(self, partition: int, checkpoint: Checkpoint) -> None:
        self._write(f"{partition}:checkpoint", msgspec.json.encode(checkpoint).decode())

    @property
    def skips(self) -> list[TimeRange]:
        return skip_ranges(self._notes)

    def add_skip(self, skip: TimeRange) -> None:
        name, text = f"{_SKIP_NOTE}{skip[0]}:{skip[1]}", msgspec.json.encode(skip).decode()
        self._sources.note(name, text)
        self._notes[name] = text

    def deletions(self) -> list[tuple[str, Gap]]:
        """The partitions that the store has read of other topics with this name, and each topic's id."""
        return [
            (source.topic_id, Gap("deletion", self._topic, source.partition, progress.lowest, None))
            for name, progress in sorted(self.progress.items())
            if (source := parse_source(name)) and source.topic == self._topic
            if source.topic_id != self.id and not self._note("replaced", source.topic_id)
        ]

    def replace_topics(self, topic_ids: Collection[str]) -> None:
        """Their offsets stay, so that nothing counts twice should the old cluster come back."""
        self._write("replaced", "")
        for topic_id in topic_ids:
            self._write("replaced", "yes", topic_id)

    def _stored_id(self, topic_id: str) -> str:
        """A topic that gains an id in a broker upgrade keeps the name under which it was first read."""
        prefix = f"kafka:{self._topic}:"
        read, noted = (
            {name.split(":")[2] for name in names if name.startswith(prefix)}
            for names in (self.progress, self._notes)
        )
        current = {one for one in read or noted if not self._note("replaced", one)}
        if topic_id == NO_TOPIC_ID:  # perhaps from a broker that the upgrade has not reached
            return min(current, default=topic_id)
        if current == {NO_TOPIC_ID} and not self._note("id", NO_TOPIC_ID):
            self._write("id", topic_id, NO_TOPIC_ID, replace=False)
        return NO_TOPIC_ID if self._note("id", NO_TOPIC_ID) == topic_id else topic_id

    def _note(self, subject: str, topic_id: str | None = None) -> str | None:
        return self._notes.get(note_name(self._topic, topic_id or str(self.id), subject))

    def _write(self, subject: str, text: str, topic_id: str | None = None, replace: bool = True) -> None:
        name = note_name(self._topic, topic_id or str(self.id), subject)
        self._sources.note(name, text, replace=replace)
        self._notes = self._notes | {name: text} if replace else self._sources.notes()


class OffsetSnapshot(NamedTuple):
    """The store's progress beside the bounds of each partition that has a leader."""

    metadata: TopicMetadata
    state: TopicState
    firsts: dict[int, int]
    progress: list[Progress]
    ends: dict[int, LogEnd]
    stale: list[int]  # partitions whose leader has been replaced and does not know it; not in `ends`

    @classmethod
    def take(cls, topic: Topic, metadata: TopicMetadata, store: Store) -> Self:
        # In this order, no other worker's progress meanwhile can look like a gap.
        firsts, state = topic.firsts(metadata), TopicState(store, topic.name, metadata.id)
        ends, metadata = topic.ends(metadata), metadata._replace(stored_id=state.id)
        progress = [state.progress.get(metadata.source(p), Progress(0, 0)) for p in metadata.partitions]
        stale = [
            partition
            for partition, end in ends.items()
            if end.offset < progress[partition].highest and end.epoch <= state.checkpoint(partition).epoch
        ]
        if stale:
            topic.close()  # so as to ask another broker next time
        return cls(metadata, state, firsts, progress, {p: ends[p] for p in ends if p not in stale}, stale)

    def gaps(self, topic: Topic, *, thorough: bool = False) -> list[Gap]:
        """If `thorough`, also look for logs that were cut back and have grown again."""
        gaps = []
        for partition, end in self.ends.items():
            (lowest, highest), first = self.progress[partition], self.firsts[partition]
            if lowest < first:
                gaps.append(Gap("retention", topic.name, partition, lowest, first))
            checkpoint = self.state.checkpoint(partition)
            suspect = end.offset < highest or (thorough and end.epoch > checkpoint.epoch >= 0)
            if suspect and (gap := find_truncation(topic, self.metadata, partition, checkpoint, highest)):
                gaps.append(gap)
        return gaps


class OffsetTracker:
    """Knows where the store stands in a topic. Raises MissingEventsError rather than skip anything."""

    snapshot: OffsetSnapshot
    start: StartOffsets

    def __init__(
        self,
        settings: Settings,
        store: Store,
        topic: Topic,
        start_at: int | None = None,
        skips: Collection[TimeRange] = (),
    ) -> None:
        self.positions: dict[int, int] = {}  # of each partition that can be read now
        self.skips: list[TimeRange] = []  # all that the namespace has
        self._settings = settings
        self._store = store
        self._topic = topic
        self._start_at = start_at
        self._given_skips = skips
        self._topic_id: str | None = None
        self._unsaved: dict[int, Checkpoint] = {}
        self._compacted: bool | None = None
        self._offline: list[int] = []
        self._warned_of_holes = False

    def review(self) -> bool:
        """Read the store's offsets again. Returns whether Redis has lost some of what it had applied."""
        self.save_checkpoints()
        snapshot = self._take_snapshot()
        if snapshot.state.id != self._topic_id:
            self.positions = {}
        self._add_skips(snapshot)
        self.snapshot = snapshot = self._join(snapshot)
        self._topic_id, self._compacted = snapshot.state.id, None
        if gaps := snapshot.gaps(self._topic):
            raise MissingEventsError(gaps)
        self._report_offline(snapshot)
        before = self.positions
        self.positions = {partition: snapshot.progress[partition].lowest for partition in snapshot.ends}
        if lost := sum(max(before.get(p, 0) - at, 0) for p, at in self.positions.items()):
            log.warning("Redis is %d records behind what it had applied; replaying them from Kafka.", lost)
        return lost > 0

    def check(self, partition: int, records: Records) -> None:
        """Before a write: raise unless these records continue what the store has."""
        self._refuse_holes(partition, records)
        checkpoint, snapshot = self._checkpoint(partition), self.snapshot
        if len(records.epochs) and records.epochs[-1] > checkpoint.epoch:
            applied_to = max(records.start, snapshot.progress[partition].highest)
            if checkpoint.epoch >= 0 and (
                gap := find_truncation(self._topic, snapshot.metadata, partition, checkpoint, applied_to)
            ):
                raise MissingEventsError([gap])
            # Saved first, or the leader before this one might pass for a newer one that has truncated.
            self._unsaved[partition] = Checkpoint(records.end, int(records.epochs[-1]), checkpoint.time)
            self.save_checkpoints()

    def applied(self, partition: int, records: Records) -> None:
        self.positions[partition] = records.end
        offset, epoch, latest = self._checkpoint(partition)
        latest = min(int(records.times.max(initial=latest)), time.time_ns() // 1000)
        self._unsaved[partition] = Checkpoint(max(offset, records.end), epoch, latest)

    def save_checkpoints(self) -> None:
        for partition in list(self._unsaved):
            self.snapshot.state.set_checkpoint(partition, self._unsaved[partition])
            del self._unsaved[partition]

    def may_be_compacted(self) -> bool:
        if self._compacted is None:
            self._compacted = self._topic.is_compacted(if_unknown=True)
        return self._compacted

    def _checkpoint(self, partition: int) -> Checkpoint:
        return self._unsaved.get(partition) or self.snapshot.state.checkpoint(partition)

    def _refuse_holes(self, partition: int, records: Records) -> None:
        """Compaction counts as a gap, except in what the topic held when the store joined it."""
        if self._settings.allow_compaction or len(records.offsets) == records.end - records.start:
            return
        if not self.may_be_compacted():
            return
        accepted = self.start.holes_before.get(partition, 0)
        if holes := [hole for hole in records.holes() if hole.stop > accepted]:
            first = max(holes[0].start, accepted)
            raise MissingEventsError([Gap("compaction", self._topic.name, partition, first, holes[-1].stop)])
        if not self._warned_of_holes:
            self._warned_of_holes = True
            log.warning("Topic %r was compacted; reading the records that are left.", self._topic.name)

    def _take_snapshot(self) -> OffsetSnapshot:
        topic = self._topic
        metadata = topic.metadata()
        if metadata is None and (deletions := TopicState(self._store, topic.name, None).deletions()):
            topic.confirm_missing()
        else:
            snapshot = OffsetSnapshot.take(topic, metadata or topic.ensure(), self._store)
            if not (deletions := snapshot.state.deletions()):
                return snapshot
        raise MissingEventsError([gap for _, gap in deletions])

    def _add_skips(self, snapshot: OffsetSnapshot) -> None:
        state = snapshot.state
        for skip in set(self._given_skips) - set(state.skips):
            state.add_skip(skip)
            if skip[1] > time.time_ns() // 1000:
                log.warning("--skip ends in the future, so new events are left out until %s.", _iso(skip[1]))
            if any(state.checkpoint(partition).time >= skip[0] for partition in snapshot.ends):
                log.warning(
                    "This namespace has read past the start of --skip, and what it has applied stays. "
                    "To undo that, consume into a new namespace or a restored backup."
                )
        if state.skips != self.skips:
            self.skips = state.skips
            ranges = ("/".join(_iso(at) for at in skip) for skip in self.skips)
            log.info("Leaving out the records with a Kafka time in %s.", ", ".join(ranges))

    def _join(self, snapshot: OffsetSnapshot) -> OffsetSnapshot:
        """Give a store that is new to the topic its start offsets."""
        metadata, state = snapshot.metadata, snapshot.state
        if state.start is None:
            state.set_start(self._choose_start(snapshot), replace=False)  # another worker may be first
        elif self._topic_id is None and self._start_at not in (None, state.start.history_until):
            log.warning("--start-at is ignored: this namespace already has its place in the topic.")
        self.start = state.start or StartOffsets()
        early = {p: start for p, start in self.start.starts.items() if snapshot.progress[p].lowest < start}
        for partition, start in early.items():
            self._store.sources.advance(metadata.source(partition), start)
        return OffsetSnapshot.take(self._topic, metadata, self._store) if early else snapshot

    def _choose_start(self, snapshot: OffsetSnapshot) -> StartOffsets:
        """Start at the oldest record, or where loaded history leaves off."""
        topic, metadata, firsts = self._topic, snapshot.metadata, snapshot.firsts
        ends = {partition: end.offset for partition, end in snapshot.ends.items()}
        # If Redis has lost what it once read, what Kafka has dropped since is a gap and not a start.
        read_before = (
            snapshot.state.id == self._topic_id
            or any(progress.highest for progress in snapshot.progress)
            or (
                (any(firsts.values()) or topic.is_compacted())
                and topic.was_read_by(group_name(self._settings, None), metadata)
            )
        )
        if self._start_at is None:
            if read_before:
                return StartOffsets()
            if dropped := sum(firsts.values()):
                log.warning(
                    "Starting at the oldest record of %r; Kafka has dropped %d older.", topic.name, dropped
                )
            return StartOffsets(firsts, ends)

        _require_leaders(snapshot)
        milliseconds = self._start_at // 1000
        starts = topic.offsets_at(metadata, milliseconds - _CLOCK_SKEW_MS)
        for partition, offset in topic.offsets_at(metadata, milliseconds).items():
            if offset == firsts[partition]:  # nothing older is left to show that the two overlap
                starts[partition] = 0
        return StartOffsets(starts, {} if read_before else ends, self._start_at, ends)

    def _report_offline(self, snapshot: OffsetSnapshot) -> None:
        if not snapshot.ends:
            _require_leaders(snapshot)
        offline = [partition for partition in snapshot.metadata.partitions if partition not in snapshot.ends]
        if offline and offline != self._offline:
            log.warning("%s. Reading the other partitions meanwhile.", _describe_offline(snapshot))
        self._offline = offline


def accept_gaps(topic: Topic, store: Store) -> list[Gap]:
    """Move the store's offsets to what Kafka has, and accept all compaction so far.

    Safe to repeat after an interruption. No rating changes, and no record will be applied twice.
    """
    metadata = topic.metadata()
    if metadata is None and not TopicState(store, topic.name, None).deletions():
        return []
    snapshot = OffsetSnapshot.take(topic, metadata or topic.ensure(), store)
    _require_leaders(snapshot)
    state, ends = snapshot.state, {partition: end.offset for partition, end in snapshot.ends.items()}
    start, deletions = state.start, state.deletions()
    if start is None:
        if not (deletions or any(progress.highest for progress in snapshot.progress)):
            return []  # never read, so nothing is missing; `consume` decides where to start
        # The new topic may be a mirror of the old one, whose records keep their Kafka times.
        latest = {gap.partition: state.checkpoint(gap.partition, old).time for old, gap in deletions}
        start = StartOffsets(copies_until=latest)
    gaps = snapshot.gaps(topic, thorough=True)
    if topic.is_compacted():
        gaps += [
            Gap("compaction", topic.name, partition, snapshot.progress[partition].lowest, end)
            for partition, end in ends.items()
            if max(snapshot.progress[partition].lowest, start.holes_before.get(partition, 0)) < end
        ]
    start.holes_before = ends
    truncations = [gap for gap in gaps if gap.cause == "truncation"]
    for gap in truncations:
        for offsets in (start.starts, start.history_before):
            offsets[gap.partition] = min(offsets.get(gap.partition, 0), gap.start)
    state.set_start(start, replace=True)

    for gap in truncations:
        store.sources.retreat(snapshot.metadata.source(gap.partition), gap.start)
        state.set_checkpoint(gap.partition, state.checkpoint(gap.partition)._replace(offset=gap.start))
    for gap in gaps:
        store.sources.advance(snapshot.metadata.source(gap.partition), snapshot.firsts[gap.partition])
    if deletions:
        state.replace_topics({old for old, _ in deletions})
    return [*(gap for _, gap in deletions), *gaps]


def _iso(microseconds: int) -> str:
    return str(np.datetime_as_string(np.datetime64(microseconds // 1_000_000, "s"), timezone="UTC"))


def _require_leaders(snapshot: OffsetSnapshot) -> None:
    if len(snapshot.ends) < len(snapshot.metadata.partitions):
        raise UnavailableError(_describe_offline(snapshot))


def _describe_offline(snapshot: OffsetSnapshot) -> str:
    offline = (partition for partition in snapshot.metadata.partitions if partition not in snapshot.ends)
    text = (
        f"Kafka has no leader for topic {snapshot.metadata.name!r}, partition {', '.join(map(str, offline))}"
    )
    if snapshot.stale:
        text += " (a broker that answers as one has less than the store has read, and no newer leader epoch)"
    return text
