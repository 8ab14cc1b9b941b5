"""Asks, for a sample of events that are about to be learnt, whether the item was in the user's top ten."""

import time
from collections.abc import Sequence

import numpy as np

from stream_lfm.events.batch import EventBatch, Op
from stream_lfm.lookup.lookups import Lookups
from stream_lfm.model.metrics import TOP, is_relevant
from stream_lfm.store.generations import Generation
from stream_lfm.store.samples import Hits
from stream_lfm.store.store import Store

TIME_SHARE = 0.02
_MOST_SAVED = 0.01  # seconds; about the longest that a batch is held up after a quiet spell
_MOST_PER_BATCH = 64
_MOST_CONTEXT = 100
_NOTHING = Hits()


class HitSampler:
    """Counts the events that `evaluate` ranks, through the lookups that applications use."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._lookups = Lookups(store)
        self._lookups.recommend(n=TOP)  # loads the model, which is no cost of the stream
        self._generation: Generation | None = None
        self._random = np.random.default_rng()
        self._seconds, self._counted_until = _MOST_SAVED, time.monotonic()

    def sample(self, batches: Sequence[EventBatch]) -> Hits:
        """Call before the batches are written. Over time, these calls take TIME_SHARE of the clock."""
        began = time.monotonic()
        self._seconds = min(self._seconds + (began - self._counted_until) * TIME_SHARE, _MOST_SAVED)
        self._counted_until = began
        if self._seconds <= 0:
            return _NOTHING
        starts = np.cumsum([0, *map(len, batches)])
        found = []
        for place in self._random.choice(starts[-1], min(starts[-1], _MOST_PER_BATCH), replace=False):
            number = int(np.searchsorted(starts, place, "right")) - 1
            found.append(self.rank(batches[number], place - starts[number]))
            if time.monotonic() - began >= self._seconds:
                break
        self._seconds -= time.monotonic() - began
        return Hits.total(found)

    def rank(self, batch: EventBatch, row: int) -> Hits:
        """Nothing, unless the event is a relevant one on an item that is new to its user."""
        if batch.op[row] != Op.RATE:
            return _NOTHING
        user, item = batch.user_ids[batch.user[row]], batch.item_ids[batch.item[row]]
        # The store does not have the user's earlier events of this batch yet.
        earlier = np.flatnonzero((batch.user[:row] == batch.user[row]) & (batch.op[:row] == Op.RATE))
        if batch.item[row] in batch.item[earlier]:
            return _NOTHING
        had = self._lookups.history(user, 1, allow=[item])
        if not self._generation or self._generation.number != had.generation:
            self._generation = self._store.generations.live()
        if len(had) or not self._generation:
            return _NOTHING
        rows = np.append(earlier[-_MOST_CONTEXT:], row)
        codes = np.array([*self._store.types.codes(batch.type_names), 0])[batch.type[rows]]
        values = self._store.types.rule.weigh(codes, batch.value[rows]).astype(np.float32)
        if not is_relevant(self._generation.params, values)[-1]:
            return _NOTHING
        items = [batch.item_ids[number] for number in batch.item[rows[:-1]]]
        context = dict(zip(items, values[:-1].tolist(), strict=True))
        ours = self._lookups.recommend(user, TOP, context=context)
        trending = self._lookups.trending(TOP, user=user, deny=list(context))
        return Hits(1, *(sum(entry.item == item for entry in page) for page in (ours, trending)))
