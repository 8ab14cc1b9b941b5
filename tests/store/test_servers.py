"""Connections: TLS, passwords, lost replies, and each server we support."""

from contextlib import ExitStack
from dataclasses import replace

import pytest
from redis import ConnectionError as LostConnection
from redis import Redis

from stream_lfm.errors import StreamLfmError
from stream_lfm.local.address import HOST, free_port
from stream_lfm.local.redis_server import RedisServer
from stream_lfm.maintain.backup import backup
from stream_lfm.maintain.namespaces import drop_namespace, list_namespaces
from stream_lfm.retrain.run import retrain, rollback
from stream_lfm.store.servers import Servers
from stream_lfm.store.store import Store
from tests.faults.redis_setups import ask
from tests.support.direct import Direct, forget, random_events
from tests.support.plain_merge import plain_merge
from tests.support.servers import started
from tests.support.tools import certificate, conda_tool
from tests.support.waiting import wait_until

EVENTS = [*random_events(0, 500, deletes=0.05), forget("u1", 1_000)]


def exercise(direct, tmp_path):
    for start in range(0, len(EVENTS), 100):
        direct.apply(EVENTS[start : start + 100], start)
    direct.ingest(*EVENTS[:5])
    retrain(direct.store, direct.settings)
    rollback(direct.store)
    expected = plain_merge(EVENTS + EVENTS[:5], implicit=True)
    assert backup(direct.store, tmp_path / "backup").ratings == len(expected)
    direct.assert_sound(expected)


@pytest.mark.parametrize(
    ("program", "package"), [("redis-server", "redis-server=8"), ("valkey-server", "valkey-server=9.1")]
)
def test_tls_with_a_password_on_redis_8_and_valkey(settings, tmp_path, program, package):
    (cert, key), port = certificate(tmp_path, "redis", "-nodes"), free_port()
    config = [f"tls-port {port}", f"tls-cert-file {cert}", f"tls-key-file {key}", "tls-auth-clients no"]
    with started(
        RedisServer(tmp_path / "redis", config, password="p@ss", program=conda_tool(program, package))
    ):
        url = f"rediss://:p%40ss@{HOST}:{port}?ssl_ca_certs={cert}"
        exercise(Direct(settings, redis_url=url, feedback="implicit"), tmp_path)
        for wrong, cause in {
            url.partition("?")[0]: "certificate verify",
            url.replace("p%40", ""): "password",
        }.items():
            with pytest.raises(StreamLfmError, match=cause):
                Store.open(replace(settings, redis_url=wrong))


def test_every_command_may_be_sent_twice(settings, tmp_path, monkeypatch):
    """Each first attempt is carried out, but its reply is lost."""
    attempt, turns = Servers._attempt, []

    def loses_replies(servers, calls):
        calls = list(calls)
        replies = yield from attempt(servers, calls)
        if calls and calls[0][1][0] != "EVAL" and calls not in turns:
            turns.append(calls)
            raise LostConnection
        return replies

    monkeypatch.setattr(Servers, "_attempt", loses_replies)
    exercise(Direct(settings, feedback="implicit", shards=2), tmp_path)
    assert len(turns) > 50


def test_a_cluster_is_found_through_the_configured_address_after_its_nodes_move(settings, tmp_path):
    """The configured node holds no slots, as a service's address is no node's own."""
    with ExitStack() as held:
        buses = free_port(), free_port()
        entry, node = (
            held.enter_context(
                started(
                    RedisServer(
                        tmp_path / str(bus), ["cluster-enabled yes", f"cluster-port {bus}"], password=""
                    )
                )
            )
            for bus in buses
        )
        ask(node, "CLUSTER", "ADDSLOTSRANGE", 0, 16383)
        ask(node, "CLUSTER", "MEET", HOST, entry.port, buses[0])
        wait_until(lambda: all(b"cluster_state:ok" in ask(one, "CLUSTER", "INFO") for one in (entry, node)))
        direct = Direct(settings, redis_url=entry.url, feedback="implicit")
        exercise(direct, tmp_path)

        with Redis.from_url(node.url) as client:
            client.config_set("port", moved := free_port())
            client.client_kill_filter(_type="normal", skipme=True)
        wait_until(lambda: ask(entry, "CLUSTER", "SLOTS")[0][2][1] == moved)
        assert direct.store.totals().ratings == len(direct.ratings()) > 0

        assert [one.namespace for one in list_namespaces(direct.settings)] == [settings.namespace]
        direct.updater.flush()
        drop_namespace(direct.settings)
        assert direct.store.servers.one((0, ("DBSIZE",))) == 0
