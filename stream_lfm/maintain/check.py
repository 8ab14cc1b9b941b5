"""Verifies everything derived against the users' ratings, and mends it. Safe while events flow."""

from collections import Counter
from collections.abc import Iterator

import msgspec
import numpy as np

from stream_lfm.retrain.run import retrain
from stream_lfm.settings import Settings
from stream_lfm.store.factors import Stamps
from stream_lfm.store.feed import NO_KEYS
from stream_lfm.store.generations import Generation
from stream_lfm.store.histories import pieces
from stream_lfm.store.layout import Keys, Shard, Side, distinct
from stream_lfm.store.pairs import Pairs
from stream_lfm.store.store import Store
from stream_lfm.update.recovery import recover, stale_rows
from stream_lfm.update.solver import Due, FoldInSolver


class Report(msgspec.Struct):
    ratings: int
    damage: dict[str, int]  # how many of each kind; empty for a sound store
    waiting: int  # rows that a writer, or the recovery after it, has still to solve
    repaired: dict[str, int] = {}

    @property
    def ok(self) -> bool:
        return not self.damage


def check(store: Store, settings: Settings, *, repair: bool = False) -> Report:
    found = _Inspection(store, repair).run()
    if not repair:
        return found
    pointers = store.generations.pointers()
    if pointers.live and not store.generations.all_are(pointers.live, "complete"):
        retrain(store, settings)
    left = _Inspection(store, repair=False).run()
    left.repaired = {kind: count for kind, count in found.damage.items() if kind not in left.damage}
    return left


class _Inspection:
    def __init__(self, store: Store, repair: bool) -> None:
        self._store = store
        self._repair = repair
        self._damage: Counter[str] = Counter()
        self._ratings = 0

    def run(self) -> Report:
        store = self._store
        before = self._activity()
        live = store.generations.live()
        if live and not store.generations.all_are(live.id, "complete"):
            self._damage["generations that a shard has lost"] += 1
        for shard in store.layout.shards:
            self._compare_sides(shard)
        wrong = {side: self._wrong_rows(side, live) for side in Side}
        stale = sum(len(stale_rows(store, live.id if live else None, side).keys) for side in Side)
        # With a writer about, an unsolved row is its business; with none, nobody would solve it.
        quiet = before is not None and before == self._activity()
        self._damage["rows not solved from their current ratings"] += stale if quiet else 0
        for shard in store.layout.shards:
            keys = ["state", "counts:user", "counts:item"]
            self._damage["wrong totals"] += len(
                store.servers.one(shard.script("recount", keys, int(self._repair)))
            )
        if self._repair:
            self._resolve(wrong)
        return Report(self._ratings, dict(+self._damage), 0 if quiet else stale)

    def _activity(self) -> tuple[int, str | None] | None:
        """What a write would change; None while a writer has unfinished work."""
        store = self._store
        events, live = store.totals().events, store.generations.pointers().live
        return None if store.dirty_flags.marks().ages else (events, live)

    def _compare_sides(self, shard: Shard) -> None:
        store = self._store
        truth = Pairs.joined(Pairs.none(), *(pairs for _, pairs in self._scan(Side.USER, shard)))
        self._ratings += int((~truth.deleted).sum())
        by_item = np.argsort(truth.item)
        items, differences, done = truth.item[by_item], [], 0
        for keys, derived in self._scan(Side.ITEM, shard):  # in key order, so a piece at a time will do
            start, done = done, int(np.searchsorted(items, keys[-1], "right"))
            differences.append(truth.take(by_item[start:done]).differences(derived, store.histories.implicit))
        suspects = Pairs.joined(truth.take(by_item[done:]), *differences)
        named = store.histories.keys(Side.ITEM, shard)
        self._damage["items without an id"] += len(np.setdiff1d(distinct(items), named))
        if store.servers.one(shard.call("EXISTS", "erasing")) and not self._repair:
            return  # the two sides differ until the erasure ends

        # The sides were read at different moments, so look again at what differs, at one instant.
        users = np.unique(suspects.user)
        for places in store.histories.split(Side.USER, shard, users):
            some = users[places]
            wrong = store.pairs.disagreements(
                shard, some, np.unique(suspects.item[np.isin(suspects.user, some)])
            )
            self._damage["item history entries that differ from the ratings"] += len(wrong.user)
            if self._repair:
                store.pairs.copy_to_items(shard, np.unique(wrong.user), np.unique(wrong.item))

    def _scan(self, side: Side, shard: Shard) -> Iterator[tuple[Keys, Pairs]]:
        for segments in self._store.histories.scan(side, shard):
            self._damage[f"{side.value} histories with a torn record"] += int(segments.broken.sum())
            if self._repair:
                self._store.pairs.drop_torn_records(shard, segments)
            yield segments.keys, self._store.pairs.pairs(segments)

    def _wrong_rows(self, side: Side, live: Generation | None) -> Keys:
        """Rows that claim to be current but are not right."""
        store, wrong = self._store, [NO_KEYS]
        counted = store.factors.stamps(None, side)
        for places in pieces(counted.counts.clip(0)):
            stamps = Stamps(*(column[places] for column in counted))
            history = store.histories.read(side, stamps.keys)
            miscounted = (history.versions == stamps.versions) & (history.entries.counts != stamps.counts)
            wrong.append(stamps.keys[miscounted])
            self._damage[f"wrong {side.value} counts"] += len(wrong[-1])
        for rows in store.factors.scan(live.id, side, live.params.width) if live else ():
            wrong.append(rows.keys[(rows.versions == 0) | ~np.isfinite(rows.vectors).all(axis=1)])
            self._damage[f"{side.value} rows with factors that are not finite"] += len(wrong[-1])
        return np.unique(np.concatenate(wrong))

    def _resolve(self, wrong: dict[Side, Keys]) -> None:
        """Without its factors a row is stale, and cannot spoil the solves of its neighbours."""
        store = self._store
        refresher = FoldInSolver(store)
        store.dirty_flags.mark(refresher.writer)
        if live := store.generations.pointers().live:
            for side, keys in wrong.items():
                store.factors.discard(live, side, keys)
        refresher.sync()
        for side, keys in wrong.items():
            refresher.refresh(Due(side, keys, store.factors.counts(side, keys).clip(0)), force=True)
        recover(refresher)
