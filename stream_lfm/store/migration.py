"""Brings a namespace of format 1 to format 2, in place.

Its histories are valid as they are. Each step can be repeated, by any number of processes, and the
description's `migrating` says which shard is next.
"""

import logging
import time
from typing import TYPE_CHECKING

import numpy as np

from stream_lfm.store import markers
from stream_lfm.store.hashes import chunks, swap
from stream_lfm.store.layout import Shard, Side, distinct, keys_of
from stream_lfm.store.pairs import PairEvents
from stream_lfm.store.segments import rewrite_call

if TYPE_CHECKING:
    from stream_lfm.store.store import Store

log = logging.getLogger(__name__)

_NOTICE_SECONDS = 2.0  # a worker of format 1 reads the description every second, and then stops


def migrate(store: "Store") -> None:
    log.info("Upgrading namespace %r to the current format.", store.settings.namespace)
    if (flags := store.dirty_flags.read()).renewed and not flags.expired:
        time.sleep(_NOTICE_SECONDS)
    shards = store.layout.shards
    while (next_shard := store.described("migrating")) is not None:
        shard = shards[int(next_shard)]
        if store.feedback == "implicit" and not _copy_events_to_items(store, shard):
            continue
        store.rejects.migrate(shard)
        store.catalog.migrate(shard)
        _add_event_watermarks(store, shard)
        if shard is shards[-1]:
            _add_listing_watermarks(store)
        following = b"" if shard is shards[-1] else b"%d" % (shard.number + 1)
        swap(
            store.servers,
            store.layout.control,
            "description",
            {b"migrating": (next_shard.encode(), following)},
        )


def _copy_events_to_items(store: "Store", shard: Shard) -> bool:
    """Format 1 summed a pair's events at different moments on the two sides, which must now be alike.

    False means that somebody wrote meanwhile.
    """
    read_changes = shard.call("HMGET", "state", "events", "edits")
    changes = store.servers.one(read_changes)
    events = PairEvents.joined(*store.pairs.scan(Side.USER, shard))
    events = events.take(np.argsort(events.item, kind="stable"))
    for segments in store.histories.scan(Side.ITEM, shard):
        start, end = (
            events.item.searchsorted(segments.keys[0]),
            events.item.searchsorted(segments.keys[-1], "right"),
        )
        wanted = events.take(slice(start, end))
        differing = distinct(wanted.differences(store.pairs.events(segments)).item)
        if store.servers.one(read_changes) != changes:
            return False
        for items in chunks(np.intersect1d(differing, segments.keys)):
            if store.servers.one(rewrite_call(shard, "compact", wanted.replacing(segments, items))):
                return False
    return True


def _add_event_watermarks(store: "Store", shard: Shard) -> None:
    now = time.time() * 1e6
    if (store.totals().clock or 0) > now:
        ahead = PairEvents.joined(*(one.take(one.time > now) for one in store.pairs.scan(Side.USER, shard)))
        store.markers.add_watermarks(shard, markers.USER_AHEAD, ahead.user, ahead.time)
        store.markers.add_watermarks(shard, markers.ITEM_AHEAD, ahead.item, ahead.time)


def _add_listing_watermarks(store: "Store") -> None:
    now = time.time() * 1e6
    ahead = [(item.encode(), when) for item, when, _ in store.catalog.changes() if when > now]
    items, times = keys_of([item for item, _ in ahead]), np.array([when for _, when in ahead], np.int64)
    for shard, places in store.layout.split(items):
        store.markers.add_watermarks(shard, markers.LISTING_AHEAD, items[places], times[places])
