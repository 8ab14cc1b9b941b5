"""Checked events in columns: what every reader produces and the store takes."""

from dataclasses import dataclass, field
from enum import IntEnum
from itertools import accumulate, compress
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray


class Op(IntEnum):
    RATE = 0
    DELETE = 1
    FORGET_USER = 2
    SET_ITEM = 3


class ItemDetails(NamedTuple):
    """What a `set_item` changes; None leaves that field as it is."""

    title: str | None = None
    tags: tuple[str, ...] | None = None
    available: bool | None = None


class Reject(NamedTuple):
    """A record that was set aside."""

    position: int  # Kafka offset, row of a file, or index in a request
    kind: str  # one of a small fixed set, fit to be a metric label
    reason: str
    raw: bytes
    time: int = 0  # the record's own time in microseconds, which a replay falls back on
    user: str | None = None  # where it could be read


class Span(NamedTuple):
    """The positions [start, end) of a named source, such as a Kafka partition or a file."""

    source: str
    start: int
    end: int


@dataclass
class EventBatch:
    """Events of one source, in the source's order."""

    user_ids: list[str]  # distinct
    item_ids: list[str]  # distinct
    op: NDArray[np.int8]
    user: NDArray[np.int32]  # index into user_ids; -1 for set_item
    item: NDArray[np.int32]  # index into item_ids; -1 for forget_user
    value: NDArray[np.float64]  # rating, or implicit weight; finite
    time: NDArray[np.int64]  # microseconds since 1970
    position: NDArray[np.int64]  # ascending
    event_ids: dict[int, str] = field(default_factory=dict)  # by row
    details: dict[int, ItemDetails] = field(default_factory=dict)  # by row, for set_item
    rejects: list[Reject] = field(default_factory=list)
    span: Span | None = None  # where set, the store applies each position exactly once

    def __len__(self) -> int:
        return len(self.op)

    def take(self, rows: NDArray[np.intp]) -> "EventBatch":
        """These rows, with only the ids they use; rejects and span carry over."""
        user_ids, user = _used(self.user_ids, self.user[rows])
        item_ids, item = _used(self.item_ids, self.item[rows])
        moved = list(enumerate(rows.tolist())) if self.event_ids or self.details else []
        return EventBatch(
            user_ids,
            item_ids,
            self.op[rows],
            user,
            item,
            self.value[rows],
            self.time[rows],
            self.position[rows],
            {new: self.event_ids[old] for new, old in moved if old in self.event_ids},
            {new: self.details[old] for new, old in moved if old in self.details},
            self.rejects,
            self.span,
        )

    @classmethod
    def join(cls, batches: "list[EventBatch]") -> "EventBatch":
        """The rows of these batches, one after another, with no span."""
        user_ids, user = _merged([(batch.user_ids, batch.user) for batch in batches])
        item_ids, item = _merged([(batch.item_ids, batch.item) for batch in batches])
        starts = list(zip(accumulate(map(len, batches), initial=0), batches, strict=False))
        return cls(
            user_ids,
            item_ids,
            np.concatenate([np.empty(0, np.int8), *(batch.op for batch in batches)]),
            user,
            item,
            np.concatenate([np.empty(0), *(batch.value for batch in batches)]),
            np.concatenate([np.empty(0, np.int64), *(batch.time for batch in batches)]),
            np.concatenate([np.empty(0, np.int64), *(batch.position for batch in batches)]),
            {start + row: text for start, batch in starts for row, text in batch.event_ids.items()},
            {start + row: details for start, batch in starts for row, details in batch.details.items()},
            [reject for batch in batches for reject in batch.rejects],
        )


def _merged(parts: list[tuple[list[str], NDArray[np.int32]]]) -> tuple[list[str], NDArray[np.int32]]:
    numbers: dict[str, int] = {}
    columns = [np.empty(0, np.int32)]
    for ids, codes in parts:
        renumbered = [numbers.setdefault(text, len(numbers)) for text in ids]
        columns.append(np.array([*renumbered, -1], np.int32)[codes])
    return list(numbers), np.concatenate(columns)


def _used(ids: list[str], codes: NDArray[np.int32]) -> tuple[list[str], NDArray[np.int32]]:
    used = np.zeros(len(ids) + 1, np.bool_)  # the last slot stands for -1
    used[codes] = True
    renumbered = np.cumsum(used, dtype=np.int32) - 1
    renumbered[-1] = -1
    return list(compress(ids, used.tolist())), renumbered[codes]
