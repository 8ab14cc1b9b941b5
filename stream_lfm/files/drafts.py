"""Turns a chunk of cells into events for the shared rules to check."""

import re
import shlex
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from stream_lfm.errors import InputError
from stream_lfm.events import values
from stream_lfm.events.batch import WITHOUT_ITEM, WITHOUT_USER, Op
from stream_lfm.events.rules import Draft, read_op
from stream_lfm.events.types import UNTYPED, example_types, is_negative
from stream_lfm.events.values import YEAR_1971, Refusal, read_id
from stream_lfm.files.columns import ATTRIBUTE, Wanted
from stream_lfm.files.export import MISSING
from stream_lfm.files.options import SERIAL_DAYS
from stream_lfm.files.table import (
    Chunk,
    Coded,
    Column,
    coded,
    fill_in,
    from_python,
    is_text,
    read_each,
    read_numbers,
    take,
    valid_or_nan,
)

_FEW = 1000
_DAY_AND_CLOCK = r"^\s*(?P<day>\d+[-/. ]\w+[-/. ]\d+)[ T](?P<clock>\d\d?:\d\d.*)$"
_NO_TAGS = "(no genres listed)"  # MovieLens's placeholder
_TRUTH = dict.fromkeys(("true", "yes", "y", "1"), True) | dict.fromkeys(("false", "no", "n", "0"), False)
_is_amount = re.compile(r"-?(0|[1-9][0-9]{0,14})(\.[0-9]+)?").fullmatch  # 007 and a long code are text


class Unsettled(Exception):
    """A value that can be read in two ways, and that the rest of the file may settle."""


