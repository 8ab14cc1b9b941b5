"""A file's text in blocks of bounded size, and the JSON records in it."""

import codecs
import gzip
import io
import json
import re
import zlib
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from stream_lfm.errors import InputError, UsageError
from stream_lfm.events import mapping
from stream_lfm.events.batch import Reject
from stream_lfm.events.event import Event
from stream_lfm.events.mapping import FieldPath, find_name
from stream_lfm.events.payload import read_json_object
from stream_lfm.events.values import Refusal
from stream_lfm.files.columns import ColumnFinder, Wanted
from stream_lfm.files.table import Chunk, from_python

BLOCK_BYTES = 16 << 20
MAX_LINE_LENGTH = 16 << 20
_SAMPLE_BYTES = 256 << 10
_CHUNK_RECORDS = 100_000
_decode_object = msgspec.json.Decoder(dict[str, Any]).decode
_skip_punctuation = re.compile(r"[\s,\[\]]*").match

# Where it is, its text, and its fields or why it has none.
_Record = tuple[int, str, Any]


class Text:
    """Every line end comes out as a line feed."""

    def __init__(self, path: Path, encoding: str | None) -> None:
        self._path = path
        self._encoding = encoding or "utf-8"
        try:
            "".encode(self._encoding)
        except LookupError:
            raise UsageError(f"--encoding: {encoding!r} is unknown; try cp1252, utf-16 or gb18030") from None

    def sample(self) -> list[str]:
        """The first lines. The last is cut short only if it is the only one."""
        pieces = self.pieces(_SAMPLE_BYTES)
        text = next(pieces, "")
        if text.count("\0") > len(text) // 4:
            raise InputError("this is not UTF-8 text; name its encoding, as in --encoding utf-16-le")
        lines = text.split("\n")
        return lines[:-1] if len(lines) > 1 and next(pieces, "") else lines

    def pieces(self, size: int | None = None) -> Iterator[str]:
        """The text, cut anywhere."""
        decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder(self._encoding)(), translate=True)
        line, first = 1, True
        for data in self._bytes(size or BLOCK_BYTES):
            try:
                text = decoder.decode(data, final=not data)
            except UnicodeError as error:
                line += data.count(b"\n", 0, getattr(error, "start", 0))
                raise InputError(
                    f"line {line} is not {self._encoding} text; name the file's encoding, "
                    "as in --encoding cp1252 (Excel's CSV), utf-16 (its Unicode text) or latin-1"
                ) from None
            line += text.count("\n")
            if text:
                yield text.removeprefix("\ufeff") if first else text
                first = False

    def blocks(self, skip: int = 0) -> Iterator[str]:
        """The text after `skip` lines, in whole lines; every block ends with a line feed."""
        rest = ""
        for piece in self.pieces():
            if skip:
                *skipped, piece = piece.split("\n", skip)
                skip -= len(skipped)
                piece = "" if skip else piece
            end = piece.rfind("\n") + 1
            if end:
                yield rest + piece[:end]
                rest = ""
            rest += piece[end:]
            if len(rest) > MAX_LINE_LENGTH:
                raise InputError(f"a line is longer than {MAX_LINE_LENGTH:,} characters")
        if rest:
            yield rest + "\n"

    def _bytes(self, size: int) -> Iterator[bytes]:
        with self._path.open("rb") as file:
            stream = gzip.GzipFile(fileobj=file) if file.peek(2)[:2] == b"\x1f\x8b" else file
            try:
                while data := stream.read(size):
                    yield data
            except (EOFError, zlib.error, gzip.BadGzipFile) as error:
                raise InputError(f"the gzip data is damaged or cut short: {error}") from None
        yield b""


def is_json_lines(sample: list[str]) -> bool:
    lines = [line.strip() for line in sample[:300] if line.strip()]
    objects = sum(line[0] == "{" and line.rstrip(",")[-1] == "}" for line in lines)
    return objects >= len(lines) / 2 and lines[0][0] != "["


def is_json(sample: list[str]) -> bool:
    return is_json_lines(sample) or bool(re.match(r'\s*(\[\s*[{\]]|\{\s*")', "".join(sample[:300])))


