"""Reading one field's value, and the limits on it. Files, Kafka and HTTP all read values here."""

import math
import re
import reprlib
import unicodedata
from bisect import bisect
from collections.abc import Iterable, Mapping
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal
from numbers import Integral, Real
from uuid import UUID

import numpy as np
from numpy.typing import NDArray

from stream_lfm.events.batch import Attribute, ItemDetails

MAX_RECORD_BYTES = 65_536
MAX_NESTING = 32
MAX_ID_LENGTH = 512
MAX_TITLE_LENGTH = 1_000
MAX_TAGS = 200
MAX_TAG_LENGTH = 200
MAX_ATTRIBUTES = 100
MAX_NAME_LENGTH = 64  # of an attribute or an event type
MAX_SHOWN_ITEMS = 100
MAX_LABEL_BYTES = 64
MAX_RATING = 1e15  # squares and sums of these still fit the float32 parts of the store

# Epoch numbers below this are seconds (to the year 11476); above it, milliseconds (from 1979).
LAST_EPOCH_SECOND = 3e11
YEAR_1971 = 365 * 86400  # in epoch seconds
COMPACT_DAYS = (19_700_101, 21_000_000)  # 20240131
_COMPACT_RANGES = [day * clock for clock in (1, 1e4, 1e6) for day in COMPACT_DAYS]  # from, to, from, ...
_COMPACT_BOUNDS = np.array(_COMPACT_RANGES)

NUMBER = r"[+-]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][+-]?[0-9]+)?"
_is_number = re.compile(NUMBER).fullmatch
_find_non_text = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f\ud800-\udfff]").search
_find_surrogate = re.compile("[\ud800-\udfff]").search
_is_padded_base64 = re.compile(r"[A-Za-z0-9+/]{2,}={1,2}").fullmatch
_is_comma_decimal = re.compile(r"[+-]?[0-9]*,[0-9]+").fullmatch
_GROUPED = {
    ".": re.compile(r"[+-]?[1-9][0-9]{0,2}(,[0-9]{3})+(\.[0-9]*)?"),
    ",": re.compile(r"[+-]?[1-9][0-9]{0,2}(\.[0-9]{3})+(,[0-9]*)?"),
}
DECIMAL_ADVICE = "if Debezium wrote it, set the connector's decimal.handling.mode to double"

_LONGEST_DATE = 100
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
_MONTH_AND_DAY = _WEEKDAY + r"(?P<month>[a-z]{3,9})\.? +(?P<day>\d\d?)(?:st|nd|rd|th)?"
_CLOCK = (
    r"(?:(?:,? +(?:at )?|[T:])(?P<hour>\d\d?):(?P<minute>\d\d)"
    r"(?::(?P<second>\d\d)(?:[.,](?P<fraction>\d+))?)?\s?(?P<half>[AP]M)?)?"
    r" ?(?:Z|UTC|GMT)? ?(?:(?P<sign>[+-])(?P<hours>\d\d):?(?P<minutes>\d\d)?"
    r"(?: ?[(\[][^)\]]*[)\]]| [a-z]{3,5})?)?(?:\[UTC])?"  # a zone's name adds nothing to its offset
)
_EITHER_ORDER, *_OTHER_FORMS = (
    re.compile(form, re.IGNORECASE)
    for form in (
        # 24-01-31 may as well start with the year, so hyphens need all four digits.
        r"(?P<first>\d\d?)(?:[/.]|-(?=\d\d?-\d{4}))(?P<next>\d\d?)[-/.](?P<year>\d{4}|\d\d)" + _CLOCK,
        r"(?P<year>\d{4})[-/.\u5e74](?P<month>\d\d?)[-/.\u6708](?P<day>\d\d?)\u65e5?" + _CLOCK,
        _WEEKDAY
        + r"(?P<day>\d\d?)(?:st|nd|rd|th|\.)?[-/ ](?P<month>[a-z]{3,9})[.,]?[-/ ](?P<year>\d{4}|\d\d)"
        + _CLOCK,
        _MONTH_AND_DAY + r",? (?P<year>\d{4})" + _CLOCK,
        _MONTH_AND_DAY + _CLOCK + r" (?P<year>\d{4})",
    )
)


