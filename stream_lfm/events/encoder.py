"""Writes a batch as standard JSON records, for Kafka."""

from typing import Final

import msgspec

from stream_lfm.events.batch import EventBatch
from stream_lfm.events.event import Event

_OP_NAMES: Final = ("rate", "delete", "forget_user", "set_item")
_encode = msgspec.json.Encoder().encode


def encode_batch(batch: EventBatch) -> tuple[list[bytes], list[bytes]]:
    """Keys and values. The key is the user, or the item for `set_item`."""
    user_ids, item_ids = [*batch.user_ids, None], [*batch.item_ids, None]  # -1 picks None
    users, items = batch.user.tolist(), batch.item.tolist()
    # Seconds in a float64 keep every microsecond until the year 2106.
    seconds = batch.time / 1e6 if (batch.time % 1_000_000).any() else batch.time // 1_000_000
    events = [
        Event(user=user_ids[user], item=item_ids[item], rating=value, timestamp=timestamp)
        for user, item, value, timestamp in zip(
            users, items, batch.value.tolist(), seconds.tolist(), strict=True
        )
    ]
    for row in batch.op.nonzero()[0].tolist():
        events[row].op = _OP_NAMES[batch.op[row]]
        events[row].rating = None
    for row, event_id in batch.event_ids.items():
        events[row].event_id = event_id
    for row, details in batch.details.items():
        events[row].title, events[row].tags, events[row].available = details[:3]
    keys = [
        (batch.user_ids[u] if u >= 0 else batch.item_ids[i]).encode()
        for u, i in zip(users, items, strict=True)
    ]
    return keys, list(map(_encode, events))
