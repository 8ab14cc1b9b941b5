"""A file's ratings as arrays in time order."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_lfm.events.batch import EventBatch, Op
from stream_lfm.maths.solve import Floats
from stream_lfm.model.params import Feedback


class Log(NamedTuple):
    """Rating events, oldest first."""

    user: NDArray[np.int32]
    item: NDArray[np.int32]
    value: Floats
    time: NDArray[np.int64]

    def take(self, chosen: slice | NDArray[Any]) -> "Log":
        return Log(self.user[chosen], self.item[chosen], self.value[chosen], self.time[chosen])


class Dataset(NamedTuple):
    """What the numbers in a log stand for."""

    feedback: Feedback
    user_ids: list[str]
    item_ids: list[str]

    @property
    def explicit(self) -> bool:
        return self.feedback == "ratings"


def read_logs(feedback: Feedback, *files: Iterable[EventBatch]) -> tuple[Dataset, list[Log]]:
    """One log for each file, all numbered alike. Ratings that their file later deletes are left out."""
    users: dict[str, int] = {}
    items: dict[str, int] = {}
    logs = [_read(batches, users, items) for batches in files]
    return Dataset(feedback, list(users), list(items)), logs


def _read(batches: Iterable[EventBatch], users: dict[str, int], items: dict[str, int]) -> Log:
    parts = [tuple(np.empty(0, kind) for kind in (np.int8, np.int32, np.int32, np.float32, np.int64))]
    for batch in batches:
        user, item = _numbers(batch.user_ids, users)[batch.user], _numbers(batch.item_ids, items)[batch.item]
        parts.append((batch.op, user, item, batch.value.astype(np.float32), batch.time))
    op, *columns = (np.concatenate(column) for column in zip(*parts, strict=True))
    del parts
    order = np.argsort(columns[-1], kind="stable")
    op, log = op[order], Log(*columns).take(order)
    kept = op == Op.RATE
    if not kept.all():
        kept &= ~_followed_by(op == Op.DELETE, log.user.astype(np.int64) << 32 | log.item)
        kept &= ~_followed_by(op == Op.FORGET_USER, log.user)
        log = log.take(kept)
    return log


def _numbers(ids: list[str], known: dict[str, int]) -> NDArray[np.int32]:
    """The ids' numbers, and a last one for the index -1 of events that have no such id."""
    return np.array([*(known.setdefault(name, len(known)) for name in ids), -1], np.int32)


def _followed_by(marked: NDArray[np.bool_], keys: NDArray[np.integer]) -> NDArray[np.bool_]:
    """Whether a marked event with the same key comes later."""
    groups = np.unique(keys, return_inverse=True)[1]
    last = np.full(len(keys), -1)
    np.maximum.at(last, groups[marked], np.flatnonzero(marked))
    return last[groups] > np.arange(len(keys))
