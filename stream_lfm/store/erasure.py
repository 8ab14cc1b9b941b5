"""Takes events out of the store: for forgotten users, deleted items and merges, and when they are too old."""

import math
import time
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from stream_lfm.settings.store import StoreSettings
from stream_lfm.store.factors import Factors
from stream_lfm.store.feed import NO_KEYS
from stream_lfm.store.hashes import read_all, remove_unchanged, swap
from stream_lfm.store.histories import Histories
from stream_lfm.store.impressions import Impressions
from stream_lfm.store.layout import Keys, Layout, Shard, Side, distinct, keys_from
from stream_lfm.store.markers import Markers
from stream_lfm.store.merge import Ints
from stream_lfm.store.pairs import Mask, PairEditor, PairEvents
from stream_lfm.store.rejects import Rejects
from stream_lfm.store.segments import Segments
from stream_lfm.store.servers import Servers
from stream_lfm.store.user_merges import UserMerges

# The hashes in which the apply script leaves work, each as a key with a value that differs every time.
_USERS, _ITEMS, _MERGES = _PENDING = "erasing", "erasing:item", "moving"

_DAY = 86_400_000_000
# A pair's events are summed by day once they are neither among its latest nor close in time to the last.
_SINGLE_EVENTS = 32
_SINGLE_PERIOD = 2 * _DAY
_PERIODS_PER_RETENTION = 16
_PLAUSIBLE_SHARE = 0.1


class Edited(NamedTuple):
    """What must be solved again, and the items whose listing must be published."""

    users: Keys
    items: Keys
    listings: Keys


