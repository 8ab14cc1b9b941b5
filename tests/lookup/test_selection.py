import random
from itertools import count

import pytest

from stream_lfm import Event, Recommender
from stream_lfm.errors import UsageError
from stream_lfm.lookup import catalogue
from tests.support.cinema import FILMS, genre_of, ids, rate

FAN = "crime-fan-0"
LISTS = {
    "personal": lambda lfm, n, **options: lfm.recommend(FAN, n, **options),
    "fallback": lambda lfm, n, **options: lfm.recommend("stranger", n, **options),
    "basket": lambda lfm, n, **options: lfm.recommend(None, n, context="space-1", **options),
    "by rating": lambda lfm, n, **options: lfm.recommend(FAN, n, order="predicted_rating", **options),
    "window": lambda lfm, n, **options: lfm.recommend(FAN, n, window="30d", **options),
    "empty window": lambda lfm, n, **options: lfm.recommend(FAN, n, window="1s", **options),
    "mutual": lambda lfm, n, **options: lfm.mutual("30d", n, users=1, **options)[0],
    "many": lambda lfm, n, **options: lfm.recommend_many([FAN], n, **options)[0],
    "similar": lambda lfm, n, **options: lfm.similar("crime-1", n, **options),
    "similar to unknown": lambda lfm, n, **options: lfm.similar("unknown", n, **options),
    "trending": lambda lfm, n, **options: lfm.trending(n, **options),
    "search": lambda lfm, n, **options: lfm.search_items("story", n, **options),
    "most rated": lambda lfm, n, **options: lfm.search_items("", n, **options),
    "history": lambda lfm, n, **options: lfm.history(FAN, n, **options),
}


def tags_of(film):
    return {genre_of(film), *(["classic"] if FILMS.index(film) % 2 == 0 else [])}


@pytest.mark.parametrize("name", LISTS)
def test_excluding_the_top_three_gives_ranks_four_onward(shared, name):
    whole = ids(LISTS[name](shared, 100))
    assert len(whole) >= 8
    assert ids(LISTS[name](shared, 5, deny=whole[:3])) == whole[3:8] == ids(LISTS[name](shared, 5, offset=3))
    assert LISTS[name](shared, 5, offset=100) == []


@pytest.mark.parametrize("name", LISTS)
def test_random_filters_equal_filtering_the_whole_list(shared, name):
    rng, whole = random.Random(name), LISTS[name](shared, 100)
    tags = ["crime", "comedy", "space", "classic", "unused"]
    for _ in range(40):
        options = {
            "allow": rng.sample([*FILMS, "unknown"], 40),
            "deny": rng.sample([*FILMS, "unknown"], 10),
            "tags": rng.sample(tags, 2),
            "all_tags": rng.sample(tags, rng.randint(1, 2)),
            "exclude_tags": rng.sample(tags, 1),
        }
        options = {key: value for key, value in options.items() if rng.random() < 0.4}
        expected = [
            item
            for item in ids(whole)
            if item in options.get("allow", FILMS)
            and item not in options.get("deny", [])
            and tags_of(item) & {*options.get("tags", tags)}
            and tags_of(item) >= {*options.get("all_tags", [])}
            and not tags_of(item) & {*options.get("exclude_tags", [])}
        ]
        page = LISTS[name](shared, 7, offset=1, **options)
        if page.source == whole.source:
            assert ids(page) == expected[1:8]
        else:
            assert (whole.source, expected) == ("window", [])


def test_an_empty_allow_list_allows_nothing(shared):
    assert shared.recommend(FAN, allow=[]) == []
    assert ids(shared.trending(allow="space-1")) == ["space-1"]


def test_pages_over_tied_scores_are_disjoint_and_alike_in_every_process(settings):
    with Recommender(settings) as first:
        first.ingest([rate("seed", "seed")])
        first.trending()  # so that this one numbers the items in another order than the second
        first.ingest([rate("only", f"item-{number}") for number in range(50)])
        with Recommender(settings) as second:
            pages = [
                lfm.trending(6, offset=6 * page, all_time=True, deny="seed")
                for page, lfm in enumerate([first, second] * 5)
            ]
    assert len({found.score for page in pages for found in page}) == 1
    assert sorted(item for page in pages for item in ids(page)) == sorted(
        f"item-{number}" for number in range(50)
    )


