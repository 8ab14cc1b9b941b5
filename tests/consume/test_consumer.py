import logging
from contextlib import ExitStack
from dataclasses import replace
from types import SimpleNamespace

import pytest

from stream_lfm.consume.apply import RecordApplier
from stream_lfm.consume.metrics import LagGauges
from stream_lfm.errors import InputError
from stream_lfm.kafka.publisher import Publisher
from stream_lfm.kafka.reader import GroupMember
from stream_lfm.kafka.topic import Topic
from stream_lfm.store.histories import Histories
from stream_lfm.store.store import Store
from stream_lfm.telemetry.recorder import ConsumerRecorder
from tests.support import kafka
from tests.support.consuming import clicks, consuming, drain, group_of, once_each, rating, stored
from tests.support.waiting import wait_until

NESTED = [{"payload": {"user_id": n, "item_id": n, "rating": 3}} for n in range(8)]


def rejects_of(settings):
    with Store.open(settings) as store:
        return store.rejects.read()


def test_a_missing_topic_is_created_and_drains_at_once(kafka_settings):
    assert drain(kafka_settings).applied == 0
    with Topic(kafka_settings) as topic:
        assert len(topic.metadata().partitions) == 6


def test_bad_records_are_set_aside_and_their_neighbours_applied(kafka_settings):
    kafka.create_topic(kafka_settings)
    nan = b'{"user": "a", "item": "z", "rating": NaN}'
    kafka.produce(kafka_settings, [rating("a", "x", 4), b'{"user": ', None, nan, rating("b", "x", 2)])

    tally = drain(kafka_settings)

    assert (tally.applied, tally.rejected) == (2, 3)
    assert stored(kafka_settings) == {("a", "x"): 4, ("b", "x"): 2}
    assert [(r.position, r.raw) for r in rejects_of(kafka_settings)] == [
        (1, b'{"user": '),
        (2, b""),
        (3, nan),
    ]
    assert drain(kafka_settings).rejected == 0


def test_restarts_resume_from_the_store_and_commit_for_lag_tools(counting):
    kafka.create_topic(counting, partitions=2)
    kafka.produce(counting, clicks(0, 30), partition=0)
    assert drain(counting).applied == 30
    kafka.produce(counting, clicks(30, 50), partition=0)
    kafka.produce(counting, clicks(50, 60), partition=1, compression_type="zstd")
    assert drain(replace(counting, max_batch=3)).applied == 30
    assert stored(counting) == once_each(clicks(0, 60))

    group = group_of(counting)
    with consuming(counting), kafka.admin(counting) as admin:
        wait_until(
            lambda: (
                {at.partition: o.offset for at, o in admin.list_group_offsets(group)[group].items()}
                == {0: 50, 1: 10}
            )
        )


def test_namespaces_read_one_topic_independently(counting):
    kafka.create_topic(counting)
    kafka.produce(counting, clicks(0, 5))
    other = replace(counting, namespace=counting.namespace + "-other")
    assert drain(counting).applied == drain(other).applied == 5


def test_a_record_without_a_timestamp_has_its_kafka_time(kafka_settings):
    kafka.create_topic(kafka_settings)
    events = [{"user": "a", "item": "x", "rating": value} for value in (5, 1)]
    kafka.produce(kafka_settings, events, times_ms=[1_700_000_002_000, 1_700_000_001_000])
    drain(kafka_settings)
    assert stored(kafka_settings) == {("a", "x"): 5}


def test_only_committed_transactions_are_applied(counting):
    kafka.create_topic(counting)
    with kafka.producer(counting, transactional_id=counting.topic) as producer:
        producer.init_transactions()
        for first, finish in [(0, producer.commit_transaction), (5, producer.abort_transaction), (10, None)]:
            producer.begin_transaction()
            for event in clicks(first, first + 5):
                producer.send(counting.topic, kafka.as_bytes(event)).get(60)
            if finish:
                finish()
        drain(counting)  # the open transaction does not hold it up
        assert stored(counting) == once_each(clicks(0, 5))
        producer.commit_transaction()
    with consuming(counting), Topic(counting) as topic, Store.open(counting) as store:
        source = topic.metadata().source(0)
        wait_until(lambda: store.sources.progress()[source].lowest == 18)  # past the last marker
    assert stored(counting) == once_each(clicks(0, 5) + clicks(10, 15))


