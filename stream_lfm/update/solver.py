"""The fold-in solver: solves rows exactly, from their histories and the other side's factors."""

import secrets
from collections import deque
from collections.abc import Sequence
from contextlib import nullcontext
from itertools import chain, islice
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_lfm.events.batch import Span
from stream_lfm.model.fold_in import predict_pairs, solve_items, solve_users
from stream_lfm.store.erasure import Edited
from stream_lfm.store.factors import FactorRows
from stream_lfm.store.feed import NO_KEYS, FeedHead
from stream_lfm.store.generations import Generation
from stream_lfm.store.hashes import chunks
from stream_lfm.store.histories import History, pieces
from stream_lfm.store.item_cache import ItemFactorCache, as_rows
from stream_lfm.store.layout import Keys, Side
from stream_lfm.store.merge import Entries
from stream_lfm.store.servers import Call, PendingWrites
from stream_lfm.store.store import Store
from stream_lfm.update.user_cache import UserCache

SAMPLED_USERS = 100_000
_FEW_ROWS = 64  # up to this many are read in one round trip, and saved in one


class DueRows(NamedTuple):
    side: Side
    keys: Keys
    sizes: NDArray[np.int64]  # need only be rough

    def take(self, places: NDArray[np.intp] | NDArray[np.bool_]) -> "DueRows":
        return DueRows(self.side, self.keys[places], self.sizes[places])


class FoldInSolver:
    """Works on the live generation, or on one given that is about to be. With none, it only counts."""

    def __init__(self, store: Store, pinned: Generation | None = None) -> None:
        self.store = store
        self.writer = secrets.token_hex(8)
        self.items: ItemFactorCache | None = None
        self._pinned = pinned
        self._user_count = -1  # of the store; -1 once others may have changed it
        self._unpublished: list[Keys] = []
        self._saves = PendingWrites(store.servers)
        if pinned:
            self._adopt(ItemFactorCache(store, pinned))

    @property
    def generation(self) -> str | None:
        return self.items.generation.id if self.items else None

    def sync(self, head: FeedHead | None = None) -> None:
        """Take in what others wrote."""
        if self._pinned:
            return
        changes = self.items.follow(head or self.store.feed.head(), self.writer) if self.items else None
        if changes is None:
            self._adopt(ItemFactorCache.load(self.store))
        elif changes.by_others:
            self._users.others_wrote()
            self._user_count = -1

    def discard_caches(self) -> None:
        self.items = None

    def reload(self, edited: Edited) -> None:
        """Read again the rows that an erasure may have removed from the store."""
        if self.items and (len(edited.users) or len(edited.listings)):
            generation, self._user_count = self.items.generation, -1
            self._users.reload(edited.users)
            for keys in chunks(edited.listings):
                self.items.put(
                    self.store.factors.read(generation.id, Side.ITEM, keys, generation.params.width)
                )

    def unpin(self) -> None:
        self._pinned = None

    def solve(self, *sides: DueRows, force: bool = False) -> None:
        """Solve these rows, in this order. `force` also replaces rows solved from writes that Redis lost.

        While one piece is being solved, Redis saves the one before and reads the one after.

        It syncs after the events were written: a switch of generation then either shows here, or comes
        later and has those events in its own catch-up.
        """
        store = self.store
        work = [(side, keys[places]) for side, keys, sizes in sides for places in pieces(sizes)]
        few = len(work) <= len(sides) and sum(len(keys) for _, keys in work) <= _FEW_ROWS
        compactions: list[Call] = []
        reads = (store.histories.start_reading(side, keys, compactions) for side, keys in work)
        with store.servers.one_round_trip() if few else nullcontext():
            head = store.feed.start_reading_head()
            reading = deque(islice(reads, len(work) if few else 1))
        self.sync(head())
        if self._user_count < 0:  # before any save, which would count the new users a second time
            self._user_count = store.totals().users
        with self._saves:
            for side, _ in work:
                history = reading.popleft()()
                reading += islice(reads, 1)
                rows = FactorRows(
                    history.keys, history.versions, history.entries.counts, self._solve(side, history)
                )
                latest = history.entries.latest if side is Side.USER else 0
                saves = store.factors.save_calls(self.generation or "", side, rows, latest, force=force)
                (self._saves.hold if few else self._saves.send)(chain(saves, compactions))
                compactions.clear()
                self._cache(side, rows)

    def publish(
        self,
        listings: Keys = NO_KEYS,
        solved: Sequence[Span] = (),
        *,
        everything: bool = False,
        then: Sequence[Call] = (),
    ) -> list[Span]:
        """Tell other processes what has been solved. Returns the spans that cannot be visible yet."""
        items = np.concatenate([NO_KEYS, *self._unpublished])
        published = self.store.feed.publish(
            self.writer, items, listings, everything=everything, solved=solved, then=then
        )
        self._unpublished.clear()
        if self.items and self.items.position == published.before and not everything:
            self.items.position = published.after
        return published.blocked

    def predict(self, users: Keys, items: Keys) -> NDArray[np.float32]:
        """Ratings by the rows as they stand."""
        assert self.items is not None
        numbers, item_numbers = self._users.numbers(users), self.items.numbers(items)
        return predict_pairs(
            self.items.generation.params, self._users.rows[numbers], self.items.table.rows[item_numbers]
        )

    def sizes(self, side: Side, keys: Keys) -> NDArray[np.int64]:
        """How many ratings each row had when it was last solved; from memory, where that has them."""
        if self.items is None or (side is Side.USER and len(keys) > self._users.capacity):
            return self.store.factors.counts(side, keys)
        if side is Side.USER:
            numbers = self._users.numbers(keys)
            return self._users.counts[numbers].astype(np.int64)
        numbers = self.items.numbers(keys)
        return self.items.table.counts[numbers].astype(np.int64)

    def _cache(self, side: Side, rows: FactorRows) -> None:
        if self.items and side is Side.USER:
            self._user_count += self._users.put(rows)
        elif self.items:
            self.items.put(rows)
            self._unpublished.append(rows.keys)

    def _solve(self, side: Side, history: History) -> NDArray[np.float32]:
        if self.items is None:
            return np.empty((len(history.keys), 0), np.float32)
        if side is Side.USER:
            return solve_users(self.items.table, self.items.rows(history.entries))
        users, shares = _sampled(history.entries)
        rows, cache = as_rows(history.entries, self._users.numbers(users)), self._users
        return solve_items(
            self.items.generation.params, rows, cache.rows, self._user_count, shares, cache.counts
        )

    def _adopt(self, items: ItemFactorCache | None) -> None:
        self.items, self._user_count = items, -1
        if items:
            self._users = UserCache(self.store, items.generation, self._saves)


def _sampled(items: Entries) -> tuple[Keys, NDArray[np.float32] | None]:
    """The user row that each entry reads, and how many entries it stands for; None if each for itself.

    An item with several times SAMPLED_USERS reads one user in so many, chosen by key, so that its solve
    fits the cache. The entries left out count for nothing, so they may as well name the first user.
    """
    strides = np.maximum(items.counts // SAMPLED_USERS, 1)
    if (strides == 1).all():
        return items.other, None
    stride = items.repeat(strides)
    chosen = (items.other >> 16) % stride == 0  # the low bits choose the shard
    return np.where(chosen, items.other, items.other[0]), (chosen * stride).astype(np.float32)
