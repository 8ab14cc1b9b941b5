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
from stream_lfm.store.pairs import PairEvents
from stream_lfm.store.store import Store
from stream_lfm.update.recovery import repair_rows, stale_rows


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
        self._damage["wrong totals"] += store.recount(repair=self._repair)
        if self._repair:
            repair_rows(store, wrong)
        return Report(self._ratings, dict(+self._damage), 0 if quiet else stale)

    def _activity(self) -> tuple[int, str | None] | None:
        """What a write would change; None while a writer has unfinished work."""
        store = self._store
        events, live = store.totals().events, store.generations.pointers().live
        return None if store.dirty_flags.read().renewed else (events, live)

    def _compare_sides(self, shard: Shard) -> None:
        store = self._store
        if self._repair:
            store.erasure.finish()
        truth = PairEvents.joined(*(events for _, events in self._scan(Side.USER, shard)))
        by_item = np.argsort(truth.item)
        items, differences, done = truth.item[by_item], [], 0
        for keys, copies in self._scan(Side.ITEM, shard):  # in key order, so a piece at a time will do
            start, done = done, int(np.searchsorted(items, keys[-1], "right"))
            differences.append(truth.take(by_item[start:done]).differences(copies))
        unnamed = np.setdiff1d(distinct(items), store.histories.keys(Side.ITEM, shard))
        versions = store.histories.measure(Side.ITEM, shard, unnamed)[:, 0]  # 0 if it has left meanwhile
        self._damage["items without an id"] += int(np.count_nonzero(versions))

        # The sides were read at different moments, so look again at what differs, at one instant.
        suspects = PairEvents.joined(truth.take(by_item[done:]), *differences)
        for users, some in store.pairs.split(shard, suspects):
            erasing = store.erasure.is_pending(shard)  # the two sides differ until an erasure ends
            view = store.pairs.view(shard, users, some)
            wrong = view.events.differences(view.copies)
            count = np.count_nonzero(wrong.time >= store.erasure.horizon(shard))
            if count and not (erasing or store.erasure.is_pending(shard)):
                self._damage["item history entries that differ from the ratings"] += int(count)
                while self._repair and not view.copy_to_items():
                    view = store.pairs.view(shard, users, some)

    def _scan(self, side: Side, shard: Shard) -> Iterator[tuple[Keys, PairEvents]]:
        store = self._store
        for segments in store.histories.scan(side, shard):
            self._damage[f"{side.value} histories with a torn record"] += int(segments.broken.sum())
            if self._repair:
                store.pairs.drop_torn_records(shard, segments)
            if side is Side.USER:
                self._ratings += len(store.histories.entries(segments).other)
            yield segments.keys, store.pairs.events(segments)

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