def test_ordering_by_predicted_rating(shared):
    page = shared.recommend(FAN, 100, order="predicted_rating")
    ratings = [found.predicted_rating for found in page]
    assert ratings == sorted(ratings, reverse=True)
    assert {found.item: found.score for found in page} == pytest.approx(
        {found.item: found.score for found in shared.recommend(FAN, 100)}, abs=1e-6
    )


def test_predictions_tied_at_the_top_of_the_scale_go_by_score(lfm):
    lfm.ingest([rate("easily-pleased", film, 9) for film in FILMS[::2]])
    page = lfm.recommend("easily-pleased", 30, order="predicted_rating")
    scores = [found.score for found in page if found.predicted_rating == 5]
    assert len(scores) > 5
    assert scores == sorted(scores, reverse=True)


def test_an_unavailable_item_is_in_no_list_before_or_after_a_retrain(lfm):
    offers = [lookup for name, lookup in LISTS.items() if name != "history"]
    gone = {lookup(lfm, 1)[0].item for lookup in offers}
    lfm.ingest(Event(op="set_item", item=item, available=False) for item in gone)
    for step in (lambda: None, lfm.retrain, lfm.rollback):
        step()
        for lookup in offers:
            assert ids(lookup(lfm, 100)) and not gone & {*ids(lookup(lfm, 100))}
            assert lookup(lfm, 100, allow=gone) == []
    lfm.set_item(back := gone.pop(), available=True)
    assert back in ids(lfm.trending(100))


@pytest.mark.parametrize("remembered", [2, 10_000])
def test_tag_filters_follow_the_catalogue_and_new_items(lfm, monkeypatch, remembered):
    monkeypatch.setattr(catalogue, "_REMEMBERED_CHANGES", remembered)
    rng, fresh, tagged, rated = random.Random(0), count(), set(), {*FILMS}
    for _ in range(12):
        items = [*rng.sample(sorted(rated | tagged), 3), f"new-{next(fresh)}"]
        chosen = {item for item in items if rng.random() < 0.7}
        lfm.ingest(Event(op="set_item", item=item, tags=["Sale"] * (item in chosen)) for item in items)
        tagged = tagged - {*items} | chosen
        assert {*ids(lfm.trending(100, tags="SALE"))} == tagged & rated
        rated |= {*items}
        lfm.ingest(rate("shopper", item) for item in items)
        assert {*ids(lfm.trending(100, tags="sale"))} == tagged


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n": 0}, "n must be a whole number from 1 to 10,000, not 0"),
        ({"n": 10**400}, "n must be"),
        ({"n": "5"}, "n must be"),
        ({"n": True}, "n must be"),
        ({"offset": -1}, "offset must be"),
        ({"order": "best"}, "order must be"),
        ({"deny": ["a", None]}, r"deny\[1\] is missing"),
        ({"allow": count()}, "allow may hold at most 100,000"),
        ({"tags": [7]}, "tags must be text"),
        ({"user": "u" * 513}, "user is longer than 512"),
        ({"user": " "}, "user is blank"),
        ({"user": "\ud800"}, "control character"),
        ({"user": 1.5}, "user must be text or a whole number"),
        ({"context": {"a": float("nan")}}, "context item 'a': rating must be a finite number"),
        ({"context": {"a": 1e300}}, "rating must lie within"),
        ({"context": range(1_001)}, "context may hold at most 1,000"),
        ({"window": "soon"}, "window: 'soon' is not a duration"),
        ({"window": 0}, "window must be longer than 0"),
        ({"window": "1h", "peers": 0}, "peers must be"),
        ({"window": "1h", "reasons": 1}, "reasons cannot be combined with window"),
        ({"n": 101, "reasons": 1}, "n, with reasons, must be"),
    ],
)
def test_a_bad_argument_is_named(shared, options, message):
    with pytest.raises(UsageError, match=message):
        shared.recommend(**{"user": FAN} | options)
