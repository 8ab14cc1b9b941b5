"""What only an older broker shows: Kafka 3.7 under ZooKeeper, upgraded from the protocol of 2.7."""

import subprocess
from dataclasses import replace

import pytest
from kafka import OffsetSpec, TopicPartition

from stream_lfm.errors import UnavailableError
from stream_lfm.kafka.publisher import Publisher
from stream_lfm.kafka.topic import Topic
from stream_lfm.local.address import HOST
from stream_lfm.local.programs import java_program, kafka_jars
from stream_lfm.local.server import Server
from stream_lfm.store.store import Store
from tests.support import kafka
from tests.support.consuming import accept, clicks, consuming, drain, once_each, stored
from tests.support.servers import started
from tests.support.waiting import wait_until

VERSION = "3.7.2"
ARTIFACTS = [
    f"org.apache.kafka:kafka_2.13:{VERSION}",
    f"org.apache.kafka:kafka-storage:{VERSION}:test",  # has a tiered storage that uses a local folder
    f"org.apache.kafka:kafka-clients:{VERSION}:test",
    "org.slf4j:slf4j-reload4j:1.7.36",
]
LOGGING = """\
log4j.rootLogger=WARN, out
log4j.appender.out=org.apache.log4j.ConsoleAppender
log4j.appender.out.layout=org.apache.log4j.SimpleLayout
log4j.logger.kafka.server.KafkaServer=INFO
log4j.logger.org.apache.zookeeper.server.ContainerManager=INFO
"""
TIERED = {
    "remote.log.storage.system.enable": "true",
    "remote.log.storage.manager.class.name": "org.apache.kafka.server.log.remote.storage.LocalTieredStorage",
    "remote.log.storage.manager.impl.prefix": "rsm.config.",
    "rsm.config.dir": "remote",
    "remote.log.metadata.manager.listener.name": "PLAINTEXT",
    "rlmm.config.remote.log.metadata.topic.replication.factor": "1",
    "rlmm.config.remote.log.metadata.topic.num.partitions": "1",
    "remote.log.manager.task.interval.ms": "200",
    "log.retention.check.interval.ms": "200",
    "log.initial.task.delay.ms": "200",
}


class JavaServer(Server):
    def java(self, *arguments):
        (self.folder / "log4j.properties").write_text(LOGGING)
        options = ["-Xmx512m", "-XX:TieredStopAtLevel=1", "-Dlog4j.configuration=file:log4j.properties"]
        return [str(java_program()), *options, "-cp", str(kafka_jars(VERSION, ARTIFACTS) / "*"), *arguments]

    def configured(self, main_class, config):
        (self.folder / "server.properties").write_text("".join(f"{k}={v}\n" for k, v in config.items()))
        return self.java(main_class, "server.properties")


class ZooKeeper(JavaServer):
    name, ready_line = "ZooKeeper", "Using checkIntervalMs"

    def _prepare(self):
        config = {"dataDir": "data", "clientPortAddress": HOST, "clientPort": self.port}
        config["admin.enableServer"] = "false"
        return self.configured("org.apache.zookeeper.server.ZooKeeperServerMain", config)

    def run(self, *command):
        shell = self.java("org.apache.zookeeper.ZooKeeperMain", "-server", f"{HOST}:{self.port}", *command)
        subprocess.run(shell, cwd=self.folder, check=True, capture_output=True)


class Broker(JavaServer):
    name, ready_line = "Kafka", "] started"

    def __init__(self, folder, zookeeper):
        super().__init__(folder)
        self.config = {
            "broker.id": 1,
            "zookeeper.connect": f"{HOST}:{zookeeper.port}",
            "log.dirs": "data",
            "inter.broker.protocol.version": "2.7",
            "offsets.topic.replication.factor": 1,
            "offsets.topic.num.partitions": 1,
            "group.initial.rebalance.delay.ms": 0,
            "log.cleaner.enable": "false",
        }

    def _prepare(self):
        return self.configured("kafka.Kafka", self.config | {"listeners": f"PLAINTEXT://{HOST}:{self.port}"})


def test_an_upgrade_a_start_without_metadata_and_tiered_storage(settings, tmp_path):
    with (
        started(ZooKeeper(tmp_path / "zk")) as zookeeper,
        started(Broker(tmp_path / "1", zookeeper)) as broker,
    ):
        settings = replace(settings, kafka_servers=f"{HOST}:{broker.port}", feedback="implicit")
        kafka.create_topic(settings)
        kafka.produce(settings, clicks(0, 10))
        with consuming(settings) as consumer, Topic(settings) as topic, Store.open(settings) as store:
            wait_until(lambda: consumer.tally.applied == 10)
            assert topic.metadata().id == "0"

            # With an absent broker named as the controller, this one starts and is told nothing.
            broker.stop()
            zookeeper.run("create", "/controller", '{"version":1,"brokerid":9,"timestamp":"0"}')
            broker.config |= {"inter.broker.protocol.version": "3.7", **TIERED}
            broker.start()
            with pytest.raises(UnavailableError), Topic(settings, timeout=1) as starting:
                starting.metadata()
            wait_until(lambda: not consumer.ready.is_set())
            assert not consumer.done.done()

            zookeeper.run("delete", "/controller")
            events = clicks(10, 20)
            with Publisher(settings) as publisher:
                receipt = publisher.send([b"k"] * 10, list(map(kafka.as_bytes, events)))
            wait_until(
                lambda: consumer.done.done() or receipt.positions.items() <= store.sources.visible().items()
            )
            topic.close()
            assert topic.metadata().id != "0"
            assert topic.lag({name: at.lowest for name, at in store.sources.progress().items()}).events == 0
        assert accept(settings) == []
        assert drain(settings).applied == 0
        assert stored(settings) == once_each(clicks(0, 20))

        tiered = replace(settings, namespace=settings.namespace + "-2", topic=settings.topic + "-2")
        kafka.create_topic(tiered, remote_storage_enable="true", local_retention_ms=1, segment_bytes=1024)
        for first in range(0, 30, 5):
            kafka.produce(tiered, clicks(first, first + 5))
        with kafka.admin(tiered) as admin:
            oldest_local = {TopicPartition(tiered.topic, 0): OffsetSpec.EARLIEST_LOCAL}
            wait_until(
                lambda: any(at.offset for at in admin.list_partition_offsets(oldest_local).values()), 120, 0.5
            )
        drain(tiered)
        assert stored(tiered) == once_each(clicks(0, 30))