class Drafter:
    def __init__(self, wanted: Wanted) -> None:
        self.decimal: str | None = wanted.options.decimal
        self.times = TimeReader(wanted.options.dates)
        self.left_out: dict[str, str] = {}  # for each attribute, why some of its cells were not kept
        self._wanted = wanted

    def draft(self, chunk: Chunk, start: int) -> Draft:
        """The rows take the positions from `start` on."""
        count, cells = len(chunk.lines), chunk.cells
        none, absent = np.full(count, -1, np.int32), np.full(count, np.nan)
        op = np.full(count, Op.SET_ITEM if self._wanted.catalogue else Op.RATE, np.int8)
        positions = np.arange(start, start + count)
        draft = Draft([], [], op, none, none, absent, absent, positions, [], none.astype(np.int16))
        faults, rated = draft.faults, np.ones(count, np.bool_)
        if "op" in cells:
            ops = coded(cells["op"])
            op[:] = np.array([value or 0 for value in read_each(ops, read_op, faults)], np.int8)[ops.codes]
        if "type" in cells:
            rated = self._read_types(coded(cells["type"]), draft)
        if "user" in cells:
            draft.user_ids, draft.user = _ids(cells["user"], "user", _other_than(op, *WITHOUT_USER), faults)
        has_item = _other_than(op, *WITHOUT_ITEM, Op.IMPRESSION)
        draft.item_ids, draft.item = _ids(cells["item"], "item", has_item, faults)
        rated &= op == Op.RATE.value
        if "rating" in cells:
            self._read_ratings(cells["rating"], draft, rated)
        if "quantity" in cells and self._wanted.implicit and self._wanted.types:
            self._read_ratings(cells["quantity"], draft, rated & (draft.type >= 0) & np.isnan(draft.rating))
        if not self._wanted.types:
            self._question_types(draft)
        if "timestamp" in cells:
            draft.timestamp = self.times.read(timestamps_of(chunk), faults)
        if "event_id" in cells:
            column = coded(cells["event_id"])
            ids = read_each(column, lambda value: "" if value is None else read_id(value, "event_id"), faults)
            ids = [None if text in MISSING else text for text in ids]
            draft.event_ids = {row: ids[code] for row, code in enumerate(column.codes.tolist()) if ids[code]}
        if op.any():
            self._read_op_fields(chunk, draft)
        return draft

    def _read_types(self, column: Coded, draft: Draft) -> NDArray[np.bool_]:
        """Set each row's type, or the op that it stands for. Returns which rows use their rating."""
        typed = draft.op == Op.RATE.value
        read = read_each(column, self._wanted.types.read, draft.faults, typed)
        read = [found or (None, UNTYPED) for found in read]
        ops = np.array([-1 if kind.op is None else kind.op for _, kind in read], np.int8)[column.codes]
        draft.ignored = np.flatnonzero(typed & (ops < 0)).tolist()
        draft.op[typed & (ops > 0)] = ops[typed & (ops > 0)]
        names = Coded([name or "" for name, _ in read], column.codes)
        named = np.array([name is not None for name, _ in read], np.bool_)[column.codes]
        draft.set_types(*_ids(names, "type", typed & named & (ops == 0), draft.faults))
        return np.array([meaning.uses_quantity for _, meaning in read], np.bool_)[column.codes]

    def _question_types(self, draft: Draft) -> None:
        """With no event types every row counts for its item, which would turn a return into interest."""
        implicit = self._wanted.implicit
        for number, name in enumerate(draft.type_names):
            is_suspect = is_negative(name) if implicit else re.search("delet|remov", name)
            if is_suspect and not (draft.rating[draft.type == number] <= 0).all():
                example = example_types(draft.type_names) if implicit else f"{name}=delete,*=rate"
                raise InputError(
                    f"the type {name!r} would count as any other event does. Say what the types mean: use "
                    f"--event-types {shlex.quote(example)} or the like, or --columns type= to ignore them"
                )

    def _read_ratings(self, column: Column, draft: Draft, rows: NDArray[np.bool_]) -> None:
        faults: dict[int, Refusal] = {}
        numbers = read_numbers(column, self._read_rating, faults, plain=self.decimal != ",")
        draft.rating = np.where(rows, numbers, draft.rating)
        draft.faults |= {row: fault for row, fault in faults.items() if rows[row] and row not in draft.faults}

    def _read_rating(self, value: Any) -> float | None:
        if self.decimal is None and isinstance(value, str) and "," in value and values.decimal_mark(value):
            raise Unsettled("decimal")
        return values.read_rating(value, self.decimal)

    def _read_op_fields(self, chunk: Chunk, draft: Draft) -> None:
        readers = {"title": _title, "tags": _list, "available": _truth, "items": _list}
        names = chunk.cells.keys() & {*readers, "attributes", "into", "label"}
        fields = {name: _listed(chunk.cells[name], readers.get(name)) for name in names}
        extras = [field.removeprefix(ATTRIBUTE) for field in chunk.cells if field.startswith(ATTRIBUTE)]
        attributes = {name: self._attribute(name, chunk) for name in extras}
        for row in np.flatnonzero(draft.op).tolist():
            draft.read_op_fields(row, {name: cells[row] for name, cells in fields.items()}.get)
            if attributes and row in draft.details:
                own = {name: cells[row] for name, cells in attributes.items()}
                draft.details[row] = draft.details[row]._replace(attributes=own)

    def _attribute(self, name: str, chunk: Chunk) -> list[Any]:
        """An extra column is no reason to lose an item's title, so a cell beyond the limits is left out."""

        def read(cell: Any) -> Any:
            try:
                return values.read_attribute(name, self._typed(cell) if chunk.untyped else cell)
            except Refusal as refusal:
                self.left_out.setdefault(name, refusal.reason)

        return _listed(chunk.cells[ATTRIBUTE + name], read)

    def _typed(self, cell: str) -> Any:
        if (text := cell.strip()) in MISSING:
            return None
        if values.decimal_mark(text) == "," or (self.decimal and values.decimal_mark(text)):
            with suppress(Refusal):
                return values.read_rating(text, self.decimal)
        if _is_amount(text):
            return float(text)
        return _list(text) if "|" in text or (text[0], text[-1]) == ("[", "]") else text


