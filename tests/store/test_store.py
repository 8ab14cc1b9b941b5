from dataclasses import replace

import numpy as np
import pytest

from stream_lfm.errors import StoreFullError, StreamLfmError, UnavailableError, UsageError
from stream_lfm.local.address import free_port
from stream_lfm.local.redis_server import RedisServer
from stream_lfm.maintain.backup import backup
from stream_lfm.retrain.run import retrain
from stream_lfm.store.layout import Layout
from stream_lfm.store.store import Store
from tests.support.direct import Direct, random_events, rate
from tests.support.plain_merge import plain_merge
from tests.support.servers import started


@pytest.fixture
def own(settings, tmp_path):
    with started(RedisServer(tmp_path / "redis")) as server:
        yield Direct(settings, redis_url=server.url, feedback="implicit")


def configure(direct, name, value):
    direct.store.servers.one((0, ("CONFIG", "SET", name, value)))


def test_shape_comes_from_the_store_and_a_contradiction_is_refused(settings):
    Store.open(replace(settings, feedback="implicit", shards=3)).close()
    with Store.open(settings) as store:
        assert (store.feedback, len(store.layout.shards)) == ("implicit", 3)
    for wrong in ({"feedback": "ratings"}, {"shards": 8}):
        with pytest.raises(UsageError, match=f"created with {next(iter(wrong))}="):
            Store.open(replace(settings, **wrong))


def test_a_newer_format_is_refused_untouched(settings):
    direct = Direct(settings)
    direct.ingest(rate("u", "a", 1))
    direct.store.servers.one(direct.store.layout.control.call("HSET", "description", "format", 3))
    before = direct.dump()
    with pytest.raises(StreamLfmError, match=r"format 3.*upgrade"):
        Store.open(settings)
    assert direct.dump() == before


def test_namespaces_do_not_touch(settings):
    first, second = Direct(settings), Direct(settings, namespace=settings.namespace + "-2")
    first.ingest(rate("u", "a", 1))
    before = first.dump()
    second.ingest(rate("u", "a", 5), rate("v", "a", 2))
    assert first.dump() == before


@pytest.mark.parametrize("shards", [1, 3, 8, 1024])
def test_shards_spread_evenly_over_cluster_slots(shards):
    layout = Layout("n", shards)
    assert np.abs([shard.slot - shard.number * 16384 / shards for shard in layout.shards]).max() <= 16
    assert layout.control.key("x") == Layout("n", 5).control.key("x")


def test_an_eviction_policy_that_drops_any_key_is_refused(own):
    configure(own, "maxmemory-policy", "allkeys-lru")
    with pytest.raises(StreamLfmError, match="allkeys-lru"):
        Store.open(own.settings)


def test_a_full_redis_takes_nothing_and_then_everything(own):
    events = random_events(0, 200)
    own.apply(events[:100], 0)
    configure(own, "maxmemory", 1)
    with pytest.raises(StoreFullError):
        own.apply(events[100:], 100)
    assert own.ratings() == plain_merge(events[:100], implicit=True)
    configure(own, "maxmemory", 0)
    own.apply(events[100:], 100)
    own.updater.flush()
    own.assert_sound(plain_merge(events, implicit=True))


def test_scripts_come_back_after_a_flush(own):
    own.ingest(rate("u", "a", 1))
    own.store.servers.one((0, ("SCRIPT", "FLUSH")))
    assert own.ingest(rate("u", "a", 1)).applied == 1


@pytest.mark.parametrize(
    ("url", "error"),
    [
        ("redis://:hunter2@127.0.0.1:{port}", UnavailableError),
        ("redis://127.0.0.1:{port}?password=hunter2", UnavailableError),
        ("redis+sentinel://:hunter2@127.0.0.1:{port}/main", UnavailableError),
        ("redis://:hunter2/x@127.0.0.1:{port}", UsageError),
        ("http://:hunter2@127.0.0.1:{port}", UsageError),
        ("redis://127.0.0.1:{port}?pasword=hunter2", UsageError),
    ],
)
def test_connection_errors_hide_the_password(settings, url, error):
    with pytest.raises(error) as raised:
        Store.open(replace(settings, redis_url=url.format(port=free_port())))
    assert "hunter2" not in str(raised.value)


def test_a_full_redis_can_be_backed_up(own, tmp_path):
    events = random_events(0, 200)
    own.ingest(*events)
    configure(own, "maxmemory", 1)
    assert backup(own.store, tmp_path / "backup").ratings == len(plain_merge(events, implicit=True))


def test_a_retrain_that_fills_redis_gives_the_room_back(own):
    events = random_events(0, 6_000, users=3_000)
    own.ingest(*events)
    live = own.store.generations.pointers().live
    used = int(own.store.server_facts("memory", "used_memory")[0])
    configure(own, "maxmemory", used + 1_500_000)
    with pytest.raises(StoreFullError):
        retrain(own.store, replace(own.settings, factors=256))
    assert {key.split(b":")[4].decode() for key in own.dump() if b":factors:" in key} == {live}
    assert own.ingest(rate("u", "a", 1)).applied == 1
