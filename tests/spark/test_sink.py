import datetime
from dataclasses import replace

import numpy as np
import pytest
from pyspark.sql import functions as sql

from stream_lfm.consume.gaps import MissingEventsError
from stream_lfm.errors import GapError, InputError, UsageError
from stream_lfm.kafka.topic import Topic
from stream_lfm.recommender import Recommender
from stream_lfm.spark.sink import Sink
from stream_lfm.store.store import Store
from tests.support import kafka
from tests.support.cli import variables
from tests.support.consuming import clicks, drain, once_each, rating, stored
from tests.support.docs import ROOT, blocks
from tests.support.waiting import wait_until

COLUMNS = "topic string, partition int, offset long, key binary, value binary, timestamp timestamp"


@pytest.fixture
def counting(kafka_settings):
    """Implicit events add up, so one that is applied twice shows."""
    settings = replace(kafka_settings, feedback="implicit")
    kafka.create_topic(settings)
    return settings


def frame_of(spark, settings, records):
    """What the Kafka source would deliver."""
    now = datetime.datetime.now()
    rows = [(settings.topic, one.partition, one.offset, one.key, one.value, now) for one in records]
    return spark.createDataFrame(spark.sparkContext.parallelize(rows, 1), COLUMNS)


def run_job(spark, settings, sink, checkpoint, **options):
    source = spark.readStream.format("kafka").options(
        **{"kafka.bootstrap.servers": settings.kafka_servers, "kafka.isolation.level": "read_committed"},
        subscribe=settings.topic,
        startingOffsets="earliest",
        **options,
    )
    writer = source.load().writeStream.foreachBatch(sink).option("checkpointLocation", str(checkpoint))
    query = writer.trigger(availableNow=True).start()
    query.awaitTermination()
    return query


def lag(settings):
    with Store.open(settings) as store, Topic(settings) as topic:
        return topic.lag({source: done.lowest for source, done in store.sources.progress().items()}).events


def test_a_streaming_job_gives_the_consumers_predictions(spark, kafka_settings, tmp_path):
    settings = replace(kafka_settings, auto_retrain=False, factors=4)
    twin = replace(settings, namespace=settings.namespace + "-consumer")
    random = np.random.default_rng(0)
    events = [
        rating(user, item, float(1 + 3 * (user % 2 == item % 2) + random.random()), 1_700_000_000 + second)
        for second, (user, item) in enumerate(random.integers(0, (80, 40), (1500, 2)).tolist())
    ]
    kafka.create_topic(settings, partitions=2)

    def produce(some):
        for partition in range(2):
            kafka.produce(settings, [one for one in some if int(one["user"]) % 2 == partition], partition)

    def predictions(settings):
        with Recommender(settings) as recommender:
            return [recommender.predict(str(user), str(item)) for user in range(20) for item in range(10)]

    with Sink(settings) as sink:
        for some in (events[:1200], events[1200:]):  # the first trains, the second updates live
            produce(some)
            run_job(spark, settings, sink, tmp_path / "checkpoint")
            drain(twin)
            np.testing.assert_allclose(predictions(settings), predictions(twin), atol=0.02)
        assert np.std(predictions(settings)) > 1

        replay = run_job(spark, settings, sink, tmp_path / "lost-checkpoint", maxOffsetsPerTrigger=800)
        assert len(replay.recentProgress) > 1
        assert sink.tally.applied == len(events)
    assert stored(settings) == stored(twin)
    assert lag(settings) == 0


def test_repeats_count_once_and_either_reader_takes_over(spark, counting):
    kafka.produce(counting, clicks(0, 10))
    drain(counting)
    kafka.produce(counting, [*clicks(10, 20), b"{broken", *clicks(20, 30)])
    overlapping = frame_of(spark, counting, kafka.consume_all(counting)[5:25][::-1])
    with Sink(replace(counting, max_batch=8)) as sink:  # so that it comes in three pieces
        sink(overlapping, 0)
        sink(overlapping, 0)
        assert (sink.tally.applied, sink.tally.rejected) == (14, 1)
    assert stored(counting) == once_each(clicks(0, 24))
    assert drain(counting).applied == 6
    assert stored(counting) == once_each(clicks(0, 30))


