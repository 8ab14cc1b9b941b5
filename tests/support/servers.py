"""The Redis and Kafka that tests share: given by address, in Docker, or native, in that order."""

import os
from contextlib import contextmanager, suppress
from functools import cache

import pytest

from stream_lfm.errors import UnavailableError
from stream_lfm.local.address import HOST, free_port
from stream_lfm.local.kafka_server import SINGLE_NODE, KafkaServer
from stream_lfm.local.programs import KAFKA_VERSION
from stream_lfm.local.redis_server import RedisServer

REDIS_IMAGE = "redis:7.0.15"
KAFKA_IMAGE = f"apache/kafka:{KAFKA_VERSION}"


def missing(reason):
    """Skip a test whose server or tool cannot be had; in CI that is a failure."""
    (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)


@contextmanager
def started(server):
    """Run a native server for the block."""
    try:
        server.start()
    except UnavailableError as error:
        missing(str(error))
    try:
        yield server
    finally:
        server.stop()


class SentinelServer(RedisServer):
    """A Redis Sentinel; `config` holds its `sentinel monitor ...` lines."""

    ready_line = "Sentinel ID is"

    def _base_config(self):
        return []

    def _prepare(self):
        return [*super()._prepare(), "--sentinel"]


@contextmanager
def shared_redis(folder):
    if url := os.environ.get("STREAM_LFM_TEST_REDIS_URL"):
        yield url
    elif _docker_answers():
        port = free_port()
        with _container(REDIS_IMAGE, {6379: port}, RedisServer.ready_line, {}):
            yield f"redis://{HOST}:{port}/0"
    else:
        with started(RedisServer(folder)) as server:
            yield server.url


@contextmanager
def shared_kafka(folder):
    if servers := os.environ.get("STREAM_LFM_TEST_KAFKA_SERVERS"):
        yield servers
    elif _docker_answers():
        port = free_port()
        properties = {
            **SINGLE_NODE,
            "listeners": "OUTSIDE://:9092,CONTROLLER://:9093,INSIDE://:9094",
            "advertised.listeners": f"OUTSIDE://{HOST}:{port},INSIDE://localhost:9094",
            "listener.security.protocol.map": "OUTSIDE:PLAINTEXT,CONTROLLER:PLAINTEXT,INSIDE:PLAINTEXT",
            "inter.broker.listener.name": "INSIDE",
            "controller.quorum.voters": "1@localhost:9093",
        }
        variables = {"KAFKA_" + key.upper().replace(".", "_"): value for key, value in properties.items()}
        with _container(KAFKA_IMAGE, {9092: port}, KafkaServer.ready_line, variables):
            yield f"{HOST}:{port}"
    else:
        with started(KafkaServer(folder)) as server:
            yield server.servers


@cache
def _docker_answers():
    import docker

    # Without an engine to look for, none is contacted.
    if not (os.environ.get("DOCKER_HOST") or os.path.exists("/var/run/docker.sock")):
        return False
    with suppress(docker.errors.DockerException, OSError):
        return docker.from_env(timeout=5).ping()
    return False


def _container(image, ports, ready_line, variables):
    from testcontainers.core.container import DockerContainer
    from testcontainers.core.wait_strategies import LogMessageWaitStrategy

    container = DockerContainer(image).with_envs(**variables).waiting_for(LogMessageWaitStrategy(ready_line))
    for inside, outside in ports.items():
        container.ports[str(inside)] = (HOST, outside)  # with_bind_ports cannot keep a port on loopback
    return container
