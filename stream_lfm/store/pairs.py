"""Rewrites that must leave a shard's user side and item side in agreement."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_lfm.store.histories import Histories
from stream_lfm.store.layout import Keys, Shard, Side
from stream_lfm.store.merge import Entries
from stream_lfm.store.segments import Purpose, Segments, read_call
from stream_lfm.store.servers import Servers

_SUM_SLACK = 0.05  # where large amounts cancel out, the item side's float32 rounding is all that is left

# Given users' segments: the entries to keep, and the items of what is dropped.
Filter = Callable[[Segments], tuple[Entries, Keys]]


class Pairs(NamedTuple):
    """Folded entries of either side, in one form."""

    user: Keys
    item: Keys
    deleted: NDArray[np.bool_]
    time: NDArray[np.int64]
    value: NDArray[np.float64]

    @classmethod
    def of(cls, side: Side, keys: Keys, entries: Entries) -> "Pairs":
        own, other = entries.repeat(keys), np.maximum(entries.other, ~entries.other)
        user, item = (own, other) if side is Side.USER else (other, own)
        return cls(user, item, entries.other < 0, entries.time, entries.value)

    @classmethod
    def none(cls) -> "Pairs":
        keys = np.empty(0, np.int64)
        return cls(keys, keys, np.empty(0, bool), keys, np.empty(0))

    @classmethod
    def joined(cls, *parts: "Pairs") -> "Pairs":
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def take(self, places: NDArray[Any]) -> "Pairs":
        return Pairs(*(column[places] for column in self))

    def differences(self, others: "Pairs", implicit: bool) -> "Pairs":
        """The entries of either that have no equal in the other."""
        both = Pairs.joined(self, others)
        mine = np.arange(len(both.user)) < len(self.user)
        # Keys are uniform hashes, so one mixed value brings equal pairs together in a single sort.
        order = np.argsort(both.user * 31 + both.item + both.deleted)
        both, mine = both.take(order), mine[order]
        slack = _SUM_SLACK if implicit else 1e-30
        equal = (mine[1:] != mine[:-1]) & np.isclose(both.value[1:], both.value[:-1], rtol=1e-4, atol=slack)
        for column in both[:4]:
            equal &= column[1:] == column[:-1]
        matched = np.zeros(len(order), bool)
        matched[1:] |= equal
        matched[:-1] |= equal
        return both.take(~matched)


class PairEditor:
    def __init__(self, servers: Servers, histories: Histories) -> None:
        self._servers = servers
        self._histories = histories
        self.implicit = histories.implicit

    def disagreements(self, shard: Shard, users: Keys, items: Keys) -> Pairs:
        """Where the two sides differ for these users and items, each pair's seen at one instant."""
        found = [Pairs.none()]
        for places in self._histories.split(Side.ITEM, shard, items):
            truth, derived = map(self.pairs, self._read(shard, users, items[places]))
            truth = truth.take(np.isin(truth.item, items[places]))
            found.append(truth.differences(derived.take(np.isin(derived.user, users)), self.implicit))
        return Pairs.joined(*found)

    def copy_to_items(
        self, shard: Shard, users: Keys, items: Keys, keep: Filter | None = None, purpose: Purpose = "correct"
    ) -> None:
        """Make these items' entries for these users what the users' own histories say."""
        for places in self._histories.split(Side.ITEM, shard, items):
            while not self._try_copy(shard, users, np.sort(items[places]), keep, purpose):
                pass

    def drop(self, shard: Shard, users: Keys, keep: Filter, purpose: Purpose) -> Keys:
        """Drop users' records from both sides. Returns the items that had some."""
        touched = [np.empty(0, np.int64)]
        while True:
            # The user side goes last: after a crash it still says which items to visit.
            user_side, _ = self._read(shard, users, touched[0])
            kept, dropped = keep(user_side)
            touched.append(np.unique(dropped))
            self.copy_to_items(shard, users, touched[-1], keep, purpose)
            if not self._servers.one(user_side.rewrite_call(shard, np.arange(len(users)), kept, purpose)):
                return np.unique(np.concatenate(touched))

    def drop_torn_records(self, shard: Shard, segments: Segments) -> None:
        if len(torn := np.flatnonzero(segments.broken)):
            whole = segments.merge(self.implicit, torn, keep_deletes=True)
            self._servers.one(segments.rewrite_call(shard, torn, whole, "correct"))

    def pairs(self, segments: Segments) -> Pairs:
        return Pairs.of(segments.side, segments.keys, segments.merge(self.implicit, keep_deletes=True))

    def _try_copy(
        self, shard: Shard, users: Keys, items: Keys, keep: Filter | None, purpose: Purpose
    ) -> bool:
        user_side, item_side = self._read(shard, users, items)
        truth = Pairs.of(Side.USER, users, keep(user_side)[0]) if keep else self.pairs(user_side)
        derived = self.pairs(item_side)
        both = Pairs.joined(
            derived.take(~np.isin(derived.user, users)), truth.take(np.isin(truth.item, items))
        )
        both = both.take(np.argsort(both.item, kind="stable"))
        indptr = np.append(np.searchsorted(both.item, items), len(both.item))
        entries = Entries(indptr, np.where(both.deleted, ~both.user, both.user), both.time, both.value)
        return not self._servers.one(item_side.rewrite_call(shard, np.arange(len(items)), entries, purpose))

    def _read(self, shard: Shard, users: Keys, items: Keys) -> tuple[Segments, Segments]:
        reply = self._servers.one(read_call(shard, (Side.USER, users), (Side.ITEM, items)))
        return Segments(Side.USER, users, reply[: 2 * len(users)]), Segments(
            Side.ITEM, items, reply[2 * len(users) :]
        )
