"""A file's events as arrays in time order, and the histories that they add up to."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_lfm.events.batch import EventBatch, ItemDetails, Op
from stream_lfm.events.types import EventTypes
from stream_lfm.maths.solve import Floats
from stream_lfm.model.params import Feedback
from stream_lfm.model.rows import Rows, history_of, offsets
from stream_lfm.store.layout import MOST_TYPES
from stream_lfm.store.merge import Entries, MergeRule

_RULES = {"ratings": MergeRule(implicit=False), "implicit": MergeRule(implicit=True)}
_COLUMN_TYPES = np.int8, np.int8, np.int32, np.int32, np.float32, np.int64


class Log(NamedTuple):
    """Rating events, oldest first."""

    user: NDArray[np.int32]
    item: NDArray[np.int32]
    value: Floats
    time: NDArray[np.int64]

    def take(self, chosen: slice | NDArray[Any]) -> "Log":
        return Log(self.user[chosen], self.item[chosen], self.value[chosen], self.time[chosen])

    @property
    def timed(self) -> bool:
        """Whether there is more to the events' times than their order."""
        return bool(len(self.time) and self.time[0] != self.time[-1])


class Dataset(NamedTuple):
    """What the numbers in a log stand for."""

    feedback: Feedback
    user_ids: list[str]
    item_ids: list[str]
    catalog: Mapping[int, ItemDetails] = {}  # titles and tags

    @property
    def explicit(self) -> bool:
        return self.feedback == "ratings"


class RowEntries(NamedTuple):
    """One row's entries; a user's are oldest first."""

    items: NDArray[np.int32]
    values: Floats
    times: NDArray[np.int64]


def read_logs(
    feedback: Feedback,
    *files: Iterable[EventBatch],
    catalog: Iterable[EventBatch] = (),
    event_types: EventTypes | None = None,
) -> tuple[Dataset, list[Log]]:
    """One log for each file, all numbered alike. Ratings that their file later deletes are left out."""
    reader = _LogReader(event_types or EventTypes({}))
    logs = [reader.read(batches) for batches in files]
    reader.read(catalog)
    return Dataset(feedback, list(reader.users), list(reader.items), reader.catalog), logs


class _LogReader:
    def __init__(self, event_types: EventTypes) -> None:
        self.users: dict[str, int] = {}
        self.items: dict[str, int] = {}
        self.catalog: dict[int, ItemDetails] = {}
        self._codes = {name: code for code, name in enumerate(list(event_types.setting)[:MOST_TYPES], 1)}
        self._rule = MergeRule(True, [1.0, *(event_types.weight(name) or 0.0 for name in self._codes)])

    def read(self, batches: Iterable[EventBatch]) -> Log:
        parts = [tuple(np.empty(0, kind) for kind in _COLUMN_TYPES), *map(self._columns, batches)]
        op, codes, *columns = (np.concatenate(column) for column in zip(*parts, strict=True))
        del parts
        order = np.argsort(columns[-1], kind="stable")
        op, codes, log = op[order], codes[order], Log(*columns).take(order)
        kept = op == Op.RATE
        if not kept.all():
            _merge_users(op == Op.MERGE_USERS, log)
            kept &= ~_followed_by(op == Op.DELETE, _pairs(log))
            kept &= ~_followed_by(op == Op.FORGET_USER, log.user)
            kept &= ~_followed_by(op == Op.DELETE_ITEM, log.item)
            log, codes = log.take(kept), codes[kept]
        return self._weighed(log, codes.astype(np.int64)) if codes.any() else log

    def _weighed(self, log: Log, codes: NDArray[np.int64]) -> Log:
        """Values whose sum for each pair is the store's total: its last return bears what it cancels."""
        values = self._rule.weigh(codes, log.value.astype(np.float64))
        if (values < 0).any():
            pairs = np.unique(_pairs(log), return_inverse=True)[1]
            entries = _merge(self._rule, pairs, np.zeros_like(pairs), log.value, codes)
            returns = _last(values < 0, pairs)
            values[returns[returns >= 0]] += (entries.value - np.bincount(pairs, values))[returns >= 0]
        return log._replace(value=values.astype(np.float32))

    def _columns(self, batch: EventBatch) -> tuple[NDArray[Any], ...]:
        """The item of a `merge_users` stands for the account."""
        user = _numbers(batch.user_ids, self.users)[batch.user]
        item = _numbers(batch.item_ids, self.items)[batch.item]
        item[list(batch.into)] = _numbers(batch.into.values(), self.users)[:-1]
        for row, details in batch.details.items():
            given = {name: value for name, value in details._asdict().items() if value is not None}
            self.catalog[int(item[row])] = self.catalog.get(item[row], details)._replace(**given)
        codes = [self._codes.get(name) or self._codes.get("*", 0) for name in batch.type_names]
        code = np.array([*codes, 0], np.int8)[batch.type]
        return batch.op, code, user, item, batch.value.astype(np.float32), batch.time


