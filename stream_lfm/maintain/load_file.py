"""Loading or publishing a file so that each of its rows counts once, however often that is done.

Each load leaves a note with the file's fingerprint. The same file, or a grown one, resumes under the
positions of the earlier load. An implicit file that shares rows with an earlier one in any other way is
refused. Edited ratings are loaded, and those without a timestamp keep the time of their first load, so
that they outrank no later rating, delete or forget.
"""

import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import Protocol

import msgspec
import numpy as np
from numpy.typing import NDArray

from stream_lfm.errors import InputError
from stream_lfm.events.batch import EventBatch, Op, Span
from stream_lfm.events.rules import Draft
from stream_lfm.files.export import private_file
from stream_lfm.files.reader import EventFile, Marks
from stream_lfm.maintain.fingerprint import HEAD_ROWS, EarlierFiles, Fingerprint
from stream_lfm.store.layout import keys_of
from stream_lfm.store.store import Store

_NOTE_PREFIX = "load:"
_UNTIMED_NOTE = "untimed_load"  # makes the store keep its deletes and forgets for good
_USERS_PER_READ = 500
_SHARED = 0.5  # files that share this much of their rows are versions of one


class Load(msgspec.Struct, frozen=True, omit_defaults=True):
    """One load of one file. Format 1 noted only the fields without a default."""

    digest: str
    rows: int
    good_rows: int
    head: str | None
    time: int  # given to rows without a timestamp, also when the load is resumed
    grown_from: str | None  # the digest of a loaded file that this one starts with
    sample: bytes | None = None  # hashes of some rows
    first: bytes = b""  # those of the first rows
    last: bytes = b""  # those of the last rows, backwards
    version_of: tuple[str, ...] = ()  # the earlier loads with which it shares rows
    earlier_times: tuple[int, ...] = ()  # theirs, ascending
    again: bool = False
    topic: str | None = None  # set if it was published
    unfinished: bool = False  # a publish that has not ended


class Notes(Protocol):
    def notes(self) -> dict[str, str]: ...

    def note(self, name: str, text: str, *, replace: bool = True) -> None: ...


