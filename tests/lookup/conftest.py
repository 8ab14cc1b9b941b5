import secrets

import pytest

from stream_lfm import Recommender
from tests.support.cinema import cinema


@pytest.fixture
def lfm(settings):
    """The cinema, trained, in a namespace that the test may change."""
    with Recommender(settings) as recommender:
        recommender.ingest(cinema())
        recommender.retrain()
        yield recommender


@pytest.fixture(scope="session")
def shared(redis_url):
    """The same, for tests that only look."""
    with Recommender.connect(redis_url=redis_url, namespace=f"test-{secrets.token_hex(6)}") as recommender:
        recommender.ingest(cinema())
        recommender.retrain()
        yield recommender
