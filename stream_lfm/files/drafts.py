"""Turns a chunk of cells into events for the shared rules to check."""

import re
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from stream_lfm.events.batch import Op
from stream_lfm.events.mapping import EventTypes
from stream_lfm.events.record import read_op
from stream_lfm.events.rules import Draft
from stream_lfm.events.values import Refusal, read_details, read_id
from stream_lfm.files.dates import TimeReader
from stream_lfm.files.numbers import RatingReader
from stream_lfm.files.options import FileOptions
from stream_lfm.files.table import Chunk, Column, coded, from_python, read_each
from stream_lfm.settings.fields import FieldSettings

_NO_TAGS = "(no genres listed)"  # MovieLens's placeholder
_TRUTH = dict.fromkeys(("true", "yes", "y", "1"), True) | dict.fromkeys(("false", "no", "n", "0"), False)


class Drafter:
    def __init__(self, settings: FieldSettings, options: FileOptions, catalogue: bool) -> None:
        self.ratings = RatingReader(options.decimal)
        self.times = TimeReader(options.dates)
        self._types = EventTypes(settings.event_types)
        self._catalogue = catalogue

    def draft(self, chunk: Chunk, start: int) -> Draft:
        """The rows take the positions from `start` on."""
        count, cells = len(chunk.lines), chunk.cells
        faults: dict[int, Refusal] = {}
        op = np.full(count, Op.SET_ITEM if self._catalogue else Op.RATE, np.int8)
        weight, ignored = np.full(count, np.nan), []
        if "type" in cells:
            types = coded(cells["type"])
            meanings = read_each(types, lambda name: self._types.fields(name) or {"ignore": True}, faults)
            meanings = [meaning or {} for meaning in meanings]
            op = np.array([read_op(meaning.get("op")) for meaning in meanings], np.int8)[types.codes]
            weight = np.array([meaning.get("rating") for meaning in meanings], np.float64)[types.codes]
            ignored = np.flatnonzero(np.array(["ignore" in m for m in meanings], bool)[types.codes]).tolist()
        elif "op" in cells:
            ops = coded(cells["op"])
            read = read_each(
                ops, lambda name: read_op(name.strip() or None if isinstance(name, str) else name), faults
            )
            op = np.array([value or 0 for value in read], np.int8)[ops.codes]
        user_ids, user = _ids(cells.get("user"), "user", op != Op.SET_ITEM.value, faults)
        item_ids, item = _ids(cells["item"], "item", op != Op.FORGET_USER.value, faults)
        rating = weight
        if "rating" in cells:
            rating_faults: dict[int, Refusal] = {}
            needed = np.isnan(weight) & (op == Op.RATE.value)
            rating = np.where(needed, self.ratings.read(cells["rating"], rating_faults), weight)
            faults = {row: fault for row, fault in rating_faults.items() if needed[row]} | faults
        timestamp = np.full(count, np.nan)
        if "timestamp" in cells:
            timestamp = self.times.read(timestamps_of(chunk), faults)
        draft = Draft(user_ids, item_ids, op, user, item, rating, timestamp, np.arange(start, start + count))
        draft.faults, draft.ignored = faults, ignored
        if "event_id" in cells:
            column = coded(cells["event_id"])
            ids = read_each(column, lambda value: "" if value is None else read_id(value, "event_id"), faults)
            draft.event_ids = {row: ids[code] for row, code in enumerate(column.codes.tolist()) if ids[code]}
        _add_details(draft, cells)
        return draft


def timestamps_of(chunk: Chunk) -> Column:
    """The timestamp column, joined with the time of day where that has a column of its own."""
    if "clock" not in chunk.cells:
        return chunk.cells["timestamp"]
    days, clocks = _listed(chunk.cells["timestamp"]), _listed(chunk.cells["clock"])
    return from_python(
        [f"{day} {clock}" if ":" in str(clock) else day for day, clock in zip(days, clocks, strict=True)]
    )


def _ids(
    column: Column | None, field: str, needed: NDArray[np.bool_], faults: dict[int, Refusal]
) -> tuple[list[str], NDArray[np.int32]]:
    if column is None:
        return [], np.full(len(needed), -1, np.int32)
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


def _listed(column: Column) -> list[Any]:
    values, codes = coded(column)
    return [values[code] for code in codes.tolist()]


def _add_details(draft: Draft, cells: dict[str, Column]) -> None:
    rows = np.flatnonzero(draft.op == Op.SET_ITEM.value).tolist()
    if not rows:
        return
    absent = [None] * len(draft.op)
    titles, tags, available = (
        _listed(cells[f]) if f in cells else absent for f in ("title", "tags", "available")
    )
    for row in rows:
        try:
            draft.details[row] = read_details(_title(titles[row]), _tags(tags[row]), _truth(available[row]))
        except Refusal as refusal:
            draft.faults.setdefault(row, refusal)


def _title(value: Any) -> Any:
    if isinstance(value, int | float) and not isinstance(value, bool):
        return str(value)  # 1984
    return value.strip() or None if isinstance(value, str) else value


def _tags(value: Any) -> Any:
    """`Crime|Drama`, `Crime;Drama`, `Crime, Drama`, or a list as JSON or Python writes it."""
    if not isinstance(value, str):
        return value.tolist() if isinstance(value, np.ndarray) else value
    text = value.strip()
    if text.startswith("[") and text.endswith("]"):
        try:
            return msgspec.json.decode(text, type=list[str])
        except ValueError:
            return [single or double for single, double in re.findall(r"'([^']+)'|\"([^\"]+)\"", text)] or [
                text
            ]
    parts = text.split(next((mark for mark in "|;" if mark in text), ","))
    return [tag for part in parts if (tag := part.strip()) and tag != _NO_TAGS]


def _truth(value: Any) -> Any:
    if not isinstance(value, str | int):
        return value
    text = str(value).strip().lower()
    return _TRUTH.get(text, value) if text else None
