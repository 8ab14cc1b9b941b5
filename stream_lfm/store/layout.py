"""The stored format: how ids become keys, keys fall into shards, and Redis keys are named."""

import re
from binascii import crc_hqx
from collections.abc import Iterator, Sequence
from enum import Enum
from hashlib import blake2b
from itertools import count
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_lfm.errors import UsageError
from stream_lfm.store.servers import Call, script

FORMAT_VERSION = 2

Keys = NDArray[np.int64]

_KEY_MASK = (1 << 63) - 1
_BUCKET_MASK = 0xFFFF
_SLOTS = 16384


class Side(Enum):
    USER = "user"
    ITEM = "item"


# One entry of a history. A negative `other` deletes the pair ~other, and its value is when it was
# stored (seconds). The top byte of `time` is the type's code. The item side makes do with float32.
RECORD = {
    Side.USER: np.dtype([("other", "<i8"), ("time", "<i8"), ("value", "<f8")]),
    Side.ITEM: np.dtype([("other", "<i8"), ("time", "<i8"), ("value", "<f4")]),
}
TYPE_SHIFT = 56
TIME_MASK = (1 << TYPE_SHIFT) - 1
MOST_TYPES = 63  # codes, with the 0 of untyped events; each has a bit in a signed 64-bit mask


def pack(
    side: Side, other: Keys, time: NDArray[np.int64], value: NDArray[np.float64], codes: Any = 0
) -> NDArray[Any]:
    records = np.empty(len(other), RECORD[side])
    records["other"], records["value"] = other, value
    records["time"] = time | np.asarray(codes, np.int64) << TYPE_SHIFT
    return records


def key_of(name: str) -> int:
    return int(keys_of([name.encode()])[0])


def keys_of(names: Sequence[bytes]) -> Keys:
    """63-bit hashes of ids. Cryptographic, so nobody can craft an id that reads as another's."""
    digests = b"".join([blake2b(name, digest_size=8).digest() for name in names])
    return np.frombuffer(digests, "<i8") & _KEY_MASK


def fields_of(keys: Keys) -> list[bytes]:
    """Keys as the fields of a Redis hash."""
    return np.ascontiguousarray(keys).view("V8").tolist()


def keys_from(fields: Sequence[bytes]) -> Keys:
    return np.frombuffer(b"".join(fields), "<i8").copy()


def distinct(values: NDArray[Any]) -> NDArray[Any]:
    """What `np.unique` gives, by sorting: its hash table is many times slower on large arrays."""
    ordered = np.sort(values)
    return ordered[np.concatenate([[True], ordered[1:] != ordered[:-1]])[: len(ordered)]]


def shard_numbers(keys: Any, shard_count: int) -> Any:
    """The shard of a key, or of each in an array."""
    return (keys & _BUCKET_MASK) % shard_count


class Shard:
    """Redis keys that share one hash slot, so that one script can change them together."""

    def __init__(self, namespace: str, number: int, tag: int, slot: int) -> None:
        self.number = number
        self.slot = slot
        self._prefix = f"lfm:{namespace}:{{{tag}}}:".encode()

    def key(self, *parts: str) -> bytes:
        return self._prefix + ":".join(parts).encode()

    def call(self, command: str, name: str, *arguments: Any) -> Call:
        return self.slot, (command, self.key(name), *arguments)

    def script(
        self, name: str, keys: Sequence[str], /, *arguments: Any, rows: Sequence[bytes] = (), **named: Any
    ) -> Call:
        """`rows` are further keys in full. A script reads `named` arguments, lists too, with `named()`."""
        flat = [*arguments, "named_keys", len(keys)] if named else list(arguments)
        for label, value in named.items():
            flat += (label + "[]", len(value), *value) if isinstance(value, list) else (label, value)
        return self.slot, script(name, [*(self._prefix + key.encode() for key in keys), *rows], *flat)

    def history_keys(self, side: Side, keys: Keys, parts: str = "bt") -> list[bytes]:
        """For each key, the Redis key of its merged base (b) and of its appended tail (t)."""
        if not len(keys):
            return []
        prefix = np.frombuffer(self.key(side.value[0], ""), np.uint8)
        text = np.empty((len(keys), len(parts), len(prefix) + 17), np.uint8)
        text[:, :, : len(prefix)] = prefix
        text[:, :, len(prefix) : -1] = np.frombuffer(keys.tobytes().hex().encode(), np.uint8).reshape(
            -1, 1, 16
        )
        text[:, :, -1] = np.frombuffer(parts.encode(), np.uint8)
        return text.view(f"V{text.shape[2]}").ravel().tolist()


class Layout:
    def __init__(self, namespace: str, shard_count: int) -> None:
        if not re.fullmatch(r"[A-Za-z0-9_.-]{1,64}", namespace):
            raise UsageError(f"namespace {namespace!r} must be 1 to 64 letters, digits, '_', '.' or '-'")
        # Slots evenly spaced, so that a Cluster's primaries hold equal shares. Shard 0 has the
        # same tag at any shard count, so a new process can find the store's description there.
        wanted = {number * _SLOTS // shard_count // 16: number for number in range(shard_count)}
        found = {}
        for tag in count():
            slot = crc_hqx(b"%d" % tag, 0) % _SLOTS
            if (number := wanted.pop(slot // 16, None)) is not None:
                found[number] = Shard(namespace, number, tag, slot)
            if not wanted:
                break
        self.shards = [found[number] for number in range(shard_count)]
        self.control = self.shards[0]

    def home(self, key: int) -> Shard:
        return self.shards[shard_numbers(key, len(self.shards))]

    def split(self, keys: Keys) -> Iterator[tuple[Shard, NDArray[np.intp]]]:
        """Each shard that is home to some of the keys, with their places."""
        homes = shard_numbers(keys, len(self.shards))
        for number in np.bincount(homes).nonzero()[0].tolist():
            yield self.shards[number], (homes == number).nonzero()[0]
