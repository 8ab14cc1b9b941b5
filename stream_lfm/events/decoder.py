"""Turns Kafka records and Python objects into checked batches."""

import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import msgspec
import numpy as np
from numpy.typing import ArrayLike, NDArray

from stream_lfm.events.batch import WITHOUT_ITEM, WITHOUT_USER, EventBatch, Op
from stream_lfm.events.event import Event
from stream_lfm.events.mapping import FieldMapping, Fields
from stream_lfm.events.payload import limit_fault, read_payload
from stream_lfm.events.registry import SchemaRegistry
from stream_lfm.events.rules import Draft, Rules, read_op
from stream_lfm.events.types import UNTYPED, EventTypes, GivenTypes
from stream_lfm.events.values import (
    MAX_NESTING,
    MAX_RECORD_BYTES,
    Refusal,
    compact_dates,
    read_id,
    read_rating,
    read_timestamp,
    shown,
)
from stream_lfm.settings.fields import FieldSettings

_WITHOUT_ITEM_FIELD = (*WITHOUT_ITEM, Op.IMPRESSION)


class _UsualRating(msgspec.Struct, tag_field="op", tag="rate", gc=False):
    """What nearly every record is. msgspec reads it in one call; the rest go field by field."""

    user: str | int
    item: str | int
    rating: float | None = None
    timestamp: float | None = None
    event_id: str | int | None = None
    type: str | None = None
    # A record with a value for one of these fails here, and so goes field by field.
    deleted: None = msgspec.field(default=None, name="__deleted")
    change: None = msgspec.field(default=None, name="__op")


class _UsualTypedRating(_UsualRating, tag="rate"):
    """With `event_types`, these fields have a meaning too."""

    quantity: float | None = None
    event: None = None
    event_type: None = None


class _Row(msgspec.Struct, gc=False):
    """One event that was read field by field."""

    user: str | None = None
    item: str | None = None
    rating: float | None = None
    timestamp: float | None = None
    event_id: str | None = None
    type: str | None = None
    op: Op | None = Op.RATE  # None if its type is ignored
    fields: Fields | None = None
    fault: Refusal | None = None


