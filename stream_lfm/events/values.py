"""Reading one field's value, and the limits on it."""

import math
import re
import reprlib
from datetime import UTC, date, datetime
from decimal import Decimal
from numbers import Integral, Real
from uuid import UUID

from stream_lfm.events.batch import ItemDetails

MAX_RECORD_BYTES = 65_536
MAX_NESTING = 32
MAX_ID_LENGTH = 512
MAX_TITLE_LENGTH = 1_000
MAX_TAGS = 200
MAX_TAG_LENGTH = 200
MAX_RATING = 1e15  # squares and sums of these still fit the float32 parts of the store

# Epoch numbers below this are seconds (to the year 11476); above it, milliseconds (from 1979).
LAST_EPOCH_SECOND = 3e11

NUMBER = r"[+-]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][+-]?[0-9]+)?"
_is_number = re.compile(NUMBER).fullmatch
_find_non_text = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f\ud800-\udfff]").search
_find_surrogate = re.compile("[\ud800-\udfff]").search


class Refusal(Exception):
    """Why one record is set aside. `kind` is a metric label, so there are few of them."""

    def __init__(self, kind: str, reason: str) -> None:
        super().__init__(reason)
        self.kind = kind
        self.reason = reason


def shown(value: object) -> str:
    """A short, escaped form of a value, for a message."""
    if isinstance(value, int) and value.bit_length() > 128:
        return "a huge number"
    return reprlib.repr(value)


def read_id(value: object, field: str) -> str:
    if isinstance(value, str):
        return str.__str__(value)
    if value is None:
        raise Refusal("missing_field", f"{field} is missing")
    if isinstance(value, UUID):
        return str(value)
    if isinstance(value, int | Integral) and not isinstance(value, bool):
        if int(value).bit_length() > 4 * MAX_ID_LENGTH:
            raise Refusal("bad_id", f"{field} is longer than {MAX_ID_LENGTH} characters")
        return str(int(value))
    # From 2^53 on, a float may already be a neighbour's id.
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
        return str(int(value))
    raise Refusal("bad_id", f"{field} must be text or a whole number, not {shown(value)}")


def id_fault(text: str, field: str) -> Refusal | None:
    if not text.strip():
        return Refusal("missing_field", f"{field} is blank")
    if len(text) > MAX_ID_LENGTH:
        return Refusal("bad_id", f"{field} is longer than {MAX_ID_LENGTH} characters")
    if _find_non_text(text):
        return Refusal("bad_id", f"{field} {shown(text)} holds a control character")
    return None


def all_good_ids(ids: list[str]) -> bool:
    """Whether `id_fault` would pass them all, without a Python call for each."""
    return (
        all(map(str.strip, ids))
        and max(map(len, ids), default=0) <= MAX_ID_LENGTH
        and not _find_non_text("".join(ids))
    )


def _finite(value: object) -> float | None:
    if isinstance(value, str):
        if not _is_number(value.strip()):
            return None
        value = value.strip()
    elif isinstance(value, bool) or not isinstance(value, float | int | Real | Decimal):
        return None
    try:
        number = float(value)
    except (OverflowError, ValueError):
        return None
    return number if math.isfinite(number) else None


def read_rating(value: object) -> float | None:
    if value is None or (isinstance(value, str) and not value.strip()):
        return None
    number = _finite(value)
    if number is None:
        raise Refusal("bad_rating", f"rating must be a finite number, not {shown(value)}")
    return number


def read_timestamp(value: object) -> float | None:
    """An epoch number in its own unit, or a date as epoch seconds. A date with no zone is in UTC."""
    if value is None or (isinstance(value, str) and not value.strip()):
        return None
    number = _finite(value)
    if number is not None:
        return number
    try:
        moment = datetime.fromisoformat(value.strip()) if isinstance(value, str) else value
        if isinstance(moment, datetime):
            return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
        if isinstance(moment, date):
            return datetime(moment.year, moment.month, moment.day, tzinfo=UTC).timestamp()
    except (ValueError, OverflowError):
        pass
    raise Refusal(
        "bad_timestamp", f"timestamp must be an epoch number or an ISO 8601 date, not {shown(value)}"
    )


def read_details(title: object, tags: object, available: object) -> ItemDetails:
    if title is not None:
        title = _read_label(title, "title", MAX_TITLE_LENGTH)
    if tags is not None:
        if not isinstance(tags, list | tuple):
            raise Refusal("bad_details", f"tags must be a list of text, not {shown(tags)}")
        if len(tags) > MAX_TAGS:
            raise Refusal("bad_details", f"an item may have at most {MAX_TAGS} tags")
        tags = tuple(dict.fromkeys(_read_label(tag, "a tag", MAX_TAG_LENGTH) for tag in tags))
    if available is not None and not isinstance(available, bool):
        raise Refusal("bad_details", f"available must be true or false, not {shown(available)}")
    return ItemDetails(title, tags, available)


def _read_label(value: object, what: str, limit: int) -> str:
    if not isinstance(value, str) or _find_surrogate(value):
        raise Refusal("bad_details", f"{what} must be text, not {shown(value)}")
    if len(value) > limit:
        raise Refusal("bad_details", f"{what} is longer than {limit} characters")
    return str.__str__(value)
