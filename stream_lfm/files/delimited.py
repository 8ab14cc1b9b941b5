"""CSV and its relatives. pyarrow parses regular blocks; the csv module takes the irregular ones."""

import csv
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from numpy.typing import NDArray

from stream_lfm.events.batch import Reject
from stream_lfm.files.cells import IdCleaner
from stream_lfm.files.columns import EVENT_FIELDS
from stream_lfm.files.layout import SEPARATORS, Layout
from stream_lfm.files.table import Chunk, Coded, Column, coded, from_python, take
from stream_lfm.files.text import Text

_MAX_LINES_IN_A_ROW = 1000


class _Parsed(NamedTuple):
    """Lines are counted from 0, within the block."""

    columns: dict[int, Column]
    lines: NDArray[np.int64]
    broken: list[tuple[int, str]]
    taken: int  # lines dealt with; the rest start a row that runs into the next block


class DelimitedTable:
    unit = "line"

    def __init__(self, text: Text, layout: Layout) -> None:
        self._text, self._layout, self._dialect = text, layout, layout.dialect
        self.names, self.columns = layout.names, layout.columns
        self._used = sorted(set(self.columns.values()))
        exported = tuple(self.names) == EVENT_FIELDS
        self._cleaners = {
            key: IdCleaner(key, self.names[index], exported)
            for key, index in self.columns.items()
            if key in ("user", "item")
        }

    @property
    def format(self) -> str:
        separator, line = self._dialect.separator, self._layout.header_line
        parts = [f"{SEPARATORS.get(separator, separator)}-separated"]
        parts.append(f"header on line {line}" if line else "no header")
        parts += [f"'.0' dropped from {key} ids" for key, c in self._cleaners.items() if c.saved_as_floats]
        return ", ".join(parts)

    def chunks(self) -> Iterator[Chunk]:
        first_line, held = self._layout.header_line + 1, ""
        for block in self._text.blocks(skip=self._layout.header_line):
            text = held + block
            prepared = self._dialect.prepare(text)
            count = prepared.count("\n")
            parsed = self._parse_regular(prepared, count) or self._parse_irregular(prepared, final=False)
            yield self._chunk(parsed, text, first_line)
            held = text.split("\n", parsed.taken)[-1] if parsed.taken < count else ""
            first_line += parsed.taken
        if held:
            yield self._chunk(
                self._parse_irregular(self._dialect.prepare(held), final=True), held, first_line
            )

    def _parse_regular(self, text: str, count: int) -> _Parsed | None:
        """None unless each line is one row, which keeps line numbers exact and a stray quote harmless."""
        dialect, width = self._dialect, self._layout.cells
        last_line = text[text.rfind("\n", 0, -1) + 1 :]
        if not count or (dialect.quoted and last_line.count('"') % 2):
            return None
        others: dict[int, str] = {}

        def set_aside(row: Any) -> str:
            others[row.number - 1] = row.text
            return "skip"

        spare = range(len(self.names), width)
        names = [str(index) for index in (*self._used, *spare)]
        data = text.encode()
        try:
            table = pyarrow.csv.read_csv(
                pa.BufferReader(data),
                pyarrow.csv.ReadOptions(
                    column_names=list(map(str, range(width))), use_threads=False, block_size=len(data) + 1
                ),
                pyarrow.csv.ParseOptions(
                    delimiter=dialect.delimiter,
                    quote_char='"' if dialect.quoted else False,
                    ignore_empty_lines=False,
                    invalid_row_handler=set_aside,
                ),
                pyarrow.csv.ConvertOptions(
                    include_columns=names, column_types=dict.fromkeys(names, pa.string()), check_utf8=False
                ),
            )
        except pa.ArrowInvalid:
            return None
        if table.num_rows + len(others) != count or not table.num_rows:
            return None
        columns = {int(name): table[name].chunk(0) for name in names}
        if any(value.strip() for index in spare for value in coded(columns[index]).values):
            return None
        if dialect.quoted and '"' in text and any(map(_has_padded_quote, columns.values())):
            return None
        broken = []
        for line, row in others.items():
            cells = dialect.split(row)
            if any(map(str.strip, cells)):
                if not (fault := self._width_fault(cells)):
                    return None
                broken.append((line, fault))
        return _Parsed(
            columns, np.delete(np.arange(count), list(others)) if others else np.arange(count), broken, count
        )

    def _parse_irregular(self, text: str, final: bool) -> _Parsed:
        lines = text.split("\n")[:-1]
        columns: dict[int, list[str]] = {index: [] for index in self._used}
        numbers, broken, at = [], [], 0
        while at < len(lines):
            cells, length = self._dialect.split(lines[at]), 1
            fault = None
            if self._dialect.quoted and lines[at].count('"') % 2 and self._leaves_quote_open(lines[at]):
                longer, length = self._read_lines(lines, at)
                if longer is None and at + length == len(lines) and not final:
                    break
                if longer is None or self._width_fault(longer):
                    fault, length = "a quote is opened and not closed", 1
                cells = longer or cells
            if fault or (fault := self._width_fault(cells)):
                if any(map(str.strip, cells)):
                    broken.append((at, fault))
            else:
                numbers.append(at)
                for index, column in columns.items():
                    column.append(cells[index])
            at += length
        coded_columns = {index: from_python(column) for index, column in columns.items()}
        return _Parsed(coded_columns, np.array(numbers, np.int64), broken, at)

    def _leaves_quote_open(self, line: str) -> bool:
        """An inch mark inside a cell does not."""
        return self._dialect.split(line + "\n")[-1].endswith("\n")

    def _read_lines(self, lines: list[str], at: int) -> tuple[list[str] | None, int]:
        """A row with line breaks inside quotes, if it is well formed, and how many lines were read."""
        following = (lines[n] + "\n" for n in range(at, min(at + _MAX_LINES_IN_A_ROW, len(lines))))
        reader = csv.reader(following, delimiter=self._dialect.delimiter, skipinitialspace=True, strict=True)
        try:
            return next(reader), reader.line_num
        except csv.Error:
            return None, reader.line_num

    def _width_fault(self, cells: list[str]) -> str | None:
        width = len(self.names)
        if len(cells) < width or any(map(str.strip, cells[width:])):
            return f"expected {width} cells, found {len(cells)}"
        return None

    def _chunk(self, parsed: _Parsed, text: str, first_line: int) -> Chunk:
        all_lines: Callable[[], list[str]] = cache(lambda: text.split("\n"))
        cells = {field: parsed.columns[index] for field, index in self.columns.items()}
        for field, cleaner in self._cleaners.items():
            values, codes = coded(cells[field])
            cells[field] = Coded(cleaner.clean(values), codes)
        broken = [
            Reject(first_line + line, "malformed", reason, all_lines()[line].encode())
            for line, reason in parsed.broken
        ]
        lines = parsed.lines
        if fillers := self._fillers(cells, lambda row: all_lines()[parsed.lines[row]]):
            rows = np.delete(np.arange(len(lines)), fillers)
            cells, lines = {field: take(column, rows) for field, column in cells.items()}, lines[rows]
        return Chunk(cells, lines + first_line, lambda row: all_lines()[lines[row]].encode(), broken)

    def _fillers(self, cells: dict[str, Column], line_of: Callable[[int], str]) -> list[int]:
        """Rows that are blank, or repeat the header as joined files do."""
        values, codes = cells["item"]
        name = self.names[self.columns["item"]]
        marks = {"", name}
        suspects = [code for code, text in enumerate(values) if text in marks]
        fillers = []
        for row in np.flatnonzero(np.isin(codes, suspects)).tolist() if suspects else ():
            found = [
                cell.strip("\ufeff \t") for cell in self._dialect.split(self._dialect.prepare(line_of(row)))
            ]
            if not any(found) or found[: len(self.names)] == self.names:
                fillers.append(row)
        return fillers


def _has_padded_quote(column: Column) -> bool:
    """pyarrow keeps the quotes of `a, "b"` as text."""
    return bool(pc.any(pc.match_substring_regex(column, '^ +"')).as_py())