class Refusal(Exception):
    """Why one record is set aside. `kind` is a metric label, so there are few of them."""

    def __init__(self, kind: str, reason: str, user: object = None) -> None:
        super().__init__(reason)
        self.kind = kind
        self.reason = reason
        self.user = user  # where the record was refused before it became an event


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
    if (
        isinstance(value, Decimal)
        and value.is_finite()
        and value.adjusted() < MAX_ID_LENGTH
        and value == int(value)
    ):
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


def is_blank(value: object) -> bool:
    return value is None or (isinstance(value, str) and not value.strip())


def read_rating(value: object, decimal: str | None = None) -> float | None:
    """`4,5` is four and a half, and `1,234` needs the `decimal` mark."""
    if is_blank(value):
        return None
    number = _finite(value) if decimal != "," else None
    if number is None:
        number = _finite(_without_local_marks(value, decimal) if isinstance(value, str) else value)
    if number is None:
        encoded = (
            "scale" in value
            if isinstance(value, dict)
            else isinstance(value, str) and _is_padded_base64(value)
        )
        advice = f"; {DECIMAL_ADVICE}" if encoded else ""
        raise Refusal("bad_rating", f"rating must be a finite number, not {shown(value)}{advice}")
    return number


def _without_local_marks(value: str, decimal: str | None) -> str:
    text = unicodedata.normalize("NFKC", value).strip().replace("\u2212", "-")
    if re.fullmatch(r"[+-]?[1-9][0-9]{0,2}([ '][0-9]{3})+([.,][0-9]+)?", text):  # 1 200,5 and 1'200.5
        return re.sub("[ ']", "", text).replace(",", ".")
    decimal = decimal or decimal_mark(text)
    if decimal == "?" and "," in text:
        raise Refusal("bad_rating", f"the comma in rating {shown(value)} can be read in two ways")
    if decimal in _GROUPED and _GROUPED[decimal].fullmatch(text):
        text = text.replace("," if decimal == "." else ".", "")
    return text.replace(",", ".") if decimal == "," and _is_comma_decimal(text) else text


def decimal_mark(value: object) -> str | None:
    """The decimal mark that a value proves, "?" if it needs one and proves none, else None."""
    if not isinstance(value, str):
        return None
    text = value.strip()
    marks = [mark for mark, grouped in _GROUPED.items() if grouped.fullmatch(text)]
    if is_decimal := re.fullmatch(r"[+-]?[0-9]*([.,])[0-9]+", text):
        return "?" if marks else is_decimal[1]
    return marks[0] if marks else None


def bare_number(value: object) -> float | None:
    """A timestamp that is a number, perhaps with a spreadsheet's grouping or decimal comma."""
    number = _finite(value)
    if number is None and isinstance(value, str):
        if grouped := re.fullmatch(r"\d{1,3}([,.'\s])\d{3}(\1\d{3})+", value.strip()):
            return _finite(value.replace(grouped[1], ""))
        if re.fullmatch(r"\d+,\d+", value.strip()):
            return _finite(value.replace(",", "."))
    return number


def read_timestamp(value: object, order: str | None = None) -> float | None:
    """An epoch number in its own unit, or a date as epoch seconds. A date with no zone is in UTC.

    `order` says whether a date is "day-first" or "month-first".
    """
    if is_blank(value):
        return None
    moment = value.strip() if isinstance(value, str) else value
    number = bare_number(moment)
    if number is not None:
        return float(compact_dates(np.array([number]))[0]) if bisect(_COMPACT_RANGES, number) & 1 else number
    try:
        if isinstance(moment, str) and len(moment) <= _LONGEST_DATE:
            moment = _read_date(moment, order)
        if isinstance(moment, datetime):
            return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
        if isinstance(moment, date):
            return datetime(moment.year, moment.month, moment.day, tzinfo=UTC).timestamp()
    except (ValueError, OverflowError):
        pass
    raise Refusal("bad_timestamp", f"timestamp {shown(value)} is not a date or an epoch number")