def test_batches_grow_under_backlog_and_stay_bounded(counting, monkeypatch):
    sizes, write = [], RecordApplier.write

    def measured(self, decoded, before_sending):
        sizes.append(sum(len(records.values) for records in decoded.records.values()))
        return write(self, decoded, before_sending)

    monkeypatch.setattr(RecordApplier, "write", measured)
    with Publisher(counting) as publisher:
        for first in range(0, 12_000, 300):
            events = clicks(first, first + 300)
            publisher.send([e["item"].encode() for e in events], list(map(kafka.as_bytes, events)))
    assert drain(replace(counting, max_batch=3000)).applied == 12_000
    assert 2000 < max(sizes) < 3600 and len(sizes) < 10


def test_workers_share_a_topic_that_gains_partitions(counting):
    kafka.create_topic(counting, partitions=2)
    with consuming(counting) as one, consuming(counting) as two, kafka.admin(counting) as admin:
        admin.create_partitions({counting.topic: 4})
        admin.wait_for_topics([counting.topic])
        sent = []

        def both_had_work():
            before = one.tally.applied, two.tally.applied
            for partition in range(4):
                sent.extend(events := clicks(len(sent), len(sent) + 5))
                kafka.produce(counting, events, partition=partition)
            wait_until(lambda: len(stored(counting)) == len(sent))
            return (one.tally.applied - before[0], two.tally.applied - before[1]) == (10, 10)

        wait_until(both_had_work)
    assert stored(counting) == once_each(sent)


def test_a_worker_with_no_partition_takes_over(counting, caplog):
    kafka.create_topic(counting)
    caplog.set_level(logging.INFO, "stream_lfm")
    with Store.open(counting) as store:
        # The assignor goes by member id, which starts with the client id.
        first = GroupMember(replace(counting, kafka_options={"client_id": "a"}), store.id)
    with consuming(counting):
        wait_until(lambda: "partitions none." in caplog.text)
        kafka.produce(counting, clicks(0, 5))
        first.close()
        wait_until(lambda: stored(counting) == once_each(clicks(0, 5)))
    assert "not advancing" not in caplog.text


def test_a_partition_whose_worker_does_nothing_is_taken_over(counting, caplog):
    settings = replace(counting, kafka_session_timeout=1.5)
    kafka.create_topic(settings, partitions=2)
    with Store.open(settings) as store:
        idler = GroupMember(settings, store.id)
    caplog.set_level(logging.INFO, "stream_lfm")
    try:
        wait_until(idler.partitions)
        with consuming(settings):
            wait_until(lambda: {"partitions 0.", "partitions 1."} & {m[-13:] for m in caplog.messages})
            kafka.produce(settings, clicks(0, 5), partition=0)
            kafka.produce(settings, clicks(5, 10), partition=1)
            wait_until(lambda: stored(settings) == once_each(clicks(0, 10)))
    finally:
        idler.close()


@pytest.mark.parametrize("named", [False, True])
def test_two_stores_never_share_a_group(counting, own_redis, caplog, named):
    ours = replace(counting, kafka_group=counting.topic if named else None)
    theirs = replace(ours, redis_url=own_redis.url)
    kafka.create_topic(ours, partitions=2)

    def members(settings):
        group = group_of(settings)
        listed = [one for one in admin.list_groups() if one["group_id"] == group]
        stable = listed and listed[0]["group_state"] == "Stable"
        return stable and len(admin.describe_groups([group])[group]["members"])

    with kafka.admin(ours) as admin, consuming(ours):
        wait_until(lambda: members(ours), every=0.1)
        with consuming(theirs):
            wait_until(
                lambda: "in use for another store" in caplog.text if named else members(theirs), every=0.1
            )
            assert members(ours) == 1
            for partition in range(2):
                kafka.produce(ours, clicks(5 * partition, 5 * partition + 5), partition=partition)
            wait_until(lambda: stored(ours) == stored(theirs) == once_each(clicks(0, 10)))
    assert "not advancing" not in caplog.text