def test_a_gap_is_an_error_unless_its_rows_are_marked(spark, counting):
    kafka.produce(counting, clicks(0, 10))
    frame = frame_of(spark, counting, kafka.consume_all(counting))
    with Sink(counting) as sink:
        with pytest.raises(GapError, match="needs offset 0, but the micro-batch goes on at 4"):
            sink(frame.where("offset >= 4"))
        with pytest.raises(GapError, match="needs offset 6, but the micro-batch goes on at 7"):
            sink(frame.where("offset != 6"))
        assert stored(counting) == {}
        sink(frame.withColumn("skip", sql.expr("offset = 6")))
    assert stored(counting) == once_each(clicks(0, 6) + clicks(7, 10))


def test_records_lost_to_retention_are_a_gap(spark, counting):
    kafka.produce(counting, clicks(0, 2))
    drain(counting)
    kafka.produce(counting, clicks(2, 10))
    kafka.delete_records(counting, 5)
    with Sink(counting) as sink, pytest.raises(MissingEventsError, match="offsets 2 to 4"):
        sink(frame_of(spark, counting, kafka.consume_all(counting)))


def test_transactions_leave_no_gaps(spark, counting, tmp_path):
    with kafka.producer(counting, transactional_id=counting.topic) as producer:
        producer.init_transactions()
        commit, abort = producer.commit_transaction, producer.abort_transaction
        for first, finish in [(0, commit), (5, abort), (10, commit)]:
            producer.begin_transaction()
            for event in clicks(first, first + 5):
                producer.send(counting.topic, kafka.as_bytes(event)).get(60)
            finish()
    wait_until(lambda: kafka.end_offsets(counting) == [18])
    uncommitted = spark.read.format("kafka").option("kafka.bootstrap.servers", counting.kafka_servers)
    with Sink(counting) as sink:
        with pytest.raises(InputError, match=r"no committed record at offset 6.*read_committed"):
            sink(uncommitted.option("subscribe", counting.topic).load())
        run_job(spark, counting, sink, tmp_path / "checkpoint")
    assert stored(counting) == once_each(clicks(0, 5) + clicks(10, 15))
    assert lag(counting) == 0


def test_rejects_reach_the_dead_letter_topic_with_their_keys(spark, counting):
    settings = replace(counting, dead_letter_topic=counting.topic + "-dead")
    kafka.produce(settings, [*clicks(0, 1), b"{one", b"{two"], keys=[b"first", None, b"third"])
    with Sink(settings) as sink:
        sink(frame_of(spark, settings, kafka.consume_all(settings)))
    letters = kafka.consume_all(settings, settings.dead_letter_topic)
    assert {letter.value: letter.key for letter in letters} == {b"{one": None, b"{two": b"third"}


def test_frames_that_cannot_be_counted_are_refused(spark, counting):
    kafka.produce(counting, [{"who": "ann", "what": number} for number in range(6)])
    frame = frame_of(spark, counting, kafka.consume_all(counting))
    with Sink(counting) as sink:
        with pytest.raises(UsageError, match="lacks offset"):
            sink(frame.drop("offset"))
        with pytest.raises(InputError, match="offset 0 twice"):
            sink(frame.union(frame))
        with pytest.raises(InputError, match="Stopped without advancing"):
            sink(frame)
    assert lag(counting) == 6


def test_the_manuals_examples_run(spark, kafka_settings, tmp_path, monkeypatch):
    for name, value in variables(replace(kafka_settings, iterations=1)).items():
        monkeypatch.setenv(name, value)
    kafka.create_topic(kafka_settings, partitions=1)
    kafka.produce(kafka_settings, [rating(2, 2, 4.0, 1_700_000_000)], 0)
    program = "\n".join(blocks((ROOT / "docs" / "spark.md").read_text(), "python"))
    program = program.replace(
        '"checkpoint")', f"{str(tmp_path / 'checkpoint')!r}).trigger(availableNow=True)"
    )
    with Recommender(kafka_settings) as recommender:
        recommender.ingest([{"user": "1", "item": "1", "rating": 5}])
        exec(program, {"spark": spark})
        assert (recommender.status().generation, recommender.status().ratings) == (2, 2)
