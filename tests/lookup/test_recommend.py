import time
from dataclasses import replace

import msgspec
import pytest

from stream_lfm import Event, Recommender
from stream_lfm.model import signals
from tests.support.cinema import FILMS, LATER, VIEWERS, cinema, genre_of, ids, rate

FAN = "crime-fan-0"


def test_a_list_suits_the_user_and_leaves_out_what_they_rated(shared):
    for viewer in VIEWERS[::5]:
        page = shared.recommend(viewer, 5)
        assert (page.source, page.generation) == ("personal", shared.status().generation)
        assert {genre_of(item) for item in ids(page)} == {genre_of(viewer)}
        assert not {*ids(page)} & {*ids(shared.history(viewer))}
        assert [found.score for found in page] == sorted((found.score for found in page), reverse=True)


def test_a_page_reads_like_a_list_and_encodes_as_the_documented_json(shared):
    page = shared.recommend(FAN, 3)
    assert (len(page), page[-1], page[:2], page) == (3, page.items[2], page.items[:2], list(page))
    document = msgspec.json.decode(msgspec.json.encode(page))
    assert list(document) == ["items", "source", "generation"]
    assert list(document["items"][0]) == ["item", "score", "predicted_rating", "title", "tags", "attributes"]
    assert page[0].title == page[0].item.replace("-", " Story ").title()


def test_an_unknown_user_gets_popular_items_labelled_as_such(shared):
    page = shared.recommend("stranger")
    assert (len(page), page.source) == (10, "fallback")
    assert "popular" in page.note
    assert page == shared.recommend(context=["no-such-film"])


def test_a_user_who_has_rated_everything_gets_an_empty_list(lfm):
    lfm.ingest([rate("completist", film, 1 + number % 5) for number, film in enumerate(FILMS)])
    assert lfm.recommend("completist") == []
    assert lfm.recommend("completist", window="30d") == []
    assert len(lfm.recommend("completist", include_seen=True)) == 10


def test_predictions_agree_everywhere_and_follow_taste(shared):
    best = shared.recommend(FAN)[0]
    assert shared.predict(FAN, best.item) == pytest.approx(best.predicted_rating)
    assert shared.predict_many(FAN, ["unknown", best.item])[1].score == pytest.approx(best.score, rel=1e-5)
    assert best.predicted_rating > shared.predict(FAN, "space-3") + 0.5


def test_unknown_ids_get_a_bias_only_prediction(lfm):
    lfm.ingest([rate("grump", film, 1) for film in FILMS[::3]])
    ratings = [event.rating for event in cinema() if event.op == "rate"]
    assert lfm.predict("nobody", "nothing") == pytest.approx(sum(ratings) / len(ratings), abs=0.01)
    assert lfm.predict("grump", "nothing") < lfm.predict("nobody", "nothing") - 1
    assert type(lfm.predict("nobody", "crime-1")) is float
    assert "nobody has rated" in lfm.predict_many("grump", "nothing").note


def test_a_basket_needs_no_user_and_leaves_no_trace(shared):
    basket = ["space-1", "space-2", "space-3"]
    page = shared.recommend(context=basket, n=5)
    assert page.source == "personal"
    assert {genre_of(item) for item in ids(page)} == {"space"}
    assert not {*basket} & {*ids(page)}
    assert genre_of(shared.recommend(context=dict.fromkeys(basket, 1) | {"comedy-1": 5})[0].item) == "comedy"


def test_context_counts_as_just_rated_and_replaces_a_stored_rating(shared):
    before, rated = shared.recommend(FAN), shared.history(FAN, tags="crime")[0].item
    assert "space" in {genre_of(item) for item in ids(shared.recommend(FAN, context=FILMS[40:46]))}
    reasons = shared.explain(FAN, before[0].item, 100, context={rated: 1}).reasons
    assert [reason.rating for reason in reasons if reason.item == rated] == [1]
    assert shared.recommend(FAN) == before


def test_many_users_in_one_call_get_their_own_lists(shared):
    users = [*VIEWERS * 4, "stranger"]  # more than one block
    pages = shared.recommend_many(users, 3, tags="classic")
    assert [page.user for page in pages] == users
    for user, page in zip(users, pages, strict=True):
        alone = shared.recommend(user, 3, tags="classic")
        assert (page.items, page.source) == (alone.items, alone.source)
    assert shared.recommend_many([]) == []


