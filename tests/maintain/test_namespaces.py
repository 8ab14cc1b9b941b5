from dataclasses import replace

import pytest

from stream_lfm.errors import StreamLfmError, UnavailableError
from stream_lfm.local.redis_server import RedisServer
from stream_lfm.maintain.namespaces import drop_namespace, list_namespaces
from stream_lfm.store import namespaces
from stream_lfm.store.store import Store
from stream_lfm.update.recovery import dirty
from stream_lfm.update.solver import FoldInSolver
from tests.faults.redis_setups import ask
from tests.support.direct import Direct, random_events
from tests.support.plain_merge import plain_merge
from tests.support.servers import started

EVENTS = random_events(0, 300)


@pytest.fixture
def own_redis(tmp_path):
    with started(RedisServer(tmp_path / "redis")) as server:
        yield server


def test_namespaces_are_listed_and_dropped_one_at_a_time(settings, own_redis, run_cli):
    settings = replace(settings, redis_url=own_redis.url)
    assert list_namespaces(settings) == []
    shop, other = (
        Direct(settings, namespace="shop", feedback="implicit"),
        Direct(settings, namespace="shop.2"),
    )
    shop.ingest(*EVENTS)
    other.ingest(*EVENTS[:10])
    ask(own_redis, "SET", "lfm:shop:someone-elses", "kept")

    large, small = run_cli.json("namespaces", settings=settings)["namespaces"]
    assert (large["namespace"], large["feedback"]) == ("shop", "implicit")
    assert large["ratings"] == len(plain_merge(EVENTS))
    assert large["bytes"] > small["bytes"] > 0

    assert "--yes" in run_cli("drop", settings=shop.settings, code=2).stderr
    run_cli("drop", "shop", "--yes", settings=settings)
    assert shop.dump() == {b"lfm:shop:someone-elses": b"kept"}
    other.assert_sound(plain_merge(EVENTS[:10]))
    with pytest.raises(StreamLfmError, match="does not exist"):
        drop_namespace(shop.settings)


def test_a_namespace_in_use_is_not_dropped(settings):
    direct = Direct(settings)
    direct.ingest(*EVENTS)
    store = direct.store
    for use in (store.leases.worker(), store.leases.hold("retrain"), dirty(FoldInSolver(store))):
        with use, pytest.raises(StreamLfmError, match="stop it first"):
            drop_namespace(settings)
    direct.assert_sound(plain_merge(EVENTS))

    store.servers.one(store.layout.control.call("HSET", "workers", "killed long ago", 0))
    direct.write_and_die(EVENTS)
    drop_namespace(settings)
    assert direct.dump() == {}


def test_an_interrupted_drop_keeps_others_out_and_resumes(settings, monkeypatch):
    direct, scan = Direct(settings), namespaces._scan
    direct.ingest(*EVENTS)

    def interrupted(*arguments):
        slot, keys = next(piece for piece in scan(*arguments) if piece[1])
        yield slot, keys[:5]
        raise UnavailableError("Redis is unavailable")

    with monkeypatch.context() as patch, pytest.raises(UnavailableError):
        patch.setattr(namespaces, "_scan", interrupted)
        drop_namespace(settings)
    with pytest.raises(StreamLfmError, match="being dropped"):
        Store.open(settings)
    drop_namespace(settings)
    assert direct.dump() == {}


@pytest.mark.parametrize("forbidden", ["-time", "-@scripting"])
def test_a_redis_that_cannot_run_the_scripts_is_refused_before_any_write(settings, own_redis, forbidden):
    ask(own_redis, "ACL", "SETUSER", "default", forbidden)
    with pytest.raises(StreamLfmError, match="cannot run stream-lfm's Lua scripts"):
        Store.open(replace(settings, redis_url=own_redis.url))
    assert ask(own_redis, "DBSIZE") == 0
