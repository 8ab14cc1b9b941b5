"""Writing to and reading from a topic with kafka-python's own clients, as a user's program would."""

import json
import time

from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer, TopicPartition

from stream_lfm.kafka.reader import scan
from stream_lfm.kafka.topic import Topic
from tests.support.waiting import wait_until

# Broker settings under which a killed broker is missed within seconds.
QUICK_FAILOVER = {"broker.session.timeout.ms": "3000", "broker.heartbeat.interval.ms": "300"}


def admin(settings):
    return KafkaAdminClient(bootstrap_servers=settings.kafka_servers)


def create_topic(settings, partitions=1, **configs):
    """Underscores in the names of `configs` stand for dots."""
    configs = {name.replace("_", "."): str(value) for name, value in configs.items()}
    with admin(settings) as client:
        spec = {"num_partitions": partitions, "replication_factor": 1, "configs": configs}
        client.create_topics({settings.topic: spec}, wait_for_metadata=True)


def delete_topic(settings):
    with admin(settings) as client, Topic(settings) as topic:
        client.delete_topics([settings.topic])
        wait_until(lambda: topic.metadata() is None)


def delete_records(settings, before, partition=0):
    """Do what retention does."""
    with admin(settings) as client:
        client.delete_records({TopicPartition(settings.topic, partition): before})


def producer(settings, **options):
    return KafkaProducer(bootstrap_servers=settings.kafka_servers, **options)


def as_bytes(value):
    return json.dumps(value).encode() if isinstance(value, dict) else value


def produce(settings, values, partition=0, keys=None, times_ms=None, **options):
    """Send dicts as JSON, and bytes or None as they are; return the offsets."""
    with producer(settings, linger_ms=5, **options) as client:
        futures = [
            client.send(
                settings.topic,
                as_bytes(value),
                key=keys[index] if keys else b"key" if value is None else None,
                partition=partition,
                timestamp_ms=times_ms[index] if times_ms else None,
            )
            for index, value in enumerate(values)
        ]
        return [future.get(60).offset for future in futures]


def consume_all(settings, topic=None):
    """Every committed record, by partition and then offset."""
    topic = topic or settings.topic
    with KafkaConsumer(bootstrap_servers=settings.kafka_servers, isolation_level="read_committed") as client:
        partitions = [TopicPartition(topic, number) for number in client.partitions_for_topic(topic)]
        client.assign(partitions)
        client.seek_to_beginning()
        ends, records, deadline = client.end_offsets(partitions), [], time.monotonic() + 60
        while any(client.position(partition) < end for partition, end in ends.items()):
            assert time.monotonic() < deadline
            for fetched in client.poll(100, max_records=100_000).values():
                records += fetched
    return sorted(records, key=lambda record: (record.partition, record.offset))


def end_offsets(settings):
    with Topic(settings) as topic:
        return [end.offset for end in topic.ends(topic.metadata()).values()]


def read_all(settings, start=0):
    """Every result of our reader, from `start` to the end of partition 0."""
    with Topic(settings) as topic:
        return list(scan(topic, topic.metadata(), 0, start, end_offsets(settings)[0]))
