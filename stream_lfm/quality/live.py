"""Asks, for a sample of events that are about to be learnt, whether the item was in the user's top ten."""

import time
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np

from stream_lfm.errors import UsageError
from stream_lfm.events.batch import EventBatch, Op
from stream_lfm.lookup.lookups import Lookups
from stream_lfm.model.metrics import TOP, is_relevant
from stream_lfm.store.generations import Generation
from stream_lfm.store.layout import Side, key_of
from stream_lfm.store.samples import Hits
from stream_lfm.store.store import Store

TIME_SHARE = 0.02
LONGEST_HISTORY = 20_000  # records; reading a longer one would hold the batch up
_MOST_SAVED = 0.01  # seconds; about the longest that a batch is held up after a quiet spell
_MOST_PER_BATCH = 64
_MOST_CONTEXT = 100
_NOTHING = Hits()

_Loaded = tuple[Generation | None, Lookups, float]  # and the CPU time that it took


class HitSampler:
    """Counts the events that `evaluate` ranks, through the lookups that applications use."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._generation, self._lookups, _ = self._load()
        self._loading: Future[_Loaded] | None = None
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
        count = min(starts[-1], _MOST_PER_BATCH) if self._has_live_model() else 0
        found = []
        for place in self._random.choice(starts[-1], count, replace=False):
            number = int(np.searchsorted(starts, place, "right")) - 1
            found.append(self.rank(batches[number], place - starts[number]))
            if time.monotonic() - began >= self._seconds:
                break
        self._seconds -= time.monotonic() - began
        return Hits.total(found)

    def rank(self, batch: EventBatch, row: int) -> Hits:
        """Nothing, unless the event is a relevant one on an item that is new to its user."""
        if batch.op[row] != Op.RATE or not self._generation:
            return _NOTHING
        # The store does not have the user's earlier events of this batch yet, so they are given as context.
        earlier = np.flatnonzero((batch.user[:row] == batch.user[row]) & (batch.op[:row] != Op.IMPRESSION))
        if batch.item[row] in batch.item[earlier] or (batch.op[earlier] != Op.RATE).any():
            return _NOTHING
        rows, types = np.append(earlier[-_MOST_CONTEXT:], row), self._store.types
        codes = np.array([*types.codes(batch.type_names), 0])[batch.type[rows]]
        values = types.rule.weigh(codes, batch.value[rows]).astype(np.float32)
        user = batch.user_ids[batch.user[row]]
        *items, item = (batch.item_ids[number] for number in batch.item[rows])
        if not is_relevant(self._generation.params, values)[-1] or not self._is_worth_asking(user, item):
            return _NOTHING
        try:
            ours = self._lookups.recommend(user, TOP, context=dict(zip(items, values.tolist(), strict=False)))
        except UsageError:  # a weight times a quantity may pass a context's limit; the stream must go on
            return _NOTHING
        trending = self._lookups.trending(TOP, user=user, deny=items)
        return Hits(1, *(sum(entry.item == item for entry in page) for page in (ours, trending)))

    def _is_worth_asking(self, user: str, item: str) -> bool:
        key = key_of(user)
        [(_, records)] = self._store.histories.measure(
            Side.USER, self._store.layout.home(key), np.array([key])
        )
        return not records or (
            records <= LONGEST_HISTORY and not self._lookups.history(user, 1, allow=[item])
        )

    def _has_live_model(self) -> bool:
        """A new generation is loaded in another thread, and nothing is sampled meanwhile."""
        if loading := self._loading:
            if not loading.done():
                return False
            self._loading = None
            self._generation, self._lookups, seconds = loading.result()
            self._seconds -= seconds
        if self._store.generations.pointers().live == (self._generation.id if self._generation else None):
            return True
        pool = ThreadPoolExecutor(1, "hit-sampler")
        self._loading = pool.submit(self._load)
        pool.shutdown(wait=False)
        return False

    def _load(self) -> _Loaded:
        began = time.thread_time()
        generation, lookups = self._store.generations.live(), Lookups(self._store)
        lookups.recommend(n=TOP)
        return generation, lookups, time.thread_time() - began
