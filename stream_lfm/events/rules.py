"""The checks that every event passes, whole columns at a time, wherever it came from."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from stream_lfm.events.batch import EventBatch, ItemDetails, Op, Reject
from stream_lfm.events.values import LAST_EPOCH_SECOND, MAX_RATING, Refusal, all_good_ids, id_fault
from stream_lfm.settings.fields import FieldSettings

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
    position: NDArray[np.int64]
    event_ids: dict[int, str] = field(default_factory=dict)
    details: dict[int, ItemDetails] = field(default_factory=dict)
    faults: dict[int, Refusal] = field(default_factory=dict)  # rows already known to be bad
    ignored: list[int] = field(default_factory=list)  # rows to leave out without complaint


class Rules:
    def __init__(self, settings: FieldSettings, feedback: str) -> None:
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
        )
        if not faults and not draft.ignored:
            return batch
        keep = np.ones(len(batch), np.bool_)
        keep[[*draft.ignored, *faults]] = False
        if raw:
            batch.rejects = _rejects(draft, faults, np.broadcast_to(fallback_us, len(batch)), raw)
        return batch.take(np.flatnonzero(keep))

    def _values(self, draft: Draft, faults: dict[int, Refusal]) -> NDArray[np.float64]:
        rating, is_rating = draft.rating, draft.op == Op.RATE.value
        acceptable = (rating >= self._lowest) & (rating <= self._highest)
        if self._implicit:
            absent = np.isnan(rating)
            rating = np.where(absent, 1.0, rating)
            acceptable |= absent
        for row in np.flatnonzero(is_rating & ~acceptable).tolist():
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
        timestamp = np.clip(timestamp, -1.0, 1e22)
        micro = np.rint(timestamp * _MICROSECONDS_PER_UNIT[_UNIT_LIMITS.searchsorted(timestamp, "right")])
        micro = np.where(np.isnan(micro), fallback_us, micro)
        outside = (micro < 0) | (micro > (time.time() + self._max_future) * 1e6)
        for row in np.flatnonzero(outside).tolist():
            if micro[row] < 0:
                faults.setdefault(row, Refusal("bad_timestamp", "timestamp is before 1970"))
            else:
                when = np.datetime64(int(micro[row] / 1e6), "s")
                faults.setdefault(row, Refusal("future_timestamp", f"timestamp {when}Z is in the future"))
            micro[row] = 0
        return micro.astype(np.int64)


def _rejects(
    draft: Draft, faults: dict[int, Refusal], fallback_us: NDArray[np.int64], raw: Callable[[int], bytes]
) -> list[Reject]:
    rows = sorted(faults.keys() - draft.ignored)
    codes = draft.user[rows].tolist()
    users = {
        code: draft.user_ids[code] for code in set(codes) - {-1} if not id_fault(draft.user_ids[code], "user")
    }
    places = zip(rows, draft.position[rows].tolist(), fallback_us[rows].tolist(), codes, strict=True)
    return [
        Reject(position, faults[row].kind, faults[row].reason, raw(row), fallback, users.get(code))
        for row, position, fallback, code in places
    ]
