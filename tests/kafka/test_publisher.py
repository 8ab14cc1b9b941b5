import json
import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from kafka.errors import KafkaConnectionError
from kafka.net.connection import KafkaConnection

from stream_lfm.errors import InputError, StreamLfmError, UnavailableError
from stream_lfm.events.decoder import EventDecoder
from stream_lfm.kafka.publisher import Publisher, publish_batches
from stream_lfm.kafka.topic import Topic
from stream_lfm.local.kafka_server import KafkaServer
from stream_lfm.settings import Settings
from tests.support import kafka
from tests.support.servers import started


def test_receipts_name_where_each_record_is(kafka_settings):
    def send(thread):
        values = [b"%d-%d" % (thread, n) + b"." * 300 for n in range(thread * 1500 + 1)]
        return values, publisher.send([b"u%d" % (n % 20) for n in range(len(values))], values)

    with Publisher(kafka_settings) as publisher, ThreadPoolExecutor(4) as pool:
        sent = list(pool.map(send, range(5)))
        assert publisher.send([], []) == ([], [], {})

    stored = {(r.partition, r.offset): r.value for r in kafka.consume_all(kafka_settings)}
    assert len(stored) == sum(len(values) for values, _ in sent)
    for values, receipt in sent:
        assert [stored[place] for place in zip(receipt.partitions, receipt.offsets, strict=True)] == values
        assert max(receipt.positions.values()) == max(receipt.offsets) + 1


def test_keys_go_where_the_standard_partitioner_puts_them(kafka_settings):
    keys = [f"用户{n}".encode() for n in range(40)]
    with Publisher(kafka_settings) as publisher, kafka.producer(kafka_settings) as standard:
        ours = publisher.send(keys, keys).partitions
        assert ours == [standard.send(kafka_settings.topic, key, key).get(60).partition for key in keys]


def test_a_lost_acknowledgement_does_not_write_twice(kafka_settings, monkeypatch):
    receive, lost = KafkaConnection.data_received, []

    def lossy(connection, data):
        is_for_producer = "kafka-io" not in threading.current_thread().name and topic in data
        if is_for_producer and armed and len(lost) < 2:
            lost.append(data)
            return connection.close(KafkaConnectionError("reset"))
        return receive(connection, data)

    topic, armed = kafka_settings.topic.encode(), False
    monkeypatch.setattr(KafkaConnection, "data_received", lossy)
    kafka.create_topic(kafka_settings)
    with Publisher(kafka_settings) as publisher:
        assert publisher.send([b"k"], [b"a"]).offsets == [0]
        armed = True
        assert publisher.send([b"k", b"k"], [b"b", b"c"]).offsets == [1, 2]
    assert len(lost) == 2
    assert [record.value for record in kafka.consume_all(kafka_settings)] == [b"a", b"b", b"c"]


def test_a_refused_record_is_an_error_and_the_next_goes_through(kafka_settings):
    kafka.create_topic(kafka_settings, max_message_bytes=2000)
    with Publisher(kafka_settings) as publisher:
        with pytest.raises(InputError, match=r"max\.message\.bytes"):
            publisher.send([b"k"], [os.urandom(3000)])
        assert publisher.send([b"k"], [b"small"]).offsets == [0]


def test_a_small_message_limit_only_makes_batches_smaller(kafka_settings):
    kafka.create_topic(kafka_settings, max_message_bytes=2000)
    values = [os.urandom(100) for _ in range(300)]
    with Publisher(kafka_settings) as publisher:
        publisher.send([b"k"] * 300, values)
    assert [record.value for record in kafka.consume_all(kafka_settings)] == values


def test_publishing_goes_on_in_a_re_created_topic(kafka_settings):
    kafka.create_topic(kafka_settings)
    with Publisher(kafka_settings) as publisher:
        before = publisher.send([b"k"], [b"a"])
        kafka.delete_topic(kafka_settings)
        kafka.create_topic(kafka_settings)
        after = publisher.send([b"k"], [b"b"])
    assert after.offsets == [0]
    assert after.positions.keys() != before.positions.keys()


def test_a_rate_spreads_events_out(kafka_settings):
    kafka.create_topic(kafka_settings)
    events = [{"user": "u", "item": str(n), "rating": 1} for n in range(60)]
    batch, pieces = EventDecoder(kafka_settings, "ratings").from_events(events, 10**15), []
    with Publisher(kafka_settings) as publisher:
        began = time.monotonic()
        assert publish_batches(publisher, [batch], rate=200, on_progress=pieces.append) == 60
        assert time.monotonic() - began > 0.25
    assert pieces == [2] * 30
    assert [json.loads(r.value)["item"] for r in kafka.consume_all(kafka_settings)] == batch.item_ids


def test_outages(tmp_path):
    with started(KafkaServer(tmp_path, kafka.QUICK_FAILOVER)) as server:
        settings = Settings(kafka_servers=server.servers, topic_partitions=1)
        with (
            Publisher(settings) as patient,
            Publisher(settings, timeout=1) as hasty,
            Topic(settings) as topic,
        ):
            patient.send([b"k"], [b"before"])
            assert topic.lag({}).events == 1
            os.kill(server.pid, signal.SIGSTOP)
            try:
                with pytest.raises(UnavailableError):
                    hasty.send([b"k"], [b"never sent"])
            finally:
                server.kill()
            waiting = patient.submit([b"k"], [b"during"])
            with pytest.raises(UnavailableError):
                hasty.send([b"k"], [b"never sent"])
            server.start()
            waiting.result(120)
            patient.send([b"k"], [b"after"])
            hasty.send([b"k"], [b"last"])
            assert topic.lag({}).events == 4  # at the first try, though its connection is long dead
        assert [record.value for record in kafka.consume_all(settings)] == [
            b"before",
            b"during",
            b"after",
            b"last",
        ]


def test_a_compacted_topic_takes_no_events(kafka_settings):
    kafka.create_topic(kafka_settings, cleanup_policy="compact")
    with Publisher(kafka_settings) as publisher, pytest.raises(StreamLfmError, match="is compacted"):
        publisher.send([b"user"], [b"event"])
    assert kafka.consume_all(kafka_settings) == []
