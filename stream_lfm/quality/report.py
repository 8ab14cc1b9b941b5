"""Reads the live hit rates and the impressions' rates from a store."""

import time
from collections.abc import Iterator

import numpy as np

from stream_lfm.model.metrics import is_relevant
from stream_lfm.quality.clicks import Responses, tabulate
from stream_lfm.quality.intervals import wilson
from stream_lfm.quality.results import HitRates, Quality
from stream_lfm.store.impressions import Ints, Shown
from stream_lfm.store.layout import Keys
from stream_lfm.store.samples import HOUR, Hits, Samples
from stream_lfm.store.store import Store

DROP = 0.7  # of the earlier hit rate
_LEAST_EVENTS = 1_000  # on each side of that comparison


def read_quality(store: Store, max_users: int | None = None) -> Quality:
    """It takes time in proportion to the users with impressions, of whom `max_users` takes a sample."""
    store.attach(create=False)
    now = time.time()
    hours = Samples(store.servers, store.layout).hourly_hits(now)
    since = int(now // HOUR - 1) * HOUR
    live = _between(hours, since, now)
    users, share = store.impressions.users(max_users)
    types = [name for name in store.types.names if name]  # of the codes from 1
    clicks = tabulate(_responses(store, users), types, store.settings.click_window)
    return Quality(
        live=live,
        hours=[_rates(start, hits) for start, hits in hours.items()],
        dropped=_has_dropped(live, _between(hours, since - 24 * HOUR, since - 1)),
        labels=clicks.by_label(),
        days=clicks.by_day(),
        differences=clicks.differences(),
        click_window=store.settings.click_window,
        sampled=share,
    )


def _responses(store: Store, users: Keys) -> Iterator[tuple[Ints, Shown, Responses]]:
    live = store.generations.live()
    for keys, sizes, shown in store.impressions.read(users):
        events = store.histories.read_events(keys)
        weights = events.weight.astype(np.float32)
        positive = is_relevant(live.params, weights) if live else weights > 0
        owners = np.arange(len(keys)).repeat(np.diff(events.indptr))
        yield sizes, shown, Responses(owners, events.other, events.time, events.type - 1, positive)


def _between(hours: dict[int, Hits], first: int, last: float) -> HitRates | None:
    total = Hits.total(hits for start, hits in hours.items() if first <= start <= last)
    return _rates(first, total) if total.lists else None


def _rates(start: int, hits: Hits) -> HitRates:
    rates = (wilson(count / hits.lists, hits.lists) for count in (hits.hits, hits.trending_hits))
    return HitRates(float(start), hits.lists, *rates)


def _has_dropped(live: HitRates | None, before: HitRates | None) -> bool:
    if not live or not before or min(live.events, before.events) < _LEAST_EVENTS:
        return False
    return live.hit_rate.value < DROP * before.hit_rate.value and live.hit_rate.high < before.hit_rate.low