def _numbers(ids: Iterable[str], known: dict[str, int]) -> NDArray[np.int32]:
    """The ids' numbers, and a last one for the index -1 of events that have no such id."""
    return np.array([*(known.setdefault(name, len(known)) for name in ids), -1], np.int32)


def _merge_users(merges: NDArray[np.bool_], log: Log) -> None:
    """Give each event to the account that later merges lead its user to."""
    if not merges.any():
        return
    accounts: dict[int, int] = {}
    for row in np.flatnonzero(np.isin(log.user, log.user[merges]))[::-1].tolist():
        user, account = int(log.user[row]), int(log.item[row])
        if merges[row]:
            accounts[user] = accounts.get(account, account)
        else:
            log.user[row] = accounts.get(user, user)


def _followed_by(marked: NDArray[np.bool_], keys: NDArray[np.integer]) -> NDArray[np.bool_]:
    """Whether a marked event with the same key comes later."""
    groups = np.unique(keys, return_inverse=True)[1]
    return _last(marked, groups)[groups] > np.arange(len(keys))


def _last(marked: NDArray[np.bool_], groups: NDArray[np.intp]) -> NDArray[np.int64]:
    """The place of each group's last marked event, or -1."""
    last = np.full(groups.max() + 1, -1)
    np.maximum.at(last, groups[marked], np.flatnonzero(marked))
    return last


def _pairs(log: Log) -> NDArray[np.int64]:
    return log.user.astype(np.int64) << 32 | log.item


def _merge(
    rule: MergeRule,
    rows: NDArray[Any],
    others: NDArray[Any],
    values: Floats,
    codes: NDArray[Any] | None = None,
) -> Entries:
    """The store's entries for events in time order. The `time` of each is the place of its latest event."""
    order = np.argsort(rows, kind="stable")
    indptr, codes = offsets(np.bincount(rows)), None if codes is None else codes[order]
    return rule.merge_rows(
        indptr, others[order].astype(np.int64), order, values[order].astype(np.float64), codes
    )


def merged(log: Log, dataset: Dataset) -> Log:
    """One event for each pair: the latest rating, or the implicit total at the latest time."""
    entries = _merge(_RULES[dataset.feedback], log.user, log.item, log.value)
    order = np.argsort(entries.time)
    return log.take(entries.time[order])._replace(value=entries.value[order].astype(np.float32))


def by_user(log: Log, user_count: int) -> Rows:
    """A merged log as rows."""
    order = np.argsort(log.user, kind="stable")
    counts = np.bincount(log.user, minlength=user_count)
    return Rows(offsets(counts), log.item[order], log.value[order], log.time[order])


class LiveRows:
    """Rows as trained, which stay untouched, and those that have changed since."""

    def __init__(self, rows: Rows, dataset: Dataset) -> None:
        self._trained = rows
        self._changed: dict[int, RowEntries] = {}
        self._rule = _RULES[dataset.feedback]

    def __getitem__(self, row: int) -> RowEntries:
        return self._changed.get(row) or RowEntries(*history_of(self._trained, row))

    def add(self, rows: NDArray[np.int32], others: NDArray[np.int32], log: Log) -> None:
        """Append the log's events, which are no older than any held, to these rows."""
        for event, row in enumerate(rows.tolist()):
            old, other, value = self[row], others[event], log.value[event]
            same = old.items == other
            if same.any():
                both, zeros = np.append(old.values[same], value), np.zeros(2, np.int64)
                value = np.float32(_merge(self._rule, zeros, zeros, both).value[0])
                old = RowEntries(*(column[~same] for column in old))
            self._changed[row] = RowEntries(
                np.append(old.items, other),
                np.append(old.values, value),
                np.append(old.times, log.time[event]),
            )

    def rows(self, numbers: NDArray[np.int32]) -> Rows:
        chosen = [self[row] for row in numbers.tolist()]
        items, values, times = map(np.concatenate, zip(*chosen, strict=True))
        return Rows(offsets(np.array([len(history.items) for history in chosen])), items, values, times)
