"""Lookups among users: who is similar, what similar users liked in a window, and who would want an item."""

import threading
import time
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_lfm.lookup import recommend
from stream_lfm.lookup.arguments import id_keys
from stream_lfm.lookup.catalog import Mask
from stream_lfm.lookup.filters import DenseRanking, ItemSelector
from stream_lfm.lookup.recommend import UserContext, page_of, select
from stream_lfm.lookup.results import Page, Peer, ScoredItem, ScoredUser, SimilarUser
from stream_lfm.lookup.serving_model import ServingModel
from stream_lfm.maths.solve import Floats
from stream_lfm.maths.topk import top_n
from stream_lfm.model.similarity import SimilarItems, liking, taste_vectors
from stream_lfm.store.histories import pieces
from stream_lfm.store.layout import Keys, Side

MAX_WINDOW_USERS = 10_000  # the most recently active users that one window lookup considers
MAX_ACTIVE_USERS = 200_000  # the same, for a lookup with no window
MAX_PEER_RATINGS = 20_000  # anyone with more is taken for a bot, and is nobody's peer
MAX_PEER_LIKES = 200  # the latest that count of each peer

_ACTIVITY_EXPONENT = 0.3
_ROWS_PER_READ = 10_000
_SETS_KEPT = 4
_ALWAYS_FRESH = 1_000  # users; a larger set is reused for a second per _USERS_PER_SECOND of them
_USERS_PER_SECOND = 5_000


class ActiveUsers(NamedTuple):
    """The users active in a window of event time."""

    since: int  # where the window starts, in microseconds
    keys: Keys  # most recently active first
    counts: NDArray[np.int64]  # each user's number of ratings
    vectors: Floats  # whose dot products are the users' similarities
    factors: Floats  # of the ranking head

    @classmethod
    def read(cls, model: ServingModel, since: int, limit: int | None) -> "ActiveUsers":
        table, factors = model.table, model.store.factors
        keys, _ = factors.active_users(since, limit)
        read = []
        for piece in np.split(keys, range(_ROWS_PER_READ, len(keys), _ROWS_PER_READ)):
            _, _, counts, rows = factors.read(model.generation_id or "", Side.USER, piece, table.params.width)
            read.append((counts.copy(), taste_vectors(table, rows), rows[:, table.params.ranking].copy()))
        return cls(since, keys, *map(np.concatenate, zip(*read, strict=True)))

    def nearest(
        self, users: Keys, contexts: list[UserContext], n: int, eligible: Mask
    ) -> Iterator[tuple[NDArray[np.int64], Floats]]:
        """For each of a batch of users, the places of the n most similar others, and their similarity."""
        vectors = taste_vectors(contexts[0].model.table, np.array([user.scorer.row for user in contexts]))
        # BLAS pays for a batch, but for one user waking its threads costs more than the product.
        batch = (
            vectors @ self.vectors.T
            if len(users) > 1
            else np.einsum("ij,j->i", self.vectors, vectors[0])[None]
        )
        for user, similarity in zip(users.tolist(), batch, strict=True):
            places = top_n(similarity, n + 1, eligible, keys=self.keys)
            places = places[self.keys[places] != user][:n]
            yield places, np.clip(similarity[places], -1, 1)


class _CachedUsers(NamedTuple):
    users: ActiveUsers
    state: tuple[bytes, int]  # the feed's position and the store's event count when they were read
    until: float


class ActiveUserCache:
    """Keeps recent sets of active users, so that not every lookup pays to read a large one. Thread-safe."""

    def __init__(self) -> None:
        self._kept: dict[tuple[str | None, float | None, int | None], _CachedUsers] = {}
        self._lock = threading.Lock()

    def get(self, model: ServingModel, window: float | None, limit: int | None) -> ActiveUsers:
        """The latest `limit` users of the window that ends at the store's latest event; None is all time."""
        name, totals = (model.generation_id, window, limit), model.store.totals()
        end = min(totals.clock or 0, time.time() * 1e6)  # one event dated ahead must not empty every window
        since = 0 if window is None else int(max(end - window * 1e6, 0))
        state = model.position, totals.events
        kept = self._kept.get(name)
        if kept and (kept.state == state or time.monotonic() < kept.until):
            return kept.users._replace(since=since)
        users = ActiveUsers.read(model, since, limit)
        size = len(users.keys)
        lifetime = min(size / _USERS_PER_SECOND, (window or np.inf) / 10) if size > _ALWAYS_FRESH else 0
        with self._lock:
            others = [pair for pair in self._kept.items() if pair[0] != name and pair[0][0] == name[0]]
            self._kept = dict(others[1 - _SETS_KEPT :])
            self._kept[name] = _CachedUsers(users, state, time.monotonic() + lifetime)
        return users


class _Likes(NamedTuple):
    """What one peer liked within the window."""

    user: str
    rows: NDArray[np.int32]
    ratings: NDArray[np.float64]
    strengths: Floats


