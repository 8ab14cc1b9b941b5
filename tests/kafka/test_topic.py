import subprocess
import sys
import threading
from dataclasses import replace

import pytest

from stream_lfm.errors import UnavailableError, UsageError
from stream_lfm.kafka.topic import Topic
from stream_lfm.local.address import free_port
from stream_lfm.settings import Settings
from stream_lfm.store.sources import parse_source
from tests.support import kafka
from tests.support.waiting import wait_until


def test_only_ensure_creates_a_topic(kafka_settings):
    with Topic(replace(kafka_settings, topic_partitions=3)) as topic:
        assert topic.lag({}).events == 0
        assert topic.metadata() is None
        metadata = topic.ensure()
        assert len(metadata.partitions) == 3
        assert topic.ensure() == metadata
        assert topic.config()["cleanup.policy"] == "delete"
    assert parse_source(metadata.source(2)) == (kafka_settings.topic, metadata.id, 2)
    assert parse_source("file:abc") is None


def test_lag_and_headroom(kafka_settings):
    kafka.create_topic(kafka_settings, partitions=2)
    kafka.produce(kafka_settings, [b"x"] * 10, partition=0)
    kafka.produce(kafka_settings, [b"x"] * 4, partition=1)
    kafka.delete_records(kafka_settings, before=3)
    with Topic(kafka_settings) as topic:
        metadata = topic.metadata()
        assert topic.lag({})[:2] == (11, None)
        assert topic.lag({metadata.source(0): 5, metadata.source(1): 4})[:2] == (5, 2)


def test_a_dead_bootstrap_server_is_passed_over(kafka_settings):
    dead = f"127.0.0.1:{free_port()}"
    with Topic(replace(kafka_settings, kafka_servers=f"{dead}, {kafka_settings.kafka_servers}")) as topic:
        assert topic.metadata() is None
    only_dead = replace(kafka_settings, kafka_servers=dead)
    threads = threading.active_count()
    with Topic(only_dead) as topic, pytest.raises(UnavailableError, match=dead):
        topic.metadata()
    wait_until(lambda: threading.active_count() <= threads)


@pytest.mark.parametrize(
    ("values", "named"),
    [
        ({"kafka_servers": None}, "kafka-servers"),
        ({"kafka_servers": "PLAINTEXT://127.0.0.1:9"}, "HOST:PORT"),
        ({"kafka_servers": "127.0.0.1:99999"}, "HOST:PORT"),
        ({"topic": "a b"}, "topic"),
        ({"dead_letter_topic": "ratings"}, "must differ"),
        ({"kafka_username": "me"}, "kafka_password"),
        ({"kafka_options": {"client_rak": "a"}}, "did you mean client_rack"),
        ({"kafka_options": {"acks": 1}}, "acks cannot be passed on"),
        ({"kafka_options": {"linger_ms": "soon"}}, "whole number"),
        ({"kafka_sasl_mechanism": "OAUTHBEARER"}, "kafka_oauth_url"),
        ({"kafka_ca_file": "missing.pem"}, "missing.pem"),
        ({"kafka_cert_file": "missing.pem"}, "missing.pem"),
    ],
)
def test_wrong_settings_are_named_before_any_connection(values, named):
    with pytest.raises(UsageError, match=named):
        Topic(Settings(**{"kafka_servers": "127.0.0.1:9", **values}))


def test_importing_leaves_the_kafka_logger_alone():
    check = "import logging, stream_lfm.kafka.publisher; log = logging.getLogger('kafka')"
    subprocess.run([sys.executable, "-c", check + "; assert log.propagate and not log.level"], check=True)


def test_only_creating_a_topic_is_logged(kafka_settings, caplog):
    with caplog.at_level("INFO", "stream_lfm.kafka.topic"), Topic(kafka_settings) as topic:
        topic.ensure()
        topic.ensure()
    assert caplog.text.count(f"Created topic {kafka_settings.topic!r}") == 1
