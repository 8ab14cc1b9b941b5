"""Keeps the reader where the store stands. The store's positions are the only truth."""

import logging
from collections.abc import Mapping

from stream_lfm.consume.bookmarks import Bookmarks, Checkpoint, Entry
from stream_lfm.consume.entry import choose_entry
from stream_lfm.consume.gaps import Gap, MissingEventsError, Survey, find_gaps, replaced_sources
from stream_lfm.consume.share import Share
from stream_lfm.kafka.group import group_name
from stream_lfm.kafka.records import Records
from stream_lfm.kafka.topic import Topic, TopicMetadata
from stream_lfm.settings import Settings
from stream_lfm.store.store import Store

log = logging.getLogger(__name__)


class Course:
    """Compares the store with the topic, and says which offsets to read next."""

    survey: Survey
    bookmarks: Bookmarks
    entry: Entry

    def __init__(self, settings: Settings, store: Store, topic: Topic, start_at: int | None) -> None:
        self.positions: dict[int, int] = {}  # of this worker's partitions, as last seen in the store
        self._settings = settings
        self._store = store
        self._topic = topic
        self._start_at = start_at
        self._share = Share(patience=2 * settings.kafka_session_timeout)
        self._topic_id: str | None = None
        self._unsaved: dict[int, Checkpoint] = {}
        self._warned_of_holes = False

    def review(self, dealt: frozenset[int] | None, thorough: bool) -> bool:
        """Update `positions`; return whether unfinished work may be waiting in the store.

        Raises MissingEventsError rather than skip anything.
        """
        layout = self._layout()
        self.bookmarks = Bookmarks(self._store, layout)
        if layout.id != self._topic_id:
            self.positions, self._unsaved = {}, {}
        self.entry = self._enter(layout)
        self._topic_id = layout.id
        self.save_checkpoints()
        self.survey = survey = self._survey(layout)

        mine = self._share.choose(dealt, survey, self.positions)
        gained = mine - self.positions.keys()
        if gaps := find_gaps(self._topic, survey, self.bookmarks, mine if thorough else gained):
            raise MissingEventsError(gaps)
        positions = {partition: survey.progress[partition].lowest for partition in sorted(mine)}
        lost = sum(max(self.positions.get(partition, 0) - at, 0) for partition, at in positions.items())
        if lost:
            log.warning("Redis is %d records behind what it had applied; replaying them from Kafka.", lost)
        changed = positions.keys() != self.positions.keys()
        if changed:
            log.info(
                "Reading topic %r, partitions %s.", layout.name, ", ".join(map(str, positions)) or "none"
            )
        self.positions = positions
        return changed or lost > 0

    def refuse_holes(self, partition: int, records: Records) -> None:
        """Compaction counts as a gap, except in what the topic held when the store joined it."""
        if not records.removed or self._settings.allow_compaction:
            return
        accepted = self.entry.holes_before.get(partition, 0)
        if holes := [hole for hole in records.removed if hole.start >= accepted]:
            gap = Gap("compaction", self._topic.name, partition, holes[0].start, holes[-1].stop)
            raise MissingEventsError([gap])
        if not self._warned_of_holes:
            self._warned_of_holes = True
            log.warning("Topic %r was compacted; reading the records that are left.", self._topic.name)

    def applied(self, found: Mapping[int, Records]) -> None:
        for partition, records in found.items():
            self.positions[partition] = records.end
            if records.epoch >= 0:
                self._unsaved[partition] = Checkpoint(records.end, records.epoch)

    def save_checkpoints(self) -> None:
        for partition in list(self._unsaved):
            self.bookmarks.set_checkpoint(partition, self._unsaved[partition])
            del self._unsaved[partition]

    def _layout(self) -> TopicMetadata:
        layout = self._topic.layout()
        if layout and layout.id == self._topic_id:
            return layout
        if replaced := replaced_sources(self._store.sources.progress(), self._topic.name, layout):
            raise MissingEventsError(list(replaced.values()))
        return layout or self._topic.ensure()

    def _enter(self, layout: TopicMetadata) -> Entry:
        if entry := self.bookmarks.entry:
            if self._topic_id is None and self._start_at not in (None, entry.history_until):
                log.warning("--start-at is ignored: this namespace already has its place in the topic.")
            return entry
        progress = self._store.sources.progress()
        read_before = (
            layout.id == self._topic_id
            or any(layout.source(partition) in progress for partition in layout.partitions)
            or self._group_has_read(layout)
        )
        entry = choose_entry(self._topic, layout, self._start_at, read_before)
        return self.bookmarks.enter(entry, replace=False)

    def _group_has_read(self, layout: TopicMetadata) -> bool:
        if not (any(self._topic.firsts(layout)) or self._topic.is_compacted()):
            return False  # nothing can be missing, so spare a new broker's slow first group lookup
        return self._topic.was_read_by(group_name(self._settings), layout)

    def _survey(self, layout: TopicMetadata) -> Survey:
        survey = Survey.take(self._topic, layout, self._store)
        early = {p: start for p, start in self.entry.starts.items() if survey.progress[p].lowest < start}
        for partition, start in early.items():
            self._store.sources.advance(layout.source(partition), start)
        return Survey.take(self._topic, layout, self._store) if early else survey
