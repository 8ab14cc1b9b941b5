"""JSON Lines, and JSON arrays or runs of objects of any length."""

import json
import re
from collections.abc import Iterator
from itertools import islice
from typing import Any

import msgspec
import numpy as np

from stream_lfm.errors import InputError
from stream_lfm.events.advice import leaf_paths
from stream_lfm.events.batch import Reject
from stream_lfm.events.mapping import Path
from stream_lfm.events.payload import read_json_object
from stream_lfm.events.values import Refusal
from stream_lfm.files.columns import Wanted
from stream_lfm.files.table import Chunk, from_python
from stream_lfm.files.text import MAX_LINE_LENGTH, Text

_CHUNK_RECORDS = 100_000
_decode_object = msgspec.json.Decoder(dict[str, Any]).decode
_skip_punctuation = re.compile(r"[\s,\[\]]*").match

# Where it is, its text, and its fields or why it has none.
_Record = tuple[int, str, Any]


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
        documents = [fields for _, _, fields in first if isinstance(fields, dict)]
        if not documents:
            raise InputError(f"{self.unit} {first[0][0]}: {first[0][2]}" if first else "it holds no records")
        paths = [path for document in documents for path in leaf_paths(document)]
        self.names = list(dict.fromkeys(sorted(paths, key=lambda path: "before" in path.split("."))))
        self.columns = wanted.by_name(self.names, records=True)
        # A field of the standard events may first appear far into the file.
        self._paths = {field: self.names[index] for field, index in self.columns.items()}
        if self._paths.get("user") == "user" and self._paths.get("item") == "item" and not wanted.is_given:
            standard = ("op", "rating", "timestamp", "event_id", "title", "tags", "available")
            self._paths = {field: field for field in standard} | self._paths

    def chunks(self) -> Iterator[Chunk]:
        records = self._records()
        while some := list(islice(records, _CHUNK_RECORDS)):
            yield self._chunk(some)

    def _chunk(self, records: list[_Record]) -> Chunk:
        broken = [
            Reject(number, fields.kind, fields.reason, text.encode())
            for number, text, fields in records
            if isinstance(fields, Refusal)
        ]
        if broken:
            records = [record for record in records if not isinstance(record[2], Refusal)]
        documents = [record[2] for record in records]
        present = set().union(*documents)
        cells = {}
        for field, path in self._paths.items():
            if "." in path:
                cells[field] = from_python(list(map(Path(path).find, documents)))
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


def _read_untidy(line: str) -> dict[str, Any] | Refusal:
    try:
        return read_json_object(line.strip().strip(",\ufeff").encode())
    except Refusal as refusal:
        return refusal.with_traceback(None)