class NotesFile:
    """Keeps the notes of a `publish` that has no Redis."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def notes(self) -> dict[str, str]:
        return msgspec.json.decode(self._path.read_bytes()) if self._path.exists() else {}

    def note(self, name: str, text: str, *, replace: bool = True) -> None:
        notes = self.notes() | {name: text} if replace else {name: text} | self.notes()
        self._path.parent.mkdir(parents=True, exist_ok=True)
        with private_file(str(self._path)) as file:
            file.write(msgspec.json.encode(notes))


class Loads:
    """The files that a namespace has seen. `topic` is given where a file is published, not loaded."""

    def __init__(
        self,
        notes: Notes,
        store: Store | None,
        feedback: str,
        event_id_memory: float,
        topic: str | None = None,
    ) -> None:
        self._notes, self._store, self._topic = notes, store, topic
        self._adds_up, self._event_id_memory = feedback == "implicit", event_id_memory
        self._read()

    @classmethod
    def of(cls, store: Store, topic: str | None = None) -> "Loads":
        return cls(store.sources, store, store.feedback, store.settings.event_id_memory, topic)

    @property
    def marks(self) -> Marks:
        """What to open a file with, so that it can be compared with these."""
        loads = self._by_digest.values()
        hashes = np.unique(_hashes(b"".join(load.sample or b"" for load in loads)))
        format_1 = any(load.sample is None for load in loads)
        return EarlierFiles([load.rows for load in loads], hashes, format_1).fingerprint

    def to_load(self, file: EventFile, again: bool) -> Iterator[EventBatch]:
        """Note the load, and give the rows under the positions at which the store applies each once."""
        load = self._describe(file, again)
        self._save(load)
        return self._batches(file, self._by_digest[load.digest])  # another load of it may have come first

    def to_publish(self, file: EventFile, again: bool) -> Iterator[EventBatch]:
        """Give the rows that the topic needs. Call `published` once Kafka has them all."""
        load = self._describe(file, again)
        is_new = load is not self._by_digest.get(load.digest)
        self._publishing = load
        self._save(msgspec.structs.replace(load, unfinished=True) if is_new else load)
        sources = {_source(load)} if is_new else set()
        batches = self._batches(file, load)
        return (
            batch for batch in batches if not self._adds_up or (batch.span and batch.span.source in sources)
        )

    def published(self) -> None:
        self._save(msgspec.structs.replace(self._publishing, unfinished=False))

    def _read(self) -> None:
        texts = (text for name, text in self._notes.notes().items() if name.startswith(_NOTE_PREFIX))
        loads = sorted((msgspec.json.decode(text, type=Load) for text in texts), key=lambda load: load.time)
        self._by_digest = {load.digest: load for load in loads}

    def _save(self, load: Load) -> None:
        if load != self._by_digest.get(load.digest):
            text = msgspec.json.encode(load).decode()
            self._notes.note(_NOTE_PREFIX + load.digest, text, replace=load.digest in self._by_digest)
            self._read()

    def _parts(self, load: Load | None) -> list[Load]:
        """A load, then the shorter and shorter ones that it grew from."""
        parts = [load] if load else []
        while parts and parts[-1].grown_from:
            parts.append(self._by_digest[parts[-1].grown_from])
        return parts

    def _was_edited(self, load: Load) -> bool:
        """Whether another version has since replaced ratings of this one."""
        digests = {part.digest for part in self._parts(load)}
        later = (other for other in self._by_digest.values() if other.time > load.time)
        return not self._adds_up and any(not digests.isdisjoint(other.version_of) for other in later)

    def _describe(self, file: EventFile, again: bool) -> Load:
        """The earlier load of the same rows, or a new one. Raises InputError if rows would count twice."""
        self._read()
        rows, earlier = file.fingerprint, list(self._by_digest.values())
        prefixes = [load for load in earlier if load.digest in rows.prefixes.get(load.rows, ())]
        usable = [] if again else [load for load in prefixes if not self._was_edited(load)]
        start = max(usable, key=lambda load: (load.rows, load.time), default=None)
        if start and start.rows == rows.rows and file.good_rows > start.good_rows:
            start = None  # the settings now let in rows that were set aside
        if start and self._adds_up:
            self._refuse_other_way(file, start)
        if rows.untimed_rows:
            self._notes.note(_UNTIMED_NOTE, "")
        if start and start.rows == rows.rows:
            return start
        versions = self._versions(rows, start, prefixes)
        stored_times = set() if versions else self._times_in_store(rows, start)
        repeats = (versions or stored_times) and not self._ids_settle(rows, versions)
        if self._adds_up and repeats and not again:
            where = f"an earlier file of {versions[0].rows:,} rows" if versions else "the store"
            raise InputError(
                f"{file.name} shares rows with {where}, or was read before with other settings, so they "
                "would count twice. Give a file of only the new rows, or use --again to add all of this one"
            )
        versions += [load for load in earlier if load.time in stored_times]
        parts = [part for load in versions for part in self._parts(load)]
        times = {when for part in parts for when in part.earlier_times}
        times |= {part.time for part in parts if part.again or not part.earlier_times}
        return Load(
            rows.digest,
            rows.rows,
            file.good_rows,
            rows.head,
            time.time_ns() // 1000,
            start.digest if start else None,
            rows.sample.tobytes(),
            rows.ends("first").tobytes(),
            rows.ends("last").tobytes(),
            tuple(dict.fromkeys(part.digest for part in parts)),
            tuple(sorted(times)) if rows.untimed_rows else (),
            again,
            self._topic,
        )

    def _versions(self, rows: Fingerprint, start: Load | None, prefixes: list[Load]) -> list[Load]:
        """The earlier loads that the rows after `start` repeat."""
        own, earlier = self._parts(start), self._by_digest.values()
        others = [load for load in earlier if load not in own and not load.unfinished]
        found = [load for load in others if _shares_rows(rows, load, start.rows if start else 0)]
        # A few implicit rows may well name the same pairs on another day.
        same_head = [load for load in earlier if load.head == rows.head]
        latest = [load for load in same_head if load.rows >= HEAD_ROWS or not self._adds_up][-1:]
        if not start:
            return found + prefixes + latest
        return found + [load for load in latest if self._adds_up and load not in prefixes]

    def _refuse_other_way(self, file: EventFile, start: Load) -> None:
        """Kafka's offsets and a file's positions know nothing of each other."""
        for part in self._parts(start):
            if part.unfinished or part.topic != self._topic:
                how = (
                    "partly published"
                    if part.unfinished
                    else f"published to {part.topic}"
                    if part.topic
                    else "loaded"
                )
                raise InputError(
                    f"the first {part.rows:,} rows of {file.name} were {how} before, so they would "
                    "count twice. Give a file of only the missing rows, or use --again to add all of this one"
                )

    def _ids_settle(self, rows: Fingerprint, versions: list[Load]) -> bool:
        """Whether the store will know the shared rows by their event ids, with time to spare for the load."""
        oldest = (time.time() - 0.9 * self._event_id_memory) * 1e6
        parts = [part for load in versions for part in self._parts(load)]
        return (
            not rows.rows_without_id
            and bool(parts)
            and all(part.time > oldest and _shares_rows(rows, part, 0) for part in parts)
        )

    def _times_in_store(self, rows: Fingerprint, start: Load | None) -> set[int]:
        """The times at which the store already holds sampled rows.

        This finds what the notes cannot: a small part of a large file, and files that format 1 noted.
        """
        if not self._store or not (self._adds_up or rows.untimed_rows):
            return set()
        own, examples = self._parts(start), rows.examples(start.rows if start else 0)
        examples = examples.take(np.flatnonzero(examples.op == Op.RATE))
        load_times = {load.time for load in self._by_digest.values() if load not in own}
        names, own_names = self._store.types.names, [*examples.type_names, None]
        repeats: Counter[int] = Counter()
        for row, stored in _stored(self._store, examples, np.arange(len(examples))):
            name = own_names[examples.type[row]]
            times = {
                when
                for when, value, code in stored
                if (self._adds_up or value == examples.value[row])
                and (not name or names[code : code + 1] in ([name], [None]))
            }
            if not examples.timed[row]:
                repeats.update(times & load_times)
            elif self._adds_up and not own and examples.time[row] in times:
                return {int(examples.time[row])}
        return {when for when, count in repeats.items() if count >= _SHARED * len(examples)}

    def _batches(self, file: EventFile, load: Load) -> Iterator[EventBatch]:
        """The rows that a file shares with one that it grew from go under that file's name."""
        parts, first = self._parts(load), 0
        for batch in file.batches(lambda draft: self._times(draft, load)):
            assert batch.span
            _, at, end = batch.span
            batch.timed = np.ones(
                len(batch), np.bool_
            )  # a row must not outrank what came after its first load
            while at < end:
                part = parts[-1]
                stop = min(end, part.rows)
                low, high = batch.position.searchsorted([at, stop])
                piece = batch if (at, stop) == batch.span[1:] else batch.take(np.arange(low, high))
                piece.position = piece.position - first
                piece.span = Span(_source(part), at - first, stop - first)
                yield piece
                at = stop
                if stop == part.rows:
                    first = parts.pop().rows

    def _times(self, draft: Draft, load: Load) -> NDArray[np.int64]:
        """The time of each row, if it has no timestamp."""
        times = np.empty(len(draft.op), np.int64)
        for part in self._parts(load):
            rows = np.flatnonzero(draft.position < part.rows)
            times[rows] = part.time
            if not part.earlier_times or not len(rows):
                continue
            first = part.earlier_times[0]
            if self._adds_up or part.again:  # the rows count anew, except those of a forgotten user
                users = _keys(draft.user_ids)
                forgotten = list(self._store.markers.forgotten(users)) if self._store else []
                times[rows[np.append(np.isin(users, forgotten), False)[draft.user[rows]]]] = first
                continue
            times[rows] = first
            if self._store and len(part.earlier_times) > 1:  # the file grew, so its rows differ in age
                for row, [(when, _, _)] in _stored(self._store, draft, rows):
                    times[row] = when if when in part.earlier_times else first
        return times


