"""Event batches with their ids turned into keys, ready for the event writer."""

import secrets
import struct
import time
from collections.abc import Sequence
from hashlib import blake2b

import numpy as np
from numpy.typing import NDArray

from stream_lfm.events.batch import EventBatch, Op
from stream_lfm.store.layout import key_of, keys_of

EVENT_ID_BYTES = 16

_TOKEN_BYTES = 12
_LATEST_TIME = 1 << 52  # the year 2112; a script's numbers are exact up to twice that


class IdColumn:
    """One side of the events: distinct ids, and each event's number among them (-1 for none)."""

    def __init__(self, ids: list[str], numbers: NDArray[np.int32]) -> None:
        self.number = numbers
        self.names = [name.encode() for name in ids]
        self.distinct_keys = keys_of(self.names)
        # These owe nothing to the keys, so two ids with one key still differ.
        self.fingerprints = np.fromiter(map(hash, self.names), np.int64, len(ids))
        self.name_sizes = np.fromiter(map(len, self.names), np.int64, len(ids))
        self.key = np.append(self.distinct_keys, 0)[numbers]

    def name(self, row: int) -> str:
        return self.names[self.number[row]].decode()


class KeyedEvents:
    """Several batches as one set of columns, with at most one batch per source.

    Writing them again, after any error, adds nothing twice.
    """

    def __init__(self, batches: Sequence[EventBatch]) -> None:
        self.whole = whole = batches[0] if len(batches) == 1 else EventBatch.join(list(batches))
        self.spans = [batch.span for batch in batches]
        self.user = IdColumn(whole.user_ids, whole.user)
        self.item = IdColumn(whole.item_ids, whole.item)
        self.op, self.value, self.position = whole.op, whole.value, whole.position
        self.time = np.minimum(whole.time, _LATEST_TIME)
        self.arrival = np.minimum(whole.arrival, time.time_ns() // 1000)  # a producer's clock may be fast
        self.is_plain = self.op.max(initial=0) <= Op.DELETE and not (self.time > self.arrival).any()
        self.batch = np.repeat(np.arange(len(batches)), [len(batch) for batch in batches])
        self.subject = np.where(whole.user < 0, self.item.key, self.user.key)  # the key that gives a shard
        self.token = secrets.token_bytes(_TOKEN_BYTES) if None in self.spans else b""
        self.slice_limit = 0  # of the first write; a repeat must be cut alike for its tokens to match
        self.ids = {row: self._id(row, text) for row, text in whole.event_ids.items()}
        # Each with its batch and its subject.
        self.rejects = [
            (number, key_of(reject.user) if reject.user else reject.position, reject)
            for number, batch in enumerate(batches)
            for reject in batch.rejects
        ]

    def _id(self, row: int, event_id: str) -> bytes:
        """Scoped to the pair, so an order number shared by several lines loses none of them."""
        pair = struct.pack("<bqq", self.op[row], self.user.key[row], self.item.key[row])
        bucket = struct.pack("<q", self.subject[row])[:2]  # lets a restore find its new shard
        return bucket + blake2b(pair + event_id.encode(), digest_size=EVENT_ID_BYTES - len(bucket)).digest()
