from dataclasses import replace

import pytest
from kafka import TopicPartition

from stream_lfm.errors import StreamLfmError
from stream_lfm.kafka.group import Member, group_name
from stream_lfm.kafka.topic import Topic
from tests.support import kafka
from tests.support.waiting import wait_until


def shares(*members):
    return sorted(sorted(member.partitions() or []) for member in members)


def test_members_share_partitions_as_they_come_and_go(kafka_settings):
    kafka.create_topic(kafka_settings, partitions=3)
    one, two = Member(kafka_settings), Member(kafka_settings)
    stranger = Member(replace(kafka_settings, namespace="another"))
    wait_until(lambda: shares(one, two) == [[0, 2], [1]] and shares(stranger) == [[0, 1, 2]])
    stranger.leave()
    with kafka.admin(kafka_settings) as admin:
        admin.create_partitions({kafka_settings.topic: 4})
        wait_until(lambda: shares(one, two) == [[0, 2], [1, 3]])
        group = group_name(kafka_settings)
        assert len(admin.describe_groups([group])[group]["members"]) == 2
        one.leave()
        wait_until(lambda: shares(two) == [[0, 1, 2, 3]])
        two.leave()
        assert admin.describe_groups([group])[group]["members"] == []


@pytest.mark.parametrize("joined", [True, False])
def test_the_last_offsets_are_committed_on_leaving(kafka_settings, joined):
    kafka.create_topic(kafka_settings)
    group = group_name(kafka_settings)
    earlier = Member(kafka_settings)  # a new broker has no coordinator until one is asked for
    wait_until(earlier.partitions)
    earlier.leave()
    with Topic(kafka_settings) as topic, kafka.admin(kafka_settings) as admin:
        assert not topic.was_read_by(group, topic.layout())
        member = Member(kafka_settings)
        if joined:
            wait_until(member.partitions)
        member.commit({0: 7})
        member.leave()
        assert admin.list_group_offsets(group)[group][TopicPartition(kafka_settings.topic, 0)].offset == 7
        assert topic.was_read_by(group, topic.layout())


def test_a_session_timeout_the_broker_refuses_is_named(kafka_settings):
    kafka.create_topic(kafka_settings)
    member = Member(replace(kafka_settings, kafka_session_timeout=0.2))
    with pytest.raises(StreamLfmError, match="kafka_session_timeout"):
        wait_until(member.partitions)
