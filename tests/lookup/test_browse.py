import random

from stream_lfm import Event, Recommender
from stream_lfm.lookup import catalog
from stream_lfm.lookup.results import Item
from stream_lfm.store.layout import key_of
from tests.support.cinema import LATER, START, VIEWERS, cinema, genre_of, ids, rate


def test_similar_items_share_a_genre(shared):
    page = shared.similar("space-4")
    assert (page.source, {genre_of(item) for item in ids(page)}) == ("personal", {"space"})
    assert "space-4" not in ids(shared.similar("space-4", 100, include_seen=True))
    both = ids(shared.similar(["space-4", "crime-4", "unknown"], 25))
    assert {genre_of(item) for item in both} == {"space", "crime"}
    assert shared.similar("unknown").source == "fallback"


def test_lists_for_a_user_leave_out_their_ratings(shared):
    seen = {*ids(shared.history("space-fan-1"))}
    assert not seen & {*ids(shared.similar("space-4", 100, user="space-fan-1"))}
    assert {*ids(shared.trending(100))} - {*ids(shared.trending(100, user="space-fan-1"))} == seen


def test_trending_follows_the_moment(lfm):
    lfm.ingest(rate(f"early-{number}", "old-hit", 5, START - 1) for number in range(50))
    lfm.ingest(rate(viewer, *rating) for viewer in VIEWERS[:40] for rating in [("premiere", 5), ("flop", 1)])
    assert lfm.trending()[0].item == "premiere"
    assert "flop" not in ids(lfm.trending())
    assert lfm.trending(all_time=True)[0].item == "old-hit"


def test_an_item_whose_ratings_are_all_deleted_leaves_every_list(lfm):
    lfm.ingest([rate("u", "brief")])
    assert "brief" in ids(lfm.trending(100))
    lfm.delete("u", "brief")
    for page in (
        lfm.trending(100),
        lfm.recommend("u", 100),
        lfm.similar("crime-1", 100),
        lfm.search_items("", 100),
    ):
        assert "brief" not in ids(page)


def test_history_is_newest_first_and_keeps_unavailable_items(lfm):
    lfm.ingest([rate("u", "crime-1", 2), rate("u", "b", 0.1, LATER + 1.5), rate("u", "c", 3, LATER - 1)])
    lfm.set_item("c", available=False)
    page = lfm.history("u")
    assert [(rated.item, rated.rating, rated.timestamp, rated.title, rated.available) for rated in page] == [
        ("b", 0.1, LATER + 1.5, None, True),
        ("crime-1", 2, LATER, "Crime Story 1", True),
        ("c", 3, LATER - 1, None, False),
    ]
    assert (lfm.history("u", 1).total, lfm.history("u", tags="crime").total) == (3, 1)
    assert lfm.recent_users(1) == ["u"]
    lfm.forget_user("u")
    assert (lfm.history("u"), lfm.recommend("u").source) == ([], "fallback")


def test_search_ignores_case_accents_and_word_order(lfm):
    assert lfm.search_items("amelie") == []
    titles = {"a": "Le Destin d'Amélie", "b": "AMELIE returns", "c": "Amelie (.*)"}
    lfm.ingest(Event(op="set_item", item=item, title=title) for item, title in titles.items())
    lfm.ingest([rate("u", "a"), rate("v", "a"), rate("u", "c"), rate("u", "amelie")])
    found = lfm.search_items(" amelie ")
    assert [(one.item, one.ratings) for one in found] == [("amelie", 1), ("c", 1), ("b", 0), ("a", 2)]
    assert ids(lfm.search_items("AMÉLIE destin")) == ["a"]
    assert ids(lfm.search_items(".*")) == ["c"]


def test_search_equals_reading_every_title(settings, monkeypatch):
    monkeypatch.setattr(catalog, "_PIECE", 16)
    monkeypatch.setattr(catalog, "_GRAM_BITS", 3)  # so that most candidates are false
    rng, titles = random.Random(0), {}

    def text(words):
        return " ".join("".join(rng.choices("abcд", k=rng.randint(1, 4))) for _ in range(words))

    with Recommender(settings) as lfm:
        for size in (150, 5, 1, 40):
            changes = {f"i{number}": text(3) for number in rng.sample(range(200), size)}
            lfm.ingest(
                Event(op="set_item", item=item, title=title.upper()) for item, title in changes.items()
            )
            titles |= changes
            for query in (text(rng.randint(1, 2)) for _ in range(15)):
                matching = [item for item in titles if all(word in titles[item] for word in query.split())]
                matching.sort(key=lambda item: (not titles[item].startswith(query), key_of(item)))
                assert ids(lfm.search_items(query, 5, offset=1)) == matching[1:6]


def test_one_item_with_its_details(lfm):
    lfm.ingest([rate("u", "bare")])
    lfm.set_item("crime-1", available=False, attributes={"studio": None, "price": 9.5})
    found = lfm.item("crime-1")
    assert (found.title, found.tags, found.available) == ("Crime Story 1", ("Crime",), False)
    assert found.attributes == {"year": 1961, "region": ("at", "de"), "price": 9.5}
    assert found.ratings == sum(event.item == "crime-1" and event.op == "rate" for event in cinema())
    assert (lfm.item("bare"), lfm.item("unknown")) == (Item("bare", None, (), True, {}, 1), None)


def test_items_that_have_left_the_store_are_not_found(lfm):
    lfm.ingest([rate("flood", "junk")])
    assert ids(lfm.search_items("junk")) == ["junk"]
    lfm.forget_user("flood")
    lfm.delete_item("crime-1")
    for item in ("junk", "crime-1"):
        assert (lfm.search_items(item), lfm.item(item)) == ([], None)
        assert item not in ids(lfm.recommend("stranger", 100, pin=item)) + ids(lfm.search_items("story", 100))


def test_history_can_give_everything(lfm):
    lfm.ingest(rate("u", f"item-{number}", 3, LATER + number) for number in range(150))
    assert (len(lfm.history("u")), len(lfm.history("u", None))) == (100, 150)
