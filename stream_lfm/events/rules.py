"""The checks that every event passes, whole columns at a time, wherever it came from."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_lfm.events.batch import OPS, EventBatch, ItemDetails, Op, Reject
from stream_lfm.events.types import UNTYPED, EventTypes
from stream_lfm.events.values import (
    LAST_EPOCH_SECOND,
    MAX_RATING,
    Refusal,
    all_good_ids,
    id_fault,
    read_checked_id,
    read_details,
    read_impression,
    shown,
)
from stream_lfm.settings.fields import FieldSettings

_MAX_TYPES = 30_000  # of one batch, whose column of types is int16
_UNIT_LIMITS = LAST_EPOCH_SECOND * np.array([1, 1e3, 1e6])
_MICROSECONDS_PER_UNIT = np.array([1e6, 1e3, 1, 1e-3])


@dataclass
class Draft:
    """An EventBatch before the checks. NaN marks a rating or timestamp that was left out."""

    user_ids: list[str]
    item_ids: list[str]
    op: NDArray[np.int8]
    user: NDArray[np.int32]
    item: NDArray[np.int32]
    rating: NDArray[np.float64]
    timestamp: NDArray[np.float64]  # epoch seconds, milliseconds, microseconds or nanoseconds
    position: NDArray[np.int64]  # rows that share one are accepted or rejected together
    type_names: list[str]  # each is one that the event types know
    type: NDArray[np.int16]
    event_ids: dict[int, str] = field(default_factory=dict)
    details: dict[int, ItemDetails] = field(default_factory=dict)
    faults: dict[int, Refusal] = field(default_factory=dict)  # rows already known to be bad
    ignored: list[int] = field(default_factory=list)  # rows to leave out without complaint
    into: dict[int, str] = field(default_factory=dict)
    impressions: dict[int, tuple[list[str], str | None]] = field(default_factory=dict)  # items and label

    def set_types(self, names: list[str], codes: NDArray[np.int32]) -> None:
        for row in np.flatnonzero(codes >= _MAX_TYPES).tolist():
            self.faults.setdefault(row, Refusal("unknown_type", f"there are over {_MAX_TYPES:,} event types"))
        self.type_names, self.type = (
            names[:_MAX_TYPES],
            np.where(codes < _MAX_TYPES, codes, -1).astype(np.int16),
        )

    def read_op_fields(self, row: int, get: Callable[[str], Any]) -> None:
        """Read the fields that only one op has."""
        try:
            self._read_op_fields(row, Op(self.op[row]), get)
        except Refusal as refusal:
            self.faults.setdefault(row, refusal.with_traceback(None))

    def _read_op_fields(self, row: int, op: Op, get: Callable[[str], Any]) -> None:
        if op is Op.SET_ITEM:
            self.details[row] = read_details(get("title"), get("tags"), get("available"), get("attributes"))
        elif op is Op.IMPRESSION:
            self.impressions[row] = read_impression(get("items"), get("label"))
        elif op is Op.MERGE_USERS:
            self.into[row] = read_checked_id(get("into"), "into")
            if self.user[row] >= 0 and self.into[row] == self.user_ids[self.user[row]]:
                raise Refusal("bad_id", "a user cannot be merged into itself")

    def ops_before(self) -> NDArray[np.int64]:
        """Microseconds to add to a shared time, so that what follows a delete or a forget is later."""
        other = self.op != Op.RATE.value
        return np.cumsum(other) - other


def microseconds(timestamp: NDArray[np.float64]) -> NDArray[np.float64]:
    """Epoch numbers, each in the unit that its size gives."""
    timestamp = np.minimum(np.maximum(timestamp, -1.0), 1e22)  # np.clip is slow for a few rows
    return np.rint(timestamp * _MICROSECONDS_PER_UNIT[_UNIT_LIMITS.searchsorted(timestamp, "right")])


def read_op(name: object) -> Op:
    op = Op.RATE if name is None else OPS.get(name.strip() or "rate") if isinstance(name, str) else None
    if op is None:
        raise Refusal("unknown_op", f"op must be one of {', '.join(OPS)}, not {shown(name)}")
    return op


class Rules:
    def __init__(self, settings: FieldSettings, feedback: str, types: EventTypes) -> None:
        self._types = types
        self._implicit = feedback == "implicit"
        self._max_future = settings.max_future
        self._lowest = -MAX_RATING if settings.rating_min is None else max(settings.rating_min, -MAX_RATING)
        self._highest = MAX_RATING if settings.rating_max is None else min(settings.rating_max, MAX_RATING)

    def check(
        self, draft: Draft, fallback_us: NDArray[np.int64] | int, raw: Callable[[int], bytes] | None
    ) -> EventBatch:
        """Set aside the rows that break a rule. `raw` gives a row's bytes; without it, bad rows just go."""
        faults = dict(draft.faults)
        for column, ids, codes in (
            ("user", draft.user_ids, draft.user),
            ("item", draft.item_ids, draft.item),
        ):
            if not all_good_ids(ids):
                bad = {code: fault for code, text in enumerate(ids) if (fault := id_fault(text, column))}
                for row in np.flatnonzero(np.isin(codes, list(bad))).tolist():
                    faults.setdefault(row, bad[codes[row]])
        event_ids = {row: text for row, text in draft.event_ids.items() if text}
        if not all_good_ids(list(event_ids.values())):
            for row, text in event_ids.items():
                if fault := id_fault(text, "event_id"):
                    faults.setdefault(row, fault)
        values = self._values(draft, faults)
        times = self._times(draft.timestamp, fallback_us, faults)
        batch = EventBatch(
            draft.user_ids,
            draft.item_ids,
            draft.op,
            draft.user,
            draft.item,
            values,
            times,
            draft.position,
            event_ids,
            draft.details,
            type_names=draft.type_names,
            type=draft.type,
            timed=~np.isnan(draft.timestamp),
            into=draft.into,
            arrival=np.full(len(times), fallback_us, np.int64),
        )
        if not self._implicit and draft.type_names:  # the type has become the rating
            batch.type_names, batch.type = [], np.full(len(times), -1, np.int16)
        if not faults and not draft.ignored and not draft.impressions:
            return batch
        for row in draft.ignored:
            faults.pop(row, None)
        keep = ~np.isin(draft.position, draft.position[list(faults)])
        keep[draft.ignored] = False
        if raw:
            batch.rejects = _rejects(draft, faults, batch.arrival, raw)
        rows = np.flatnonzero(keep)
        return _with_shown_items(batch, rows, draft.impressions) if draft.impressions else batch.take(rows)

    def ratings(self, draft: Draft) -> NDArray[np.float64]:
        """Each row's rating, or with implicit feedback its quantity, once its type has had its say."""
        if not draft.type_names:
            return draft.rating
        meanings = [*(self._types.get(name) or UNTYPED for name in draft.type_names), UNTYPED]
        weight = np.array([meaning.weight for meaning in meanings])[draft.type]
        quantity = np.where(np.array([m.uses_quantity for m in meanings])[draft.type], draft.rating, 1.0)
        if not self._implicit:
            return weight * quantity
        return np.where(weight < 0, np.abs(quantity), quantity)  # a return of -2 is a return of 2

    def _values(self, draft: Draft, faults: dict[int, Refusal]) -> NDArray[np.float64]:
        rating, is_rating = self.ratings(draft), draft.op == Op.RATE.value
        acceptable = (rating >= self._lowest) & (rating <= self._highest)
        if self._implicit and self._types:  # the scale is not for the 1 that stands for no quantity
            acceptable |= (draft.type >= 0) & (rating == 1)
        if self._implicit:
            absent = np.isnan(rating)
            rating = np.where(absent, 1.0, rating)
            acceptable |= absent
        for row in (is_rating & ~acceptable).nonzero()[0].tolist():
            if row not in faults:
                faults[row] = self._rating_fault(rating[row])
        return np.where(is_rating, rating, 0.0)

    def _rating_fault(self, rating: float) -> Refusal:
        if np.isnan(rating):
            return Refusal("missing_rating", "rating is missing")
        if rating > self._highest:
            return Refusal("out_of_scale", f"rating {rating:g} is above the highest, {self._highest:g}")
        return Refusal("out_of_scale", f"rating {rating:g} is below the lowest, {self._lowest:g}")

    def _times(
        self, timestamp: NDArray[np.float64], fallback_us: NDArray[np.int64] | int, faults: dict[int, Refusal]
    ) -> NDArray[np.int64]:
        micro = microseconds(timestamp)
        micro = np.where(np.isnan(micro), fallback_us, micro)
        outside = (micro < 0) | (micro > (time.time() + self._max_future) * 1e6)
        for row in outside.nonzero()[0].tolist():
            if micro[row] < 0:
                faults.setdefault(row, Refusal("bad_timestamp", "timestamp is before 1970"))
            else:
                when = np.datetime64(int(micro[row] / 1e6), "s")
                faults.setdefault(row, Refusal("future_timestamp", f"timestamp {when}Z is in the future"))
            micro[row] = 0
        return micro.astype(np.int64)