class TimeReader:
    """Gives epoch numbers, with NaN for a blank. It lets a whole column settle what one value cannot."""

    def __init__(self, style: str | None) -> None:
        self.style = style
        self._numbers_seen = False
        self.in_1970 = False  # as row numbers and offsets are

    def read(self, column: Column, faults: dict[int, Refusal]) -> NDArray[np.float64]:
        if (seconds := _typed_or_iso(column)) is not None:
            return seconds
        if is_text(column) and len(column) > _FEW and pc.any(pc.match_substring(column[:_FEW], ":")).as_py():
            # Nearly every moment is distinct, but days and times of day repeat, so read those apart.
            days, clocks = pc.extract_regex(column, _DAY_AND_CLOCK).flatten()
            seconds = read_numbers(days, self._read_one, {}, plain=False)
            seconds += read_numbers(clocks, lambda at: self._read_one(f"1970-01-01 {at}"), {}, plain=False)
            rest = np.flatnonzero(np.isnan(seconds))
            seconds[rest] = self._numbers(take(column, rest))
            is_bare = np.isin(np.arange(len(seconds)), rest[~np.isnan(seconds[rest])])
        else:
            seconds = self._numbers(column)
            is_bare = ~np.isnan(seconds)
        seconds = fill_in(seconds, column, self._read_one, faults)
        if self.style != "epoch" and (seconds[~is_bare] >= YEAR_1971).sum() >= is_bare.sum():
            for row in np.flatnonzero(is_bare & (seconds < YEAR_1971)).tolist():
                reason = f"timestamp {seconds[row]:g} is a number among dates"
                faults.setdefault(row, Refusal("bad_timestamp", reason))
        return seconds

    def _numbers(self, column: Column) -> NDArray[np.float64]:
        """The cells that are bare numbers. As epoch seconds they may fall in 1970, and be dates in truth."""
        numbers = read_numbers(column, values.bare_number, {})
        if not self._numbers_seen and len(first := numbers[~np.isnan(numbers)][:_FEW]):
            self._numbers_seen = True
            if not self.style and np.mean((first >= SERIAL_DAYS[0]) & (first < SERIAL_DAYS[1])) > 0.7:
                raise InputError(
                    f"the timestamp {first[0]:g} may be a spreadsheet's day number, or seconds into 1970. "
                    "Use --dates serial or --dates epoch"
                )
            self.in_1970 = self.style != "serial" and bool(np.median(values.compact_dates(first)) < YEAR_1971)
        if self.style == "serial":
            days = numbers < SERIAL_DAYS[1]
            numbers = np.where(days, np.rint((np.where(days, numbers, 0) - SERIAL_DAYS[0]) * 86400), numbers)
        return numbers if self.in_1970 or self.style == "epoch" else values.compact_dates(numbers)

    def _read_one(self, value: Any) -> float | None:
        if not self.style and values.date_order(value):
            raise Unsettled("dates")
        return values.read_timestamp(value, self.style)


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
        return np.minimum(seconds, values.LAST_EPOCH_SECOND - 1)  # any later would pass for milliseconds
    return None


def _other_than(op: NDArray[np.int8], *ops: Op) -> NDArray[np.bool_]:
    return ~np.isin(op, ops) if op.any() else np.ones(len(op), np.bool_)


def timestamps_of(chunk: Chunk) -> Column:
    """The timestamp column, joined with the time of day where that has a column of its own."""
    if "clock" not in chunk.cells:
        return chunk.cells["timestamp"]
    days, clocks = _listed(chunk.cells["timestamp"]), _listed(chunk.cells["clock"])
    moments = zip(days, clocks, strict=True)
    return from_python([f"{day} {clock}" if ":" in str(clock) else day for day, clock in moments])


def _ids(
    column: Column, field: str, needed: NDArray[np.bool_], faults: dict[int, Refusal]
) -> tuple[list[str], NDArray[np.int32]]:
    column = coded(column)
    texts = column.values
    kinds = set(map(type, texts))
    if kinds == {int} and max(map(abs, texts)) < 2**64:
        texts = list(map(str, texts))
    elif kinds != {str}:
        texts = read_each(column, lambda value: read_id(value, field), faults, needed)
    used = np.zeros(len(texts), np.bool_)
    used[column.codes[needed]] = True
    if needed.all() and used.all() and None not in texts and len(set(texts)) == len(texts):
        return texts, column.codes
    distinct: dict[str, int] = {}
    renumbered = [
        distinct.setdefault(text, len(distinct)) if is_used and text is not None else -1
        for text, is_used in zip(texts, used.tolist(), strict=True)
    ]
    return list(distinct), np.where(needed, np.array(renumbered, np.int32)[column.codes], np.int32(-1))


def _listed(column: Column, read: Callable[[Any], Any] | None = None) -> list[Any]:
    distinct, codes = coded(column)
    distinct = list(map(read, distinct)) if read else distinct
    return [distinct[code] for code in codes.tolist()]


def _title(value: Any) -> Any:
    if isinstance(value, int | float) and not isinstance(value, bool):
        return str(value)  # 1984
    return value.strip() or None if isinstance(value, str) else value


def _list(value: Any) -> Any:
    """`Crime|Drama`, `Crime;Drama`, `Crime, Drama`, or a list as JSON or Python writes it."""
    if not isinstance(value, str):
        return value.tolist() if isinstance(value, np.ndarray) else value
    text = value.strip()
    if text.startswith("[") and text.endswith("]"):
        try:
            return msgspec.json.decode(text, type=list[str])
        except ValueError:
            quoted = re.findall(r"'([^']+)'|\"([^\"]+)\"", text)
            return [single or double for single, double in quoted] or [text]
    parts = text.split(next((mark for mark in "|;" if mark in text), ","))
    return [tag for part in parts if (tag := part.strip()) and tag != _NO_TAGS]


def _truth(value: Any) -> Any:
    if not isinstance(value, str | int):
        return value
    text = str(value).strip().lower()
    return _TRUTH.get(text, value) if text else None
