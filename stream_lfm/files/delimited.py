"""CSV and its relatives. The first lines give the separator, the header and the columns.

pyarrow parses regular blocks, and the csv module takes the irregular ones.
"""

import csv
import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from itertools import zip_longest
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from numpy.typing import NDArray

from stream_lfm.errors import InputError, UsageError
from stream_lfm.events.batch import Reject
from stream_lfm.events.mapping import find_name
from stream_lfm.events.values import Refusal
from stream_lfm.files.columns import EVENT_FIELDS, ColumnFinder, Wanted
from stream_lfm.files.export import MISSING, is_rounded, is_whole_float, unprotect
from stream_lfm.files.options import FileOptions
from stream_lfm.files.table import Chunk, Coded, Column, coded, from_python, take
from stream_lfm.files.text import Text

# Best first: a decimal comma or a title's comma must not outvote the separator around it.
SEPARATORS = {"\t": "tab", "::": "::", ";": "semicolon", ",": "comma", "|": "pipe", " ": "space"}
_SAMPLE_ROWS = 300
_HEADER_WITHIN = 50
_MAX_LINES_IN_A_ROW = 1000
_UNIT_SEPARATOR = "\x1f"  # stands in for separators longer than the one character that parsers take

_is_number = re.compile(r"[-+.,]?\d[\d.,]*").fullmatch
_has_digit = re.compile(r"\d").search

Rows = list[tuple[int, list[str]]]


@dataclass(frozen=True)
class Dialect:
    separator: str

    @property
    def delimiter(self) -> str:
        return self.separator if len(self.separator) == 1 else _UNIT_SEPARATOR

    @property
    def quoted(self) -> bool:
        return len(self.separator) == 1

    def prepare(self, text: str) -> str:
        """Make each gap between cells a single `delimiter`, keeping the lines."""
        if self.separator != " ":
            return text.replace(self.separator, self.delimiter)
        if any(gap in text for gap in ("  ", "\t", "\n ", " \n")) or text[:1] == " " or text[-1:] == " ":
            text = re.sub(r'("[^"\n]*")|[ \t]+', lambda match: match[1] or " ", text)
            text = text.replace("\n ", "\n").replace(" \n", "\n").strip(" ")
        return re.sub(r"(?<=\d{4}-\d\d-\d\d) (?=\d\d:)", "T", text) if ":" in text else text

    def split(self, line: str) -> list[str]:
        """The cells of one prepared line."""
        if self.quoted and '"' in line:
            try:
                return next(csv.reader([line], delimiter=self.delimiter, skipinitialspace=True))
            except csv.Error:
                pass
        return line.split(self.delimiter)


@dataclass(frozen=True)
class TextLayout:
    dialect: Dialect
    header_line: int  # 0 where there is none
    names: list[str]
    cells: int  # in a usual row; more than the names where rows end with a separator
    columns: dict[str, int]


