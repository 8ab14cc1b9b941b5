"""Recommends what users of a similar taste liked within a window of time."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_lfm.lookup import personal
from stream_lfm.lookup.answers import page_of, pick
from stream_lfm.lookup.crowd import Crowd
from stream_lfm.lookup.results import Page, Peer, ScoredItem, SimilarUser
from stream_lfm.lookup.selection import Selection
from stream_lfm.lookup.subject import Subject
from stream_lfm.lookup.view import View
from stream_lfm.maths.solve import Floats
from stream_lfm.model.similarity import liking, taste_vectors
from stream_lfm.store.histories import pieces
from stream_lfm.store.layout import Keys, Side

DEFAULT_PEERS = 20
WINDOW_CROWD = 10_000  # the most recently active users that one window lookup considers
SIMILAR_CROWD = 200_000
MAX_PEER_RATINGS = 20_000  # anyone with more is taken for a bot, and is nobody's peer
MAX_PEER_LIKES = 200  # the latest that count of each peer


class _Likes(NamedTuple):
    """What one peer liked within the window."""

    user: str
    rows: NDArray[np.int32]
    ratings: NDArray[np.float64]
    strengths: Floats


class Window:
    """One call's work on a crowd. Peers' likes are read as they are needed, and once."""

    def __init__(self, view: View, crowd: Crowd, peers: int, selection: Selection) -> None:
        self._view = view
        self._crowd = crowd
        self._peers = peers
        self._selection = selection
        self._eligible = (crowd.counts > 0) & (crowd.counts <= MAX_PEER_RATINGS)
        self._likes: dict[int, _Likes | None] = {}

    def recommend(self, users: Keys, subjects: list[Subject]) -> Iterator[Page[ScoredItem]]:
        """A list for each of a block of users."""
        found = self._crowd.nearest(users, _vectors(self._view, subjects), self._peers, self._eligible)
        nearest = [
            (places[nearness > 0].tolist(), nearness[nearness > 0].tolist()) for places, nearness in found
        ]
        self._read_likes(sorted({place for places, _ in nearest for place in places} - self._likes.keys()))
        for user, subject, (places, nearness) in zip(users.tolist(), subjects, nearest, strict=True):
            peers = [
                (likes, near)
                for place, near in zip(places, nearness, strict=True)
                if (likes := self._likes[place])
            ]
            page = self._from_peers(subject, peers) if peers else None
            if page is None:
                page = personal.recommend(self._view, subject, self._selection)
                if subject.known:
                    page.note = f"{self._lack(user, bool(places))}, so this is the usual list"
            yield page

    def _from_peers(self, subject: Subject, peers: list[tuple[_Likes, float]]) -> Page[ScoredItem] | None:
        """None when the peers liked nothing that passes the filters, on any page."""
        view, selection = self._view, self._selection
        rows = np.concatenate([likes.rows for likes, _ in peers])
        owners = np.repeat(np.arange(len(peers)), [len(likes.rows) for likes, _ in peers])
        votes = (
            np.concatenate([likes.strengths for likes, _ in peers])
            * np.array([near for _, near in peers])[owners]
        )
        with view.lock:
            scores = np.full(view.table.size, -np.inf, np.float32)
            scores[rows] = 0
            np.add.at(scores, rows, votes.astype(np.float32))
            picks = pick(view, subject, selection, scores)
            if not len(picks.rows) and not len(pick(view, subject, selection.from_start(), scores).rows):
                return None
        behind: dict[int, list[Peer]] = {row: [] for row in picks.rows.tolist()}
        listed = np.isin(rows, picks.rows, kind="table")
        ratings = np.concatenate([likes.ratings for likes, _ in peers])[listed]
        for row, owner, rating in zip(
            rows[listed].tolist(), owners[listed].tolist(), ratings.tolist(), strict=True
        ):
            likes, near = peers[owner]
            behind[row].append(Peer(likes.user, near, rating))
        return page_of(view, picks, "window", peers=list(behind.values()))

    def _read_likes(self, wanted: list[int]) -> None:
        view, crowd, places = self._view, self._crowd, np.array(wanted, np.intp)
        for piece in pieces(crowd.counts[places]):
            keys = crowd.keys[places[piece]]
            entries = view.store.histories.read(Side.USER, keys).entries
            strengths = liking(view.table.params, entries.value.astype(np.float32))
            liked = np.flatnonzero((entries.time >= crowd.since) & (strengths > 0))
            with view.lock:
                rows = view.live_rows(entries.other[liked])
            liked, rows = liked[rows >= 0], rows[rows >= 0]
            ratings, strengths = entries.value[liked], strengths[liked]
            bounds = np.searchsorted(liked, entries.indptr).tolist()
            names = view.store.histories.names(Side.USER, keys)
            for place, name, start, end in zip(
                places[piece].tolist(), names, bounds, bounds[1:], strict=False
            ):
                part = slice(max(start, end - MAX_PEER_LIKES), end)
                self._likes[place] = (
                    _Likes(name, rows[part], ratings[part], strengths[part]) if name and end > start else None
                )

    def _lack(self, user: int, has_peers: bool) -> str:
        if has_peers:
            return "similar users liked nothing new in the window that passes the filters"
        if (self._crowd.keys != user).any():
            return "nobody active in the window has a similar taste"
        return "nobody else was active in the window"


def similar_users(
    view: View, crowd: Crowd, user: int, subject: Subject, selection: Selection
) -> list[SimilarUser]:
    start, vectors = selection.offset, _vectors(view, [subject])
    [(places, nearness)] = crowd.nearest(np.array([user]), vectors, start + selection.n, crowd.counts > 0)
    names = view.store.histories.names(Side.USER, crowd.keys[places[start:]])
    return [
        SimilarUser(name, near) for name, near in zip(names, nearness[start:].tolist(), strict=True) if name
    ]


def _vectors(view: View, subjects: list[Subject]) -> Floats:
    rows = []
    for subject in subjects:
        with view.lock:  # for one user at a time, so that a block does not hold up other lookups
            rows.append(subject.taste.row)
    return taste_vectors(view.table, np.array(rows))
