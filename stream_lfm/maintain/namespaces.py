"""Lists the namespaces of a Redis, and drops one."""

from contextlib import closing

import msgspec

from stream_lfm.errors import StreamLfmError, UnavailableError
from stream_lfm.settings import Settings
from stream_lfm.store import namespaces
from stream_lfm.store.dirty_flags import DirtyFlags
from stream_lfm.store.layout import Layout
from stream_lfm.store.leases import EXPIRY_SECONDS, Leases
from stream_lfm.store.servers import Servers
from stream_lfm.store.store import Store


class NamespaceSize(msgspec.Struct):
    namespace: str
    bytes: int
    feedback: str | None = None
    ratings: int | None = None
    users: int | None = None
    items: int | None = None
    workers: int | None = None
    problem: str | None = None  # why it cannot be opened, such as an unfinished restore


def list_namespaces(settings: Settings) -> list[NamespaceSize]:
    assert settings.redis_url is not None
    with closing(Servers(settings.redis_url, settings.redis_timeout)) as servers:
        return [_size(servers, name, size) for name, size in namespaces.namespace_bytes(servers).items()]


def drop_namespace(settings: Settings) -> None:
    """It is not opened, so that a half restored or half dropped one can be dropped too."""
    assert settings.redis_url is not None
    layout = Layout(settings.namespace, 1)  # the first shard is the same at any shard count
    with closing(Servers(settings.redis_url, settings.redis_timeout)) as servers:
        if not namespaces.exists(servers, layout):
            raise StreamLfmError(f"namespace {settings.namespace!r} does not exist")
        leases, flags = Leases(servers, layout), DirtyFlags(servers, layout).read()
        with leases.hold("retrain") as token:
            is_writing = not token or len(flags.renewed) > len(flags.expired)
        if leases.worker_count() or is_writing:
            raise StreamLfmError(
                f"a worker, load or retrain is running on namespace {settings.namespace!r}: stop it first. "
                f"One that was killed counts as running for {EXPIRY_SECONDS:.0f} s"
            )
        namespaces.remove(servers, layout)


def _size(servers: Servers, name: str, size: int) -> NamespaceSize:
    try:
        store = Store(servers, Settings(namespace=name))
        store.attach(create=False)
    except UnavailableError:
        raise
    except StreamLfmError as error:
        return NamespaceSize(name, size, problem=str(error))
    totals, workers = store.totals(), store.leases.worker_count()
    return NamespaceSize(name, size, store.feedback, totals.ratings, totals.users, totals.items, workers)