def test_a_rolling_restart_under_traffic_costs_no_scan(counting, monkeypatch):
    settings = replace(counting, auto_retrain=False)
    kafka.create_topic(settings, partitions=2)
    kafka.produce(settings, sent := clicks(0, 50))
    drain(settings)
    scans, survey = [], Histories.survey
    monkeypatch.setattr(Histories, "survey", lambda *args: scans.append(args) or survey(*args))

    def keep_sending_until(condition):
        def send():
            sent.extend(events := clicks(len(sent), len(sent) + 4))
            publisher.send([e["item"].encode() for e in events], list(map(kafka.as_bytes, events)))
            described = admin.describe_groups([group])[group]
            return described["group_state"] == "Stable" and condition(len(described["members"]))

        wait_until(send)

    group = group_of(settings)
    with Publisher(settings) as publisher, kafka.admin(settings) as admin, ExitStack() as old:
        old.enter_context(consuming(settings))
        with consuming(settings) as new:
            keep_sending_until(lambda members: members == 2 and new.tally.applied)
            old.close()
            keep_sending_until(lambda members: members == 1)
            with Store.open(settings) as store:
                wait_until(lambda: sum(store.sources.visible().values()) == len(sent))
    assert scans == []
    assert stored(settings) == once_each(sent)


def test_a_worker_decodes_with_the_stored_event_types(counting):
    kafka.create_topic(counting)
    Store.open(replace(counting, event_types={"view": "1", "buy": "5", "ping": "ignore"})).close()
    events = [{"user": "a", "item": kind, "type": kind} for kind in ("view", "buy", "ping")]
    kafka.produce(counting, events)
    drain(counting)
    assert stored(counting) == {("a", "view"): 1, ("a", "buy"): 5}


def test_retention_by_size_shortens_the_headroom(counting, monkeypatch):
    kafka.create_topic(counting, retention_ms=-1, retention_bytes=100_000)
    recorder, clock = ConsumerRecorder(), SimpleNamespace(time=lambda: 0.0)
    monkeypatch.setattr("stream_lfm.consume.metrics.time", clock)

    def headroom_after_writing(count, now):
        kafka.produce(counting, [b"x" * 1000] * count)
        clock.time, metadata = lambda: now, topic.metadata()
        gauges.report(metadata, {0: 0}, topic.firsts(metadata), topic.ends(metadata))
        return [one.samples[0].value for one in recorder.collect() if one.name.endswith("headroom_seconds")]

    with Topic(counting) as topic:
        gauges = LagGauges(recorder, topic)
        assert headroom_after_writing(10, now=0.0) == []
        # Room for about 100 records, 20 of them unread, and one more every 10 s.
        assert headroom_after_writing(10, now=100.0) == [pytest.approx(780, rel=0.1)]
        assert headroom_after_writing(100, now=200.0) == [0]


def test_metrics_follow_the_work(counting):
    kafka.create_topic(counting, retention_ms=3_600_000)

    def metrics():
        return {s.name: s.value for family in consumer.recorder.collect() for s in family.samples}

    with consuming(counting) as consumer:
        kafka.produce(counting, [*clicks(0, 5), b"{"])
        wait_until(lambda: metrics()["stream_lfm_retention_headroom_events"] == 6)
        expected = {
            "consumer_ready": 1,
            "events_total": 5,
            "rejects_total": 1,
            "lag_events": 0,
            "lag_seconds": 0,
            "retention_headroom_seconds": 3600,
            "visible_delay_seconds_count": 6,
        }
        assert {name: metrics()["stream_lfm_" + name] for name in expected} == expected


