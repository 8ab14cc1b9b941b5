"""Stores and backups that the last release of format 1 wrote (see generate.py) open whole."""

import base64
import gzip
import json
import shutil
from contextlib import suppress
from dataclasses import replace
from itertools import count
from pathlib import Path

import pytest

from stream_lfm import Recommender
from stream_lfm.errors import StreamLfmError
from stream_lfm.maintain.backup import backup
from stream_lfm.maintain.restore import restore
from stream_lfm.retrain.run import retrain, rollback
from stream_lfm.store.catalog import Listing
from stream_lfm.store.servers import Servers
from stream_lfm.store.store import Store
from tests.support.direct import START, Direct, rate

FOLDER = Path(__file__).parent

pytestmark = pytest.mark.parametrize("feedback", ["ratings", "implicit"])


class Killed(BaseException):
    pass


@pytest.fixture
def saved(feedback):
    return json.loads(gzip.decompress((FOLDER / f"{feedback}.json.gz").read_bytes()))


def write_store(settings, saved):
    servers = Servers(settings.redis_url, 5)
    for command in saved["commands"]:
        name, key, *arguments = map(base64.b64decode, command)
        key = f"lfm:{settings.namespace}:".encode() + key.split(b":", 2)[2]
        servers.one((0, (name, key, *arguments)))
    servers.close()


def assert_whole(settings, saved):
    direct = Direct(settings, auto_retrain=False)
    store, ratings = direct.store, {(user, item): (value, at) for user, item, value, at in saved["ratings"]}
    direct.assert_sound(ratings)
    assert sorted(store.catalog.read().values(), key=lambda one: one.item) == [
        Listing("i1", "Amélie", ("Comedy", "Romance")),
        Listing("i2", "Heat", available=False),
    ]
    end = len(saved["events"])
    assert store.sources.progress() == {"log": (end, end)}
    assert store.sources.visible() == {"log": end}
    assert store.sources.notes() == {"topic": "id"}
    params = store.generations.live().params
    assert (params.factors, params.half_life) == (4, 3650 * 86400)

    # A replay, a forgotten user's and a deleted pair's late events, and a repeated event id add nothing.
    direct.apply(saved["events"], 0)
    late = [
        rate("u3", "i1", 5, 900),
        rate("u1", "never", 5, 900),
        rate("Zoë 007", "i3", 5, 9, event_id="once"),
    ]
    direct.apply([*late, rate("new", "i1", 4, 2_000)], end)
    direct.updater.flush()
    direct.assert_sound(ratings | {("new", "i1"): (4, START + 2_000)})
    direct.store.close()


def test_a_store_opens_whole(settings, saved):
    write_store(settings, saved)
    with Recommender(settings) as lfm:
        assert (lfm.status().generation, lfm.status().rejected) == (saved["generation"], 1)
        assert lfm.recommend("u1", 1)[0].item in saved["recommended to u1"]
    assert_whole(settings, saved)

    direct = Direct(settings)
    ratings = direct.ratings()
    assert rollback(direct.store).number == saved["generation"] - 1
    direct.assert_sound(ratings)
    params = retrain(direct.store, settings).params
    assert (params.factors, params.half_life) == (4, 3650 * 86400)
    direct.assert_sound(ratings)


def test_a_migration_resumes_wherever_it_is_killed(settings, saved, monkeypatch):
    """Each try makes one more round trip than the last, from where that one was killed."""
    write_store(settings, saved)
    attempt, opened = Servers._attempt, None
    for allowed in count(1):
        trips = count(1)

        def killed_later(servers, calls, allowed=allowed, trips=trips):
            replies = yield from attempt(servers, calls)
            if next(trips) >= allowed:
                raise Killed
            return replies

        with monkeypatch.context() as patch, suppress(Killed):
            patch.setattr(Servers, "_attempt", killed_later)
            opened = Store.open(settings, create=False)
        if opened:
            break
    assert allowed > 10
    assert_whole(settings, saved)


def test_a_backup_restores_whole(settings, saved, feedback):
    manifest = restore(replace(settings, shards=5), FOLDER / f"{feedback}.backup")
    assert (manifest.format, manifest.ratings) == (1, len(saved["ratings"]))
    assert_whole(settings, saved)


def test_a_backup_is_replaced_only_by_the_store_that_made_it(settings, saved, feedback, tmp_path):
    path = Path(shutil.copy(FOLDER / f"{feedback}.backup", tmp_path))
    other = Direct(settings, namespace=settings.namespace + "-2", feedback=feedback)
    other.ingest(rate("u1", "i1", 5))
    with pytest.raises(StreamLfmError, match="another store"):
        backup(other.store, path)
    write_store(settings, saved)
    assert backup(Direct(settings).store, path).ratings == len(saved["ratings"])