def _read_date(text: str, order: str | None) -> datetime:
    match = _EITHER_ORDER.fullmatch(text)
    if not match:
        try:
            return datetime.fromisoformat(text)
        except ValueError:
            if not (match := next(filter(None, (form.fullmatch(text) for form in _OTHER_FORMS)), None)):
                raise
    parts = match.groupdict()
    if "first" not in parts:
        name, day = parts["month"], int(parts["day"])
        month = int(name) if name.isdecimal() else _MONTHS.index(name[:3].lower()) + 1
    else:
        order = order if order in ("day-first", "month-first") else date_order(text)
        if order == "?":
            raise Refusal("bad_timestamp", f"timestamp {shown(text)} may start with the day or the month")
        day, month = int(parts["first"]), int(parts["next"])
        if order == "month-first":
            day, month = month, day
    year, hour = int(parts["year"]), int(parts["hour"] or 0)
    if len(parts["year"]) == 2:
        year += 2000 if year < 70 else 1900
    if parts["half"]:
        hour = hour % 12 + (12 if parts["half"].upper() == "PM" else 0)
    micro = int((parts["fraction"] or "").ljust(6, "0")[:6])
    offset = timedelta(hours=int(parts["hours"] or 0), minutes=int(parts["minutes"] or 0))
    zone = timezone(-offset if parts["sign"] == "-" else offset)
    return datetime(year, month, day, hour, int(parts["minute"] or 0), int(parts["second"] or 0), micro, zone)


def date_order(value: object) -> str | None:
    """The order that a value proves, "?" if it needs one and proves none, else None."""
    match = _EITHER_ORDER.fullmatch(value.strip()) if isinstance(value, str) else None
    if not match:
        return None
    first, second = int(match["first"]), int(match["next"])
    if first == second or min(first, second) > 12 or max(first, second) > 31:
        return None
    return "day-first" if first > 12 else "month-first" if second > 12 else "?"


def time_kind(values: Iterable[object]) -> str | None:
    """Whether most values are each a "date", or a "number" that is a time between 1989 and 2039."""
    kinds = [_time_kind(value) for value in values if not is_blank(value)]
    return next((kind for kind in ("date", "number") if kinds.count(kind) > len(kinds) / 2), None)


def _time_kind(value: object) -> str | None:
    try:
        number = 0.0 if date_order(value) else read_timestamp(value) or 0.0
    except Refusal:
        return None
    if bare_number(value) is None:
        return "date"
    return "number" if any(6e8 < number / unit < 2.2e9 for unit in (1, 1e3, 1e6, 1e9)) else None