def test_dead_letters_carry_the_original_bytes_and_the_reason(kafka_settings):
    settings = replace(kafka_settings, dead_letter_topic=kafka_settings.topic + "-dead", topic_partitions=1)
    kafka.create_topic(settings)
    huge = b"x" * 2_000_000
    values, keys = [rating("a", "x"), b"\xff\xfe", None, huge], [b"k0", b"k1", b"k2", b"k3"]
    with Publisher(settings) as publisher:  # compressed, the huge one fits a broker's limit
        publisher.send(keys, list(map(kafka.as_bytes, values)))
    drain(settings)

    letters = kafka.consume_all(settings, settings.dead_letter_topic)
    assert [(letter.key, letter.value) for letter in letters[:2]] == [(b"k1", b"\xff\xfe"), (b"k2", None)]
    headers = [dict(letter.headers) for letter in letters]
    assert [h["stream-lfm.offset"] for h in headers] == [b"1", b"2", b"3"]
    assert [h["stream-lfm.reason"].decode() for h in headers] == [r.reason for r in rejects_of(settings)]
    assert ["stream-lfm.truncated" in h for h in headers] == [False, False, True]


class TestFirstRecords:
    def test_all_failing_stops_without_advancing_and_names_the_setting(self, kafka_settings):
        kafka.create_topic(kafka_settings)
        kafka.produce(kafka_settings, NESTED)
        advice = r"(?s)offset 0.*payload.*USER_FIELD=payload.user_id"
        with pytest.raises(InputError, match=advice), consuming(kafka_settings) as consumer:
            consumer.done.result(60)
        assert rejects_of(kafka_settings) == []

        fields = {f"{name}_field": f"payload.{name}_id" for name in ("user", "item")}
        assert drain(replace(kafka_settings, rating_field="payload.rating", **fields)).applied == 8

    def test_a_stray_is_held_until_something_is_readable(self, kafka_settings, caplog):
        kafka.create_topic(kafka_settings, partitions=2)
        kafka.produce(kafka_settings, [b"hello"], partition=0)
        with pytest.raises(InputError, match="hello"):
            drain(kafka_settings)
        with consuming(kafka_settings) as consumer:
            wait_until(lambda: "Waiting for a readable record" in caplog.text)
            kafka.produce(kafka_settings, [rating("a", "x")], partition=1)
            wait_until(lambda: (consumer.tally.applied, consumer.tally.rejected) == (1, 1))

    def test_failures_after_a_success_are_only_set_aside(self, kafka_settings):
        kafka.create_topic(kafka_settings)
        kafka.produce(kafka_settings, [rating("a", "x")])
        drain(kafka_settings)
        kafka.produce(kafka_settings, NESTED)
        assert drain(kafka_settings).rejected == 8

    def test_the_stop_can_be_turned_off(self, kafka_settings):
        kafka.create_topic(kafka_settings)
        kafka.produce(kafka_settings, NESTED)
        assert drain(replace(kafka_settings, stop_if_unreadable=False)).rejected == 8


class TestStartAt:
    @pytest.mark.parametrize("kafka_time_is_event_time", [True, False])
    def test_history_and_topic_together_count_each_event_once(self, counting, kafka_time_is_event_time):
        kafka.create_topic(counting, retention_ms=-1)
        events = [rating("a", n, timestamp=1_700_000_000 + 1800 * n) for n in range(10)]
        times = [event["timestamp"] * 1000 for event in events] if kafka_time_is_event_time else None
        kafka.produce(counting, events, times_ms=times)

        assert drain(counting, start_at=events[6]["timestamp"] * 10**6).applied == 4

        late = rating("a", "late", timestamp=1_600_000_000)
        kafka.produce(counting, [late])
        drain(counting, start_at=10**6)  # a store keeps its place
        assert stored(counting) == once_each([*events[6:], late])