class WindowRecommender:
    """One call's work on the active users. Peers' likes are read as they are needed, and once."""

    def __init__(self, selector: ItemSelector, active: ActiveUsers, peers: int) -> None:
        self._selector = selector
        self._active = active
        self._peers = peers
        self._eligible = (active.counts > 0) & (active.counts <= MAX_PEER_RATINGS)
        self._likes: dict[int, _Likes | None] = {}

    def recommend(self, keys: Keys, users: list[UserContext]) -> Iterator[Page[ScoredItem]]:
        """A list for each of a batch of users."""
        found = self._active.nearest(keys, users, self._peers, self._eligible)
        nearest = [(places[alike > 0].tolist(), alike[alike > 0].tolist()) for places, alike in found]
        self._read_likes(sorted({place for places, _ in nearest for place in places} - self._likes.keys()))
        for key, user, (places, similarities) in zip(keys.tolist(), users, nearest, strict=True):
            peers = [
                (likes, similarity)
                for place, similarity in zip(places, similarities, strict=True)
                if (likes := self._likes[place])
            ]
            page = self._from_peers(user, peers) if peers else None
            if page is None:
                page = recommend.recommend(user, self._selector)
                if user.informed:
                    page.note = self._selector.note(
                        f"{self._lack(key, bool(places))}, so this is the usual list"
                    )
            yield page

    def _from_peers(self, user: UserContext, peers: list[tuple[_Likes, float]]) -> Page[ScoredItem] | None:
        """None when the peers liked nothing that passes the filters, on any page."""
        selector, seen = self._selector, user.seen(self._selector)
        liked, similarities = zip(*peers, strict=True)
        rows = np.concatenate([likes.rows for likes in liked])
        owners = np.repeat(np.arange(len(liked)), [len(likes.rows) for likes in liked])
        votes = np.concatenate([likes.strengths for likes in liked]) * np.array(similarities)[owners]
        scores = np.full(user.model.table.size, -np.inf, np.float32)
        scores[rows] = 0
        np.add.at(scores, rows, votes.astype(np.float32))
        ranking = DenseRanking(scores)
        if not len(ranking.top(1, selector.allowed, seen, user.model.keys)[0]):
            return None
        ranked = select(user, selector, ranking, seen)
        behind: dict[int, list[Peer]] = {row: [] for row in ranked[0].tolist()}
        listed = np.isin(rows, ranked[0], kind="table")
        ratings = np.concatenate([likes.ratings for likes in liked])[listed]
        for row, owner, rating in zip(
            rows[listed].tolist(), owners[listed].tolist(), ratings.tolist(), strict=True
        ):
            behind[row].append(Peer(liked[owner].user, similarities[owner], rating))
        return page_of(user, selector, ranked, "window", peers=list(behind.values()))

    def _read_likes(self, wanted: list[int]) -> None:
        model, active, places = self._selector.model, self._active, np.array(wanted, np.intp)
        for piece in pieces(active.counts[places]):
            keys = active.keys[places[piece]]
            entries = model.store.histories.read(Side.USER, keys).entries
            strengths = liking(model.table.params, entries.value.astype(np.float32))
            liked = np.flatnonzero((entries.time >= active.since) & (strengths > 0))
            rows = model.scored_rows(entries.other[liked])
            liked, rows = liked[rows >= 0], rows[rows >= 0]
            ratings, strengths = entries.value[liked], strengths[liked]
            bounds = np.searchsorted(liked, entries.indptr).tolist()
            names = model.store.histories.names(Side.USER, keys)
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
        if (self._active.keys != user).any():
            return "nobody active in the window has a similar taste"
        return "nobody else was active in the window"


def similar_users(active: ActiveUsers, key: int, user: UserContext, n: int, offset: int) -> list[SimilarUser]:
    [(places, similarities)] = active.nearest(np.array([key]), [user], offset + n, active.counts > 0)
    names = user.model.store.histories.names(Side.USER, active.keys[places[offset:]])
    return [
        SimilarUser(name, similarity)
        for name, similarity in zip(names, similarities[offset:].tolist(), strict=True)
        if name
    ]


def audience(selector: ItemSelector, active: ActiveUsers, item: str) -> Page[ScoredUser]:
    """Users by the dot product of their factors with the item's, raised for those with more ratings."""
    model, rules, keys = selector.model, selector.rules, id_keys([item])
    rows, eligible = model.scored_rows(keys), active.counts > 0
    if informed := rows[0] >= 0 and SimilarItems(model.table, rows).informed:
        scores = np.einsum("ij,j->i", active.factors, model.table.factors[rows[0]])
        scores *= active.counts.astype(np.float32) ** _ACTIVITY_EXPONENT
    else:
        scores = active.counts.astype(np.float32)
    if not rules.include_seen:
        had, mask = model.store.histories.read(Side.ITEM, keys).entries, selector.seen_mask
        eligible &= ~np.isin(active.keys, had.other if mask is None else had.other[had.types & mask != 0])
    places = top_n(scores, rules.offset + rules.n, eligible, keys=active.keys)[rules.offset :]
    names = model.store.histories.names(Side.USER, active.keys[places])
    users = [
        ScoredUser(name, score) for name, score in zip(names, scores[places].tolist(), strict=True) if name
    ]
    if informed:
        return Page(users, "personal", model.generation, selector.note())
    note = selector.note("too little is known about that, so these are the most active users")
    return Page(users, "fallback", model.generation, note if model.generation else recommend.UNTRAINED)
