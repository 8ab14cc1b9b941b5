"""Fill in unset addresses with the data directory's own servers, for as long as a block runs."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from platformdirs import user_data_path

from stream_lfm.local.kafka_server import KafkaServer
from stream_lfm.local.redis_server import RedisServer
from stream_lfm.settings import Settings


def data_folder(settings: Settings) -> Path:
    return Path(settings.data_dir).expanduser() if settings.data_dir else user_data_path("stream-lfm")


@contextmanager
def local_redis(settings: Settings) -> Iterator[Settings]:
    if settings.redis_url:
        yield settings
        return
    with RedisServer(data_folder(settings) / "redis") as server:
        yield replace(settings, redis_url=server.url)


@contextmanager
def local_kafka(settings: Settings) -> Iterator[Settings]:
    if settings.kafka_servers:
        yield settings
        return
    with KafkaServer(data_folder(settings) / "kafka") as server:
        yield replace(settings, kafka_servers=server.servers)


@contextmanager
def running_kafka(settings: Settings) -> Iterator[Settings]:
    """As `local_kafka`, but never launches a broker: with none running, the address stays unset."""
    folder = data_folder(settings) / "kafka"
    # os.path.isdir also says no to a home folder that this user may not read, as in a container.
    if settings.kafka_servers or not os.path.isdir(folder):
        yield settings
        return
    server = KafkaServer(folder)
    try:
        yield replace(settings, kafka_servers=server.servers) if server.join() else settings
    finally:
        server.stop()
