"""Re-solves rows from their histories and the other side's factors."""

import secrets
from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from stream_lfm.model.live import predict_pairs, solve_items, solve_users
from stream_lfm.refresh.user_cache import UserCache
from stream_lfm.store.ahead import ahead
from stream_lfm.store.factors import FactorRows
from stream_lfm.store.feed import NO_KEYS
from stream_lfm.store.fold import Entries
from stream_lfm.store.generations import Generation
from stream_lfm.store.histories import History, pieces
from stream_lfm.store.layout import Keys, Side
from stream_lfm.store.mirror import Mirror, as_rows
from stream_lfm.store.store import Store

SAMPLED_USERS = 100_000


class Refresher:
    """Works on the live generation, or on one given that is about to be. With none, it only counts."""

    def __init__(self, store: Store, pinned: Generation | None = None) -> None:
        self.store = store
        self.writer = secrets.token_hex(8)
        self.mirror: Mirror | None = None
        self._pinned = pinned
        self._unpublished: list[Keys] = []
        if pinned:
            self._adopt(Mirror(store, pinned))

    @property
    def generation(self) -> str | None:
        return self.mirror.generation.id if self.mirror else None

    def sync(self) -> None:
        """Take in what others wrote.

        Call it after writing events: a switch of generation then either shows here, or comes later
        and has those events in its own catch-up.
        """
        if self._pinned:
            return
        changes = self.mirror.follow(self.store.feed.head(), self.writer) if self.mirror else None
        if changes is None:
            self._adopt(Mirror.load(self.store))
        elif changes.by_others:
            self._users.others_wrote()

    def discard_caches(self) -> None:
        self.mirror = None

    def unpin(self) -> None:
        self._pinned = None

    def refresh(self, side: Side, keys: Keys, sizes: NDArray[np.int64], *, force: bool = False) -> None:
        """`sizes` need only be rough. `force` also replaces rows solved from writes that Redis lost."""
        work = [keys[places] for places in pieces(sizes)]
        user_count = self.store.totals().users if side is Side.ITEM and work else 0
        histories = (self.store.histories.read(side, piece, compact=True) for piece in work)
        for history in ahead(histories) if len(work) > 1 else histories:
            rows = FactorRows(
                history.keys, history.versions, history.entries.counts, self._solve(side, history, user_count)
            )
            latest = history.entries.latest if side is Side.USER else 0
            self.store.factors.save(self.generation or "", side, rows, latest, force=force)
            if self.mirror and side is Side.USER:
                self._users.put(rows)
            elif self.mirror:
                self.mirror.put(rows)
                self._unpublished.append(rows.keys)

    def publish(
        self, listings: Keys = NO_KEYS, visible: Mapping[str, int] | None = None, *, everything: bool = False
    ) -> None:
        """Tell other mirrors what has been refreshed."""
        items = np.concatenate([NO_KEYS, *self._unpublished])
        before, after = self.store.feed.publish(
            self.writer, items, listings, everything=everything, visible=visible
        )
        self._unpublished.clear()
        if self.mirror and self.mirror.position == before and not everything:
            self.mirror.position = after

    def predict(self, users: Keys, items: Keys) -> NDArray[np.float32]:
        """Ratings by the rows as they stand."""
        assert self.mirror is not None
        table, numbers = self._users.get(users)
        item_numbers = self.mirror.numbers(items)
        return predict_pairs(
            self.mirror.generation.params, table[numbers], self.mirror.table.rows[item_numbers]
        )

    def _solve(self, side: Side, history: History, user_count: int) -> NDArray[np.float32]:
        if self.mirror is None:
            return np.empty((len(history.keys), 0), np.float32)
        if side is Side.USER:
            return solve_users(self.mirror.table, self.mirror.rows(history.entries))
        users, shares = _sampled(history.entries)
        table, numbers = self._users.get(users)
        rows = as_rows(history.entries, numbers)
        return solve_items(self.mirror.generation.params, rows, table, user_count, shares)

    def _adopt(self, mirror: Mirror | None) -> None:
        self.mirror = mirror
        if mirror:
            self._users = UserCache(self.store, mirror.generation)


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
