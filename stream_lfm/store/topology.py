"""Which server holds a hash slot: one Redis, a Sentinel-managed primary, or a Cluster."""

from typing import Any, Protocol
from urllib.parse import urlsplit

import redis
from redis.connection import ConnectionPool, parse_url

from stream_lfm.errors import UsageError

_SENTINEL_SUFFIX = "+sentinel"
_SENTINEL_PORT = 26379


class Topology(Protocol):
    def pool(self, slot: int) -> ConnectionPool: ...
    def rediscover(self) -> None: ...
    def close(self) -> None: ...


class OnePrimary:
    def __init__(self, pool: ConnectionPool) -> None:
        self._pool = pool

    def pool(self, slot: int) -> ConnectionPool:
        return self._pool

    def rediscover(self) -> None:
        # Under Sentinel, each new connection asks who the primary is.
        self._pool.disconnect(inuse_connections=False)

    def close(self) -> None:
        self._pool.disconnect()


class Cluster:
    def __init__(self, url: str, options: dict[str, Any]) -> None:
        # By default the nodes' own addresses replace the configured one, and all of those can change.
        self._client = redis.RedisCluster.from_url(url, dynamic_startup_nodes=False, **options)

    def pool(self, slot: int) -> ConnectionPool:
        node = self._client.nodes_manager.get_node_from_slot(slot)
        return self._client.get_redis_connection(node).connection_pool

    def rediscover(self) -> None:
        self._client.nodes_manager.initialize()

    def close(self) -> None:
        self._client.close()


def address_of(url: str) -> str:
    """The part of a URL that is safe to log."""
    parts = urlsplit(url)
    return url.partition("?")[0].rpartition("@")[2].removeprefix(f"{parts.scheme}://")


def discover(url: str, timeout: float) -> Topology:
    options = {
        "protocol": 2,
        "socket_timeout": timeout,
        "socket_connect_timeout": min(timeout, 2.0),
        "socket_read_size": 1 << 20,
        "max_connections": 1024,
    }
    try:
        if urlsplit(url).scheme.endswith(_SENTINEL_SUFFIX):
            return OnePrimary(_sentinel_pool(url, options))
        pool = ConnectionPool.from_url(url, **options)
        client = redis.Redis(connection_pool=pool)
        greeting: Any = client.execute_command("HELLO")
    except (ValueError, TypeError):
        # The library's message can quote part of a password.
        raise UsageError(
            "redis_url is not a valid Redis address: write redis://[:password@]host:port, rediss://..., "
            "unix://path or redis+sentinel://host:port,host:port/service, "
            "with special characters percent-encoded"
        ) from None
    if b"cluster" not in greeting[1::2]:
        return OnePrimary(pool)
    pool.disconnect()
    return Cluster(url, options)


def _sentinel_pool(url: str, options: dict[str, Any]) -> ConnectionPool:
    parts = urlsplit(url)
    credentials, _, hosts = parts.netloc.rpartition("@")
    service, _, database = parts.path.strip("/").partition("/")
    if not service:
        raise ValueError("no service name")
    scheme = parts.scheme.removesuffix(_SENTINEL_SUFFIX)
    primary = options | parse_url(f"{scheme}://{credentials}@/{database}?{parts.query}")
    primary["ssl"] = primary.pop("connection_class", None) is not None
    sentinel = {name: value for name, value in primary.items() if name.startswith(("ssl", "socket_"))}
    for name in ("username", "password"):
        sentinel[name] = primary.pop(f"sentinel_{name}", None)
    addresses = [urlsplit(f"//{host}") for host in hosts.split(",")]
    manager = redis.Sentinel(
        [(address.hostname or "", address.port or _SENTINEL_PORT) for address in addresses],
        sentinel_kwargs=sentinel | {"retry": None},
    )
    return manager.master_for(service, **primary).connection_pool
