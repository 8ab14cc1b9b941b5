import secrets

import pytest

from stream_lfm.settings import Settings
from tests.support.http import fill, served


@pytest.fixture(scope="module")
def filled(redis_url):
    """The settings of a trained namespace, which the module's tests share."""
    settings = Settings(redis_url=redis_url, namespace=f"test-{secrets.token_hex(6)}", auto_retrain=False)
    fill(settings)
    return settings


@pytest.fixture(scope="module")
def api(filled):
    with served(filled) as api:
        yield api
