from dataclasses import replace

import pytest

from stream_lfm.local.redis_server import RedisServer
from tests.support.servers import started


@pytest.fixture
def counting(kafka_settings):
    """Implicit feedback, where an event applied twice shows as a count of 2."""
    return replace(kafka_settings, feedback="implicit")


@pytest.fixture
def own_redis(tmp_path):
    with started(RedisServer(tmp_path / "redis")) as server:
        yield server
