import time
from contextlib import closing

import pytest

from stream_lfm.errors import UnavailableError
from stream_lfm.kafka.reader import PositionError, Reader
from stream_lfm.kafka.topic import Topic
from tests.support import kafka
from tests.support.waiting import wait_until


def values_of(results):
    return [value for records in results for value in records.values]


@pytest.mark.parametrize("codec", [None, "gzip", "snappy", "lz4", "zstd"])
def test_every_codec(kafka_settings, codec):
    kafka.create_topic(kafka_settings)
    values = [b"record number %d" % n for n in range(500)] + [None, b""]
    kafka.produce(kafka_settings, values, compression_type=codec)
    assert values_of(kafka.read_all(kafka_settings, start=7)) == values[7:]


def read_in_pieces(settings, start, limit):
    end, results = kafka.end_offsets(settings)[0], []
    with Topic(settings) as topic, closing(Reader(topic, topic.metadata(), limit)) as reader:
        reader.seek({0: start})
        wait_until(lambda: results.extend(reader.read(0.1).values()) or reader.positions[0] >= end, every=0)
    return results


@pytest.mark.parametrize("limit", [1, 1000])
def test_aborted_records_and_markers_are_left_out(kafka_settings, limit):
    kafka.create_topic(kafka_settings)
    topic = kafka_settings.topic
    with (
        kafka.producer(kafka_settings, transactional_id=topic + "a") as one,
        kafka.producer(kafka_settings, transactional_id=topic + "b") as two,
    ):
        one.init_transactions()
        two.init_transactions()
        for turn, (keep, drop) in enumerate([(one, two), (two, one), (one, two)]):
            keep.begin_transaction()
            drop.begin_transaction()
            for n in range(2):
                drop.send(topic, b"aborted").get(60)
                keep.send(topic, b"kept %d %d" % (turn, n)).get(60)
            drop.abort_transaction()
            keep.commit_transaction()
    wait_until(lambda: kafka.end_offsets(kafka_settings) == [18])

    for start in (0, 2, 8):
        results = read_in_pieces(kafka_settings, start, limit)
        expected = [r.value for r in kafka.consume_all(kafka_settings) if r.offset >= start]
        assert values_of(results) == expected
        assert b"aborted" not in expected and len(expected) >= 3
        assert [records.start for records in results] == [start] + [records.end for records in results[:-1]]
        assert max(len(records.values) for records in results) <= limit


def test_the_brokers_time_replaces_the_producers_when_the_topic_says_so(kafka_settings):
    kafka.create_topic(kafka_settings, message_timestamp_type="LogAppendTime")
    kafka.produce(kafka_settings, [b"a", b"b"], times_ms=[1000, 900_000_000])
    for records in kafka.read_all(kafka_settings):
        assert abs(records.times / 1e6 - time.time()).max() < 300


def test_a_record_larger_than_the_fetch_size_is_read(kafka_settings):
    kafka.create_topic(kafka_settings)
    values = [b"a", b"x" * 900_000, b"b"]
    kafka.produce(kafka_settings, values)
    assert values_of(read_in_pieces(kafka_settings, 0, limit=1)) == values


def test_an_offset_that_is_gone_is_an_error_not_a_jump(kafka_settings):
    kafka.create_topic(kafka_settings)
    kafka.produce(kafka_settings, [b"a", b"b", b"c"])
    kafka.delete_records(kafka_settings, before=2)
    with pytest.raises(PositionError):
        kafka.read_all(kafka_settings, start=1)


def test_nothing_is_read_from_a_re_created_topic(kafka_settings):
    kafka.create_topic(kafka_settings)
    with Topic(kafka_settings) as topic, closing(Reader(topic, topic.metadata(), 10)) as reader:
        reader.seek({0: 1})
        kafka.delete_topic(kafka_settings)
        kafka.create_topic(kafka_settings)  # fails if the idle reader has made the broker create it again
        kafka.produce(kafka_settings, [b"a", b"b"])
        with pytest.raises(UnavailableError):
            reader.read(30)