class JsonTable:
    def __init__(self, text: Text, sample: list[str], wanted: Wanted) -> None:
        self._text = text
        by_line = is_json_lines(sample)
        self.format, self.unit = ("JSON Lines", "line") if by_line else ("JSON", "record")
        self._records = self._lines if by_line else self._stream
        first = list(islice(self._records(), 2000))
        if len(first) == 1 and (rows := _unpacked(first[0][2])):
            self.format, self.unit = "JSON", "record"
            self._records = lambda: ((at, json.dumps(row), row) for at, row in enumerate(rows, 1))
            first = list(islice(self._records(), 2000))
        self._events: Any = None  # turns one record into several
        if not wanted.catalogue and any(type(d) is dict and mapping.debezium_change(d) for *_, d in first):
            given: Any = {f"{f}_field": name for f, name in wanted.named.items() if name and f != "op"}
            settings = replace(wanted.settings, record_format="debezium", **given)
            self._events = mapping.FieldMapping(settings, wanted.feedback, wanted.types).events
            self.format, first = "Debezium's " + self.format, self._spread(first)
        documents = [fields for _, _, fields in first if isinstance(fields, dict)]
        if not documents:
            raise InputError(f"{self.unit} {first[0][0]}: {first[0][2]}" if first else "it holds no records")
        paths = [p for p in (*wanted.named.values(), *wanted.mapped.values()) if p and re.search("[.|]", p)]
        paths = [
            *mapping.usable_paths(documents),
            *(p for p in paths if any(map(FieldPath(p).find, documents))),
        ]
        if "op" in paths and {*paths} & {"user", "item"}:  # the first records may all be of an op with one id
            paths += [key for key in wanted.keys if find_name(key, paths) is None]
        paths += wanted.keys if self._events else ()
        self.names = names = list(dict.fromkeys(paths))
        finder = ColumnFinder(wanted, names, lambda at: list(map(FieldPath(names[at]).find, documents[:300])))
        self.columns = {f: at for at, f in enumerate(names)} if self._events else finder.by_name()
        self._paths = {field: names[index] for field, index in self.columns.items()}
        if any("*" in path for path in self._paths.values()):
            finders = {field: FieldPath(path).find for field, path in self._paths.items()}
            self._events = lambda record: mapping.spread({f: find(record) for f, find in finders.items()})
            self._paths = {field: field for field in finders}
        elif self._paths.get("user") == "user" and self._paths.get("item") == "item":
            # A field of the standard events may first appear far into the file.
            standard = [f for f in Event.__struct_fields__ if self._events or wanted.looks_for(f)]
            self._paths = {field: field for field in standard} | self._paths

    def chunks(self) -> Iterator[Chunk]:
        records = self._records()
        while some := list(islice(records, _CHUNK_RECORDS)):
            yield self._chunk(self._spread(some))

    def _spread(self, records: list[_Record]) -> list[_Record]:
        if not self._events:
            return records
        events: list[_Record] = []
        for number, text, fields in records:
            try:
                found = self._events(fields) if isinstance(fields, dict) else [fields]
                events += [(number, text, event) for event in found]
            except Refusal as refusal:
                events.append((number, text, refusal.with_traceback(None)))
        return events

    def _chunk(self, records: list[_Record]) -> Chunk:
        broken = [
            Reject(number, fields.kind, fields.reason, text.encode())
            for number, text, fields in records
            if isinstance(fields, Refusal)
        ]
        if broken:
            records = [record for record in records if not isinstance(record[2], Refusal)]
        documents = [mapping.with_attributes(d) if d.get("op") == "set_item" else d for _, _, d in records]
        present = set().union(*documents)
        cells = {}
        for field, path in self._paths.items():
            if "." in path or "|" in path:
                cells[field] = from_python(list(map(FieldPath(path).find, documents)))
            elif path in present or field in self.columns:
                cells[field] = from_python([document.get(path) for document in documents])
        lines = np.array([record[0] for record in records], np.int64)
        return Chunk(cells, lines, lambda row: records[row][1].encode(), broken)

    def _lines(self) -> Iterator[_Record]:
        number = 0
        for block in self._text.blocks():
            for line in block.split("\n")[:-1]:
                number += 1
                try:
                    yield number, line, _decode_object(line)
                except (ValueError, RecursionError):
                    if line.strip():
                        yield number, line, _read_untidy(line)

    def _stream(self) -> Iterator[_Record]:
        # The standard library's decoder, unlike msgspec's, can stop at the end of one value.
        decode = json.JSONDecoder(parse_constant=str).raw_decode
        text, number, lines_before, closed, in_array = "", 0, 0, False, None
        pieces = self._text.pieces()
        while True:
            piece = next(pieces, "")
            text, at = text + piece, 0
            in_array = text.lstrip()[:1] == "[" if in_array is None else in_array
            while (gap := _skip_punctuation(text, at)) and gap.end() < len(text):
                at, closed = gap.end(), False
                try:
                    value, end = decode(text, at)
                except (ValueError, RecursionError) as error:
                    if piece and len(text) - at <= MAX_LINE_LENGTH:
                        break
                    if piece:
                        raise InputError(
                            f"record {number + 1} has no end within {MAX_LINE_LENGTH:,} characters. Save "
                            "a record for each row, as pandas does with to_json(orient='records')"
                        ) from None
                    line = lines_before + getattr(error, "lineno", text.count("\n", 0, at) + 1)
                    cause = getattr(error, "msg", "a value is too large or too deeply nested")
                    raise InputError(f"line {line}, record {number + 1} is not valid JSON: {cause}") from None
                number += 1
                not_object = Refusal("malformed", "a record must be one JSON object")
                yield number, text[at:end], value if isinstance(value, dict) else not_object
                at = end
            else:
                closed, at = closed or "]" in text[at:], len(text)
            if not piece:
                if in_array and not closed:
                    raise InputError("the JSON array has no closing bracket, so the file may be cut short")
                return
            lines_before += text.count("\n", 0, at)
            text = text[at:]


def _unpacked(document: Any) -> list[dict[str, Any]] | None:
    """The rows of a table that is saved as one object, in any of the ways that pandas has."""
    if not isinstance(document, dict) or not document:
        return None
    rows, values = document.get("data"), list(document.values())
    if isinstance(rows, list) and isinstance(names := document.get("columns"), list):
        rows = [
            dict(zip(map(str, names), row, strict=False)) if isinstance(row, list) else row for row in rows
        ]
    elif len(values) == 1 and isinstance(values[0], list):
        rows = values[0]
    elif all(isinstance(value, list) for value in values) and len(set(map(len, values))) == 1:
        rows = [dict(zip(document, row, strict=True)) for row in zip(*values, strict=True)]
    elif all(isinstance(value, dict) and value.keys() == values[0].keys() for value in values):
        if all(map(str.isdecimal, document)):
            rows = values
        elif all(map(str.isdecimal, values[0])):
            rows = [{name: column[key] for name, column in document.items()} for key in values[0]]
    return rows if isinstance(rows, list) and all(isinstance(row, dict) for row in rows) else None


def _read_untidy(line: str) -> dict[str, Any] | Refusal:
    try:
        return read_json_object(line.strip().strip(",\ufeff").encode())
    except Refusal as refusal:
        return refusal.with_traceback(None)
