import time

import pytest

from stream_lfm import Recommender
from stream_lfm.lookup import lookups, peers
from tests.support.cinema import FILMS, LATER, VIEWERS, genre_of, ids, rate

FAN = "crime-fan-0"
_ = None
FOUR_USERS = [
    [9, _, _, 8.5, 7, 2, 6.5, 8, _, _],
    [_, 9.5, 9, 2, _, 9, 9.3, _, 9.5, _],
    [9.5, 2, 8, 9, _, 7, _, 8, 6, 6],
    [3, 10, _, 4, 8.5, _, 9.5, 4, _, _],
]


def test_the_four_users_of_the_worked_example_pair_up(settings):
    with Recommender(settings) as lfm:
        lfm.ingest(
            rate(user, item, rating)
            for user, row in enumerate(FOUR_USERS)
            for item, rating in enumerate(row)
            if rating is not None
        )
        for step in (lambda: None, lfm.retrain):
            step()
            nearest = {str(user): lfm.similar_users(user, window="1h")[0].user for user in range(4)}
            assert nearest == {"0": "2", "2": "0", "1": "3", "3": "1"}
            assert {page.user: page[0].peers[0].user for page in lfm.mutual("1h", peers=1)} == nearest


def test_a_window_holds_only_what_similar_users_liked_within_it(lfm):
    lfm.ingest(
        [
            rate("crime-fan-1", "too-early", 5, LATER - 901),
            rate("crime-fan-1", "just-in", 4, LATER - 900),
            rate("crime-fan-1", "shared", 5),
            rate("crime-fan-2", "shared", 4.5),
            rate("crime-fan-2", "disliked", 1),
            rate("space-fan-1", "other-taste", 5),
        ]
    )
    page = lfm.recommend(FAN, window="15m", peers=2)
    assert (page.source, ids(page)) == ("window", ["shared", "just-in"])
    assert {peer.user: peer.rating for peer in page[0].peers} == {"crime-fan-1": 5, "crime-fan-2": 4.5}
    nearness = {other.user: other.nearness for other in lfm.similar_users(FAN, window="15m")}
    assert all(peer.nearness == nearness[peer.user] for peer in page[0].peers)
    assert list(nearness)[2:] == ["space-fan-1"]

    lfm.ingest([rate(FAN, "shared")])
    assert ids(lfm.recommend(FAN, window="15m", peers=2)) == ["just-in"]
    lfm.forget_user("crime-fan-1")
    assert "just-in" not in ids(lfm.recommend(FAN, window="15m", peers=2))


def test_an_empty_window_falls_back_and_says_so(lfm):
    lfm.ingest([rate(FAN, "crime-1")])
    page = lfm.recommend(FAN, window="15m")
    assert (page.items, page.source) == (lfm.recommend(FAN).items, "personal")
    assert "nobody else was active in the window" in page.note
    assert lfm.recommend("stranger", window="15m").source == "fallback"
    alone = lfm.mutual("15m")
    assert (alone.source, alone.total, alone[0].items) == ("fallback", 1, page.items)
    lfm.ingest([rate("crime-fan-1", "crime-1")])
    assert "liked nothing new" in lfm.recommend(FAN, window="15m").note


def test_mutual_equals_a_window_lookup_for_each_active_user(shared, monkeypatch):
    monkeypatch.setattr(lookups, "_BATCH", 16)
    lists = shared.mutual("3h", 5)
    assert [page.user for page in lists] == shared.recent_users(lists.total)
    assert 16 < lists.total < len(VIEWERS)
    for page in lists:
        alone = shared.recommend(page.user, 5, window="3h")
        assert (ids(page), page.source) == (ids(alone), alone.source)
        assert [found.score for found in page] == pytest.approx([found.score for found in alone], rel=1e-4)
        assert genre_of(page[0].item) == genre_of(page.user)
        assert page.user not in {peer.user for found in page for peer in found.peers}
    assert [page.user for page in shared.mutual("3h", users=3, users_offset=2)] == [
        page.user for page in lists[2:5]
    ]


def test_similar_users_share_a_genre_and_page(shared):
    everyone = shared.similar_users(FAN, 100)
    assert sorted(other.user for other in everyone) == sorted({*VIEWERS} - {FAN})
    assert {genre_of(other.user) for other in everyone[:15]} == {"crime"}
    assert shared.similar_users(FAN, 5, offset=5) == everyone[5:10]
    assert shared.similar_users("stranger").source == "fallback"


def test_an_event_dated_ahead_does_not_empty_the_window(lfm):
    lfm.ingest(
        [rate("crime-fan-1", "premiere", 5, None), rate("space-fan-1", "space-1", 5, time.time() + 7200)]
    )
    assert lfm.recommend(FAN, window="15m")[0].item == "premiere"


def test_a_bot_is_nobodys_peer(lfm, monkeypatch):
    lfm.ingest(rate("bot", film, 5) for film in FILMS[:20])
    assert lfm.recommend(FAN, window="1m")[0].peers[0].user == "bot"
    monkeypatch.setattr(peers, "MAX_PEER_RATINGS", 19)
    assert lfm.recommend(FAN, window="1m").source == "personal"


def test_an_audience_likes_the_genre_and_has_not_seen_the_item(shared):
    everyone = shared.audience("space-4", 100, include_seen=True)
    raters = {user for user in VIEWERS if shared.history(user, allow="space-4")}
    page = shared.audience("space-4", 5, offset=1)
    assert (len(everyone), page.source) == (len(VIEWERS), "personal")
    assert page == [found for found in everyone if found.user not in raters][1:6]
    assert {genre_of(found.user) for found in page} == {"space"}
    assert "most active" in shared.audience("unknown").note
