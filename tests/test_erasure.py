"""What is erased from Python or the command line stays erased when the topic is replayed."""

import json
import threading
import time
from dataclasses import replace

import pytest

from stream_lfm import Event, Recommender
from stream_lfm.consume.consumer import Consumer
from stream_lfm.errors import UnavailableError
from stream_lfm.kafka.publisher import Publisher
from stream_lfm.local.address import HOST, free_port


def produce(settings, *events):
    with Publisher(settings) as publisher:
        publisher.send([one["user"].encode() for one in events], [json.dumps(one).encode() for one in events])


def drained(settings):
    """Each user's items, once the whole topic is applied."""
    Consumer(settings).run(threading.Event(), drain=True)
    with Recommender(settings) as lfm:
        return {user: {rated.item for rated in lfm.history(user)} for user in lfm.recent_users(100)}


@pytest.mark.parametrize("feedback", ["ratings", "implicit"])
@pytest.mark.parametrize("ahead", [-60, 30])
def test_a_rebuild_from_the_topic_brings_nothing_back(kafka_settings, feedback, ahead):
    settings = replace(kafka_settings, feedback=feedback)
    pairs = [("ann", "a"), ("bob", "a"), ("bob", "b"), ("bob", "c"), ("guest", "d")]
    when = time.time() + ahead
    produce(settings, *({"user": u, "item": i, "rating": 4, "timestamp": when} for u, i in pairs))
    drained(settings)
    with Recommender(settings) as lfm:
        lfm.forget_user("ann")
        lfm.delete("bob", "a")
        lfm.delete_item("c")
        lfm.merge_users("guest", into="bob")
        assert lfm.history("ann") == []
        assert {rated.item: rated.rating for rated in lfm.history("bob")} == {"b": 4, "d": 4}

    assert drained(settings) == {"bob": {"b", "d"}}
    assert drained(replace(settings, namespace=settings.namespace + "-rebuilt")) == {"bob": {"b", "d"}}


@pytest.mark.parametrize("ahead", [-60, 30])
def test_the_topics_copy_of_an_erasure_spares_what_was_rated_after_it(kafka_settings, ahead):
    with Recommender(kafka_settings) as lfm:
        lfm.ingest(Event(user=user, item="a", rating=4, timestamp=time.time() + ahead) for user in "uv")
        lfm.ingest([Event(op="forget_user", user="u"), Event(user="u", item="b", rating=5)])
        lfm.delete("v", "a")
        lfm.ingest(Event(user="v", item="a", rating=2))
    assert drained(kafka_settings) == {"u": {"b"}, "v": {"a"}}


def test_an_erasure_that_kafka_does_not_take_is_an_error(settings):
    with Recommender(replace(settings, kafka_servers=f"{HOST}:{free_port()}", publish_timeout=0.5)) as lfm:
        lfm.ingest(Event(user="u", item="a", rating=4))
        with pytest.raises(UnavailableError, match="Kafka"):
            lfm.forget_user("u")
        assert len(lfm.history("u")) == 1


def test_the_commands_merge_and_forget(run_cli, settings):
    assert "does not exist" in run_cli("forget", "ann", settings=settings, code=1).stderr
    with Recommender(settings) as lfm:
        lfm.ingest([Event(user="guest", item="a", rating=4), Event(user="ann", item="b", rating=2)])
        run_cli("merge-users", "guest", "ann", settings=settings)
        assert {rated.item for rated in lfm.history("ann")} == {"a", "b"}
        assert run_cli.json("forget", "ann", settings=settings) == {"forgotten": "ann"}
        assert lfm.history("ann") == lfm.history("guest") == []
