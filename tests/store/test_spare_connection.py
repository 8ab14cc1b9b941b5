import os

import pytest
import redis

from stream_lfm.local.redis_server import RedisServer
from stream_lfm.store.servers import Servers

WHO = (0, ("CLIENT", "ID"))


@pytest.fixture
def url(tmp_path):
    with RedisServer(tmp_path / "redis", ["appendonly no"]) as server:
        yield server.url


def test_a_connection_that_redis_closed_while_idle_is_replaced(url):
    servers = Servers(url, 30)
    first = servers.one(WHO)
    assert servers.one(WHO) == first
    redis.Redis.from_url(url).client_kill_filter(_id=first)
    assert servers.one(WHO) != first
    servers.close()


def test_started_calls_keep_their_own_replies_and_a_dropped_one_answers_nobody(url):
    servers = Servers(url, 30)
    first, dropped, last = (servers.start([(0, ("ECHO", word))]) for word in ("first", "dropped", "last"))
    del dropped
    assert servers.one((0, ("ECHO", "between"))) == b"between"
    assert (last.replies(), first.replies()) == ([b"last"], [b"first"])
    assert [servers.one((0, ("ECHO", "after"))) for _ in range(3)] == [b"after"] * 3
    servers.close()


def test_started_calls_are_sent_again_if_their_connection_is_lost(url):
    servers = Servers(url, 30)
    waiting = servers.one(WHO)
    started = servers.start([(0, ("BLPOP", "list", 0))])
    other = redis.Redis.from_url(url)
    other.client_kill_filter(_id=waiting)
    other.rpush("list", "value")
    assert started.replies() == [[b"list", b"value"]]
    servers.close()


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_process_has_a_connection_of_its_own(url):
    servers = Servers(url, 30)
    parents = servers.one(WHO)
    if not (child := os.fork()):
        try:
            os._exit(int(servers.one(WHO) == parents))
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0
    assert servers.one(WHO) == parents
    servers.close()
