"""Rewrites of stored events, which must leave a shard's user side and item side in agreement."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_lfm.store.feed import NO_KEYS
from stream_lfm.store.hashes import ROWS_PER_CALL, as_dict, chunks
from stream_lfm.store.histories import Histories
from stream_lfm.store.layout import (
    MOST_TYPES,
    RECORD,
    TIME_MASK,
    TYPE_SHIFT,
    Keys,
    Layout,
    Shard,
    Side,
    distinct,
    keys_from,
    pack,
)
from stream_lfm.store.merge import Ints, MergeRule
from stream_lfm.store.segments import Purpose, Replacement, Segments, read_call, rewrite_call
from stream_lfm.store.servers import Servers

Mask = NDArray[np.bool_]

_MOST_VIEWS = 16


class PairEvents(NamedTuple):
    """Records of either side, in one form. Those of a pair that share a time are in order of arrival."""

    user: Keys
    item: Keys
    deleted: Mask
    time: Ints
    type: Ints
    value: NDArray[np.float64]

    @classmethod
    def of(cls, segments: Segments, rule: MergeRule) -> "PairEvents":
        """The records that count, with the deletes."""
        indptr, places = segments.survivors(rule, keep_deletes=True)
        records, own = segments.records[places], segments.keys.repeat(np.diff(indptr))
        other, stamp = np.maximum(records["other"], ~records["other"]), records["time"]
        user, item = (own, other) if segments.side is Side.USER else (other, own)
        time, codes = stamp & TIME_MASK, stamp >> TYPE_SHIFT & MOST_TYPES
        return cls(user, item, records["other"] < 0, time, codes, records["value"].astype(np.float64))

    @classmethod
    def joined(cls, *parts: "PairEvents") -> "PairEvents":
        empty = cls(NO_KEYS, NO_KEYS, np.empty(0, bool), NO_KEYS, NO_KEYS, np.empty(0))
        return cls(*map(np.concatenate, zip(empty, *parts, strict=True)))

    def take(self, places: NDArray[Any] | slice) -> "PairEvents":
        columns: list[Any] = [column[places] for column in self]
        return PairEvents(*columns)

    def keys(self, side: Side) -> Keys:
        return self.user if side is Side.USER else self.item

    def replacing(self, segments: Segments, keys: Keys) -> Replacement:
        """These events as all the records of some of the segments. Both sets of keys are ascending."""
        side = segments.side
        chosen = self.take(np.isin(self.keys(side), keys))
        chosen = chosen.take(np.lexsort((chosen.time, chosen.keys(side))))
        other = chosen.item if side is Side.USER else chosen.user
        records = pack(side, np.where(chosen.deleted, ~other, other), chosen.time, chosen.value, chosen.type)
        indptr = np.append(np.searchsorted(chosen.keys(side), keys), len(records))
        return Replacement(segments, np.searchsorted(segments.keys, keys), indptr, records)

    def differences(self, others: "PairEvents") -> "PairEvents":
        """An event for each one that either holds more often than the other."""
        both = PairEvents.joined(self, others)
        bits = (
            np.where(both.deleted, 0, both.value).astype(np.float32).view(np.int32)
        )  # as the item side has them
        # Keys are uniform hashes, so one mixed value brings equal events together in a single sort.
        mixed = both.user * 31 + both.item + (both.time * 2 + both.deleted) * 0x9E3779B1 + (both.type << 57)
        mixed += bits * np.int64(0x2545F4914F6CDD1D)
        _, first, numbers = np.unique(mixed, return_index=True, return_inverse=True)
        signs = np.where(np.arange(len(mixed)) < len(self.user), 1, -1)
        return both.take(first[np.bincount(numbers, signs, len(first)) != 0])


class PairView:
    """Both sides of the pairs between some users and some items, as of one instant."""

    def __init__(self, servers: Servers, rule: MergeRule, shard: Shard, users: Keys, items: Keys) -> None:
        self._servers = servers
        self._shard = shard
        reply = servers.one(read_call(shard, (Side.USER, users), (Side.ITEM, items)))
        self._users = Segments(Side.USER, users, reply[: 2 * len(users)])
        self._items = Segments(Side.ITEM, items, reply[2 * len(users) :])
        by_user, by_item = PairEvents.of(self._users, rule), PairEvents.of(self._items, rule)
        of_items, of_users = np.isin(by_user.item, items), np.isin(by_item.user, users)
        self.events, self._rest_of_users = by_user.take(of_items), by_user.take(~of_items)
        self.copies, self._rest_of_items = by_item.take(of_users), by_item.take(~of_users)

    def replace(self, events: PairEvents, purpose: Purpose, **more: list[bytes]) -> bool:
        """Give the pairs these events on both sides at once. False means that they must be read again."""
        users = PairEvents.joined(self._rest_of_users, events).replacing(self._users, self._users.keys)
        return not self._servers.one(
            rewrite_call(self._shard, purpose, users, self._for_items(events), **more)
        )

    def copy_to_items(self) -> bool:
        return not self._servers.one(rewrite_call(self._shard, "correct", self._for_items(self.events)))

    def _for_items(self, events: PairEvents) -> Replacement:
        return PairEvents.joined(self._rest_of_items, events).replacing(self._items, self._items.keys)


class PairEditor:
    def __init__(self, servers: Servers, layout: Layout, histories: Histories) -> None:
        self._servers = servers
        self._layout = layout
        self._histories = histories

    def events(self, segments: Segments) -> PairEvents:
        return PairEvents.of(segments, self._histories.rule)

    def scan(self, side: Side, shard: Shard, keys: Keys | None = None) -> Iterator[PairEvents]:
        return map(self.events, self._histories.scan(side, shard, keys=keys))

    def view(self, shard: Shard, users: Keys, items: Keys) -> PairView:
        return PairView(self._servers, self._histories.rule, shard, users, items)

    def split(self, shard: Shard, pairs: PairEvents) -> Iterator[tuple[Keys, Keys]]:
        """Sets of users and items that cover these pairs, each small enough for one view."""
        runs = self._runs(Side.ITEM, shard, distinct(pairs.item))
        # Each view reads its users whole, so a huge one gets larger views rather than ever more of them.
        largest = np.unique(pairs.user, return_counts=True)[1].max(initial=0)
        step = int(largest) // (_MOST_VIEWS * ROWS_PER_CALL) + 1
        for start in range(0, len(runs), step):
            items = np.concatenate(runs[start : start + step])
            of_items = pairs.take(np.isin(pairs.item, items))
            for users in self._runs(Side.USER, shard, distinct(of_items.user)):
                yield users, distinct(of_items.item[np.isin(of_items.user, users)])

    def purge(
        self, side: Side, shard: Shard, keys: Keys | None, unwanted: Callable[[PairEvents], Mask]
    ) -> Keys:
        """Drop events from one side's segments, of ascending keys or all. Returns the keys that had some.

        A marker must already keep such events out, or the two sides could come to differ.
        """
        changed = [NO_KEYS]
        while keys is None or len(keys):
            conflicts = [NO_KEYS]
            for segments in self._histories.scan(side, shard, keys=keys):
                events = self.events(segments)
                dropped = unwanted(events)
                changed.append(distinct(events.keys(side)[dropped]))
                kept = events.take(~dropped)
                for some in chunks(changed[-1]):
                    if self._servers.one(rewrite_call(shard, "correct", kept.replacing(segments, some))):
                        conflicts.append(some)
            keys = np.concatenate(conflicts)
        return distinct(np.concatenate(changed))

    def drop_torn_records(self, shard: Shard, segments: Segments) -> None:
        for torn in chunks(np.flatnonzero(segments.broken)):
            whole = Replacement.compacting(segments, torn, self._histories.rule)
            self._servers.one(rewrite_call(shard, "correct", whole))

    def remove_empty_users(self, shard: Shard, users: Keys, *, urgent: bool = False) -> None:
        """Those of the users who have no record leave the store, with their ids and rows."""
        self.erase_rows(Side.USER, self._remove_segments(Side.USER, shard, users, urgent))

    def remove_empty_items(self, items: Keys, *, urgent: bool = False) -> Keys:
        """Likewise for items, and returns those that left.

        An item's version is the sum over the shards, so an empty segment stays until all of them are empty.
        """
        held = {}
        for shard in self._layout.shards:
            versions, sizes = self._histories.measure(Side.ITEM, shard, items).T
            held[shard], items = items[versions > 0], items[sizes == 0]
        removed = [
            self._remove_segments(Side.ITEM, shard, some[np.isin(some, items)], urgent)
            for shard, some in held.items()
        ]
        self.erase_rows(Side.ITEM, left := distinct(np.concatenate(removed)))
        return left

    def erase_rows(self, side: Side, keys: Keys) -> None:
        """Remove counts, and factors in every generation."""
        for shard, places in self._layout.split(keys):
            generations = as_dict(self._servers.one(shard.call("HGETALL", "generations")))
            factors = [shard.key("factors", generation.decode(), side.value) for generation in generations]
            names = ["state", "active", f"counts:{side.value}"]
            for some in chunks(keys[places]):
                self._servers.one(
                    shard.script("erase_rows", names, rows=factors, side=side.value, fields=some.tobytes())
                )

    def _remove_segments(self, side: Side, shard: Shard, keys: Keys, urgent: bool) -> Keys:
        calls = (
            shard.script(
                "remove_empty",
                ["backup", f"names:{side.value}"],
                rows=shard.history_keys(side, some),
                side=side.value,
                fields=some.tobytes(),
                header_size=RECORD[side].itemsize,
                urgent=int(urgent),
            )
            for some in chunks(keys)
        )
        return keys_from(list(map(self._servers.one, calls)))

    def _runs(self, side: Side, shard: Shard, keys: Keys) -> list[Keys]:
        return [some for places in self._histories.split(side, shard, keys) for some in chunks(keys[places])]
