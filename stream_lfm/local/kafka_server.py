"""A one-node Apache Kafka broker in KRaft mode, on loopback."""

import base64
import os
from collections.abc import Mapping
from pathlib import Path

from stream_lfm.local.address import HOST, free_port
from stream_lfm.local.programs import java_program, kafka_jars, run_tool
from stream_lfm.local.server import Server

_LOGGING = """\
appender.out.type=Console
appender.out.name=out
appender.out.layout.type=PatternLayout
appender.out.layout.pattern=%d %p %m%n
rootLogger.level=WARN
rootLogger.appenderRef.out.ref=out
logger.ready.name=kafka.server.KafkaRaftServer
logger.ready.level=INFO
"""

# What a single broker needs for groups and transactions to be available, and quickly.
SINGLE_NODE = {
    "process.roles": "broker,controller",
    "node.id": "1",
    "controller.listener.names": "CONTROLLER",
    "offsets.topic.replication.factor": "1",
    "offsets.topic.num.partitions": "1",
    "transaction.state.log.replication.factor": "1",
    "transaction.state.log.min.isr": "1",
    "transaction.state.log.num.partitions": "1",
    "group.initial.rebalance.delay.ms": "0",
    "group.min.session.timeout.ms": "1000",
}


class KafkaServer(Server):
    """`config` overrides broker properties; `listeners` adds ports by protocol, such as {"SSL": 19093}."""

    name = "Kafka"
    ready_line = "Kafka Server started"

    def __init__(
        self,
        folder: Path,
        config: Mapping[str, str] | None = None,
        *,
        listeners: Mapping[str, int] | None = None,
    ) -> None:
        super().__init__(folder)
        self.config = dict(config or {})
        self.listeners = dict(listeners or {})

    @property
    def servers(self) -> str:
        return f"{HOST}:{self.port}"

    def _prepare(self) -> list[str]:
        java = [str(java_program()), "-Xmx1g", "-XX:-UsePerfData", "-cp", str(kafka_jars() / "*")]
        java.append("-Dlog4j2.configurationFile=log4j2.properties")
        (self.folder / "log4j2.properties").write_text(_LOGGING)
        properties = "".join(f"{key}={value}\n" for key, value in self._properties().items())
        (self.folder / "server.properties").write_text(properties)
        if not (self.folder / "data" / "meta.properties").exists():
            # The first byte is zero so that the id cannot start with a dash.
            cluster = base64.urlsafe_b64encode(b"\0" + os.urandom(15)).decode().rstrip("=")
            tool = ["-XX:TieredStopAtLevel=1", "kafka.tools.StorageTool", "format", "-t", cluster]
            run_tool(
                [*java, *tool, "-c", "server.properties"], self.folder, "Kafka could not format its folder"
            )
        return [*java, "kafka.Kafka", "server.properties"]

    def _properties(self) -> dict[str, str]:
        ports = {"PLAINTEXT": self.port, **self.listeners}
        controller = free_port()
        advertised = ",".join(f"{protocol}://{HOST}:{port}" for protocol, port in ports.items())
        return {
            **SINGLE_NODE,
            "listeners": f"{advertised},CONTROLLER://{HOST}:{controller}",
            "advertised.listeners": advertised,
            "listener.security.protocol.map": ",".join(
                ["CONTROLLER:PLAINTEXT", *(f"{p}:{p}" for p in ports)]
            ),
            "controller.quorum.voters": f"1@{HOST}:{controller}",
            "log.dirs": "data",
            "log.cleaner.dedupe.buffer.size": str(16 << 20),
            **self.config,
        }
