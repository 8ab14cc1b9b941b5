"""Attributes events to the impressions that came before them, and compares the labels.

It all happens when the report is read, from what is stored. So the order in which impressions and events
arrived makes no difference, and a user who is forgotten leaves no count behind.
"""

from collections.abc import Iterable, Iterator
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_lfm.quality.intervals import difference, influences, proportion
from stream_lfm.quality.results import Difference, LabelRates, Rate
from stream_lfm.store.impressions import Ints, Shown
from stream_lfm.store.layout import Keys

MOST_LABELS = 50  # the less shown ones are reported together
MOST_COMPARED = 10
UNLABELLED, OTHERS = "default", "(other)"
_DAY = 86_400_000_000
_USER, _LABEL, _DATE = range(3)
_IMPRESSIONS, _SHOWN, _CLICKS, _FIRST_TYPE = range(4)


class Responses(NamedTuple):
    """Some users' single events."""

    user: Ints  # the place among those users
    item: Keys
    time: Ints
    type: NDArray[np.integer]  # index into the names; -1 for none
    positive: NDArray[np.bool_]


class _PerUser(NamedTuple):
    users: Ints  # ascending
    counts: Ints


class ClickTable:
    """Counts for each user, label and day: impressions, items shown, clicks, and responses of each type."""

    def __init__(self, groups: Ints, counts: Ints, labels: list[str], types: list[str]) -> None:
        shown = np.bincount(groups[:, _LABEL], counts[:, _SHOWN], len(labels))
        order = sorted(range(len(labels)), key=lambda label: (-shown[label], labels[label]))
        self._labels = [labels[label] for label in order[:MOST_LABELS]] + [OTHERS] * (
            len(order) > MOST_LABELS
        )
        groups[:, _LABEL] = np.minimum(np.argsort(order), MOST_LABELS)[groups[:, _LABEL]]
        self._groups, self._counts, self._types = groups, counts, types
        self._totals = [self._per_user(rows) for _, rows in _runs(groups[:, _LABEL])]
        self._rates = [self._rates_of(*pair, None) for pair in zip(self._labels, self._totals, strict=True)]

    def by_label(self) -> list[LabelRates]:
        return self._rates

    def by_day(self) -> list[LabelRates]:
        """Oldest first."""
        found, size = [], len(self._labels)
        for group, rows in _runs(self._groups[:, _DATE] * size + self._groups[:, _LABEL]):
            day, label = divmod(group, size)
            found.append(
                self._rates_of(self._labels[label], self._per_user(rows), str(np.datetime64(day, "D")))
            )
        return found

    def differences(self) -> list[Difference]:
        """Each pair once, with the label that sorts first as the baseline."""
        compared = sorted(range(min(len(self._labels), MOST_COMPARED)), key=self._labels.__getitem__)
        return [self._difference(label, baseline) for baseline, label in combinations(compared, 2)]

    def _per_user(self, rows: Ints) -> _PerUser:
        users, counts = _add_up(self._groups[rows, _USER : _USER + 1], self._counts[rows])
        return _PerUser(users[:, 0], counts)

    def _rates_of(self, label: str, table: _PerUser, day: str | None) -> LabelRates:
        counts = table.counts
        clicks, *types = (proportion(column, counts[:, _SHOWN]) for column in counts[:, _CLICKS:].T)
        impressions, shown, clicked = counts[:, :_FIRST_TYPE].sum(axis=0).tolist()
        type_rates = dict(zip(self._types, types, strict=True))
        return LabelRates(label, day, len(counts), impressions, shown, clicked, clicks, type_rates)

    def _difference(self, *pair: int) -> Difference:
        tables = [self._totals[label] for label in pair]
        _, *shared = np.intersect1d(tables[0].users, tables[1].users, assume_unique=True, return_indices=True)
        ours, theirs = (self._rates[label] for label in pair)

        def compare(column: int, first: Rate, second: Rate) -> Rate:
            one, other = (influences(table.counts[:, column], table.counts[:, _SHOWN]) for table in tables)
            spread = np.linalg.norm(one) * np.linalg.norm(other)
            return difference(
                first, second, float(one[shared[0]] @ other[shared[1]] / spread) if spread else 0
            )

        clicks = compare(_CLICKS, ours.click_rate, theirs.click_rate)
        types = {
            name: compare(column, ours.type_rates[name], theirs.type_rates[name])
            for column, name in enumerate(self._types, _FIRST_TYPE)
        }
        return Difference(ours.label, theirs.label, clicks, types, not clicks.low <= 0 <= clicks.high)


def tabulate(pieces: Iterable[tuple[Ints, Shown, Responses]], types: list[str], window: float) -> ClickTable:
    """Each piece has other users: how many impressions each has, those, and the users' events."""
    labels: dict[str, int] = {}
    parts = [(np.empty((0, 3), np.int64), np.empty((0, _FIRST_TYPE + len(types)), np.int64))]
    first_user = 0
    for sizes, shown, responses in pieces:
        users = np.arange(len(sizes)).repeat(sizes)
        numbers = [labels.setdefault(label.decode() or UNLABELLED, len(labels)) for label in shown.labels]
        groups = np.column_stack([first_user + users, np.array(numbers, np.int64), shown.times // _DAY])
        parts.append(_add_up(groups, _attribute(users, shown, responses, len(types), int(window * 1e6))))
        first_user += len(sizes)
    groups, counts = map(np.concatenate, zip(*parts, strict=True))
    return ClickTable(groups, counts, list(labels), types)


def _attribute(users: Ints, shown: Shown, responses: Responses, type_count: int, window: int) -> Ints:
    """Each impression's counts. An event belongs to the latest showing of its item, if that is in the window.

    A shown item counts at most once as a click, and once for each type.
    """
    impression = np.arange(len(users)).repeat(shown.sizes)
    showings = users[impression], shown.items, shown.times[impression]
    user, item, time = (np.concatenate(pair) for pair in zip(showings, responses[:3], strict=True))
    order = np.lexsort((time, item, user))  # stable, so a showing precedes an event of the same moment
    is_event = order >= len(impression)
    before = np.maximum.accumulate(np.where(is_event, -1, np.arange(len(order))))
    places = np.flatnonzero(is_event & (before >= 0))
    event, showing = order[places], order[before[places]]
    follows = (user[event] == user[showing]) & (item[event] == item[showing])
    follows &= time[event] - time[showing] <= window
    event, showing = event[follows] - len(impression), showing[follows]

    counts = np.zeros((len(users), _FIRST_TYPE + type_count), np.int64)
    counts[:, _IMPRESSIONS], counts[:, _SHOWN] = 1, shown.sizes
    kinds = [responses.positive[event], *(responses.type[event] == kind for kind in range(type_count))]
    for column, counted in enumerate(kinds, _CLICKS):
        counts[:, column] = np.bincount(impression[np.unique(showing[counted])], minlength=len(users))
    return counts


def _add_up(groups: Ints, counts: Ints) -> tuple[Ints, Ints]:
    """The distinct rows of `groups` in order, and the sums of their counts."""
    if not len(groups):
        return groups, counts
    order = np.lexsort(groups.T[::-1])
    starts = np.flatnonzero(np.append(True, np.diff(groups[order], axis=0).any(axis=1)))
    return groups[order[starts]], np.add.reduceat(counts[order], starts)


def _runs(keys: Ints) -> Iterator[tuple[int, NDArray[Any]]]:
    """Each distinct key in order, with its places."""
    order = np.argsort(keys, kind="stable")
    distinct, starts = np.unique(keys[order], return_index=True)
    return zip(distinct.tolist(), np.split(order, starts[1:]), strict=False)
