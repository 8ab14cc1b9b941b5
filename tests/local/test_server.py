import os
import signal
import socket
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import redis

from stream_lfm.errors import UnavailableError
from stream_lfm.local.address import HOST
from stream_lfm.local.redis_server import RedisServer
from tests.support.servers import SentinelServer, started
from tests.support.tools import conda_tool
from tests.support.waiting import wait_until

HOLDER = """
import pathlib, sys
from stream_lfm.local.redis_server import RedisServer
with RedisServer(pathlib.Path(sys.argv[1])):
    print(flush=True)
    sys.stdin.read()
"""


def command(server, *words):
    with redis.Redis.from_url(server.url) as client:
        return client.execute_command(*words)


def hold(folder):
    holder = subprocess.Popen(
        [sys.executable, "-c", HOLDER, folder], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    )
    holder.stdout.readline()
    return holder


def test_data_and_address_outlive_a_stop_and_a_crash(tmp_path):
    with started(RedisServer(tmp_path / "a folder")) as first:
        command(first, "SET", "key", "kept")
        pid = first.pid
    with pytest.raises(ProcessLookupError):
        os.kill(pid, 0)
    with RedisServer(tmp_path / "a folder") as second:
        second.kill()
        assert not second.running
        assert second.start().url == first.url
        assert command(second, "GET", "key") == b"kept"


def test_other_users_of_the_machine_are_kept_out(tmp_path):
    with started(RedisServer(tmp_path)) as server:
        assert stat.S_IMODE(tmp_path.stat().st_mode) == 0o700
        with pytest.raises(redis.AuthenticationError):
            redis.Redis.from_url(f"redis://{HOST}:{server.port}").ping()
        with redis.Redis.from_url(server.url) as client:
            assert client.config_get("bind") == {"bind": HOST}


def test_the_first_user_leaving_does_not_stop_it_for_the_second(tmp_path):
    with hold(tmp_path) as first, RedisServer(tmp_path) as second:
        pid = second.pid
        first.communicate()
        assert command(second, "PING") and second.pid == pid
    assert not second.running


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_it_stops_when_its_only_user_is_killed(tmp_path, number):
    server = RedisServer(tmp_path)
    with hold(tmp_path) as holder:
        assert server.running
        holder.send_signal(number)
        wait_until(lambda: not server.running)


def test_users_coming_and_going_at_once_lose_nothing(tmp_path):
    def visit(_):
        with RedisServer(tmp_path) as server:
            command(server, "INCR", "visits")

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(visit, range(40)))
    server = RedisServer(tmp_path)
    assert not server.running
    with server:
        assert command(server, "GET", "visits") == b"40"


def test_join_never_launches(tmp_path):
    server = RedisServer(tmp_path)
    assert not server.join()
    server.stop()
    assert not server.running


def test_a_taken_port_is_replaced(tmp_path):
    server = RedisServer(tmp_path)
    with socket.create_server((HOST, server.port)) as squatter, started(server):
        assert server.port != squatter.getsockname()[1]
        assert command(server, "PING")


def test_a_failed_start_shows_the_log(tmp_path):
    with pytest.raises(UnavailableError, match="no-such-directive"):
        RedisServer(tmp_path, ["no-such-directive yes"]).start()


def test_the_last_user_compacts_a_long_append_only_file(tmp_path):
    with started(RedisServer(tmp_path)) as server:
        for _ in range(10):
            command(server, "SET", "key", os.urandom(1 << 20))
    assert sum(file.stat().st_size for file in (tmp_path / "appendonlydir").iterdir()) < 2 << 20
    with server:
        assert command(server, "STRLEN", "key") == 1 << 20


def test_valkey_from_conda_forge_starts(tmp_path):
    program = conda_tool("valkey-server", "valkey-server=9.1")
    with RedisServer(tmp_path, program=program) as server:
        assert command(server, "INFO")["valkey_version"].startswith("9.1")


def test_a_sentinel_can_watch_it(tmp_path):
    with started(RedisServer(tmp_path / "primary", password="")) as primary:
        watch = [f"sentinel monitor main {HOST} {primary.port} 1"]
        with SentinelServer(tmp_path / "sentinel", watch, password="") as sentinel:
            assert redis.Sentinel([(HOST, sentinel.port)]).discover_master("main") == (HOST, primary.port)
