"""Finds the separator, the header and the columns of delimited text from its first lines."""

import csv
import re
from collections import Counter
from dataclasses import dataclass

from stream_lfm.errors import InputError, UsageError
from stream_lfm.events import names as usual
from stream_lfm.files.columns import Wanted
from stream_lfm.files.options import FileOptions

# Best first: a decimal comma or a title's comma must not outvote the separator around it.
SEPARATORS = {"\t": "tab", "::": "::", ";": "semicolon", ",": "comma", "|": "pipe", " ": "space"}
_SAMPLE_ROWS = 300
_HEADER_WITHIN = 50
_UNIT_SEPARATOR = "\x1f"  # stands in for separators longer than the one character that parsers take

_looks_like_time = re.compile(
    r"\d{8,}(\.\d*)?$|\d{1,4}[-/. ]\w{1,9}[-/. ]\d{2}|[A-Za-z]{3,9} \d{1,2},? \d{4}"
).match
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
class Layout:
    dialect: Dialect
    header_line: int  # 0 where there is none
    names: list[str]
    cells: int  # in a usual row; more than the names where rows end with a separator
    columns: dict[str, int]


def find_layout(lines: list[str], wanted: Wanted, options: FileOptions) -> Layout:
    numbered = [(number, line) for number, line in enumerate(lines, 1) if line.strip()][:_SAMPLE_ROWS]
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
    dialect = next(dialect for dialect in splits if agreement[dialect] >= 0.7 * max(agreement.values()))
    width = _usual_width(splits[dialect])[0]
    rows = [row for row in splits[dialect] if len(row[1]) == width]
    rows = [row for row in rows if sum(map(bool, row[1])) > 1] or rows  # a spreadsheet pads its title rows
    if not rows:
        raise InputError(
            f"no table was found: line {numbered[0][0]} is {numbered[0][1][:60]!r}. "
            "If it has a separator, name it with --separator"
        )
    if options.header or (options.header is None and _starts_with_names(rows, wanted)):
        try:
            return _with_header(dialect, rows, wanted)
        except InputError as error:
            raise InputError(f"{error}; if line {rows[0][0]} is not a header, use --no-header") from None
    used = max(len(_without_trailing_blanks(cells)) for _, cells in rows)
    names = [f"column {number}" for number in range(1, used + 1)]
    return Layout(dialect, 0, names, width, wanted.by_place(_usual_places(rows, used, wanted), names))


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


def _with_header(dialect: Dialect, rows: Rows, wanted: Wanted) -> Layout:
    line, header = rows[0]
    names = _without_trailing_blanks(header)
    cells = max(_usual_width(rows)[0], len(names))
    return Layout(dialect, line, names, cells, wanted.by_name(names))


def _without_trailing_blanks(cells: list[str]) -> list[str]:
    return cells[: max((at + 1 for at, cell in enumerate(cells) if cell), default=0)]


def _starts_with_names(rows: Rows, wanted: Wanted) -> bool:
    """Whether the first row is a header in words of its own: no digits, above a column that has them."""
    first, rest = rows[0][1], [cells for _, cells in rows[1:]]
    if not rest or any(map(_is_number, first)):
        return False
    if all(map(_has_digit, first[:2])):  # col1,col2
        return all(_is_number(cell) for row in rest for cell in row[:2])
    in_words = [at for at, cell in enumerate(first) if cell and not _has_digit(cell)]
    if not any(map(_has_digit, first)) and any(
        usual.find(field, first) is not None for field in wanted.order
    ):
        return True
    if wanted.catalogue:  # titles may or may not have digits
        in_words = [at for at in in_words if at == 0]
    return any(sum(bool(_has_digit(row[at])) for row in rest) > len(rest) / 2 for at in in_words)


def _usual_places(rows: Rows, width: int, wanted: Wanted) -> dict[str, int]:
    if wanted.catalogue:
        return {field: at for at, field in enumerate(wanted.order[: min(width, 3)])}
    places = {field: at for at, field in enumerate(wanted.keys[:width])}
    for at in range(2, min(width, 4)):
        filled = [cells[at] for _, cells in rows if cells[at]]
        is_time = sum(bool(_looks_like_time(cell)) for cell in filled) > len(filled) / 2
        if "timestamp" not in places and (is_time or (width == 4 and "rating" in places)):
            places["timestamp"] = at
        else:
            places.setdefault("rating", at)
    return places