def compact_dates(numbers: NDArray[np.float64]) -> NDArray[np.float64]:
    """20240131, 202401312359 and 20240131235959 as epoch seconds; other numbers stay as they are."""
    rows = (_COMPACT_BOUNDS.searchsorted(numbers, "right") & 1).nonzero()[0]
    if not len(rows):
        return numbers
    found = numbers[rows]
    digits = found.astype(np.int64) * np.select([found < 1e8, found < 1e12], [1_000_000, 100], 1)
    days, clock = np.divmod(digits, 1_000_000)
    month, day = days // 100 % 100, days % 100
    months = ((days // 10_000 - 1970) * 12 + month - 1).astype("datetime64[M]")
    dates = months.astype("datetime64[D]") + (day - 1)
    valid = (found % 1 == 0) & (month >= 1) & (month <= 12) & (dates.astype("datetime64[M]") == months)
    seconds = dates.astype(np.int64) * 86400 + clock // 10_000 * 3600 + clock // 100 % 100 * 60 + clock % 100
    numbers = numbers.copy()
    numbers[rows[valid]] = seconds[valid]
    return numbers


def read_details(title: object, tags: object, available: object, attributes: object = None) -> ItemDetails:
    if title is not None:
        title = _read_text(title, "title", MAX_TITLE_LENGTH)
    if tags is not None:
        if not isinstance(tags, list | tuple):
            raise Refusal("bad_details", f"tags must be a list of text, not {shown(tags)}")
        if len(tags) > MAX_TAGS:
            raise Refusal("bad_details", f"an item may have at most {MAX_TAGS} tags")
        tags = tuple(dict.fromkeys(_read_text(tag, "a tag", MAX_TAG_LENGTH) for tag in tags))
    if available is not None and not isinstance(available, bool):
        raise Refusal("bad_details", f"available must be true or false, not {shown(available)}")
    if attributes is None:
        return ItemDetails(title, tags, available)
    if not isinstance(attributes, Mapping):
        raise Refusal(
            "bad_details", f"attributes must be an object of names and values, not {shown(attributes)}"
        )
    if len(attributes) > MAX_ATTRIBUTES:
        raise Refusal("bad_details", f"an event may have at most {MAX_ATTRIBUTES} attributes")
    read = {read_attribute_name(name): read_attribute(name, value) for name, value in attributes.items()}
    return ItemDetails(title, tags, available, read or None)


def read_attribute_name(name: object) -> str:
    text = _read_text(name, "an attribute's name", MAX_NAME_LENGTH).strip()
    if not text or not text.isprintable() or re.search("[=!<>]", text):  # those end the name in a condition
        raise Refusal(
            "bad_details", f"an attribute's name must be printable, without = ! < or >, not {shown(name)}"
        )
    return text


def read_attribute(name: str, value: object) -> Attribute | None:
    if value is None:
        return None
    what = f"attribute {shown(name)}"
    if isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim):
        if len(value) > MAX_TAGS:
            raise Refusal("bad_details", f"{what} has more than {MAX_TAGS} values")
        texts = (_read_text(_as_text(member), f"a value of {what}", MAX_TAG_LENGTH) for member in value)
        return tuple(dict.fromkeys(texts))
    number = None if isinstance(value, str) else _finite(value)
    if number is not None and not (isinstance(value, Integral) and abs(number) >= 2**53):  # an id stays exact
        return number
    if not isinstance(text := _as_text(value), str):
        raise Refusal(
            "bad_details", f"{what} must be a finite number, text or a list of text, not {shown(value)}"
        )
    return _read_text(text, what, MAX_TITLE_LENGTH)


def _as_text(value: object) -> object:
    if isinstance(value, bool | np.bool_):
        return "true" if value else "false"
    if isinstance(value, date):
        return value.isoformat()
    return str(value) if isinstance(value, Integral | UUID) and int(value).bit_length() <= 128 else value


def read_impression(items: object, label: object) -> tuple[list[str], str | None]:
    """The items that were shown, each once, and the list's label."""
    if not isinstance(items, list | tuple) or not 0 < len(items) <= MAX_SHOWN_ITEMS:
        raise Refusal(
            "bad_details", f"items must be a list of 1 to {MAX_SHOWN_ITEMS} ids, not {shown(items)}"
        )
    ids = list(dict.fromkeys(read_checked_id(item, "item") for item in items))
    if is_blank(label):
        return ids, None
    if not isinstance(label, str) or not label.isprintable() or len(label.encode()) > MAX_LABEL_BYTES:
        raise Refusal(
            "bad_details", f"label must be text of at most {MAX_LABEL_BYTES} bytes, not {shown(label)}"
        )
    return ids, str.__str__(label)


def read_checked_id(value: object, field: str) -> str:
    text = read_id(value, field)
    if fault := id_fault(text, field):
        raise fault
    return text


def _read_text(value: object, what: str, limit: int) -> str:
    if not isinstance(value, str) or _find_surrogate(value):
        raise Refusal("bad_details", f"{what} must be text, not {shown(value)}")
    if len(value) > limit:
        raise Refusal("bad_details", f"{what} is longer than {limit} characters")
    return str.__str__(value)