def find_layout(lines: list[str], wanted: Wanted, options: FileOptions) -> TextLayout:
    numbered = [(number, line) for number, line in enumerate(lines, 1) if line.strip()][:_SAMPLE_ROWS]
    if numbered and re.fullmatch(r"\d+:", numbered[0][1].strip()):
        raise InputError(
            f"line {numbered[0][0]} names the item of the rows below it. Put the item in each row: "
            """awk -F, -v OFS=, '/:/ && NF==1 {item=$0+0; next} {$1=$1 OFS item; print}' """
            "FILE | stream-lfm load -"
        )
    splits = {dialect: _split(numbered, dialect) for dialect in map(Dialect, _separators(options))}
    agreement = {dialect: _usual_width(rows)[1] for dialect, rows in splits.items()}
    if options.header is not False:
        for dialect, rows in splits.items():
            if agreement[dialect] < 0.4 * max(agreement.values()):
                continue
            # The widest wins, as a line above the table may also mention users and items.
            headers = [at for at, (_, cells) in enumerate(rows[:_HEADER_WITHIN]) if _is_header(cells, wanted)]
            for at in sorted(headers, key=lambda at: -len(rows[at][1])):
                if not rows[at + 1 :] or any(len(cells) > 1 for _, cells in rows[at + 1 : at + 4]):
                    return _with_header(dialect, rows[at:], wanted)
    dialect = _best_dialect(agreement)
    width = _usual_width(splits[dialect])[0]
    rows = [row for row in splits[dialect] if len(row[1]) == width]
    rows = [row for row in rows if sum(map(bool, row[1])) > 1] or rows  # a spreadsheet pads its title rows
    if not rows:
        raise InputError(
            f"no table was found: line {numbered[0][0]} is {numbered[0][1][:60]!r}. "
            "If it has a separator, name it with --separator"
        )
    numbered_header = options.header is not False and _starts_with_numbers(rows, options.header)
    is_named = _starts_with_names(rows, wanted) if options.header is None else options.header
    if is_named and not numbered_header:
        try:
            return _with_header(dialect, rows, wanted)
        except InputError as error:
            doubt = f"; if line {rows[0][0]} is not a header, use --no-header"
            raise InputError(f"{error}{doubt * str(error).endswith('COLUMN')}") from None
    used = max(len(_without_trailing_blanks(cells)) for _, cells in rows)
    names = [f"column {number}" for number in range(1, used + 1)]
    line, first = (rows[0][0], int(not rows[0][1][0])) if numbered_header else (0, 0)
    body = [cells for _, cells in rows[numbered_header:]]
    columns = ColumnFinder(wanted, names, lambda at: [cells[at] for cells in body]).by_place(first)
    return TextLayout(dialect, line, names, width, columns)


def _best_dialect(agreement: dict[Dialect, int]) -> Dialect:
    return next(dialect for dialect, rows in agreement.items() if rows >= 0.7 * max(agreement.values()))


def matrix_rows(text: Text, options: FileOptions) -> Iterator[list[str]]:
    """User, item and rating for each filled cell of a table with a row per user and a column per item."""
    numbered = list(enumerate(text.sample()[:_SAMPLE_ROWS]))
    dialects = map(Dialect, _separators(options))
    dialect = _best_dialect({each: _usual_width(_split(numbered, each))[1] for each in dialects})
    lines = (line for block in text.blocks() for line in dialect.prepare(block).split("\n") if line.strip())
    items = dialect.split(next(lines, ""))[1:]
    yield ["user", "item", "rating"]
    for user, *cells in map(dialect.split, lines):
        pairs = zip_longest(items, cells, fillvalue="")
        yield from ([user, item, cell] for item, cell in pairs if cell.strip() not in MISSING)


def _separators(options: FileOptions) -> list[str]:
    if not options.separator:
        return list(SEPARATORS)
    by_name = {name: separator for separator, name in SEPARATORS.items()} | {"\\t": "\t"}
    separator = by_name.get(options.separator.lower(), options.separator)
    if not separator.isascii() or set(separator) & set('"\r\n\0'):
        raise UsageError(f"--separator: {separator!r} cannot separate cells")
    return [separator]


def _split(numbered: list[tuple[int, str]], dialect: Dialect) -> Rows:
    rows = [
        (number, [cell.strip() for cell in dialect.split(dialect.prepare(line))]) for number, line in numbered
    ]
    return [row for row in rows if any(row[1])]


def _is_header(cells: list[str], wanted: Wanted) -> bool:
    """A row of data may hold the words `user` and `movie`, but a header holds no rating."""
    return len(cells) > 1 and not any(map(_is_number, cells[:4])) and wanted.is_header(cells)


def _usual_width(rows: Rows) -> tuple[int, int]:
    """The commonest number of cells above one, and how many rows have it."""
    widths = Counter(len(cells) for _, cells in reversed(rows) if len(cells) > 1)
    return widths.most_common(1)[0] if widths else (0, 0)


def _with_header(dialect: Dialect, rows: Rows, wanted: Wanted) -> TextLayout:
    line, header = rows[0]
    names = _without_trailing_blanks(header)
    finder = ColumnFinder(wanted, names, lambda at: [row[at] for _, row in rows[1:] if at < len(row)])
    return TextLayout(dialect, line, names, max(_usual_width(rows)[0], len(names)), finder.by_name())