def file_marks(store: Store) -> Marks:
    """Open the file with these `marks`, so that it can be compared with the files loaded before."""
    return Loads.of(store).marks


def file_batches(store: Store, file: EventFile, *, again: bool = False) -> Iterator[EventBatch]:
    """Note the load in the store, and give the batches for `load_batches`. `again` counts every row anew."""
    return Loads.of(store).to_load(file, again)


def _source(load: Load) -> str:
    return f"file:{load.digest}:{load.time}"


def _hashes(packed: bytes) -> NDArray[np.uint64]:
    return np.frombuffer(packed, np.uint64)


def _shares_rows(rows: Fingerprint, load: Load, position: int) -> bool:
    """Whether a file repeats rows of an earlier load, from a position on.

    Rows with no time or id may be equal by chance, so they must match in bulk, or in a run at one end.
    """
    sample, first, last = _hashes(load.sample or b""), _hashes(load.first), _hashes(load.last)
    found = rows.found(sample, position)
    if not found.any():
        return False
    new_rows = len(np.unique(rows.examples(position).position))
    if (sample[found] & 1).any() or found.sum() >= _SHARED * min(len(sample), new_rows):
        return True
    if rows.found(first, position).all() or rows.found(last, position).all():
        return True
    meeting = ((last, rows.ends("first")), (rows.ends("last"), first))
    return not position and any(
        np.array_equal(tail[:count][::-1], head[:count])
        for tail, head in meeting
        for count in range(2, len(tail))
    )


def _keys(ids: list[str]) -> NDArray[np.int64]:
    return keys_of([text.encode(errors="replace") for text in ids])


def _stored(
    store: Store, events: EventBatch | Draft, rows: NDArray[np.intp]
) -> Iterator[tuple[int, list[tuple[int, float, int]]]]:
    """Those of the rows whose pair the store holds, with the time, value and type code of its events."""
    rows = rows[(events.user[rows] >= 0) & (events.item[rows] >= 0)]
    rows = rows[np.argsort(events.user[rows])]
    users, starts = np.unique(events.user[rows], return_index=True)
    user_keys, item_keys = _keys(events.user_ids)[users], _keys(events.item_ids)
    rows_by_user = np.split(rows, starts[1:])
    for first in range(0, len(users), _USERS_PER_READ):
        stored = store.histories.read_events(user_keys[first : first + _USERS_PER_READ])
        for at, (low, high) in enumerate(pairwise(stored.indptr.tolist()), first):
            items = item_keys[events.item[rows_by_user[at]]]
            found = low + np.flatnonzero(np.isin(stored.other[low:high], items))
            columns = (
                column[found].tolist() for column in (stored.other, stored.time, stored.value, stored.type)
            )
            by_item = defaultdict(list)
            for item, when, value, code in zip(*columns, strict=True):
                by_item[item].append((when, value, code))
            pairs = zip(rows_by_user[at].tolist(), items.tolist(), strict=True)
            yield from ((row, by_item[item]) for row, item in pairs if item in by_item)
