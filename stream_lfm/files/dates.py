"""Columns of timestamps: epoch numbers, and dates as people and spreadsheets write them."""

import re
from datetime import UTC, datetime
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from stream_lfm.errors import InputError
from stream_lfm.events.values import LAST_EPOCH_SECOND, Refusal, read_timestamp, shown
from stream_lfm.files.numbers import Ambiguous, fill_in, is_text, read_numbers, valid_or_nan
from stream_lfm.files.table import Coded, Column

SERIAL_DAYS = (25_569, 60_000)  # 1970 to 2064, counted as spreadsheets count days
COMPACT_DAYS = (19_700_101, 21_000_000)  # 20240131

_FEW = 1000
_DAY_AND_CLOCK = r"^\s*(?P<day>\d+[-/. ]\w+[-/. ]\d+)[ T](?P<clock>\d\d?:\d\d.*)$"
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_CLOCK = (
    r"(?:(?:,? +(?:at )?|T)(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d)(?:[.,](?P<fraction>\d+))?)?"
    r"\s?(?P<half>[AP]M)?)? ?(?:Z|UTC|GMT)? ?(?:(?P<sign>[+-])(?P<hours>\d\d):?(?P<minutes>\d\d)?)?"
)
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
_EITHER_ORDER, *_OTHER_FORMS = (
    re.compile(day + _CLOCK, re.IGNORECASE)
    for day in (
        # 24-01-31 may as well start with the year, so hyphens need all four digits.
        r"(?P<first>\d\d?)(?:[/.]|-(?=\d\d?-\d{4}))(?P<next>\d\d?)[-/.](?P<year>\d{4}|\d\d)",
        r"(?P<year>\d{4})[-/.\u5e74](?P<month>\d\d?)[-/.\u6708](?P<day>\d\d?)\u65e5?",
        _WEEKDAY + r"(?P<day>\d\d?)(?:st|nd|rd|th|\.)?[- ](?P<month>[a-z]{3,9})[.,]?[- ](?P<year>\d{4}|\d\d)",
        _WEEKDAY + r"(?P<month>[a-z]{3,9})\.? (?P<day>\d\d?)(?:st|nd|rd|th)?,? (?P<year>\d{4})",
    )
)


class TimeReader:
    """Gives epoch numbers, with NaN for a blank. A date with no zone is in UTC."""

    def __init__(self, style: str | None) -> None:
        self.style = style
        self._numbers_seen = style == "epoch"

    def read(self, column: Column, faults: dict[int, Refusal]) -> NDArray[np.float64]:
        if (seconds := _typed_or_iso(column)) is not None:
            return seconds
        if is_text(column) and len(column) > _FEW and pc.any(pc.match_substring(column[:_FEW], ":")).as_py():
            return self._days_and_clocks(column, faults)
        numbers = read_numbers(column, self._read_one, faults)
        if not self._numbers_seen and not np.isnan(numbers).all():
            self._recognise(numbers, column)
        if self.style == "serial":
            days = numbers < SERIAL_DAYS[1]
            return np.where(days, np.rint((np.where(days, numbers, 0) - SERIAL_DAYS[0]) * 86400), numbers)
        if self.style == "yyyymmdd":
            return _compact_dates(numbers)
        return numbers

    def _days_and_clocks(self, column: Column, faults: dict[int, Refusal]) -> NDArray[np.float64]:
        """Nearly every moment is distinct, but days and times of day repeat, so read those apart."""
        days, clocks = pc.extract_regex(column, _DAY_AND_CLOCK).flatten()
        seconds = read_numbers(days, self._read_one, {}, plain=False)
        seconds += read_numbers(clocks, lambda clock: self._read_one(f"1970-01-01 {clock}"), {}, plain=False)
        return fill_in(seconds, column, self._read_one, faults)

    def _recognise(self, numbers: NDArray[np.float64], column: Column) -> None:
        """Numbers that as epoch seconds would all fall in 1970 may be dates in another notation."""
        self._numbers_seen = True
        rows = np.flatnonzero(~np.isnan(numbers))[:_FEW].tolist()
        cells = {
            row: column.values[column.codes[row]] if isinstance(column, Coded) else column[row].as_py()
            for row in rows
        }
        # A date that is written out says nothing about the notation of the bare numbers.
        bare = [row for row, cell in cells.items() if re.fullmatch(r"\s*[\d.,]+\s*", str(cell))]
        if self.style or not bare:
            return
        present, first = numbers[bare], cells[bare[0]]
        if np.mean((present >= SERIAL_DAYS[0]) & (present < SERIAL_DAYS[1])) > 0.7:
            raise InputError(
                f"the timestamp {first} may be a spreadsheet's day number, or seconds into 1970. "
                "Use --dates serial or --dates epoch"
            )
        if np.mean(_compact_dates(present) != present) > 0.9:
            self.style = "yyyymmdd"

    def _read_one(self, value: Any) -> float | None:
        if not isinstance(value, str):
            return read_timestamp(value)
        text = value.strip()
        if grouped := re.fullmatch(r"\d{1,3}([,.'\s])\d{3}(\1\d{3})+", text):
            text = text.replace(grouped[1], "")
        elif re.fullmatch(r"\d+,\d+", text):
            text = text.replace(",", ".")
        if not (match := _EITHER_ORDER.fullmatch(text)):
            try:
                return read_timestamp(text)
            except Refusal:
                match = next(filter(None, (form.fullmatch(text) for form in _OTHER_FORMS)), None)
        try:
            if match:
                return self._seconds(match.groupdict())
        except ValueError:
            pass
        raise Refusal("bad_timestamp", f"timestamp {shown(value)} is not a date or an epoch number")

    def _seconds(self, parts: dict[str, Any]) -> float:
        if "first" not in parts:
            month, day = parts["month"], int(parts["day"])
            month = int(month) if month.isdecimal() else _MONTHS.index(month[:3].lower()) + 1
        else:
            day, month = int(parts["first"]), int(parts["next"])
            if self.style == "month-first":
                day, month = month, day
            elif self.style != "day-first" and day != month:
                raise Ambiguous("dates")
        year, hour = int(parts["year"]), int(parts["hour"] or 0)
        if len(parts["year"]) == 2:
            year += 2000 if year < 70 else 1900
        if parts["half"]:
            hour = hour % 12 + (12 if parts["half"].upper() == "PM" else 0)
        micro = int((parts["fraction"] or "").ljust(6, "0")[:6])
        moment = datetime(
            year, month, day, hour, int(parts["minute"] or 0), int(parts["second"] or 0), micro, UTC
        )
        offset = int(parts["hours"] or 0) * 3600 + int(parts["minutes"] or 0) * 60
        return moment.timestamp() + (offset if parts["sign"] == "-" else -offset)


