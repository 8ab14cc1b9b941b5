"""What the store remembers about a topic beside its positions."""

from typing import NamedTuple

import msgspec

from stream_lfm.kafka.topic import TopicMetadata
from stream_lfm.store.store import Store


class Entry(msgspec.Struct):
    """How the store joined the topic. Partitions added later are absent, which reads as offset 0."""

    starts: dict[int, int] = {}
    holes_before: dict[int, int] = {}  # compaction below these offsets is accepted
    history_until: int = 0  # microseconds; earlier ratings were loaded another way...
    history_before: dict[int, int] = {}  # ...if they lie below these offsets


class Checkpoint(NamedTuple):
    """The record before `offset` was written under leader `epoch`. Reveals a log cut back and regrown."""

    offset: int
    epoch: int


class Bookmarks:
    """A snapshot of the notes on one topic; writes go through to the store."""

    def __init__(self, store: Store, layout: TopicMetadata) -> None:
        self._sources = store.sources
        self._prefix = f"kafka:{layout.name}:{layout.id}:"
        self._notes = store.sources.notes()

    @property
    def entry(self) -> Entry | None:
        text = self._notes.get(self._prefix + "entry")
        return msgspec.json.decode(text, type=Entry) if text else None

    def enter(self, entry: Entry, *, replace: bool) -> Entry:
        """Record the entry and return the one that stands: another worker may have been first."""
        self._sources.note(self._prefix + "entry", msgspec.json.encode(entry).decode(), replace=replace)
        self._notes = self._sources.notes()
        return self.entry or entry

    @property
    def readable(self) -> bool:
        """Whether any record of the topic has ever been accepted."""
        return self._prefix + "readable" in self._notes

    def mark_readable(self) -> None:
        self._write("readable", "yes")

    def checkpoint(self, partition: int) -> Checkpoint | None:
        text = self._notes.get(f"{self._prefix}{partition}:checkpoint")
        return msgspec.json.decode(text, type=Checkpoint | None) if text else None

    def set_checkpoint(self, partition: int, checkpoint: Checkpoint | None) -> None:
        self._write(f"{partition}:checkpoint", msgspec.json.encode(checkpoint).decode())

    def _write(self, name: str, text: str) -> None:
        self._sources.note(self._prefix + name, text)
        self._notes[self._prefix + name] = text
