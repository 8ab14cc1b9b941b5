"""Partitions led by different brokers, one of which dies."""

import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from stream_lfm.kafka.publisher import Publisher
from stream_lfm.kafka.topic import Topic
from stream_lfm.local.address import HOST, free_port
from stream_lfm.local.kafka_server import KafkaServer
from tests.support import kafka
from tests.support.consuming import clicks, consuming, once_each, stored
from tests.support.servers import started
from tests.support.waiting import wait_until

REPLICATED = {"default.replication.factor": "2", **kafka.QUICK_FAILOVER}


def properties(path):
    return dict(line.split("=", 1) for line in path.read_text().splitlines() if "=" in line)


def second_broker(first, folder):
    (folder / "data").mkdir(parents=True)
    cluster = properties(first.folder / "data" / "meta.properties")["cluster.id"]
    (folder / "data" / "meta.properties").write_text(f"version=1\nnode.id=2\ncluster.id={cluster}\n")
    listener = f"PLAINTEXT://{HOST}:{free_port()}"
    config = {
        **REPLICATED,
        "node.id": "2",
        "process.roles": "broker",
        "listeners": listener,
        "advertised.listeners": listener,
        "controller.quorum.voters": properties(first.folder / "server.properties")[
            "controller.quorum.voters"
        ],
    }
    return KafkaServer(folder, config)


def test_publishing_and_consuming_across_a_change_of_leaders(settings, tmp_path):
    sent, enough = [], threading.Event()

    def feed():
        with Publisher(settings) as publisher:
            while not enough.wait(0.005):
                events = clicks(len(sent), len(sent) + 10)
                publisher.send([e["item"].encode() for e in events], list(map(kafka.as_bytes, events)))
                sent.extend(events)

    def make_progress():
        target = len(sent) + 300
        wait_until(lambda: consumer.tally.applied > target or consumer.done.done() or feeder.done())

    with (
        started(KafkaServer(tmp_path / "1", REPLICATED)) as first,
        started(second_broker(first, tmp_path / "2")) as second,
    ):
        settings = replace(settings, kafka_servers=first.servers, feedback="implicit")
        with Topic(settings) as topic, ThreadPoolExecutor(1) as pool:
            with kafka.admin(settings) as admin:
                wait_until(lambda: len(admin.describe_cluster()["brokers"]) == 2)
            assert len(set(topic.ensure().leaders)) == 2
            with consuming(settings) as consumer:
                feeder = pool.submit(feed)
                try:
                    make_progress()
                    second.kill()
                    wait_until(lambda: not consumer.ready.is_set())
                    make_progress()
                finally:
                    enough.set()
                feeder.result()
                wait_until(lambda: consumer.tally.applied >= len(sent) or consumer.done.done())
            assert len(set(topic.layout().leaders)) == 1
    assert stored(settings) == once_each(sent)
