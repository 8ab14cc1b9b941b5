"""The one reader of ratings and catalogue files. It reads a file through before it hands out any of it."""

import secrets
import shutil
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import lru_cache
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from stream_lfm.errors import InputError
from stream_lfm.events.batch import EventBatch, Reject, Span
from stream_lfm.events.rules import Draft, Rules
from stream_lfm.events.types import EventTypes, GivenTypes
from stream_lfm.events.values import date_order, decimal_mark
from stream_lfm.files.columns import ATTRIBUTE, Wanted
from stream_lfm.files.drafts import Drafter, Unsettled, timestamps_of
from stream_lfm.files.export import csv_cell, private_file
from stream_lfm.files.formats import open_table, source_name
from stream_lfm.files.options import FileOptions
from stream_lfm.files.table import Chunk, coded
from stream_lfm.settings.fields import FieldSettings

_FEW_IDS, _MANY_ROWS = 5, 10_000  # a column with so few values in so many rows holds no ids
_EXAMPLES_OF_A_KIND = 3
_reason_cell = lru_cache(maxsize=256)(csv_cell)
_KEPT_ROWS = 1_500_000  # a file with more is parsed a second time, so that memory stays level

Marks = Callable[[Wanted, str], Any]  # makes the fingerprint by which a load knows the file
Fallback = Callable[[Draft], NDArray[np.int64]]  # a time for each row


class BadRows:
    """Counts the rows that were set aside, and keeps them until they are saved."""

    def __init__(self, unit: str) -> None:
        self.unit = unit
        self.kinds: Counter[str] = Counter()
        self.examples: list[Reject] = []
        self._spool = tempfile.SpooledTemporaryFile(1 << 20)  # noqa: SIM115
        self._spool.write(f"{unit},reason,text\n".encode())

    def __len__(self) -> int:
        return self.kinds.total()

    def add(self, rejects: list[Reject], part: str | None) -> None:
        """Each position is a place in the file, in `unit`s."""
        for reject in sorted(rejects):
            reject = reject._replace(reason=f"{part}: {reject.reason}") if part else reject
            self.kinds[reject.kind] += 1
            if self.kinds[reject.kind] <= _EXAMPLES_OF_A_KIND:
                self.examples.append(reject)
            row = f"{reject.position},{_reason_cell(reject.reason)},{csv_cell(reject.raw.decode())}\n"
            self._spool.write(row.encode())

    def describe(self) -> list[str]:
        lines = [f"{self.unit} {reject.position}: {reject.reason}" for reject in self.examples]
        if more := len(self) - len(lines):
            counts = ", ".join(
                f"{count:,} {kind.replace('_', ' ')}" for kind, count in self.kinds.most_common()
            )
            lines.append(f"and {more:,} more (in all: {counts})")
        return lines

    def save(self, path: Path) -> None:
        self._spool.seek(0)
        with private_file(str(path)) as file:
            shutil.copyfileobj(self._spool, file)

    def close(self) -> None:
        self._spool.close()