class EventDecoder:
    """Bad records land in `batch.rejects`; only a Schema Registry outage raises.

    `event_types` are those stored with the namespace; without them, the setting's apply.
    """

    def __init__(self, settings: FieldSettings, feedback: str, event_types: GivenTypes = None) -> None:
        self._types = EventTypes.of(event_types, settings.event_types)
        self._implicit = feedback == "implicit"
        self._rules = Rules(settings, feedback, self._types)
        self._mapping = FieldMapping(settings, feedback, self._types)
        self._registry = (
            SchemaRegistry(settings.schema_registry_url) if settings.schema_registry_url else None
        )
        self._decode_usual = msgspec.json.Decoder(_UsualTypedRating if self._types else _UsualRating).decode

    def decode(
        self, values: Sequence[bytes | None], positions: ArrayLike, fallback_times_us: ArrayLike
    ) -> EventBatch:
        """Read Kafka record values. A negative fallback time, Kafka's "none", means now."""
        records = self._usual_ratings(values) if self._mapping.is_standard else [None] * len(values)
        draft = self._draft(records, lambda at: self._events(values[at]))
        fallback = np.full(len(values), fallback_times_us, np.int64)[draft.position]
        fallback[fallback < 0] = time.time_ns() // 1000
        batch = self._rules.check(draft, fallback, lambda row: values[draft.position[row]] or b"")
        offsets = np.asarray(positions, np.int64)
        batch.position = offsets[batch.position]
        batch.rejects = [reject._replace(position=int(offsets[reject.position])) for reject in batch.rejects]
        return batch

    def from_events(self, events: Iterable[object], now_us: int) -> EventBatch:
        """Read Events, or dicts with the standard names; positions count from 0."""
        listed = list(events)
        draft = self._draft(
            [None] * len(listed), lambda at: [self._mapping.standard(_own_fields(listed[at]))]
        )
        return self._rules.check(draft, now_us + draft.ops_before(), lambda row: _as_bytes(listed[row]))

    def _events(self, value: bytes | None) -> Sequence[Fields]:
        if self._mapping.is_debezium and value in (None, b"", b"null"):  # the tombstone that follows a delete
            return []
        return self._mapping.events(read_payload(value, self._registry))

    def _usual_ratings(self, values: Sequence[Any]) -> list[Any]:
        """A _UsualRating for each value that is one, and None for the others."""
        records: list[Any] = []
        remaining = iter(values)
        while len(records) < len(values):
            try:
                records.extend(map(self._decode_usual, remaining))  # keeps what it read before an error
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

    def _name_types(self, records: list[Any]) -> bool:
        """Give each usual rating its type's stored name, and say whether any has one."""
        given = {record.type for record in records if record is not None} - {None}
        names = {}
        for value in given:
            with suppress(Refusal):
                name, meaning = self._types.read(value)
                if meaning.op is Op.RATE:
                    names[value] = name
        takes_quantity = self._implicit and bool(self._types)
        if given and (takes_quantity or any(names.get(value) != value for value in given)):
            for at, record in enumerate(records):
                if record is None or record.type is None:
                    continue
                if record.type not in names:  # it is no weight, so it goes field by field
                    records[at] = None
                    continue
                record.type = names[record.type]
                if takes_quantity and record.type and record.rating is None:
                    record.rating = record.quantity
        return bool(given)

    def _read(self, fields: Fields) -> _Row:
        """Read the fields that the op uses, by their standard names; others are ignored."""
        get = fields.get
        op: Op | None = read_op(get("op"))
        name, meaning = None, UNTYPED
        if op is Op.RATE and (given := get("type")) is not None:
            name, meaning = self._types.read(given)
            if (op := meaning.op) is None:
                return _Row(op=None)
        rating = None
        if op is Op.RATE and meaning.uses_quantity:
            rating = read_rating(get("rating"))
            if rating is None and name and self._implicit and self._types:
                rating = read_rating(get("quantity"))
        event_id = get("event_id")
        return _Row(
            None if op in WITHOUT_USER else read_id(get("user"), "user"),
            None if op in _WITHOUT_ITEM_FIELD else read_id(get("item"), "item"),
            rating,
            read_timestamp(get("timestamp")),
            None if event_id is None else read_id(event_id, "event_id"),
            name if op is Op.RATE else None,
            op,
            fields,
        )

    def _rows(self, events_of: Callable[[int], Sequence[Fields]], at: int) -> list[_Row]:
        events: Sequence[Fields] = ()
        try:
            events = events_of(at)
            return list(map(self._read, events)) or [_Row(op=None)]
        except Refusal as refusal:
            user = None
            with suppress(Refusal):  # keep the user, so that `forget_user` can find the reject
                user = read_id(events[0].get("user") if events else refusal.user, "user")
            return [_Row(user, fault=refusal.with_traceback(None))]

    def _draft(self, records: list[Any], events_of: Callable[[int], Sequence[Fields]]) -> Draft:
        """Read the records that are still None from their fields, then turn all into columns.

        A row's position is the index of its record.
        """
        has_types = self._name_types(records)
        unusual = {at: self._rows(events_of, at) for at, record in enumerate(records) if record is None}
        position = np.arange(len(records))
        if unusual:
            parts = [unusual.get(at) or (record,) for at, record in enumerate(records)]
            position = np.repeat(position, list(map(len, parts)))
            records = [row for part in parts for row in part]
        read = [(at, row) for at, row in enumerate(records) if type(row) is _Row] if unusual else []
        user_ids, user = _number([record.user for record in records])
        item_ids, item = _number([record.item for record in records])
        timestamp = np.array([record.timestamp for record in records], np.float64)
        dated = compact_dates(timestamp)
        if dated is not timestamp:  # a row that was read has its seconds already
            timestamp = np.where([type(record) is _Row for record in records], timestamp, dated)
        draft = Draft(
            user_ids,
            item_ids,
            np.zeros(len(records), np.int8),
            user,
            item,
            np.array([record.rating for record in records], np.float64),
            timestamp,
            position,
            [],
            np.full(len(records), -1, np.int16),
            {row: str(record.event_id) for row, record in enumerate(records) if record.event_id is not None},
        )
        if has_types or any(row.type for _, row in read):
            draft.set_types(*_number([record.type for record in records]))
        for at, row in read:
            if row.fault:
                draft.faults[at] = row.fault
            elif row.op is None:
                draft.ignored.append(at)
            elif row.op and row.fields is not None:
                draft.op[at] = row.op
                draft.read_op_fields(at, row.fields.get)
        return draft


def _number(ids: Sequence[str | int | None]) -> tuple[list[str], NDArray[np.int32]]:
    """The distinct ids as text, and each entry's index among them; None is -1."""
    codes: dict[Any, int] = dict.fromkeys(ids, -1)
    distinct: dict[str, int] = {}
    for key in codes:
        if key is not None:
            codes[key] = distinct.setdefault(str(key), len(distinct))
    return list(distinct), np.fromiter(map(codes.__getitem__, ids), np.int32, len(ids))


def _own_fields(event: object) -> Fields:
    if isinstance(event, Event):
        return msgspec.structs.asdict(event)
    if isinstance(event, dict):
        return event
    if isinstance(event, Mapping):
        return dict(event)
    raise Refusal("malformed", f"an event must be an object with named fields, not {shown(event)}")


def _as_bytes(event: object) -> bytes:
    try:
        return msgspec.json.encode(event, enc_hook=str)
    except (ValueError, TypeError, RecursionError):
        return shown(event).encode(errors="replace")
