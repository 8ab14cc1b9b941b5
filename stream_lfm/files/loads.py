"""Gives each row of a file one lasting place, so that loading it again, or grown, adds no row twice."""

from collections.abc import Iterator, Mapping

import msgspec
import numpy as np

from stream_lfm.errors import InputError
from stream_lfm.events.batch import EventBatch, Span
from stream_lfm.files.reader import EventFile

_NOTE_PREFIX = "load:"


class Load(msgspec.Struct, frozen=True):
    """One load of one file, kept as a note in the store."""

    digest: str
    rows: int
    good_rows: int
    head: str | None
    time: int  # given to rows without a timestamp, also when the load is resumed
    grown_from: str | None  # the digest of a loaded file that this one starts with

    @property
    def note(self) -> tuple[str, str]:
        return _NOTE_PREFIX + self.digest, msgspec.json.encode(self).decode()


class Loads:
    """The files that a store has seen."""

    def __init__(self, notes: Mapping[str, str]) -> None:
        loads = [
            msgspec.json.decode(t, type=Load) for name, t in notes.items() if name.startswith(_NOTE_PREFIX)
        ]
        self._by_digest = {load.digest: load for load in sorted(loads, key=lambda load: load.time)}

    @property
    def marks(self) -> list[int]:
        """What to open a file with, for `describe` to compare it with these."""
        return [load.rows for load in self._by_digest.values()]

    def describe(self, file: EventFile, now_us: int, *, adds_up: bool, again: bool) -> tuple[Load, bool]:
        """The load to note, and whether it replaces an earlier load of the same rows."""
        fingerprint, earlier = file.fingerprint, self._by_digest.values()
        anew = Load(fingerprint.digest, fingerprint.rows, file.good_rows, fingerprint.head, now_us, None)
        known = self._by_digest.get(fingerprint.digest)
        if known and not again and file.good_rows <= known.good_rows:
            return known, False
        if again or (known and not adds_up):  # the settings now let in rows that were set aside
            return anew, True
        starts = [
            load for load in earlier if load.rows and fingerprint.prefixes.get(load.rows) == load.digest
        ]
        versions = [load for load in earlier if anew.head and load.head == anew.head]
        if known or (adds_up and versions and versions[-1] not in starts):
            raise InputError(
                f"{file.name} starts like a file of {(known or versions[-1]).rows:,} rows that was loaded "
                "before, but is edited, shorter or read with other settings, so the rows they share would "
                "count twice. Load a file of only the new rows, or use --again to add all of this one"
            )
        longest = max(starts, key=lambda load: load.rows, default=None)
        return msgspec.structs.replace(anew, grown_from=longest.digest if longest else None), False

    def batches(self, file: EventFile) -> Iterator[EventBatch]:
        """The rows of a described file. Those it shares with an earlier file go under that file's name."""
        parts = [self._by_digest[file.fingerprint.digest]]
        while parts[-1].grown_from:
            parts.append(self._by_digest[parts[-1].grown_from])
        ends = np.array([part.rows for part in reversed(parts)])
        times = np.array([part.time for part in reversed(parts)])
        first = 0
        for batch in file.batches(lambda positions: times[ends[:-1].searchsorted(positions, "right")]):
            assert batch.span
            _, at, end = batch.span
            while at < end:
                part = parts[-1]
                stop = min(end, part.rows)
                low, high = batch.position.searchsorted([at, stop])
                piece = batch if (at, stop) == batch.span[1:] else batch.take(np.arange(low, high))
                piece.position = piece.position - first
                piece.span = Span(f"file:{part.digest}:{part.time}", at - first, stop - first)
                yield piece
                at = stop
                if stop == part.rows:
                    first = parts.pop().rows
