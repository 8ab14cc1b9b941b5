"""Fetched bytes to records, in bulk: Python reads each batch's header, a kernel walks the records."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from crc32c import crc32c
from numpy.typing import NDArray

from stream_lfm.errors import InputError
from stream_lfm.kafka.batch_format import (
    CODEC_BITS,
    CONTROL,
    CRC_FROM,
    DECOMPRESS,
    HEADER,
    LENGTH_FROM,
    LOG_APPEND_TIME,
    MAGIC,
    TRANSACTIONAL,
)
from stream_lfm.maths.jit import kernel, subroutine

_OFFSET, _TIME, _KEY_AT, _KEY_SIZE, _VALUE_AT, _VALUE_SIZE = range(6)  # rows of the kernel's table
_MAX_PAYLOAD_BYTES = 64 * 2**20  # batches after this much decompressed data wait for the next fetch


@dataclass
class Records:
    """The committed records among the offsets [start, end) of one partition."""

    start: int
    end: int
    epoch: int  # leader epoch of the last batch
    removed: list[range]  # offsets that hold nothing any more, not even a marker or an aborted record
    size: int  # fetched bytes that were used
    offsets: NDArray[np.int64]
    times: NDArray[np.int64]  # microseconds since 1970; negative where the producer gave none
    values: list[bytes | None]
    _payload: bytes
    _keys: NDArray[np.int64]

    def key(self, index: int) -> bytes | None:
        at, size = self._keys[:, index].tolist()
        return self._payload[at : at + size] if size >= 0 else None


def read_records(data: bytes, start: int, aborted: Iterable[tuple[int, int]], limit: int) -> Records:
    """Read whole batches from offset `start` on, until they hold `limit` records.

    `aborted` holds the (first offset, producer id) of each aborted transaction the data overlaps.
    """
    view = memoryview(data)
    upcoming, aborting = sorted(aborted, reverse=True), set()
    payloads, batches, removed = [], [], []
    at, end, epoch, total, payload_size = 0, start, -1, 0, 0
    while at + HEADER.size <= len(data) and total < limit and payload_size < _MAX_PAYLOAD_BYTES:
        header = HEADER.unpack_from(data, at)
        base, length, batch_epoch, magic, crc, attributes, last_delta, time, latest, producer = header[:10]
        count, stop = header[-1], at + LENGTH_FROM + length
        if magic != MAGIC:
            raise InputError(f"the batch at offset {base} is in the message format of Kafka before 0.11")
        if stop > len(data):  # a fetch may end in the middle of a batch
            break
        if stop < at + HEADER.size or crc32c(view[at + CRC_FROM : stop]) != crc:
            raise InputError(f"the batch at offset {base} fails its checksum")
        payload, at, after = view[at + HEADER.size : stop], stop, base + last_delta + 1
        if base > end:
            removed.append(range(end, base))
        if count <= last_delta:
            removed.append(range(max(base, start), after))
        end, epoch = max(end, after), batch_epoch

        while upcoming and upcoming[-1][0] < after:
            aborting.add(upcoming.pop()[1])
        if attributes & CONTROL:  # a marker ends its producer's transaction either way
            aborting.discard(producer)
        elif count and not (attributes & TRANSACTIONAL and producer in aborting):
            if codec := attributes & CODEC_BITS:
                payload = _decompress(codec, payload, base)
            payloads.append(payload)
            payload_size += len(payload)
            total += count - max(start - base, 0)
            stamped = attributes & LOG_APPEND_TIME
            batches.append((payload_size, count, base, latest if stamped else time, not stamped))

    joined = b"".join(payloads)
    table = _locate_all(joined, np.array(batches, np.int64).reshape(-1, 5), start)
    spans = zip(table[_VALUE_AT].tolist(), (table[_VALUE_AT] + table[_VALUE_SIZE]).tolist(), strict=True)
    values = [joined[first:last] if last >= first else None for first, last in spans]
    times = np.clip(table[_TIME], -1, 2**62 // 1000) * 1000
    keys = table[_KEY_AT : _KEY_SIZE + 1]
    return Records(start, end, epoch, removed, at, table[_OFFSET], times, values, joined, keys)


def _decompress(codec: int, payload: memoryview, base: int) -> memoryview:
    try:
        return memoryview(DECOMPRESS[codec](bytes(payload)))
    except Exception as error:  # each codec has its own
        raise InputError(f"the batch at offset {base} cannot be decompressed: {error!r}") from error


def _locate_all(payload: bytes, batches: NDArray[np.int64], start: int) -> NDArray[np.int64]:
    counts = batches[:, 1]
    if (counts < 0).any() or counts.sum() > len(payload):
        raise InputError(f"a batch from offset {start} on has an impossible record count")
    table = np.empty((6, counts.sum()), np.int64)
    damaged = _locate(np.frombuffer(payload, np.uint8), batches, table)
    if damaged >= 0:
        raise InputError(f"the batch at offset {batches[damaged, 2]} holds a malformed record")
    return table[:, np.searchsorted(table[_OFFSET], start) :]


@subroutine
def _varint(data: NDArray[np.uint8], at: int, stop: int) -> tuple[int, int]:
    """The zigzag number at `at` and the place after it, which is past `stop` if there is none."""
    number, shift = 0, 0
    while at < stop and shift < 64:
        byte = np.int64(data[at]).item()
        at += 1
        number |= (byte & 0x7F) << shift
        if byte < 0x80:
            return ((number >> 1) & 0x7FFF_FFFF_FFFF_FFFF) ^ -(number & 1), at
        shift += 7
    return 0, stop + 1


@kernel()
def _locate(data: NDArray[np.uint8], batches: NDArray[np.int64], table: NDArray[np.int64]) -> int:
    """Fill a column of `table` per record; return the first malformed batch, or -1.

    A row of `batches` is (end in data, record count, base offset, base time, 1 if time deltas count).
    """
    at, column = 0, 0
    for batch in range(len(batches)):
        stop = batches[batch, 0]
        for _ in range(batches[batch, 1]):
            length, at = _varint(data, at, stop)
            if length < 0 or length > stop - at:
                return batch
            end = at + length
            time_delta, at = _varint(data, at + 1, end)
            offset_delta, at = _varint(data, at, end)
            table[_OFFSET, column] = batches[batch, 2] + offset_delta
            table[_TIME, column] = batches[batch, 3] + time_delta * batches[batch, 4]
            for row in range(_KEY_AT, _VALUE_SIZE, 2):
                size, at = _varint(data, at, end)
                if size < -1 or max(size, 0) > end - at:
                    return batch
                table[row, column] = at
                table[row + 1, column] = size
                at += max(size, 0)
            at = end  # past the headers
            column += 1
        if at != stop:
            return batch
    return -1
