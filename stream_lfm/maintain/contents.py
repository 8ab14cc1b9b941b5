"""Streams a store's ratings and factors under their ids."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from stream_lfm.errors import StreamLfmError
from stream_lfm.events.batch import EventBatch, Op
from stream_lfm.store.generations import Generation
from stream_lfm.store.key_index import KeyIndex
from stream_lfm.store.layout import Shard, Side
from stream_lfm.store.pairs import PairEvents
from stream_lfm.store.segments import Segments
from stream_lfm.store.store import Store


def current_ratings(store: Store) -> Iterator[EventBatch]:
    """Every pair's rating or total, in pieces; each user's are together and oldest first."""
    for shard in store.layout.shards:
        for segments in store.histories.scan(Side.USER, shard):
            entries = store.histories.entries(segments)
            users, untyped = entries.repeat(segments.keys), np.zeros_like(entries.other)
            yield _named(
                store,
                shard,
                PairEvents(users, entries.other, untyped > 0, entries.time, untyped, entries.value),
            )


def stored_events(store: Store) -> Iterator[EventBatch]:
    """Every event that counts, with its type and quantity, in the same order. They load back exactly."""
    for shard in store.layout.shards:
        for events in store.pairs.scan(Side.USER, shard):
            batch = _named(store, shard, events.take(~events.deleted))
            # A type that takes no quantity can say that it happened several times only with several rows.
            meanings = [*map(store.event_types.get, batch.type_names), None]
            counted = np.array([bool(one and not one.uses_quantity) for one in meanings])[batch.type]
            repeats = np.where(counted & (batch.value > 1) & (batch.value % 1 == 0), batch.value, 1).astype(
                int
            )
            if (repeats > 1).any():
                batch.value = batch.value / repeats
                batch = batch.take(np.arange(len(batch)).repeat(repeats))
            yield batch


def as_events(store: Store, shard: Shard, users: Segments) -> EventBatch:
    """The events, deletes included, that would recreate these users' histories."""
    return _named(store, shard, store.pairs.events(users))


def factor_rows(
    store: Store, generation: Generation, side: Side
) -> Iterator[tuple[list[str], NDArray[np.float32]]]:
    """Ids and their rows, in pieces. `generation.params` says which columns hold which head."""
    for rows in store.factors.scan(generation.id, side, generation.params.width):
        names = store.histories.names(side, rows.keys)
        rated = [at for at, name in enumerate(names) if name is not None and rows.counts[at]]
        yield [str(names[at]) for at in rated], rows.vectors[rated]


def _named(store: Store, shard: Shard, events: PairEvents) -> EventBatch:
    """The events under their ids, without those of a user or item that has left since they were read."""
    users, items = KeyIndex(), KeyIndex()
    user, item = users.add(events.user), items.add(events.item)
    user_ids, item_ids = (
        store.histories.names(Side.USER, users.keys),
        store.histories.item_names(shard, items.keys),
    )
    has_user, has_item = (
        np.array([name is not None for name in ids], np.bool_) for ids in (user_ids, item_ids)
    )
    if store.histories.measure(Side.ITEM, shard, items.keys[~has_item]).any():
        raise StreamLfmError(
            f"shard {shard.number} has ratings of an item with no id: run `stream-lfm check`"
        )
    codes = events.type.max(initial=0)
    if codes >= len(store.types.names):
        store.types.reload()
    batch = EventBatch(
        user_ids=[name or "" for name in user_ids],
        item_ids=[name or "" for name in item_ids],
        op=np.where(events.deleted, Op.DELETE, Op.RATE).astype(np.int8),
        user=user,
        item=item,
        value=np.where(events.deleted, 0.0, events.value),
        time=events.time,
        position=np.arange(len(user)),
        type_names=[str(name) for name in store.types.names[1 : codes + 1]],
        type=(events.type - 1).astype(np.int16),
    )
    if has_user.all() and has_item.all():
        return batch
    return batch.take(np.flatnonzero(has_user[user] & has_item[item]))