def _with_shown_items(
    batch: EventBatch, rows: NDArray[np.intp], impressions: dict[int, tuple[list[str], str | None]]
) -> EventBatch:
    """These rows, with each impression as one row for each of its items."""
    counts = np.ones(len(batch), np.intp)
    counts[list(impressions)] = [len(items) for items, _ in impressions.values()]
    rows = np.repeat(rows, counts[rows])
    batch = batch.take(rows)
    numbers = {item: number for number, item in enumerate(batch.item_ids)}
    at = np.flatnonzero(batch.op == Op.IMPRESSION.value)
    shown_items = [
        (item, impressions[row][1]) for row in np.unique(rows[at]).tolist() for item in impressions[row][0]
    ]
    batch.item[at] = [numbers.setdefault(item, len(numbers)) for item, _ in shown_items]
    batch.item_ids = list(numbers)
    batch.labels = {row: label for row, (_, label) in zip(at.tolist(), shown_items, strict=True) if label}
    return batch


def _rejects(
    draft: Draft, faults: dict[int, Refusal], fallback_us: NDArray[np.int64], raw: Callable[[int], bytes]
) -> list[Reject]:
    bad = np.array(sorted(faults), np.intp)
    rows = bad[np.unique(draft.position[bad], return_index=True)[1]].tolist()
    codes = draft.user[rows].tolist()
    users = {
        code: draft.user_ids[code] for code in set(codes) - {-1} if not id_fault(draft.user_ids[code], "user")
    }
    places = zip(rows, draft.position[rows].tolist(), fallback_us[rows].tolist(), codes, strict=True)
    return [
        Reject(position, faults[row].kind, faults[row].reason, raw(row), fallback, users.get(code))
        for row, position, fallback, code in places
    ]
