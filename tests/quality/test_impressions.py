"""Impressions through a real store."""

import time

import numpy as np
import pytest

from stream_lfm import Recommender
from stream_lfm.quality.report import read_quality
from stream_lfm.store.impressions import MOST_PER_USER, SINKING_FACTOR, sinking
from stream_lfm.store.layout import key_of
from tests.support.direct import Direct, random_events
from tests.support.waiting import wait_until

HOUR, DAY = 3_600, 86_400
NOON = int(time.time()) // DAY * DAY - 3 * DAY + 12 * HOUR
TYPES = {"view": "1", "purchase": "5", "return": "-5"}


def show(user, items, label, at=0):
    return {"op": "impression", "user": user, "items": list(items), "label": label, "timestamp": NOON + at}


def act(user, item, kind, at):
    return {"user": user, "item": item, "type": kind, "timestamp": NOON + at}


@pytest.fixture
def shop(settings):
    direct = Direct(settings, feedback="implicit", event_types=TYPES)
    yield direct
    direct.store.close()


def counts(shop):
    return {
        row.label: (row.impressions, row.items_shown, row.clicks) for row in read_quality(shop.store).labels
    }


def keys_of_impressions(shop):
    return [key for key in shop.dump() if b":shown" in key]


@pytest.mark.parametrize("seed", range(3))
def test_a_later_event_on_a_shown_item_counts_once_in_any_order_of_arrival(shop, seed):
    events = [
        *(show("ann", "xyz", "a"), show("bob", "xy", "b"), show("bob", "yz", "a", DAY)),
        *(act("ann", "x", "view", 5), act("ann", "x", "view", 6), act("ann", "x", "purchase", 7)),
        act("ann", "y", "view", -1),  # before it was shown
        act("ann", "z", "view", DAY + 1),  # too late
        act("ann", "w", "view", 5),  # not shown
        act("bob", "x", "return", 5),  # not positive
        act("bob", "y", "view", DAY),  # the later impression's
    ]
    for at in np.random.default_rng(seed).permutation(len(events)):
        shop.ingest(events[at])
    report = read_quality(shop.store)
    assert counts(shop) == {"a": (2, 5, 2), "b": (1, 2, 0)}
    rates = {row.label: {name: rate.value for name, rate in row.type_rates.items()} for row in report.labels}
    assert rates == {
        "a": {"view": 2 / 5, "purchase": 1 / 5, "return": 0},
        "b": {"view": 0, "purchase": 0, "return": 1 / 2},
    }
    first, second = (time.strftime("%Y-%m-%d", time.gmtime(NOON + days * DAY)) for days in (0, 1))
    assert [(row.day, row.label, row.clicks) for row in report.days] == [
        *((first, "a", 1), (first, "b", 0), (second, "a", 1))
    ]


def test_only_a_good_rating_is_a_click(settings):
    films = Direct(settings)
    ratings = [
        {"user": "ann", "item": i, "rating": r, "timestamp": NOON + 1}
        for i, r in zip("vwxyz", range(1, 6), strict=True)
    ]
    films.ingest(show("ann", "vwz", "a"), *ratings)
    assert counts(films) == {"a": (1, 3, 1)}


def test_a_replay_counts_nothing_twice_and_impressions_are_no_ratings(shop):
    events = [show("ann", "xy", "a"), show("ann", "xy", "a"), show("bob", "x", None)]
    for end in (2, 3, 3):
        shop.apply(events[:end], 0)
    for _ in range(2):
        shop.ingest(show("cat", "xy", "b") | {"event_id": "page-1"})
    assert counts(shop) == {"a": (2, 4, 0), "b": (1, 2, 0), "default": (1, 1, 0)}
    shop.assert_sound({})


