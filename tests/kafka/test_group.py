from contextlib import closing
from dataclasses import replace

import pytest
from kafka import TopicPartition

from stream_lfm.errors import StreamLfmError
from stream_lfm.kafka.publisher import Publisher
from stream_lfm.kafka.reader import GroupMember, group_name
from stream_lfm.kafka.topic import Topic
from tests.support import kafka
from tests.support.waiting import wait_until


def assignments(*members):
    return sorted(sorted(member.partitions() or []) for member in members)


def test_members_share_partitions_as_they_come_and_go(kafka_settings):
    kafka.create_topic(kafka_settings, partitions=3)
    one, two = GroupMember(kafka_settings, "id"), GroupMember(kafka_settings, "id")
    stranger = GroupMember(kafka_settings, "another")
    wait_until(lambda: assignments(one, two) == [[0, 2], [1]] and assignments(stranger) == [[0, 1, 2]])
    stranger.close()
    with kafka.admin(kafka_settings) as admin:
        admin.create_partitions({kafka_settings.topic: 4})
        wait_until(lambda: assignments(one, two) == [[0, 2], [1, 3]])
        group = group_name(kafka_settings, "id")
        assert len(admin.describe_groups([group])[group]["members"]) == 2
        one.close()
        wait_until(lambda: assignments(two) == [[0, 1, 2, 3]])
        two.close()
        assert admin.describe_groups([group])[group]["members"] == []


@pytest.mark.parametrize("joined", [True, False])
def test_the_last_offsets_are_committed_on_leaving(kafka_settings, joined):
    kafka.create_topic(kafka_settings)
    group = group_name(kafka_settings, "id")
    earlier = GroupMember(kafka_settings, "id")  # a new broker has no coordinator until one is asked for
    wait_until(earlier.partitions)
    earlier.close()
    with Topic(kafka_settings) as topic, kafka.admin(kafka_settings) as admin:
        assert not topic.was_read_by(group, topic.metadata())
        member = GroupMember(kafka_settings, "id")
        if joined:
            wait_until(member.partitions)
        member.commit({0: 7})
        member.close()
        assert admin.list_group_offsets(group)[group][TopicPartition(kafka_settings.topic, 0)].offset == 7
        assert topic.was_read_by(group, topic.metadata())


def test_client_options_are_passed_on(kafka_settings):
    options = {"group_instance_id": "7", "client_rack": "a", "compression_type": "gzip", "linger.ms": "1"}
    settings, group = replace(kafka_settings, kafka_options=options), group_name(kafka_settings, "id")
    kafka.create_topic(settings)
    with Publisher(settings) as publisher:
        publisher.send([b"k"], [b"hello"])
    assert kafka.read_all(settings)[0].values == [b"hello"]
    with closing(GroupMember(settings, "id")) as member, kafka.admin(settings) as admin:
        wait_until(member.partitions)
        assert [one["group_instance_id"] for one in admin.describe_groups([group])[group]["members"]] == ["7"]
    with Publisher(replace(settings, kafka_options={"compression_type": "rar"})) as publisher:
        assert "kafka_options: Not supported codec" in str(publisher.submit([b"k"], [b"v"]).exception())


def test_a_session_timeout_the_broker_refuses_is_named(kafka_settings):
    kafka.create_topic(kafka_settings)
    member = GroupMember(replace(kafka_settings, kafka_session_timeout=0.2), "id")
    with pytest.raises(StreamLfmError, match="kafka_session_timeout"):
        wait_until(member.partitions)
