"""Our batch reader and writer against kafka-python's."""

import random
import struct

import pytest
from crc32c import crc32c
from kafka.record import MemoryRecords
from kafka.record.default_records import DefaultRecordBatchBuilder

from stream_lfm.errors import InputError
from stream_lfm.kafka.batch_format import CRC_FROM, HEADER, record_body, write_batch
from stream_lfm.kafka.records import read_records


def batch(base, records, codec=0):
    """`records` holds (offset delta, milliseconds, key, value)."""
    builder = DefaultRecordBatchBuilder(2, codec, False, -1, -1, -1, 2**24)
    for delta, milliseconds, key, value in records:
        builder.append(delta, milliseconds, key, value, [("trace", b"abc")] * (delta % 3))
    return struct.pack(">q", base) + bytes(builder.build())[8:]


def plain(base, count):
    return batch(base, [(delta, 1, None, b"v%d" % (base + delta)) for delta in range(count)])


def some_bytes(rng):
    return rng.choice([None, b"", b"x" * rng.choice([1, 63, 64, 9000]), rng.randbytes(20)])


@pytest.mark.parametrize("seed", range(10))
def test_reads_what_the_library_wrote(seed):
    rng, data, expected = random.Random(seed), b"", []
    for _ in range(8):
        base = 2**40 + len(expected)
        records = [
            (delta, rng.randrange(2**41), some_bytes(rng), some_bytes(rng))
            for delta in range(rng.choice([1, 3, 150]))
        ]
        data += batch(base, records, codec=rng.randrange(5))
        expected += [(base + delta, ms * 1000, key, value) for delta, ms, key, value in records]

    read = read_records(data, 2**40, [], 10**6)

    keys = map(read.key, range(len(expected)))
    assert list(zip(read.offsets.tolist(), read.times.tolist(), keys, read.values, strict=True)) == expected
    assert (read.end, read.removed) == (2**40 + len(expected), [])


@pytest.mark.parametrize("count", [1, 500])
def test_the_library_reads_what_we_wrote(count):
    rng = random.Random(count)
    records = [(some_bytes(rng), some_bytes(rng), [("why", b"so")] * (n % 2)) for n in range(count)]

    written = MemoryRecords(write_batch([record_body(*r) for r in records], 1234, 7, 1, 40)).next_batch()

    assert written.validate_crc()
    assert (written.producer_id, written.producer_epoch, written.base_sequence) == (7, 1, 40)
    assert [(r.offset, r.timestamp, r.key, r.value, r.headers) for r in written] == [
        (n, 1234, *record) for n, record in enumerate(records)
    ]


def test_starts_inside_a_batch_and_leaves_a_cut_off_one():
    read = read_records(plain(0, 5) + plain(5, 5)[:-3], 3, [], 100)
    assert (read.values, read.start, read.end, read.removed) == ([b"v3", b"v4"], 3, 5, [])


def test_stops_at_the_first_batch_boundary_past_the_limit():
    assert read_records(plain(0, 5) + plain(5, 5) + plain(10, 5), 0, [], 7).end == 10


def test_reports_offsets_that_hold_nothing():
    thinned = batch(10, [(0, 1, None, b"a"), (4, 1, None, b"b")])
    read = read_records(plain(0, 2) + thinned, 0, [], 100)
    assert read.offsets.tolist() == [0, 1, 10, 14]
    assert read.removed == [range(2, 10), range(10, 15)]


def test_a_flipped_bit_fails_the_checksum():
    data = bytearray(plain(0, 2) + plain(2, 2))
    data[-2] ^= 1
    with pytest.raises(InputError, match="offset 2 fails its checksum"):
        read_records(bytes(data), 0, [], 100)


def test_damage_under_a_valid_checksum_never_reads_out_of_bounds():
    rng, refused = random.Random(1), 0
    for _ in range(2000):
        data = bytearray(plain(0, 6))
        for _ in range(rng.randint(1, 4)):
            data[rng.randrange(HEADER.size - 4, len(data))] = rng.randrange(256)
        data[CRC_FROM - 4 : CRC_FROM] = crc32c(data[CRC_FROM:]).to_bytes(4)
        try:
            read = read_records(bytes(data), 0, [], 100)
        except InputError:
            refused += 1
        else:
            assert all(value is None or value in data for value in read.values)
    assert 500 < refused < 2000
