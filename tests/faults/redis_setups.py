"""Real Redis deployments, each with the faults that can befall it."""

import shutil
from contextlib import ExitStack, suppress

import redis

from stream_lfm.local.address import HOST, free_port
from stream_lfm.local.redis_server import RedisServer
from tests.support.servers import SentinelServer, started
from tests.support.waiting import wait_until

PASSWORD = "fault-run"
REPLICATED = [f"masterauth {PASSWORD}", "repl-diskless-sync-delay 0"]


def ask(server, *command):
    """The reply, or None while the server cannot give one."""
    with suppress(redis.RedisError), redis.Redis.from_url(server.url, protocol=2) as client:
        return client.execute_command(*command)
    return None


def replication(server):
    return ask(server, "INFO", "replication") or {}


def appends(server):
    return ask(server, "INFO", "commandstats").get("cmdstat_append", {"calls": 0})["calls"]


class Setup(ExitStack):
    def server(self, folder, config=(), kind=RedisServer):
        return self.enter_context(started(kind(folder, config, password=PASSWORD)))


class Standalone(Setup):
    def __init__(self, folder):
        super().__init__()
        self._server = self.server(folder / "redis")
        self._data, self._snapshot = folder / "redis" / "appendonlydir", folder / "snapshot"
        self.url = self._server.url
        self.faults = [self.kill_redis, self.restore_older_snapshot]
        shutil.copytree(self._data, self._snapshot)

    def kill_redis(self, random):
        self._server.kill()
        self._copy(self._data, self._snapshot)
        self._server.start()

    def restore_older_snapshot(self, random):
        self._server.kill()
        self._copy(self._snapshot, self._data)
        self._server.start()

    def _copy(self, source, target):
        shutil.rmtree(target)
        shutil.copytree(source, target)


class Replicated(Setup):
    def __init__(self):
        super().__init__()
        self.servers = []
        self.faults = [self.fail_over]

    def fail_over(self, random):
        """Cut a replica off for a moment, so that it takes over without the latest writes."""
        wait_until(self.is_whole)
        replica = random.choice([server for server in self.servers if replication(server)["role"] == "slave"])
        [primary] = [server for server in self.servers if server.port == replication(replica)["master_port"]]
        ask(replica, "CONFIG", "SET", "masterauth", "wrong")
        ask(primary, "CLIENT", "KILL", "TYPE", "replica")
        appended = appends(primary)
        wait_until(lambda: appends(primary) > appended + 50)
        assert replication(replica)["master_link_status"] == "down"
        primary.kill()
        ask(replica, "CONFIG", "SET", "masterauth", PASSWORD)
        wait_until(lambda: replication(replica).get("role") == "master", 120)
        primary.start()
        wait_until(self.is_whole, 120)

    def is_whole(self):
        linked = [replication(server).get("master_link_status") == "up" for server in self.servers]
        return 2 * sum(linked) == len(linked)


class Cluster(Replicated):
    """Three primaries, each with a replica."""

    def __init__(self, folder):
        super().__init__()
        config = [
            *REPLICATED,
            "cluster-enabled yes",
            "cluster-node-timeout 2000",
            "cluster-replica-validity-factor 0",
        ]
        buses = [free_port() for _ in range(6)]
        self.servers = [
            self.server(folder / f"node{n}", [*config, f"cluster-port {buses[n]}"]) for n in range(6)
        ]
        for number, server in enumerate(self.servers):
            ask(server, "CLUSTER", "SET-CONFIG-EPOCH", number + 1)
        for number, primary in enumerate(self.servers[:3]):
            ask(primary, "CLUSTER", "ADDSLOTSRANGE", number * 16384 // 3, (number + 1) * 16384 // 3 - 1)
        for server in self.servers[1:]:
            ask(server, "CLUSTER", "MEET", HOST, self.servers[0].port, buses[0])
        for primary, replica in zip(self.servers[:3], self.servers[3:], strict=True):
            name = ask(primary, "CLUSTER", "MYID")
            wait_until(lambda replica=replica, name=name: ask(replica, "CLUSTER", "REPLICATE", name))
        wait_until(self.is_whole)
        for server in self.servers:
            wait_until(lambda server=server: b"cluster_state:ok" in ask(server, "CLUSTER", "INFO"))
        self.url = self.servers[0].url

    def is_whole(self):
        views = [ask(server, "CLUSTER", "NODES") or b"" for server in self.servers]
        return super().is_whole() and all(view.count(b"slave") == 3 and b"fail" not in view for view in views)


class Sentinel(Replicated):
    """A primary and a replica, watched by one Sentinel."""

    def __init__(self, folder):
        super().__init__()
        primary = self.server(folder / "first", REPLICATED)
        self.servers = [primary, self.server(folder / "second", REPLICATED)]
        ask(self.servers[1], "REPLICAOF", HOST, primary.port)
        wait_until(super().is_whole)
        watching = [
            f"sentinel monitor main {HOST} {primary.port} 1",
            f"sentinel auth-pass main {PASSWORD}",
            "sentinel down-after-milliseconds main 1500",
            "sentinel failover-timeout main 3000",
        ]
        self._sentinel = self.server(folder / "sentinel", watching, SentinelServer)
        self.url = (
            f"redis+sentinel://:{PASSWORD}@{HOST}:{self._sentinel.port}/main?sentinel_password={PASSWORD}"
        )

    def is_whole(self):
        replicas = ask(self._sentinel, "SENTINEL", "REPLICAS", "main") or []
        return super().is_whole() and [b"slave" in replica for replica in replicas] == [True]
