from dataclasses import replace

import pytest

from stream_lfm import Event, Recommender
from stream_lfm.lookup import lookups
from stream_lfm.lookup.results import PastEvent
from tests.support.cinema import LATER, cinema, ids

DAY = 86_400


def event(item, kind, days_ago=0, user="ann"):
    return Event(user=user, item=item, type=kind, timestamp=LATER - days_ago * DAY)


@pytest.fixture
def shop_settings(settings):
    return replace(settings, feedback="implicit", event_types={"view": 1, "purchase": 5, "return": -5})


@pytest.fixture
def shop(shop_settings):
    """Ann buys crime-1 weekly, bought crime-2 once, sent crime-3 back, and keeps looking at crime-4."""
    with Recommender(shop_settings) as lfm:
        lfm.ingest(
            one if one.op == "set_item" else event(one.item, "purchase", 30, one.user)
            for one in cinema()
            if one.op == "set_item" or one.rating > 3
        )
        lfm.retrain()
        lfm.ingest(event("crime-1", "purchase", 7 * week) for week in range(1, 5))
        lfm.ingest([event("crime-2", "purchase", 3), event("crime-3", "purchase", 3)])
        lfm.ingest([event("crime-3", "return", 1), event("crime-2", "view", 4)])
        lfm.ingest(event("crime-4", "view", day) for day in range(12))
        yield lfm


def test_only_the_given_types_make_an_item_seen(shop, shop_settings):
    own = {f"crime-{number}" for number in range(1, 5)}
    assert not own & {*ids(shop.recommend("ann", 100))}
    assert own & {*ids(shop.recommend("ann", 100, seen_types="Purchase"))} == {"crime-4"}
    assert "crime-4" not in ids(shop.recommend("ann", 100, seen_types="purchase", context="crime-4"))
    with Recommender(replace(shop_settings, seen_types=("purchase",))) as lfm:
        for page in (
            lfm.recommend("ann", 100),
            *lfm.recommend_many(["ann"], 100),
            lfm.similar("crime-9", 100, user="ann"),
            lfm.trending(100, user="ann"),
        ):
            assert own & {*ids(page)} == {"crime-4"}
        assert own & {*ids(lfm.recommend("ann", 100, seen_types=["view"]))} == {"crime-1", "crime-3"}
        assert "ann" in [found.user for found in lfm.audience("crime-4", 100)]
    assert "ann" not in [found.user for found in shop.audience("crime-4", 100)]


def test_again_ranks_what_the_user_had_often_and_kept(shop):
    assert ids(shop.again("ann")) == ["crime-4", "crime-1", "crime-2"]
    assert ids(shop.again("ann", seen_types="purchase")) == ["crime-1", "crime-2"]
    for page in shop.recommend("ann", include_seen=True), *shop.recommend_many("ann", include_seen=True):
        assert ids(page)[:2] == ["crime-4", "crime-1"]
    assert (shop.again("stranger").source, shop.again("stranger")) == ("fallback", [])


def test_history_shows_the_types(shop):
    by_item = {rated.item: rated for rated in shop.history("ann", events=True)}
    assert by_item["crime-1"].types == {"purchase": 4}
    assert by_item["crime-3"].events == [
        PastEvent("purchase", 1, LATER - 3 * DAY),
        PastEvent("return", 1, LATER - DAY),
    ]
    assert shop.history("ann")[0].events is None


@pytest.mark.parametrize("processes", [1, 2])
def test_every_user_gets_the_list_of_a_single_lookup(shop, monkeypatch, processes):
    monkeypatch.setattr(lookups, "_BATCH", 7)
    options = {"seen_types": "purchase", "where": "year<2000", "diversity": 0.3}
    pages = list(shop.recommend_all(3, processes=processes, **options))
    assert sorted(page.user for page in pages) == sorted(shop.recent_users(1000))
    assert all(page.items == shop.recommend(page.user, 3, **options).items for page in pages)


def test_commands_speak_of_events(shop, shop_settings, run_cli):
    for call, expected in {
        "again ann --seen-types purchase": "Crime Story 1",
        "recommend stranger": "no events are known",
        "history ann --all": "1 purchase, 1 return",
        "explain ann crime-9": "(other events)",
        "item crime-1": "1,961",
    }.items():
        done = run_cli(*call.split(), settings=shop_settings)
        assert expected in done.stdout + done.stderr
        assert "rating" not in done.stdout.replace("generation", "") and "predicted" not in done.stdout