def _without_trailing_blanks(cells: list[str]) -> list[str]:
    return cells[: max((at + 1 for at, cell in enumerate(cells) if cell), default=0)]


def _starts_with_numbers(rows: Rows, is_header: bool | None) -> bool:
    """Whether the first row is pandas's header for unnamed columns: `0,1,2`, or `,0,1,2` above an index."""
    line, first = rows[0]
    numbers = first if first[0] else first[1:]
    if first == ["", *(f"V{at}" for at in range(1, len(first)))]:  # as R writes it
        return True
    if numbers != list(map(str, range(len(numbers)))) or len(rows) == 1:
        return False
    if is_header or not first[0] or len(first) > 3:
        return True
    if any(cells[0] in ("0", "1") for _, cells in rows[1:]):  # ids are counted from 0
        return False
    raise InputError(f"line {line} may be a row, or the numbers of the columns. Use --header or --no-header")


def _starts_with_names(rows: Rows, wanted: Wanted) -> bool:
    """Whether the first row is a header in words of its own: no digits, above a column that has them."""
    first, rest = rows[0][1], [cells for _, cells in rows[1:]]
    if not rest or any(map(_is_number, first)):
        return False
    if all(map(_has_digit, first[:2])):  # col1,col2
        return all(_is_number(cell) for row in rest for cell in row[:2])
    in_words = [at for at, cell in enumerate(first) if cell and not _has_digit(cell)]
    is_named = not first[0] or any(find_name(field, first) is not None for field in wanted.order)
    if is_named and not any(map(_has_digit, first)):
        return True
    if wanted.catalogue:  # titles may or may not have digits
        in_words = [at for at in in_words if at == 0]
    return any(sum(bool(_has_digit(row[at])) for row in rest) > len(rest) / 2 for at in in_words)


class IdCleaner:
    """Undoes what tools do to a column of ids. The column's first values settle what it is."""

    def __init__(self, field: str, heading: str, exported: bool) -> None:
        self._field = field
        self._not_ids = MISSING | {heading, "\ufeff" + heading}
        self._exported = exported
        self._settled = self._numeric = self.saved_as_floats = False

    def clean(self, cells: list[str]) -> list[Any]:
        """Each cell's id, or a Refusal."""
        ids: list[Any] = list(map(str.strip, cells))
        if not self._settled and (present := [text for text in ids if text not in self._not_ids]):
            self.saved_as_floats = all(map(is_whole_float, present))
            self._numeric = self.saved_as_floats or all(map(str.isdecimal, present))
            self._settled = True
        if "".join(ids).isdecimal():
            return ids
        for at, text in enumerate(ids):
            if text[:1] == "\ufeff":  # where two files were joined
                ids[at] = text[1:]
            elif self._numeric and text in MISSING:
                ids[at] = ""
            elif self.saved_as_floats and is_whole_float(text):
                ids[at] = text.partition(".")[0]
            elif "E+" in text and is_rounded(text):
                reason = f"{self._field} {text} was rounded by a spreadsheet; save that column as text"
                ids[at] = Refusal("bad_id", reason)
            elif self._exported and text[:1] == "'":
                ids[at] = unprotect(text)
        return ids


class _Parsed(NamedTuple):
    """Lines are counted from 0, within the block."""

    columns: dict[int, Column]
    lines: NDArray[np.int64]
    broken: list[tuple[int, str]]
    taken: int  # lines dealt with; the rest start a row that runs into the next block


class DelimitedTable:
    unit = "line"

    def __init__(self, text: Text, layout: TextLayout) -> None:
        self._text, self._layout, self._dialect = text, layout, layout.dialect
        self.names, self.columns = layout.names, layout.columns
        self._used = sorted(set(self.columns.values()))
        exported = tuple(self.names) in (EVENT_FIELDS, (*EVENT_FIELDS, "type"))
        self._cleaners = {
            key: IdCleaner(key, self.names[index], exported)
            for key, index in self.columns.items()
            if key in ("user", "item") or (exported and key == "type")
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
        return Chunk(cells, lines + first_line, lambda row: all_lines()[lines[row]].encode(), broken, True)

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