def date_order(value: Any) -> str | None:
    """The order that a value proves, "?" if it needs one and proves none, else None."""
    match = _EITHER_ORDER.fullmatch(value.strip()) if isinstance(value, str) else None
    if not match:
        return None
    first, second = int(match["first"]), int(match["next"])
    if first == second or min(first, second) > 12 or max(first, second) > 31:
        return None
    return "day-first" if first > 12 else "month-first" if second > 12 else "?"


def _typed_or_iso(column: Column) -> NDArray[np.float64] | None:
    if is_text(column):
        if not len(column) or not pc.match_substring_regex(column.slice(0, 1), r"^\d{4}-")[0].as_py():
            return None
        for zone in (None, "UTC"):
            try:
                column[:_FEW].cast(pa.timestamp("us", zone))  # a failing cast is slow
                return _typed_or_iso(column.cast(pa.timestamp("us", zone)))
            except pa.ArrowInvalid:
                pass
    elif not isinstance(column, Coded) and (
        pa.types.is_timestamp(column.type) or pa.types.is_date(column.type)
    ):
        if pa.types.is_date(column.type):
            column = column.cast(pa.timestamp("s"), safe=False)
        ticks = valid_or_nan(column.cast(pa.int64()).cast(pa.float64(), safe=False))
        seconds = ticks / {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}[column.type.unit]
        return np.minimum(seconds, LAST_EPOCH_SECOND - 1)  # any later would pass for milliseconds
    return None


def _compact_dates(numbers: NDArray[np.float64]) -> NDArray[np.float64]:
    """20240131 and 20240131235959 as epoch seconds; other numbers stay as they are."""
    long = numbers >= COMPACT_DAYS[0] * 1e6
    digits = np.nan_to_num(np.clip(numbers, 0, 1e15)).astype(np.int64)
    days, clock = np.where(long, digits // 1_000_000, digits), np.where(long, digits % 1_000_000, 0)
    month, day = days // 100 % 100, days % 100
    valid = (
        (days >= COMPACT_DAYS[0])
        & (days < COMPACT_DAYS[1])
        & (month >= 1)
        & (month <= 12)
        & (day >= 1)
        & (day <= 31)
    )
    months = ((days // 10_000 - 1970) * 12 + month - 1).astype("datetime64[M]")
    seconds = (months.astype("datetime64[D]").astype(np.int64) + day - 1) * 86400
    return np.where(valid, seconds + clock // 10_000 * 3600 + clock // 100 % 100 * 60 + clock % 100, numbers)
