"""Turns Kafka records and Python objects into checked batches."""

import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import msgspec
import numpy as np
from numpy.typing import ArrayLike, NDArray

from stream_lfm.events.avro import AvroReader
from stream_lfm.events.batch import EventBatch, Op
from stream_lfm.events.event import Event
from stream_lfm.events.mapping import FieldMapping
from stream_lfm.events.payload import limit_fault, read_payload
from stream_lfm.events.record import Record, read_record
from stream_lfm.events.rules import Draft, Rules
from stream_lfm.events.values import MAX_NESTING, MAX_RECORD_BYTES, Refusal, read_id, shown
from stream_lfm.settings.fields import FieldSettings


class _UsualRating(msgspec.Struct, tag_field="op", tag="rate", gc=False):
    """What nearly every record is. msgspec reads it in one call; the rest go field by field."""

    user: str | int
    item: str | int
    rating: float | None = None
    timestamp: float | None = None
    event_id: str | int | None = None


_decode_usual: Callable[[Any], _UsualRating] = msgspec.json.Decoder(_UsualRating).decode


class EventDecoder:
    """Bad records land in `batch.rejects`; only a Schema Registry outage raises."""

    def __init__(self, settings: FieldSettings, feedback: str) -> None:
        self._rules = Rules(settings, feedback)
        self._mapping = FieldMapping(settings)
        self._avro = AvroReader(settings.schema_registry_url) if settings.schema_registry_url else None

    def decode(
        self, values: Sequence[bytes | None], positions: ArrayLike, fallback_times_us: ArrayLike
    ) -> EventBatch:
        """Read Kafka record values. A negative fallback time, Kafka's "none", means now."""
        records = _usual_ratings(values) if self._mapping.is_standard else [None] * len(values)
        draft = _draft(records, lambda row: self._fields(values[row]), positions)
        fallback = np.asarray(fallback_times_us, np.int64)
        fallback = np.where(fallback < 0, time.time_ns() // 1000, fallback)
        return self._rules.check(draft, fallback, lambda row: values[row] or b"")

    def from_events(self, events: Iterable[object], now_us: int) -> EventBatch:
        """Read Events, or dicts with the standard names; positions count from 0."""
        listed = list(events)
        draft = _draft([None] * len(listed), lambda row: _own_fields(listed[row]), np.arange(len(listed)))
        return self._rules.check(draft, now_us, lambda row: _as_bytes(listed[row]))

    def _fields(self, value: bytes | None) -> Mapping[str, Any] | None:
        document = read_payload(value, self._avro)
        return document if self._mapping.is_standard else self._mapping.fields(document)


def _usual_ratings(values: Sequence[Any]) -> list[Any]:
    """A _UsualRating for each value that is one, and None for the others."""
    records: list[Any] = []
    remaining = iter(values)
    while len(records) < len(values):
        try:
            records.extend(map(_decode_usual, remaining))  # keeps what it read before an error
        except (ValueError, TypeError, RecursionError):
            records.append(None)
    # msgspec skips unknown fields of any size and depth, so the limits need their own look.
    present = list(filter(None, values))
    joined = b"".join(present)
    all_flat = (
        b"[" not in joined and joined.count(b"{") <= len(values) - records.count(None) + MAX_NESTING - 1
    )
    if not all_flat or max(map(len, present), default=0) > MAX_RECORD_BYTES:
        for row, value in enumerate(values):
            if records[row] is not None and limit_fault(value):
                records[row] = None
    return records


def _draft(
    records: list[Any], fields_of: Callable[[int], Mapping[str, Any] | None], positions: ArrayLike
) -> Draft:
    """Read the records that are still None from their fields, then turn all into columns."""
    op = np.zeros(len(records), np.int8)
    details, faults, ignored = {}, {}, []
    for row in [row for row, record in enumerate(records) if record is None]:
        fields = None
        try:
            fields = fields_of(row)
            if fields is None:
                ignored.append(row)
                record = _placeholder({})
            else:
                record = read_record(fields)
        except Refusal as refusal:
            faults[row] = refusal.with_traceback(None)
            record = _placeholder(fields or {})
        records[row] = record
        if record.op:
            op[row] = record.op
        if record.details:
            details[row] = record.details
    user_ids, user = _number([record.user for record in records])
    item_ids, item = _number([record.item for record in records])
    return Draft(
        user_ids,
        item_ids,
        op,
        user,
        item,
        np.array([record.rating for record in records], np.float64),
        np.array([record.timestamp for record in records], np.float64),
        np.asarray(positions, np.int64),
        {row: str(record.event_id) for row, record in enumerate(records) if record.event_id is not None},
        details,
        faults,
        ignored,
    )


def _placeholder(fields: Mapping[str, Any]) -> Record:
    """Stands in for a bad record, keeping its user so that `forget_user` can find the reject."""
    user = None
    with suppress(Refusal):
        user = read_id(fields.get("user"), "user")
    return Record(Op.RATE, user, None, None, None, None, None)


def _number(ids: list[str | int | None]) -> tuple[list[str], NDArray[np.int32]]:
    """The distinct ids as text, and each entry's index among them; None is -1."""
    codes: dict[Any, int] = dict.fromkeys(ids, -1)
    distinct: dict[str, int] = {}
    for key in codes:
        if key is not None:
            codes[key] = distinct.setdefault(str(key), len(distinct))
    return list(distinct), np.fromiter(map(codes.__getitem__, ids), np.int32, len(ids))


def _own_fields(event: object) -> Mapping[str, Any]:
    if isinstance(event, Event):
        return msgspec.structs.asdict(event)
    if isinstance(event, dict | Mapping):
        return event
    raise Refusal("malformed", f"an event must be an object with named fields, not {shown(event)}")


def _as_bytes(event: object) -> bytes:
    try:
        return msgspec.json.encode(event, enc_hook=str)
    except (ValueError, TypeError, RecursionError):
        return shown(event).encode(errors="replace")
