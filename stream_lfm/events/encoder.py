"""Writes a batch as standard JSON records, for Kafka."""

from datetime import UTC, datetime
from typing import Any

import msgspec
import numpy as np

from stream_lfm.events.batch import OPS, EventBatch, Op
from stream_lfm.events.event import Event
from stream_lfm.events.values import COMPACT_DAYS

_OP_NAMES: list[Any] = list(OPS)
_encode = msgspec.json.Encoder().encode


def encode_batch(batch: EventBatch) -> tuple[list[bytes], list[bytes]]:
    """Keys and values, one for each row or impression. The key is the user, or else the item."""
    user_ids, item_ids = [*batch.user_ids, None], [*batch.item_ids, None]  # -1 picks None
    # Seconds in a float64 keep every microsecond until the year 2106.
    seconds = batch.time / 1e6 if (batch.time % 1_000_000).any() else batch.time // 1_000_000
    columns = (batch.user, batch.item, batch.value, seconds)
    events = [
        Event(user=user_ids[user], item=item_ids[item], rating=value, timestamp=timestamp)
        for user, item, value, timestamp in zip(*(column.tolist() for column in columns), strict=True)
    ]
    for row in np.flatnonzero((seconds >= COMPACT_DAYS[0]) & (seconds < COMPACT_DAYS[1])).tolist():
        events[row].timestamp = datetime.fromtimestamp(seconds[row], UTC)  # the number may look like a date
    for row in np.flatnonzero(~batch.timed).tolist():
        events[row].timestamp = None
    typed = np.flatnonzero(batch.type >= 0)
    for row, number in zip(typed.tolist(), batch.type[typed].tolist(), strict=True):
        events[row].type = batch.type_names[number]
    for row in batch.op.nonzero()[0].tolist():
        events[row].op = _OP_NAMES[batch.op[row]]
        events[row].rating = None
    for row, event_id in batch.event_ids.items():
        events[row].event_id = event_id
    for row, details in batch.details.items():
        events[row].title, events[row].tags, events[row].available, events[row].attributes = details
    for row, account in batch.into.items():
        events[row].into = account
    if (batch.op == Op.IMPRESSION.value).any():
        events = _with_whole_impressions(events, batch)
    return [str(event.user or event.item).encode() for event in events], list(map(_encode, events))


def _with_whole_impressions(events: list[Event], batch: EventBatch) -> list[Event]:
    kept: list[Event] = []
    shown: list[Any] = []
    previous = None
    for row, (event, position) in enumerate(zip(events, batch.position.tolist(), strict=True)):
        record = (position, event.user, batch.time[row]) if event.op == "impression" else None
        if record and record == previous:
            shown.append(event.item)
            continue
        if previous := record:
            shown = [event.item]
            event.item, event.items, event.label = None, shown, batch.labels.get(row)
        kept.append(event)
    return kept