@pytest.mark.parametrize("user", [FAN, "stranger"])
@pytest.mark.parametrize("n", [2, 100])
def test_an_explanation_adds_up_to_the_served_score(shared, user, n):
    for found in shared.recommend(user, 5):
        why = shared.explain(user, found.item, n)
        parts = [reason.contribution for reason in why.reasons]
        assert sum(parts) + why.other_ratings + why.trending == pytest.approx(found.score, abs=1e-5)
        assert why.score == pytest.approx(found.score, abs=1e-6)
        assert parts == sorted(parts, key=abs, reverse=True)
        assert len(parts) == (min(n, 13) if user == FAN else 0)
    if n == 100:
        assert why.other_ratings == pytest.approx(0)


def test_reasons_name_the_liked_ratings_behind_each_item(shared):
    for found in shared.recommend(FAN, 3, reasons=2):
        assert [genre_of(reason.item) for reason in found.reasons] == ["crime", "crime"]
        assert found.reasons[0] in shared.explain(FAN, found.item, 100).reasons
    assert "no ratings" in shared.explain(FAN, "unknown").note


def test_a_history_longer_than_the_scorer_reads_is_still_left_out(lfm, monkeypatch):
    monkeypatch.setattr(signals, "MAX_HISTORY", 5)
    lfm.ingest([rate("bot", film, 4, LATER + second) for second, film in enumerate(FILMS[:-2])])
    assert sorted(ids(lfm.recommend("bot"))) == FILMS[-2:]
    assert {*ids(lfm.explain("bot", FILMS[-1]).reasons)} <= {*FILMS[-7:-2]}


def test_implicit_feedback(settings):
    with Recommender(replace(settings, feedback="implicit")) as lfm:
        liked = [event for event in cinema() if event.op == "rate" and event.rating > 3]
        lfm.ingest(Event(user=event.user, item=event.item, timestamp=event.timestamp) for event in liked)
        for options in ({}, {"window": "1d"}, {"order": "predicted_rating"}):
            assert {genre_of(item) for item in ids(lfm.recommend(FAN, 5, **options))} == {"crime"}
        seen = lfm.history(FAN)[0].item
        why = lfm.explain(FAN, "crime-1", 100, context={seen: 2})
        assert [reason.rating for reason in why.reasons if reason.item == seen] == [3]
        assert sum(reason.contribution for reason in why.reasons) + why.trending == pytest.approx(
            why.score, abs=1e-5
        )


def test_an_item_with_no_events_is_recommended_filtered_and_has_similar_items(lfm):
    lfm.set_item("space-new", title="Space Story Returns", tags=["Space"], attributes={"year": 2030})
    assert "space-new" in ids(lfm.recommend("space-fan-1", 20))
    for user in (FAN, "stranger"):
        assert ids(lfm.recommend(user, where="year>2025")) == ["space-new"]
    assert "are not trending" in lfm.trending(where="year>2025").note
    for page in (lfm.similar("space-new", 5), lfm.recommend(context="space-new", n=5)):
        assert (page.source, {genre_of(item) for item in ids(page)}) == ("personal", {"space"})


def test_items_that_nobody_else_has_give_the_labelled_fallback(lfm):
    lfm.ingest([rate("loner", "x1"), rate("loner", "x2")])
    for step in (lambda: None, lfm.retrain):
        step()
        page = lfm.recommend("loner")
        assert (page.source, ids(page)) == ("fallback", ids(lfm.recommend("stranger", deny=["x1", "x2"])))
        assert "popular" in page.note
        assert lfm.similar("x1").source == lfm.similar_users("loner").source == "fallback"
        assert lfm.audience("x1").source == "fallback"


def test_no_reason_is_a_dislike(shared):
    for viewer in VIEWERS[::9]:
        reasons = [reason for found in shared.recommend(viewer, 47, reasons=20) for reason in found.reasons]
        assert min(reason.rating for reason in reasons) >= 4


def test_ignored_impressions_sink_and_come_back(lfm):
    for user, days_ago, sinks in [(FAN, 0, True), ("stranger", 0, True), ("crime-fan-1", 20, False)]:
        best = ids(lfm.recommend(user, 3))
        when = time.time() - days_ago * 86_400
        lfm.ingest(Event(op="impression", user=user, items=best[:2], timestamp=when - n) for n in range(12))
        for page in (lfm.recommend(user, 3), *lfm.recommend_many([user], 3)):
            assert page[0].item == best[2 if sinks else 0]
        assert {*best} <= {*ids(lfm.recommend(user, 100))}
