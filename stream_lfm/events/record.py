"""One event whose fields have the right types, and how to read it from named values."""

from collections.abc import Mapping
from typing import Any

import msgspec

from stream_lfm.events.batch import ItemDetails, Op
from stream_lfm.events.values import Refusal, read_details, read_id, read_rating, read_timestamp, shown

OPS = {op.name.lower(): op for op in Op}


class Record(msgspec.Struct, gc=False):
    op: int
    user: str | None
    item: str | None
    rating: float | None
    timestamp: float | None
    event_id: str | None
    details: ItemDetails | None


def read_op(name: object) -> Op:
    op = Op.RATE if name is None else OPS.get(name) if isinstance(name, str) else None
    if op is None:
        raise Refusal("unknown_op", f"op must be one of {', '.join(OPS)}, not {shown(name)}")
    return op


def read_record(fields: Mapping[str, Any]) -> Record:
    """Read the fields that the op uses, by their standard names; others are ignored."""
    get = fields.get
    op = read_op(get("op"))
    event_id = get("event_id")
    return Record(
        op,
        None if op is Op.SET_ITEM else read_id(get("user"), "user"),
        None if op is Op.FORGET_USER else read_id(get("item"), "item"),
        read_rating(get("rating")) if op is Op.RATE else None,
        read_timestamp(get("timestamp")),
        None if event_id is None else read_id(event_id, "event_id"),
        read_details(get("title"), get("tags"), get("available")) if op is Op.SET_ITEM else None,
    )
