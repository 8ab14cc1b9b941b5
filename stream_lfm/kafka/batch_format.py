"""Kafka's record batch (message format 2): its header, and writing one."""

import struct
from collections.abc import Sequence
from functools import lru_cache

from crc32c import crc32c
from kafka.codec import gzip_decode, lz4_decode, lz4_encode, snappy_decode, zstd_decode

# base offset, length, leader epoch, magic, CRC | attributes, last offset delta, base time, latest time,
# producer id, producer epoch, base sequence, record count
_UNCHECKED, _CHECKED = struct.Struct(">qiibI"), struct.Struct(">hiqqqhii")
HEADER = struct.Struct(_UNCHECKED.format + _CHECKED.format[1:])
LENGTH_FROM = 12  # the length counts the bytes after its own field
CRC_FROM = _UNCHECKED.size
MAGIC = 2

CODEC_BITS, LOG_APPEND_TIME, TRANSACTIONAL, CONTROL = 0x07, 0x08, 0x10, 0x20
DECOMPRESS = {1: gzip_decode, 2: snappy_decode, 3: lz4_decode, 4: zstd_decode}
_LZ4 = 3
_COMPRESS_FROM_BYTES = 4096

Headers = Sequence[tuple[str, bytes]]


def record_body(key: bytes | None, value: bytes | None, headers: Headers = ()) -> bytes:
    """The part of a record that does not depend on its place in a batch."""
    fields = [_sized(key), _sized(value), _varint(len(headers))]
    for name, content in headers:
        fields += _sized(name.encode()), _sized(content)
    return b"".join(fields)


def write_batch(
    bodies: Sequence[bytes], milliseconds: int, producer_id: int, producer_epoch: int, sequence: int
) -> bytes:
    """One batch of records that all carry the same time."""
    pieces: list[bytes] = []
    for index, body in enumerate(bodies):
        delta = _varint(index)
        pieces += _varint(2 + len(delta) + len(body)), b"\0\0", delta, body  # no attributes, no time delta
    payload, codec = b"".join(pieces), 0
    if len(payload) >= _COMPRESS_FROM_BYTES:
        payload, codec = lz4_encode(payload), _LZ4
    count = len(bodies)
    checked = (
        _CHECKED.pack(
            codec, count - 1, milliseconds, milliseconds, producer_id, producer_epoch, sequence, count
        )
        + payload
    )
    return _UNCHECKED.pack(0, CRC_FROM - LENGTH_FROM + len(checked), -1, MAGIC, crc32c(checked)) + checked


def _sized(data: bytes | None) -> bytes:
    return _varint(-1) if data is None else _varint(len(data)) + data


@lru_cache(maxsize=65536)
def _varint(number: int) -> bytes:
    rest, encoded = (number << 1) ^ (number >> 63), bytearray()
    while rest > 0x7F:
        encoded.append(rest & 0x7F | 0x80)
        rest >>= 7
    encoded.append(rest)
    return bytes(encoded)
