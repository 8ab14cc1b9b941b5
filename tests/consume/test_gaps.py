"""The consumer never skips silently."""

import os
import time
from dataclasses import replace
from uuid import UUID

import pytest

from stream_lfm.consume.gaps import MissingEventsError
from stream_lfm.kafka.topic import Topic
from stream_lfm.local.kafka_server import KafkaServer
from stream_lfm.store.store import Store
from tests.support import kafka
from tests.support.consuming import accept, clicks, consuming, drain, group_of, once_each, rating, stored
from tests.support.servers import started
from tests.support.waiting import wait_until


def gaps_of(settings, **options):
    with pytest.raises(MissingEventsError, match="stream-lfm accept-gap") as raised:
        drain(settings, **options)
    return [(gap.cause, gap.partition, gap.start, gap.end) for gap in raised.value.gaps]


@pytest.fixture(scope="module")
def own_kafka(tmp_path_factory):
    quick = {"log.cleaner.backoff.ms": "100", **kafka.QUICK_FAILOVER}
    with started(KafkaServer(tmp_path_factory.mktemp("kafka"), quick)) as server:
        yield server


def test_retention_past_the_position(counting):
    kafka.create_topic(counting)
    kafka.produce(counting, clicks(0, 5))
    drain(counting)
    kafka.produce(counting, clicks(5, 12))
    kafka.delete_records(counting, before=5)
    assert accept(counting) == []
    kafka.delete_records(counting, before=8)

    assert gaps_of(counting) == gaps_of(counting) == [("retention", 0, 5, 8)]
    assert stored(counting) == once_each(clicks(0, 5))
    assert accept(counting) == ["retention"]
    drain(counting)
    assert stored(counting) == once_each(clicks(0, 5) + clicks(8, 12))


def test_offsets_and_notes_as_format_1_wrote_them_carry_on(counting):
    kafka.create_topic(counting)
    kafka.produce(counting, clicks(0, 10))
    with kafka.admin(counting) as admin, Store.open(counting) as store:
        topic_id = UUID(admin.describe_topics([counting.topic])[0]["topic_id"])
        prefix = f"kafka:{counting.topic}:{topic_id.hex[:8]}:"
        store.sources.advance(prefix + "0", 6)
        entry = '{"starts":{"0":0},"holes_before":{"0":3},"history_until":0,"history_before":{}}'
        for name, text in {"entry": entry, "readable": "yes", "0:checkpoint": "[6,0]"}.items():
            store.sources.note(prefix + name, text)
    drain(counting)
    assert stored(counting) == once_each(clicks(6, 10))


def test_a_new_store_starts_at_the_oldest_record(counting):
    kafka.create_topic(counting)
    kafka.produce(counting, clicks(0, 5))
    kafka.delete_records(counting, before=3)
    assert accept(counting) == []
    drain(counting)
    assert stored(counting) == once_each(clicks(3, 5))


def test_an_added_partition_is_needed_from_its_start(counting):
    kafka.create_topic(counting)
    drain(counting)
    with kafka.admin(counting) as admin:
        admin.create_partitions({counting.topic: 2})
        admin.wait_for_topics([counting.topic])
    kafka.produce(counting, clicks(0, 5), partition=1)
    kafka.delete_records(counting, before=2, partition=1)
    assert gaps_of(counting) == [("retention", 1, 0, 2)]


def test_start_at_must_overlap_what_retention_left(counting):
    kafka.create_topic(counting, retention_ms=-1)
    seconds = [1_700_000_000 + n for n in range(6)]
    events = [rating("a", n, timestamp=second) for n, second in enumerate(seconds)]
    kafka.produce(counting, events, times_ms=[second * 1000 for second in seconds])
    kafka.delete_records(counting, before=3)
    assert gaps_of(counting, start_at=seconds[1] * 10**6) == [("retention", 0, 0, 3)]
    assert drain(replace(counting, namespace=counting.namespace + "-2"), seconds[4] * 10**6).applied == 2


def test_an_emptied_redis_cannot_be_rebuilt_from_a_shortened_topic(counting, own_redis):
    settings = replace(counting, redis_url=own_redis.url)
    kafka.create_topic(settings)
    kafka.produce(settings, clicks(0, 5))
    with consuming(settings), Topic(settings) as topic, kafka.admin(settings) as admin:
        group = group_of(settings)
        wait_until(lambda: len(stored(settings)) == 5 and admin.list_group_offsets(group)[group])
        wait_until(lambda: topic.was_read_by(group, topic.metadata()))
    kafka.delete_records(settings, before=3)
    with Store.open(settings) as store:
        store.servers.one((0, ("FLUSHALL",)))

    assert gaps_of(settings) == [("retention", 0, 0, 3)]
    accept(settings)
    drain(settings)
    assert stored(settings) == once_each(clicks(3, 5))


