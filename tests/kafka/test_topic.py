from dataclasses import replace

import pytest

from stream_lfm.errors import UnavailableError, UsageError
from stream_lfm.kafka.topic import Topic, parse_source
from stream_lfm.local.address import free_port
from stream_lfm.settings import Settings
from tests.support import kafka


def test_only_ensure_creates_a_topic(kafka_settings):
    with Topic(replace(kafka_settings, topic_partitions=3)) as topic:
        assert topic.lag({}).events == 0
        assert topic.layout() is None
        layout = topic.ensure()
        assert len(layout.partitions) == 3
        assert topic.ensure() == layout
        assert topic.config()["cleanup.policy"] == "delete"
    assert parse_source(layout.source(2)) == (kafka_settings.topic, layout.id, 2)
    assert parse_source("file:abc") is None


def test_lag_and_headroom(kafka_settings):
    kafka.create_topic(kafka_settings, partitions=2)
    kafka.produce(kafka_settings, [b"x"] * 10, partition=0)
    kafka.produce(kafka_settings, [b"x"] * 4, partition=1)
    kafka.delete_records(kafka_settings, before=3)
    with Topic(kafka_settings) as topic:
        layout = topic.layout()
        assert topic.lag({})[:2] == (11, None)
        assert topic.lag({layout.source(0): 5, layout.source(1): 4})[:2] == (5, 2)


def test_a_dead_bootstrap_server_is_passed_over(kafka_settings):
    dead = f"127.0.0.1:{free_port()}"
    with Topic(replace(kafka_settings, kafka_servers=f"{dead}, {kafka_settings.kafka_servers}")) as topic:
        assert topic.layout() is None
    only_dead = replace(kafka_settings, kafka_servers=dead)
    with Topic(only_dead) as topic, pytest.raises(UnavailableError, match=dead):
        topic.layout()


@pytest.mark.parametrize(
    ("values", "named"),
    [
        ({"kafka_servers": None}, "kafka-servers"),
        ({"kafka_servers": "PLAINTEXT://127.0.0.1:9"}, "HOST:PORT"),
        ({"kafka_servers": "127.0.0.1:99999"}, "HOST:PORT"),
        ({"topic": "a b"}, "topic"),
        ({"dead_letter_topic": "ratings"}, "must differ"),
        ({"kafka_username": "me"}, "kafka_password"),
        ({"kafka_ca_file": "missing.pem"}, "missing.pem"),
        ({"kafka_cert_file": "missing.pem"}, "missing.pem"),
    ],
)
def test_wrong_settings_are_named_before_any_connection(values, named):
    with pytest.raises(UsageError, match=named):
        Topic(Settings(**{"kafka_servers": "127.0.0.1:9", **values}))


def test_only_creating_a_topic_is_logged(kafka_settings, caplog):
    with caplog.at_level("INFO", "stream_lfm.kafka.topic"), Topic(kafka_settings) as topic:
        topic.ensure()
        topic.ensure()
    assert caplog.text.count(f"Created topic {kafka_settings.topic!r}") == 1