@pytest.mark.parametrize("when", [{}, {"timestamp": NOON + 9}], ids=["untimed", "timed"])
def test_a_forgotten_user_leaves_no_impression_even_a_late_one(shop, when):
    shop.ingest(show("ann", "xy", "a"), *([] if when else [show("ann", "x", "a", time.time() + 30 - NOON)]))
    assert keys_of_impressions(shop)
    shop.ingest({"op": "forget_user", "user": "ann", **when})
    shop.ingest(show("ann", "xy", "a", 1))
    assert (counts(shop), keys_of_impressions(shop)) == ({}, [])


def test_a_click_after_a_login_counts_for_the_visitors_impression(shop):
    shop.ingest(show("visitor", "xy", "a"), show("ann", "z", "a"))
    for _ in range(2):
        shop.ingest({"op": "merge_users", "user": "visitor", "into": "ann"})
    shop.ingest(act("ann", "x", "purchase", 60))
    assert counts(shop) == {"a": (2, 3, 1)}
    shop.ingest({"op": "forget_user", "user": "ann"})
    assert keys_of_impressions(shop) == []


def test_old_impressions_expire_and_a_user_keeps_a_bounded_number(shop):
    shop.ingest(show("ann", "x", "old", -31 * DAY), show("bob", "x", "old", -31 * DAY))
    assert counts(shop) == {"old": (2, 2, 0)}
    shop.ingest(*(show("ann", "x", "new", at) for at in range(MOST_PER_USER + 50)))
    assert counts(shop) == {"new": (MOST_PER_USER, MOST_PER_USER, 0)}


def test_an_idle_store_drops_them_too(settings):
    brief = Direct(settings, impression_memory=0.2)
    brief.ingest(show("ann", "x", "a"))
    wait_until(lambda: not brief.store.servers.one((0, ("KEYS", f"lfm:{settings.namespace}:*shown*"))))
    assert counts(brief) == {}


def test_a_sample_of_the_users_says_how_large_it_is(shop):
    shop.ingest(*(show(f"u{user}", "x", "a") for user in range(5_000)))
    report = read_quality(shop.store, max_users=1_000)
    assert report.labels[0].users == pytest.approx(5_000 * report.sampled)
    assert 0.2 <= report.sampled < 0.6


def test_ignored_items_sink_and_come_back(shop):
    def factors(user, had=()):
        reply = shop.store.servers.one(shop.store.impressions.latest(key_of(user)))
        keys = np.array([key_of(item) for item in had], np.int64)
        items, multipliers = sinking(reply, keys, np.full(len(had), time.time_ns() // 1000 + 1))
        return dict(zip(items.tolist(), multipliers.tolist(), strict=True))

    now = int(time.time()) - NOON
    for user, at in (("ann", now), ("bob", now - 7 * DAY)):
        shop.ingest(*[show(user, "xy", "a", at)] * 5, show(user, "z", "a", at))
    assert factors("ann", had="y") == {key_of("x"): pytest.approx(SINKING_FACTOR**3, rel=0.03)}
    assert factors("bob") == factors("nobody") == {}


def test_an_ignored_item_gives_way_in_that_users_list_alone(settings):
    with Recommender(settings) as recommender:
        recommender.ingest(random_events(0, 400))

        def best(user):
            return recommender.recommend(user, 1)[0].item

        before = {user: best(user) for user in ("u1", "u2", "u3", "stranger")}
        for user in ("u1", "stranger"):
            recommender.ingest([{"op": "impression", "user": user, "items": [before[user]]}] * 12)
        recommender.ingest([show("u2", [before["u2"]], "a", -14 * DAY)] * 12)
        assert [best(user) == item for user, item in before.items()] == [False, True, True, False]


def test_the_command_prints_labels_as_text(shop, run_cli):
    where = ("--redis-url", shop.settings.redis_url, "--namespace", shop.settings.namespace)
    assert "No impressions yet" in run_cli("quality", *where).stdout
    shop.ingest(show("ann", "xy", "[bold]a"), show("bob", "x", "b"), act("ann", "x", "view", 1))
    shown = run_cli("quality", *where).stdout
    assert "[bold]a" in shown and "50.00%" in shown and "-50.00%" in shown
    assert run_cli.json("quality", *where)["differences"][0]["significant"] is False
