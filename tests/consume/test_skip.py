"""Undoing a bad hour with `consume --skip`."""

import time
from dataclasses import replace
from datetime import UTC, datetime

import pytest

from stream_lfm.recommender import Recommender
from stream_lfm.store.store import Store
from tests.support import kafka
from tests.support.consuming import clicks, consuming, drain, once_each, rating, stored
from tests.support.waiting import wait_until

HOUR = 3_600_000
FROM = (int(time.time()) // 3600 - 5) * HOUR
TO = FROM + HOUR
RANGE = "/".join(datetime.fromtimestamp(at / 1000, UTC).isoformat() for at in (FROM, TO))


def produce(settings, events, at):
    kafka.produce(settings, events, times_ms=[at] * len(events))


def test_the_recipe_ends_with_the_store_that_the_good_events_give(counting, run_cli):
    live, mended, clean = (replace(counting, namespace=f"{counting.namespace}-{n}") for n in range(3))
    clean = replace(clean, topic=clean.topic + "-clean")
    forget = {"op": "forget_user", "user": "3"}
    garbage = [*clicks(0, 30), *(rating(n, "spam", 50) for n in range(7)), {"op": "forget_user"}, b"{"]
    garbage += [{"op": "delete", "user": "1", "item": "1"}, {"op": "set_item", "item": "1", "title": "spam"}]
    for settings in (live, clean):
        kafka.create_topic(settings)
        produce(settings, clicks(0, 20), FROM - 2 * HOUR)
    drain(live)
    run_cli("backup", "before.lfm", settings=live)
    for settings in (live, clean):
        produce(settings, clicks(20, 30), FROM - 1)
        produce(settings, [*garbage, forget] if settings is live else [forget], FROM)
        produce(settings, [rating("b", "x"), rating("b", "y")], TO)
    drain(clean)

    with consuming(live), Recommender(live) as serving:
        wait_until(lambda: ("b", "y") in stored(live))
        run_cli("restore", "before.lfm", settings=mended)
        done = run_cli.json("consume", "--drain", "--skip", RANGE, settings=mended)
        assert done == {"applied": 13, "rejected": 0, "skipped": len(garbage) - 2}
        run_cli("retrain", settings=mended)
        assert "spam" in [one.item for one in serving.history("1")]

    assert stored(mended) == stored(clean) != stored(live)
    assert "3" not in {user for user, _ in stored(mended)}
    run_cli("check", settings=mended)


def test_a_range_is_kept_with_the_namespace(counting, run_cli):
    kafka.create_topic(counting)
    drain(counting, skips=[(FROM * 1000, TO * 1000)])
    produce(counting, clicks(0, 5), TO - 1)
    produce(counting, clicks(5, 10), TO)
    assert drain(counting).skipped == 5
    assert stored(counting) == once_each(clicks(5, 10))


def test_a_replay_of_rejects_leaves_the_range_out(counting, run_cli, caplog):
    kafka.create_topic(counting)
    produce(counting, [rating("a", "x"), {"user": "a", "item": "bad", "rating": 9}], FROM)
    produce(counting, [{"user": "a", "item": "good", "rating": 9}], TO)
    assert drain(replace(counting, rating_max=5)).rejected == 2
    drain(counting, skips=[(FROM * 1000, TO * 1000)])
    assert "what it has applied stays" in caplog.text
    assert run_cli.json("rejects", "--replay", settings=counting)["applied"] == 1
    assert stored(counting) == {("a", "x"): 1, ("a", "good"): 9}


@pytest.mark.parametrize("text", ["2026-06-01", "2026-06-02/2026-06-01", "noon/2026-06-01"])
def test_a_wrong_range_is_refused(counting, run_cli, text):
    assert "--skip" in run_cli("consume", "--drain", "--skip", text, settings=counting, code=2).stderr
    with Store.open(counting) as store:
        assert store.sources.notes() == {}
