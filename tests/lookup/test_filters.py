import random
from itertools import count
from math import log, prod

import pytest

from stream_lfm import Event, Recommender
from stream_lfm.errors import UsageError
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
    "again": lambda lfm, n, **options: lfm.again(FAN, n, **options),
    "search": lambda lfm, n, **options: lfm.search_items("story", n, **options),
    "most rated": lambda lfm, n, **options: lfm.search_items("", n, **options),
    "history": lambda lfm, n, **options: lfm.history(FAN, n, **options),
}
SCORED = [name for name in LISTS if name not in ("search", "most rated", "history")]
# Each rule, and whether it holds for the film of a number.
RULES = {
    "year<1990": lambda number: number < 30,
    "Year >= 1975": lambda number: number >= 15,
    "year!=1962": lambda number: number != 2,
    "studio=Acme": lambda number: number % 3 == 0,
    "studio!=acme": lambda number: number % 3 != 0,
    "region=de": lambda number: number % 4 < 2,
    "tags=classic": lambda number: number % 2 == 0,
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
            "where": rng.sample(sorted(RULES), 2),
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
            and all(RULES[rule](FILMS.index(item)) for rule in options.get("where", []))
        ]
        page = LISTS[name](shared, 7, offset=1, **options)
        if page.source == whole.source:
            assert ids(page) == expected[1:8]
        else:
            assert (whole.source, expected) == ("window", [])


@pytest.mark.parametrize("name", [name for name in SCORED if name != "by rating"])
def test_random_boosts_equal_boosting_the_whole_list(shared, name):
    rng, whole = random.Random(name), LISTS[name](shared, 100)
    logits = name not in ("similar", "trending") and whole.source != "window"
    for _ in range(15):
        boost = {rule: rng.choice([0.01, 0.5, 1.5, 30]) for rule in rng.sample(sorted(RULES), 4)}
        expected = {}
        for found in whole:
            factor = prod(value for rule, value in boost.items() if RULES[rule](FILMS.index(found.item)))
            scaled = found.score * factor if found.score > 0 else found.score / factor
            expected[found.item] = found.score + log(factor) if logits else scaled
        page = LISTS[name](shared, 4, offset=2, boost=boost)
        close = {"rel": 1e-4, "abs": 1e-4}
        assert [found.score for found in page] == pytest.approx(sorted(expected.values())[::-1][2:6], **close)
        assert [found.score for found in page] == pytest.approx(
            [expected[item] for item in ids(page)], **close
        )


@pytest.mark.parametrize("name", SCORED)
def test_pins_come_first_if_allowed_and_pages_stay_disjoint(shared, name):
    whole = ids(LISTS[name](shared, 100))
    pins = [whole[-1], "unknown", whole[3], whole[-2], whole[-1]]
    page = LISTS[name](shared, 5, pin=pins, deny=whole[-2])
    assert ids(page) == [whole[-1], whole[3], *whole[:3]]
    assert "'unknown' is unknown" in page.note
    options = {"pin": pins, "diversity": 0.6, "boost": ["studio=acme:2"]}
    paged = [
        item for offset in range(0, 63, 7) for item in ids(LISTS[name](shared, 7, offset=offset, **options))
    ]
    assert paged == ids(LISTS[name](shared, 100, **options))
    assert (paged[:3], sorted(paged)) == ([whole[-1], whole[3], whole[-2]], sorted(whole))


def test_diversity_keeps_the_best_item_and_brings_in_unlike_ones(shared):
    plain, varied = shared.recommend(FAN, 5), shared.recommend(FAN, 5, diversity=0.9)
    assert {genre_of(item) for item in ids(plain)} == {"crime"}
    assert len({genre_of(item) for item in ids(varied)}) > 1
    assert (varied[0].item, shared.recommend(FAN, 5, diversity=0)) == (plain[0].item, plain)


def test_a_rule_that_matches_nothing_is_never_silent(shared):
    with pytest.raises(UsageError, match="no item has the attribute 'yaer'; did you mean 'year'"):
        shared.recommend(FAN, where="yaer<2000")
    for options, note in [
        ({"tags": "crim"}, "no item has the tag 'crim'"),
        ({"exclude_tags": "crim"}, "no item has the tag 'crim'"),
        ({"where": "studio=acne"}, "no item has 'studio' = 'acne'"),
        ({"where": "studio<3"}, "the attribute 'studio' holds no numbers"),
        ({"boost": {"yaer<2000": 2}}, "no item has the attribute 'yaer'"),
        ({"seen_types": "purchse"}, "no event has the type 'purchse'"),
    ]:
        assert shared.recommend(FAN, **options).note == note
        assert shared.recommend("stranger", **options).note.endswith(f"popular items; {note}")


def test_where_follows_changing_attributes(lfm):
    rng, prices = random.Random(0), {}
    for _ in range(25):
        changes = {film: rng.choice([None, 5, 15.5, "n/a"]) for film in rng.sample(FILMS, rng.randint(1, 9))}
        prices |= changes | {"crime-0": 1}
        lfm.ingest(
            Event(op="set_item", item=film, attributes={"price": prices[film]})
            for film in [*changes, "crime-0"]
        )
        assert {*ids(lfm.trending(100, where="price<=5"))} == {
            film for film in prices if prices[film] in (1, 5)
        }
        assert {*ids(lfm.trending(100, where="price=N/A"))} == {
            film for film in prices if prices[film] == "n/a"
        }
    assert len(lfm.trending(100, where="year>0")) == len(FILMS)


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


def test_tag_filters_follow_the_catalogue_and_new_items(lfm):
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
        ({"where": "price"}, "where: 'price' is not a comparison"),
        ({"where": "price=<3"}, "is not a comparison"),
        ({"where": [7]}, "is not a comparison"),
        ({"where": "year<1+1"}, "< needs a number"),
        ({"where": ["year>0"] * 33}, "where may hold at most 32"),
        ({"boost": {"year>0": 0}}, "the boost of 'year>0' must be a number from"),
        ({"boost": {"year>0": float("nan")}}, "must be a number from"),
        ({"boost": "year>0"}, "needs a rule and a factor"),
        ({"pin": range(101)}, "pin may hold at most 100"),
        ({"diversity": 1.5}, "diversity must be a number from 0 to 1"),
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
