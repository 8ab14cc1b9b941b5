"""Checked events in columns: what every reader produces and the store takes."""

from dataclasses import dataclass, field
from enum import IntEnum
from itertools import accumulate, compress
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray


class Op(IntEnum):
    RATE = 0
    DELETE = 1
    FORGET_USER = 2
    SET_ITEM = 3
    DELETE_ITEM = 4
    MERGE_USERS = 5
    IMPRESSION = 6


OPS = {op.name.lower(): op for op in Op}
WITHOUT_USER = (Op.SET_ITEM, Op.DELETE_ITEM)
WITHOUT_ITEM = (Op.FORGET_USER, Op.MERGE_USERS)

Attribute = float | str | tuple[str, ...]
T = TypeVar("T")


class ItemDetails(NamedTuple):
    """What a `set_item` changes; None leaves that field as it is."""

    title: str | None = None
    tags: tuple[str, ...] | None = None
    available: bool | None = None
    attributes: dict[str, Attribute | None] | None = None  # only those that change; None removes one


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
    user: NDArray[np.int32]  # index into user_ids; -1 for the ops WITHOUT_USER
    item: NDArray[np.int32]  # index into item_ids; -1 for the ops WITHOUT_ITEM
    value: NDArray[np.float64]  # finite: the rating, or an implicit event's quantity before its type's weight
    time: NDArray[np.int64]  # microseconds since 1970
    position: NDArray[np.int64]  # ascending; the rows of one record, such as an impression, share it
    event_ids: dict[int, str] = field(default_factory=dict)  # by row
    details: dict[int, ItemDetails] = field(default_factory=dict)  # by row, for set_item
    rejects: list[Reject] = field(default_factory=list)
    span: Span | None = None  # where set, the store applies each position exactly once
    type_names: list[str] = field(default_factory=list)  # distinct
    # Index into type_names, or -1. Only implicit events have a type. Left out: none has.
    type: NDArray[np.int16] = field(default_factory=lambda: np.empty(0, np.int16))
    # False where the event had no timestamp, so that `time` is its arrival. Left out: all had one.
    timed: NDArray[np.bool_] = field(default_factory=lambda: np.empty(0, np.bool_))
    into: dict[int, str] = field(default_factory=dict)  # by row: the account of a merge_users
    labels: dict[int, str] = field(default_factory=dict)  # by row, for an impression that has one
    # When each event reached Kafka or the call was made, in microseconds. Left out: its time.
    arrival: NDArray[np.int64] = field(default_factory=lambda: np.empty(0, np.int64))

    def __post_init__(self) -> None:
        if not len(self.type):
            self.type = np.full(len(self.op), -1, np.int16)
        if not len(self.timed):
            self.timed = np.ones(len(self.op), np.bool_)
        if not len(self.arrival):
            self.arrival = self.time.copy()

    def __len__(self) -> int:
        return len(self.op)

    def take(self, rows: NDArray[np.intp]) -> "EventBatch":
        """These rows, with only the ids and types they use; rejects and span carry over."""
        user_ids, user = _used(self.user_ids, self.user[rows])
        item_ids, item = _used(self.item_ids, self.item[rows])
        type_names, types = _used(self.type_names, self.type[rows])

        def taken(by_row: dict[int, T]) -> dict[int, T]:
            return (
                {new: by_row[old] for new, old in enumerate(rows.tolist()) if old in by_row} if by_row else {}
            )

        return EventBatch(
            user_ids,
            item_ids,
            self.op[rows],
            user,
            item,
            self.value[rows],
            self.time[rows],
            self.position[rows],
            taken(self.event_ids),
            taken(self.details),
            self.rejects,
            self.span,
            type_names,
            types.astype(np.int16),
            self.timed[rows],
            taken(self.into),
            taken(self.labels),
            self.arrival[rows],
        )

    @classmethod
    def join(cls, batches: "list[EventBatch]") -> "EventBatch":
        """The rows of these batches, one after another, with no span."""
        user_ids, user = _merged([(batch.user_ids, batch.user) for batch in batches])
        item_ids, item = _merged([(batch.item_ids, batch.item) for batch in batches])
        type_names, types = _merged([(batch.type_names, batch.type) for batch in batches])
        starts = list(accumulate(map(len, batches), initial=0))

        def joined(parts: list[dict[int, T]]) -> dict[int, T]:
            return {
                start + row: part[row] for start, part in zip(starts, parts, strict=False) for row in part
            }

        return cls(
            user_ids,
            item_ids,
            np.concatenate([np.empty(0, np.int8), *(batch.op for batch in batches)]),
            user,
            item,
            np.concatenate([np.empty(0), *(batch.value for batch in batches)]),
            np.concatenate([np.empty(0, np.int64), *(batch.time for batch in batches)]),
            np.concatenate([np.empty(0, np.int64), *(batch.position for batch in batches)]),
            joined([batch.event_ids for batch in batches]),
            joined([batch.details for batch in batches]),
            [reject for batch in batches for reject in batch.rejects],
            None,
            type_names,
            types.astype(np.int16),
            np.concatenate([np.empty(0, np.bool_), *(batch.timed for batch in batches)]),
            joined([batch.into for batch in batches]),
            joined([batch.labels for batch in batches]),
            np.concatenate([np.empty(0, np.int64), *(batch.arrival for batch in batches)]),
        )


def _merged(parts: list[tuple[list[str], NDArray[Any]]]) -> tuple[list[str], NDArray[np.int32]]:
    numbers: dict[str, int] = {}
    columns = [np.empty(0, np.int32)]
    for ids, codes in parts:
        renumbered = [numbers.setdefault(text, len(numbers)) for text in ids]
        columns.append(np.array([*renumbered, -1], np.int32)[codes])
    return list(numbers), np.concatenate(columns)


def _used(ids: list[str], codes: NDArray[Any]) -> tuple[list[str], NDArray[np.int32]]:
    used = np.zeros(len(ids) + 1, np.bool_)  # the last slot stands for -1
    used[codes] = True
    renumbered = np.cumsum(used, dtype=np.int32) - 1
    renumbered[-1] = -1
    return list(compress(ids, used.tolist())), renumbered[codes]
