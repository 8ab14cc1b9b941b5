"""From a record's bytes to named values: JSON, a plain line, or the Schema Registry's framing."""

import csv
import re
from codecs import BOM_UTF8
from itertools import accumulate
from typing import Any

import msgspec

from stream_lfm.events.registry import SchemaRegistry
from stream_lfm.events.values import MAX_NESTING, MAX_RECORD_BYTES, Refusal

_decode_json = msgspec.json.Decoder().decode
_STRING = re.compile(rb'"(?:[^"\\]|\\.?)*+"?', re.DOTALL)
_NOT_BRACKETS = bytes(set(range(256)) - set(b"[]{}"))


def read_payload(value: bytes | None, registry: SchemaRegistry | None = None) -> dict[str, Any]:
    if not value:
        raise Refusal("malformed", "the record is empty")
    if limit := limit_fault(value):
        raise limit
    if value[0] == 0:
        if is_framed_json(value):  # it needs no schema
            return read_payload(value[5:])
        if registry is None:
            raise Refusal(
                "malformed", "the record looks like Avro or Protobuf, and schema_registry_url is not set"
            )
        return registry.read(value)
    text = value.removeprefix(BOM_UTF8).strip()
    return read_json_object(text) if text[:1] in b"{[" else _read_line(text)


def is_framed_json(value: bytes) -> bool:
    return bool(re.match(rb'\0.{4}\s*\{\s*"', value, re.DOTALL)) and value.rstrip().endswith(b"}")


def limit_fault(value: bytes) -> Refusal | None:
    if len(value) > MAX_RECORD_BYTES:
        return Refusal("too_large", f"the record has {len(value):,} bytes; the limit is {MAX_RECORD_BYTES:,}")
    if value.count(b"{") + value.count(b"[") > MAX_NESTING and value[0] != 0:
        brackets = _STRING.sub(b"", value).translate(None, _NOT_BRACKETS)
        if max(accumulate(1 if byte in b"[{" else -1 for byte in brackets), default=0) > MAX_NESTING:
            return Refusal("too_large", f"the record is nested more than {MAX_NESTING} levels deep")
    return None


def read_json_object(text: bytes) -> dict[str, Any]:
    try:
        document = _decode_json(text)
    except (ValueError, RecursionError) as error:
        raise Refusal(
            "malformed", f"not valid JSON: {str(error).removeprefix('JSON is malformed: ')}"
        ) from None
    if not isinstance(document, dict):
        raise Refusal("malformed", "a record must be one JSON object")
    return document


def _read_line(text: bytes) -> dict[str, Any]:
    try:
        line = text.decode()
        cells = (
            next(csv.reader([line], skipinitialspace=True, strict=True)) if '"' in line else line.split(",")
        )
    except (UnicodeDecodeError, csv.Error):
        cells = []
    # Two cells are not enough: any sentence with a comma would count as implicit feedback.
    if len(cells) not in (3, 4) or b"\n" in text:
        raise Refusal("malformed", "neither a JSON object nor a user,item,rating[,timestamp] line")
    return dict(zip(("user", "item", "rating", "timestamp"), map(str.strip, cells), strict=False))