class Erasure:
    def __init__(
        self,
        servers: Servers,
        layout: Layout,
        settings: StoreSettings,
        histories: Histories,
        factors: Factors,
        editor: PairEditor,
        markers: Markers,
        merges: UserMerges,
        rejects: Rejects,
        impressions: Impressions,
    ) -> None:
        self._servers = servers
        self._layout = layout
        self._settings = settings
        self._histories = histories
        self._factors = factors
        self._editor = editor
        self._markers = markers
        self._merges = merges
        self._rejects = rejects
        self._impressions = impressions

    def finish(self, *, after_loss: bool = False) -> Edited:
        """Finish every `forget_user`, `delete_item` and `merge_users` that any writer has applied.

        `after_loss` is for a store in which a shard may have lost writes, or that was just restored.
        """
        if after_loss:
            self._merges.resend()
        steps = {_USERS: self._erase_users, _ITEMS: self._erase_items, _MERGES: self._move_users}
        edits, more = [Edited(NO_KEYS, NO_KEYS, NO_KEYS)], True
        while more:
            more = False
            work = [(name, shard) for name in _PENDING for shard in self._layout.shards]
            waiting = self._servers.run([shard.call("EXISTS", name) for name, shard in work])
            for (name, shard), exists in zip(work, waiting, strict=True):
                if exists and (pending := read_all(self._servers, shard, name)):
                    edited, follows = steps[name](shard, dict(sorted(pending.items(), key=_key_order)))
                    more |= follows
                    if edited:
                        edits.append(edited)
                        remove_unchanged(self._servers, shard, name, pending)
        return Edited(*(distinct(np.concatenate(parts)) for parts in zip(*edits, strict=True)))

    def is_pending(self, shard: Shard) -> bool:
        """Whether an erasure is under way, during which the shard's two sides differ."""
        return any(self._servers.run([shard.call("EXISTS", name) for name in (_USERS, _ITEMS)]))

    def horizon(self, shard: Shard) -> int:
        """The time before which `retention` keeps events out; 0 if there is none."""
        return int(self._servers.one(shard.call("HGET", "state", "horizon")) or 0)

    def expire(self) -> bool:
        """Drop old markers, events beyond `retention`, and items with no events.

        Returns whether any history changed.
        """
        self._markers.expire(self._deletion_memory())
        retention = float(
            self._servers.one(self._layout.control.call("HGET", "description", "retention")) or 0
        )
        horizon, items = 0, [NO_KEYS]
        if retention:
            scans = (self._editor.scan(Side.USER, shard) for shard in self._layout.shards)
            times = (events.time[~events.deleted] for scan in scans for events in scan)
            horizon = retention_horizon(times, int(retention * 1e6), time.time_ns() // 1000)
        for shard in self._layout.shards:
            # An earlier horizon may have been applied to one side only.
            if latest := max(horizon, self.horizon(shard)):
                items.append(self._erase_before(shard, latest))
                self._set_horizon(shard, horizon)
            self._merges.expire(shard, horizon)
        counted = self._factors.stamps(None, Side.ITEM)
        self._editor.remove_empty_items(distinct(np.concatenate([*items, counted.keys[counted.counts == 0]])))
        return any(map(len, items))

    def tidy(self, shard: Shard, users: Segments) -> None:
        """Drop these users' expired deletes and sum their old repeats, which changes no pair's entry.

        Both sides change in one script. If an event comes in between, the pair waits for the next time.
        """
        cutoff, records = time.time() - self._deletion_memory(), users.records
        emptied = [users.keys[users.bounds[:, 0] == users.bounds[:, 2]]]

        def tidied(events: PairEvents) -> PairEvents:
            kept = events.take(~events.deleted | (events.value > cutoff))
            return summed(kept) if self._histories.rule.implicit else kept

        has_expired = ((records["other"] < 0) & (records["value"] <= cutoff)).any()
        if has_expired or (self._histories.rule.implicit and _may_repeat_often(users)):
            events = self._editor.events(users)
            for some_users, items in self._editor.split(shard, events.differences(tidied(events))):
                view = self._editor.view(shard, some_users, items)
                if view.replace(tidied(view.events), "expire") and has_expired:
                    emptied.append(some_users)
                    self._editor.remove_empty_items(items)
        self._editor.remove_empty_users(shard, distinct(np.concatenate(emptied)))

    def _deletion_memory(self) -> float:
        """A file without timestamps may be edited and loaded again at any time, and must undo no erasure."""
        has_untimed = self._servers.one(self._layout.control.call("HEXISTS", "notes", "untimed_load"))
        return math.inf if has_untimed else self._settings.deletion_memory

    def _erase_users(self, shard: Shard, pending: dict[bytes, bytes]) -> tuple[Edited, bool]:
        users, covers = _covered(pending)
        direct = [value[-1] > 0 for value in pending.values()]
        passed_on = self._merges.follow_forgets(shard, users, covers.tolist(), direct)
        self._rejects.remove_about(users)
        self._impressions.erase(shard, users, covers)
        items = self._erase(Side.USER, shard, users, covers)
        self._editor.remove_empty_users(shard, users, urgent=True)
        self._editor.erase_rows(Side.USER, users)  # also of a user who has later events
        left = self._editor.remove_empty_items(items, urgent=True)
        return Edited(
            np.append(users, passed_on.users), np.append(items, passed_on.items), left
        ), passed_on.more

    def _erase_items(self, shard: Shard, pending: dict[bytes, bytes]) -> tuple[Edited, bool]:
        items, covers = _covered(pending)
        users = self._erase(Side.ITEM, shard, items, covers)
        self._editor.remove_empty_users(shard, users)
        self._editor.remove_empty_items(items, urgent=True)
        return Edited(users, items, items), False

    def _move_users(self, shard: Shard, pending: dict[bytes, bytes]) -> tuple[Edited | None, bool]:
        moves = self._merges.move(shard, keys_from(list(pending)))
        return (Edited(moves.users, moves.items, NO_KEYS), moves.more) if moves else (None, True)

    def _erase(self, side: Side, shard: Shard, keys: Keys, covers: Ints) -> Keys:
        """Erase the events of ascending keys up to their times. Returns the other side's keys of those.

        The keys' own side goes last: after a crash it still says which histories to visit.
        """
        other = Side.ITEM if side is Side.USER else Side.USER

        def covered(events: PairEvents) -> Mask:
            places = np.searchsorted(keys, events.keys(side)) % len(keys)
            return (keys[places] == events.keys(side)) & (events.time <= covers[places])

        found = [
            distinct(events.keys(other)[covered(events)]) for events in self._editor.scan(side, shard, keys)
        ]
        others = distinct(np.concatenate(found))
        self._editor.purge(other, shard, others, covered)
        self._editor.purge(side, shard, keys, covered)
        return others

    def _erase_before(self, shard: Shard, horizon: int) -> Keys:
        """Returns the items that had older events."""
        self._set_horizon(shard, horizon)
        users, items = (
            self._editor.purge(side, shard, None, lambda events: events.time < horizon) for side in Side
        )
        self._editor.remove_empty_users(shard, users)
        return items

    def _set_horizon(self, shard: Shard, horizon: int) -> None:
        """By a script, which a full Redis still runs."""
        old, new = (b"%d" % time if time else b"" for time in (self.horizon(shard), horizon))
        swap(self._servers, shard, "state", {b"horizon": (old, new)})


def retention_horizon(times: Iterable[Ints], retention: int, now: int) -> int:
    """The time before which events are too old, given every event's time in pieces; all in microseconds.

    Ages count from `now` only if the events reach close to it, and otherwise from the newest event. A few
    events that lie long after all the rest are taken for a wrong clock's, so neither kind empties a store.
    """
    width = max(retention // _PERIODS_PER_RETENTION, 1)
    periods: dict[int, tuple[int, int]] = {}  # the count and the latest time of each
    for piece in times:
        piece = np.sort(piece[piece <= now])
        ends = np.flatnonzero(np.diff(piece // width, append=-1))
        for latest, count in zip(piece[ends].tolist(), np.diff(ends, prepend=-1).tolist(), strict=True):
            so_far, later = periods.get(latest // width, (0, 0))
            periods[latest // width] = so_far + count, max(latest, later)
    wanted = _PLAUSIBLE_SHARE * sum(count for count, _ in periods.values())
    newest, previous, passed = now, now, 0
    for _, (count, latest) in sorted(periods.items(), reverse=True):
        if previous - latest > retention // 2:
            newest = latest
        previous, passed = latest, passed + count
        if passed >= wanted:
            return max(newest - retention, 0)
    return 0


def summed(events: PairEvents) -> PairEvents:
    """The same implicit totals, with a pair's old events as one for each day, type and sign."""
    deletes, events = events.take(events.deleted), events.take(~events.deleted)
    events = events.take(np.lexsort((events.time, events.item, events.user)))
    is_last = (np.diff(events.user, append=-1) != 0) | (np.diff(events.item, append=-1) != 0)
    last = np.flatnonzero(is_last)[np.cumsum(is_last) - is_last]  # of each event's pair
    is_old = (last - np.arange(len(last)) >= _SINGLE_EVENTS) & (
        events.time < events.time[last] - _SINGLE_PERIOD
    )
    old = np.flatnonzero(is_old)[::-1]  # latest first, so that a sum takes the time of its last event
    kinds = np.stack([last[old], events.time[old] // _DAY, events.type[old], events.value[old] < 0], axis=1)
    _, first, groups = np.unique(kinds, axis=0, return_index=True, return_inverse=True)
    totals = np.bincount(groups.ravel(), events.value[old], len(first)).astype(np.float64)
    sums = events.take(old[first])._replace(value=totals)
    return PairEvents.joined(deletes, sums, events.take(~is_old))


def _may_repeat_often(users: Segments) -> bool:
    """Counts by hash, which is cheap and never misses a pair with many events."""
    owners = np.repeat(users.keys, np.diff(users.bounds[:, 2], prepend=0))
    cells = (owners * 31 + users.records["other"] >> 16) % max(len(owners), 1)
    return bool(np.bincount(cells).max(initial=0) > _SINGLE_EVENTS)


def _covered(pending: dict[bytes, bytes]) -> tuple[Keys, Ints]:
    return keys_from(list(pending)), keys_from([value[:8] for value in pending.values()])


def _key_order(entry: tuple[bytes, bytes]) -> int:
    return int.from_bytes(entry[0], "little")
