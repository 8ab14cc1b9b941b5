"""Streams a store's ratings and factors under their ids."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from stream_lfm.errors import StreamLfmError
from stream_lfm.events.batch import EventBatch, Op
from stream_lfm.store.generations import Generation
from stream_lfm.store.hashes import read_fields
from stream_lfm.store.key_index import KeyIndex
from stream_lfm.store.layout import Keys, Shard, Side, fields_of
from stream_lfm.store.pairs import Pairs
from stream_lfm.store.store import Store


def current_ratings(store: Store) -> Iterator[EventBatch]:
    """Every rating, in pieces; each user's are together and oldest first."""
    for shard in store.layout.shards:
        for segments in store.histories.scan(Side.USER, shard):
            yield as_events(
                store, shard, Pairs.of(Side.USER, segments.keys, segments.merge(store.histories.implicit))
            )


def factor_rows(
    store: Store, generation: Generation, side: Side
) -> Iterator[tuple[list[str], NDArray[np.float32]]]:
    """Ids and their rows, in pieces. `generation.params` says which columns hold which head."""
    for rows in store.factors.scan(generation.id, side, generation.params.width):
        names = store.histories.names(side, rows.keys)
        rated = [at for at, name in enumerate(names) if name is not None and rows.counts[at]]
        yield [str(names[at]) for at in rated], rows.vectors[rated]


def as_events(store: Store, shard: Shard, pairs: Pairs) -> EventBatch:
    """The events that would recreate one shard's pairs."""
    users, items = KeyIndex(), KeyIndex()
    user, item = users.add(pairs.user), items.add(pairs.item)
    user_names = read_fields(store.servers, store.layout, "names:user", users.keys)
    batch = EventBatch(
        user_ids=[(name or b"").decode() for name in user_names],
        item_ids=_item_names(store, shard, items.keys),
        op=np.where(pairs.deleted, Op.DELETE, Op.RATE).astype(np.int8),
        user=user,
        item=item,
        value=np.where(pairs.deleted, 0.0, pairs.value),
        time=pairs.time,
        position=np.arange(len(user)),
    )
    if None in user_names:  # forgotten since the read
        return batch.take(np.flatnonzero(np.array([name is not None for name in user_names])[user]))
    return batch


def _item_names(store: Store, shard: Shard, keys: Keys) -> list[str]:
    names = store.servers.one(shard.call("HMGET", "names:item", *fields_of(keys))) if len(keys) else []
    if None in names:
        raise StreamLfmError(
            f"shard {shard.number} has ratings of an item with no id: run `stream-lfm check`"
        )
    return [name.decode() for name in names]