class EventFile:
    """A file, a folder, a list of them, `-` for standard input, or a data frame. Most of it must be good.

    `event_types` are those stored with the namespace; without them, the setting's apply.
    """

    def __init__(
        self,
        source: Any,
        settings: FieldSettings,
        feedback: str,
        options: FileOptions | None = None,
        *,
        catalogue: bool = False,
        marks: Marks | None = None,
        event_types: GivenTypes = None,
    ) -> None:
        self.name, types = source_name(source), EventTypes.of(event_types, settings.event_types)
        self._wanted = Wanted(settings, feedback, types, options or FileOptions(), catalogue)
        self._rules = Rules(settings, feedback, types)
        self._drafter = Drafter(self._wanted)
        with ExitStack() as held:
            try:
                self._table = open_table(source, self._wanted, held)
                self._survey(marks, held)
            except InputError as error:
                raise InputError(f"{self.name}: {error}") from None
            self._held = held.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._held.close()

    @property
    def reading(self) -> dict[str, Any]:
        """How the file was read."""
        table, times = self._table, self._drafter.times
        details = [table.format]
        if self._drafter.decimal == ",":
            details.append("decimal commas")
        if times.style or times.in_1970:
            details.append("times that fall in 1970" if times.in_1970 else f"{times.style} dates")
        columns = {field: table.names[index] for field, index in table.columns.items()}
        return {
            "format": ", ".join(details),
            "columns": {field: name for field, name in columns.items() if not field.startswith(ATTRIBUTE)},
            "attributes": [field.removeprefix(ATTRIBUTE) for field in columns if field.startswith(ATTRIBUTE)],
            "left_out": list(self._drafter.left_out.values()),
            "unused": [name for name in table.names if name and name not in columns.values()],
        }

    def batches(self, now_us: int | Fallback | None = None) -> Iterator[EventBatch]:
        """The good rows in file order; those without a timestamp get `now_us`.

        Positions count rows from 0, and the spans follow one another. Bad rows are in `bad_rows` only.
        """
        now_us = time.time_ns() // 1000 if now_us is None else now_us
        total, source, end = self._rows, f"file:{secrets.token_hex(16)}", 0
        ops_before = 0
        for draft in self._kept if total <= _KEPT_ROWS else (draft for _, draft in self._drafts()):
            fallback = now_us(draft) if callable(now_us) else now_us
            if not self._wanted.catalogue and (ops_before or draft.op.any()):
                fallback = fallback + ops_before + draft.ops_before()
                ops_before += int(np.count_nonzero(draft.op))
            batch = self._rules.check(draft, fallback, raw=None)
            start, end = end, end + len(draft.op)
            if end > total:  # rows added since the survey wait for the next load
                batch, end = batch.take(np.flatnonzero(batch.position < total)), total
            batch.span = None if self._wanted.catalogue else Span(source, start, end)
            if start < end:
                yield batch
            if end == total:
                return
        if end < total:
            raise InputError(f"{self.name}: the file shrank while it was being read")

    def whole(self) -> EventBatch:
        """Every good row in one batch, in memory."""
        return EventBatch.join(list(self.batches()))

    def _drafts(self) -> Iterator[tuple[Chunk, Draft]]:
        start = 0
        chunks = self._table.chunks()
        with ThreadPoolExecutor(1) as pool:  # pyarrow parses the next chunk meanwhile, without the GIL
            ahead = pool.submit(next, chunks, None)
            while chunk := ahead.result():
                ahead = pool.submit(next, chunks, None)
                yield chunk, self._drafter.draft(chunk, start)
                start += len(chunk.lines)

    def _survey(self, marks: Marks | None, held: ExitStack) -> None:
        self._rows = self.good_rows = self.ignored_rows = 0
        self.fingerprint: Any = marks and marks(self._wanted, self._table.format)
        ids: dict[str, set[str]] = {field: set() for field in self._wanted.guessed & {"user", "item"}}
        self._kept: list[Draft] = []
        self.bad_rows = BadRows(self._table.unit)
        held.callback(self.bad_rows.close)
        try:
            for chunk, draft in self._drafts():
                batch = self._rules.check(draft, 0, chunk.raw)
                lines = chunk.lines[[reject.position - self._rows for reject in batch.rejects]].tolist()
                placed = [bad._replace(position=line) for bad, line in zip(batch.rejects, lines, strict=True)]
                self.bad_rows.add(chunk.broken + placed, chunk.part)
                good = np.zeros(len(draft.op), np.bool_)
                good[batch.position - self._rows] = True
                if self.fingerprint:
                    self.fingerprint.add(draft, good)
                for field, found in ids.items():
                    found.update((batch.user_ids if field == "user" else batch.item_ids)[: _FEW_IDS + 1])
                self._rows += len(good)
                self._kept = [*self._kept, draft] if self._rows <= _KEPT_ROWS else []
                self.good_rows += int(np.count_nonzero(good))
                self.ignored_rows += len(draft.ignored)
        except Unsettled as unsettled:
            self._settle(unsettled.args[0])
            return self._survey(marks, held)
        if len(self.bad_rows) > self.good_rows + self.ignored_rows:
            raise InputError(self._mostly_bad())
        for field, found in ids.items():
            if len(found) <= _FEW_IDS and self.good_rows >= _MANY_ROWS and not self._wanted.catalogue:
                raise InputError(
                    f"there is no header, and the {field} column has only {len(found)} different values. "
                    f"Say what each column is; as read, that is {self._wanted.listed(self._table.columns)}"
                )

    def _settle(self, question: str) -> None:
        """Let the whole column say how to read a value that could be read in two ways."""
        if question == "dates":
            proofs, unsure = self._evidence("timestamp", date_order)
            ask = "which of day and month comes first. Use --dates day-first or --dates month-first"
            self._drafter.times.style = _answer(proofs, unsure, ask) or "day-first"
        else:
            proofs, unsure = self._evidence("rating", decimal_mark)
            ask = "whether a comma is the decimal mark. Use --decimal , or --decimal ."
            mixed = len(proofs) > 1 and not unsure  # 4,5 beside 3.5 leaves no doubt about either
            self._drafter.decimal = "," if mixed else _answer(proofs, unsure, ask) or "."

    def _evidence(self, field: str, proves: Callable[[Any], str | None]) -> tuple[dict[str, str], str | None]:
        """An example for each answer that some value proves, and one of a value that needs an answer."""
        examples: dict[str, str] = {}
        for chunk in (chunk for chunk in self._table.chunks() if field in chunk.cells):
            values, codes = coded(timestamps_of(chunk) if field == "timestamp" else chunk.cells[field])
            for code, answer in enumerate(map(proves, values)):
                if answer and answer not in examples:
                    line = chunk.lines[np.argmax(codes == code)]
                    examples[answer] = f"{values[code].strip()!r} on {self._table.unit} {line}"
        return examples, examples.pop("?", None)

    def _mostly_bad(self) -> str:
        bad, reading = self.bad_rows, self.reading
        columns = ", ".join(f"{field}={name}" for field, name in reading["columns"].items())
        total = len(bad) + self.good_rows + self.ignored_rows
        lines = "".join(f"  {line}\n" for line in bad.describe())
        return (
            f"{len(bad):,} of {total:,} rows are bad, so none was taken.\n{lines}It was read as "
            f"{reading['format']}, with {columns}.\n"
            f"If that is wrong, see {self._wanted.flag} and --separator."
        )


def _answer(proofs: dict[str, str], unsure: str | None, ask: str) -> str | None:
    if len(proofs) > 1:
        raise InputError(f"{' and '.join(proofs.values())} disagree on {ask}")
    if unsure and not proofs:
        raise InputError(f"{unsure} can be read in two ways, and no other row shows {ask}")
    return next(iter(proofs), None)
