"""Building and inspecting batches of events."""

import json

from stream_lfm.events.decoder import EventDecoder
from stream_lfm.settings.fields import FieldSettings

RECORD_TIME = 1_600_000_000_000_000


def decode(records, feedback="ratings", **settings):
    values = [json.dumps(record).encode() if isinstance(record, dict) else record for record in records]
    decoder = EventDecoder(FieldSettings(**settings), feedback)
    return decoder.decode(values, range(len(values)), [RECORD_TIME] * len(values))


def rows_of(batch):
    """(user, item, value, time) for each event."""
    users, items = [*batch.user_ids, None], [*batch.item_ids, None]
    columns = zip(batch.user, batch.item, batch.value.tolist(), batch.time.tolist(), strict=True)
    return [(users[user], items[item], value, time) for user, item, value, time in columns]
