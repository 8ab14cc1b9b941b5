import os
import secrets
from dataclasses import replace
from pathlib import Path

import pytest

from stream_lfm.settings import Settings
from stream_lfm.settings.loading import PREFIX
from tests.support.cli import Cli
from tests.support.servers import shared_kafka, shared_redis


def pytest_configure():
    # The developer's own settings must not point a test at a real store.
    for variable in list(os.environ):
        if variable.startswith(PREFIX) and not variable.startswith(PREFIX + "TEST_"):
            del os.environ[variable]


@pytest.fixture(scope="session")
def redis_url(tmp_path_factory):
    with shared_redis(tmp_path_factory.mktemp("redis")) as url:
        yield url


@pytest.fixture(scope="session")
def kafka_servers(tmp_path_factory):
    with shared_kafka(tmp_path_factory.mktemp("kafka")) as servers:
        yield servers


@pytest.fixture
def settings(redis_url, tmp_path):
    """A fresh namespace and topic name on the shared Redis."""
    name = f"test-{secrets.token_hex(6)}"
    return Settings(redis_url=redis_url, namespace=name, topic=name, data_dir=str(tmp_path / "data-dir"))


@pytest.fixture
def kafka_settings(settings, kafka_servers):
    return replace(settings, kafka_servers=kafka_servers)


@pytest.fixture(scope="session")
def real_data():
    folder = os.environ.get(PREFIX + "TEST_DATA")
    if not folder:
        pytest.skip(f"{PREFIX}TEST_DATA does not name a folder of real data sets")
    return Path(folder).absolute()


@pytest.fixture
def run_cli(tmp_path):
    cli = Cli(tmp_path)
    yield cli
    cli.close()