def test_a_re_created_topic(counting):
    kafka.create_topic(counting)
    kafka.produce(counting, clicks(0, 5))
    with pytest.raises(MissingEventsError, match="re-created"), consuming(counting) as consumer:
        wait_until(lambda: consumer.tally.applied == 5)
        kafka.delete_topic(counting)
        kafka.create_topic(counting)
        kafka.produce(counting, clicks(5, 15))
        consumer.done.result(60)

    assert gaps_of(counting) == [("deletion", 0, 5, None)]
    assert stored(counting) == once_each(clicks(0, 5))
    assert accept(counting) == ["deletion"]
    drain(counting)
    assert stored(counting) == once_each(clicks(0, 15))


def test_a_mirror_of_the_topic_and_a_return_to_the_original_count_nothing_twice(counting, own_kafka):
    mirror = replace(counting, kafka_servers=own_kafka.servers)
    times = [int(time.time()) * 1000 - 60_000 + n for n in range(8)]
    for settings in (counting, mirror):
        kafka.create_topic(settings)
    kafka.produce(counting, clicks(0, 5), times_ms=times)
    kafka.produce(mirror, clicks(0, 3), times_ms=times)
    drain(counting)

    for settings in (mirror, counting):
        assert gaps_of(settings)[0][0] == "deletion"
        assert accept(settings) == ["deletion"]
        if settings is mirror:  # which was lagging
            kafka.produce(mirror, clicks(3, 8), times_ms=times[3:])
        drain(settings)
        assert stored(settings) == once_each(clicks(0, 8))


def test_holes_are_a_gap_where_the_policy_cannot_be_read(counting, monkeypatch):
    kafka.create_topic(counting)
    drain(counting)
    with kafka.producer(counting, transactional_id=counting.topic) as producer:
        producer.init_transactions()
        producer.begin_transaction()
        producer.send(counting.topic, kafka.as_bytes(rating("a", "x")))
        producer.commit_transaction()
    wait_until(lambda: kafka.end_offsets(counting) == [2])
    with monkeypatch.context() as forbidden:
        forbidden.setattr(Topic, "config", lambda _: {})
        assert gaps_of(counting) == [("compaction", 0, 1, 2)]
    assert drain(counting).applied == 1


def test_compaction(counting, own_kafka):
    settings = replace(counting, kafka_servers=own_kafka.servers)
    kafka.create_topic(settings, cleanup_policy="compact", segment_ms=50, min_cleanable_dirty_ratio=0)
    padding = []

    def overwrite(key, first):
        """Two records with one key, and more until the cleaner has removed the first."""
        offset, _ = kafka.produce(settings, clicks(first, first + 2), keys=[key, key])

        def compacted():
            padding.append(rating("padding", len(padding)))
            kafka.produce(settings, padding[-1:], keys=[b"%d" % len(padding)])
            return offset not in [record.offset for record in kafka.consume_all(settings)]

        wait_until(compacted, every=0.1)
        return offset

    overwrite(b"a", 0)
    drain(settings)  # what was compacted before the store joined is not a gap
    assert stored(settings) == once_each(clicks(1, 2) + padding)

    removed = overwrite(b"b", 2)
    assert gaps_of(settings)[0][:3] == ("compaction", 0, removed)
    assert accept(settings) == ["compaction"]
    drain(settings)

    overwrite(b"c", 4)
    drain(replace(settings, allow_compaction=True))
    assert stored(settings) == once_each(clicks(0, 6)[1::2] + padding)


def test_a_broker_that_loses_its_tail_and_grows_past_the_position(counting, own_kafka, caplog):
    settings = replace(counting, kafka_servers=own_kafka.servers)
    bystander = replace(settings, namespace=settings.namespace + "-2", topic=settings.topic + "-2")
    for each in (settings, bystander):
        kafka.create_topic(each)
        kafka.produce(each, clicks(0, 3))
    (segment,) = (own_kafka.folder / "data" / f"{settings.topic}-0").glob("*.log")
    size = segment.stat().st_size
    kafka.produce(settings, clicks(3, 6))
    drain(settings)

    with consuming(bystander) as consumer:
        wait_until(lambda: consumer.tally.applied == 3)
        own_kafka.kill()
        wait_until(lambda: not consumer.ready.is_set())
        os.truncate(segment, size)  # as a power cut would
        own_kafka.start()
        kafka.produce(bystander, clicks(3, 6))
        wait_until(lambda: stored(bystander) == once_each(clicks(0, 6)))
    assert caplog.text.count("Waiting; nothing is lost") == 1

    kafka.produce(settings, clicks(6, 16))
    assert gaps_of(settings) == [("truncation", 0, 3, 6)]
    assert accept(settings) == ["truncation"]
    drain(settings)
    assert stored(settings) == once_each(clicks(0, 16))
