"""Partitions led by different brokers, one of which dies or loses its controller."""

import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from types import SimpleNamespace

import pytest
from kafka.partitioner import murmur2

from stream_lfm.consume.offsets import OffsetTracker, accept_gaps
from stream_lfm.errors import UnavailableError
from stream_lfm.kafka.publisher import Publisher
from stream_lfm.kafka.topic import Topic
from stream_lfm.local.address import HOST, free_port
from stream_lfm.local.kafka_server import KafkaServer
from stream_lfm.store.store import Store
from tests.support import kafka
from tests.support.consuming import clicks, consuming, drain, once_each, stored
from tests.support.servers import started
from tests.support.waiting import wait_until


class Link:
    """Forwards connections to a local port, and drops them while `up` is false."""

    def __init__(self, port):
        self.up = True
        self.listener = socket.create_server((HOST, 0))
        threading.Thread(target=self._accept, args=[port], daemon=True).start()

    def _accept(self, port):
        with suppress(OSError):
            while True:
                ends = self.listener.accept()[0], socket.create_connection((HOST, port))
                for pair in (ends, ends[::-1]):
                    threading.Thread(target=self._forward, args=pair, daemon=True).start()

    def _forward(self, source, target):
        with source, suppress(OSError):
            while (data := source.recv(65536)) and self.up:
                target.sendall(data)
            target.shutdown(socket.SHUT_RDWR)


def properties(path):
    return dict(line.split("=", 1) for line in path.read_text().splitlines() if "=" in line)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """The first broker is the controller too, which the second reaches through a link."""
    folder = tmp_path_factory.mktemp("two-brokers")
    port, controller = free_port(), free_port()
    link = Link(controller)
    linked = f"{HOST}:{link.listener.getsockname()[1]}"
    config = {
        **kafka.QUICK_FAILOVER,
        "listeners": f"PLAINTEXT://{HOST}:{port},CONTROLLER://{HOST}:{controller}",
        "advertised.listeners": f"PLAINTEXT://{HOST}:{port},CONTROLLER://{linked}",
        "controller.quorum.voters": f"1@{HOST}:{controller}",
    }
    with started(KafkaServer(folder / "1", config)) as first:
        (data := folder / "2" / "data").mkdir(parents=True)
        cluster_id = properties(first.folder / "data" / "meta.properties")["cluster.id"]
        (data / "meta.properties").write_text(f"version=1\nnode.id=2\ncluster.id={cluster_id}\n")
        listener = f"PLAINTEXT://{HOST}:{free_port()}"
        config = {
            **kafka.QUICK_FAILOVER,
            "node.id": "2",
            "process.roles": "broker",
            "listeners": listener,
            "advertised.listeners": listener,
            "controller.quorum.voters": f"1@{linked}",
        }
        with link.listener, started(KafkaServer(folder / "2", config)) as second:
            yield SimpleNamespace(servers=f"{HOST}:{port}", second=second, link=link)


@pytest.fixture
def on_cluster(settings, cluster):
    settings = replace(settings, kafka_servers=cluster.servers, feedback="implicit")
    cluster.second.start()

    def both_serve():
        with kafka.admin(settings) as admin:
            return sum(not broker["is_fenced"] for broker in admin.describe_cluster()["brokers"]) == 2

    wait_until(both_serve, every=0.2)
    return settings


def create_topic(settings, *replicas):
    """One partition for each list of broker ids; the first of each leads."""
    with kafka.admin(settings) as admin:
        admin.create_topics(
            {settings.topic: {"assignments": dict(enumerate(replicas))}}, wait_for_metadata=True
        )


def test_a_leader_that_has_lost_its_controller_is_not_taken_for_truncation(on_cluster, cluster, monkeypatch):
    settings, old_leader = on_cluster, cluster.second.config["listeners"].partition("//")[2]
    create_topic(settings, [2, 1])
    kafka.produce(settings, clicks(0, 100))
    drain(settings)
    cluster.link.up = False
    try:
        with Topic(settings) as topic, monkeypatch.context() as patch:
            patch.setattr("stream_lfm.kafka.topic._ONE_BROKER_SECONDS", 0.1)
            wait_until(lambda: topic.metadata().leaders == (1,), every=0.2)  # whichever broker it asked first
        kafka.produce(settings, clicks(100, 200))
        assert drain(settings).applied == 100

        def asks_the_old_leader(ask):
            """It still names itself as the leader, of 100 records. A client picks either broker."""
            with Topic(replace(settings, kafka_servers=old_leader)) as topic, Store.open(settings) as store:
                try:
                    assert not ask(topic, store)
                except UnavailableError as error:
                    return "no newer leader epoch" in str(error)

        wait_until(lambda: asks_the_old_leader(lambda t, s: OffsetTracker(settings, s, t).review()))
        wait_until(lambda: asks_the_old_leader(accept_gaps))
    finally:
        cluster.link.up = True
    assert drain(settings).applied == 0
    assert stored(settings) == once_each(clicks(0, 200))


def test_a_dead_broker_stops_only_the_partitions_that_have_no_other_replica(on_cluster, cluster, caplog):
    settings, sent, enough = on_cluster, [], threading.Event()
    lone = replace(settings, namespace=settings.namespace + "-2", topic=settings.topic + "-2")
    create_topic(settings, [1, 2], [2, 1])
    create_topic(lone, [1], [2])
    kafka.produce(lone, clicks(0, 5), partition=1)

    def feed():
        with Publisher(settings) as publisher:
            while not enough.wait(0.005):
                events = clicks(len(sent), len(sent) + 10)
                publisher.send([e["item"].encode() for e in events], list(map(kafka.as_bytes, events)))
                sent.extend(events)

    def make_progress():
        target = len(sent) + 300
        wait_until(lambda: consumer.tally.applied > target or consumer.done.done() or feeder.done())

    with consuming(settings) as consumer, ThreadPoolExecutor(1) as pool:
        feeder = pool.submit(feed)
        try:
            make_progress()
            cluster.second.kill()
            make_progress()
        finally:
            enough.set()
        feeder.result()
        wait_until(lambda: consumer.tally.applied >= len(sent) or consumer.done.done())
    assert stored(settings) == once_each(sent)

    with consuming(lone), Publisher(lone) as publisher:
        keys = {murmur2(key) % 2: key for key in (b"a", b"b", b"c", b"d", b"e", b"f")}
        waiting = publisher.submit([keys[1]], [kafka.as_bytes(clicks(5, 6)[0])])
        publisher.send([keys[0]] * 4, list(map(kafka.as_bytes, clicks(6, 10))))
        wait_until(lambda: stored(lone) == once_each(clicks(6, 10)))
        assert "partition 1. Reading the other partitions" in caplog.text and not waiting.done()
        cluster.second.start()
        wait_until(lambda: stored(lone) == once_each(clicks(0, 10)))
