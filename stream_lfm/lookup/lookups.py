"""Every question that can be asked of a store."""

import sys
from typing import Unpack

import numpy as np

from stream_lfm.errors import UsageError
from stream_lfm.lookup import audience, browsing, personal
from stream_lfm.lookup import window as windows
from stream_lfm.lookup.arguments import (
    MAX_BASKET,
    MAX_LIST,
    MAX_N,
    MAX_N_WITH_REASONS,
    MAX_PEERS,
    MAX_REASONS,
    MAX_USERS,
    Context,
    Duration,
    Id,
    Ids,
    read_context,
    read_count,
    read_id,
    read_ids,
    read_search,
    read_window,
)
from stream_lfm.lookup.crowd import Crowds
from stream_lfm.lookup.replica import Replica
from stream_lfm.lookup.results import Explanation, FoundItem, Page, RatedItem, ScoredItem, SimilarUser
from stream_lfm.lookup.selection import Filters, ListOptions, Selection
from stream_lfm.lookup.subject import NO_RATINGS, Ratings, Subject
from stream_lfm.lookup.view import View
from stream_lfm.lookup.window import DEFAULT_PEERS, SIMILAR_CROWD, WINDOW_CROWD, Window
from stream_lfm.store.layout import Side, key_of
from stream_lfm.store.store import Store


class Lookups:
    """Thread-safe. Each answer reflects what was stored before the call, and comes from one generation.

    Lists of items take these keywords: `offset`; `allow` and `deny` (item ids); `tags` (any of them),
    `all_tags` and `exclude_tags`; and, where the model scores them, `include_seen` and `order`.
    """

    def __init__(self, store: Store, *, background: bool = False) -> None:
        self.store = store
        self._reloader = self._replica = Replica(store, background=background)
        self._crowds = Crowds()

    def recommend(
        self,
        user: Id | None = None,
        n: int = 10,
        *,
        context: Context | None = None,
        window: Duration | None = None,
        peers: int = DEFAULT_PEERS,
        reasons: int = 0,
        **options: Unpack[ListOptions],
    ) -> Page[ScoredItem]:
        """The best items that the user has not rated; popular ones for an unknown user.

        `context` is items, or {item: rating}, that count as just rated for this call alone; with no user it
        is an anonymous basket. With a `window` such as "15m", the items are those that the `peers` nearest
        users liked in that time. `reasons` names that many of the user's ratings behind each item.
        """
        selection = Selection(n, **options)
        if read_count(reasons, "reasons", 0, MAX_REASONS):
            read_count(n, "n, with reasons,", 1, MAX_N_WITH_REASONS)
        if window is None:
            return personal.recommend(*self._subject(user, context), selection, reasons)
        if reasons:
            raise UsageError(
                "reasons cannot be combined with window: such a list names the peers behind each item"
            )
        seconds, peers = read_window(window), read_count(peers, "peers", 1, MAX_PEERS)
        view, subject = self._subject(user, context)
        crowd = self._crowds.get(view, seconds, WINDOW_CROWD)
        [page] = Window(view, crowd, peers, selection).recommend(np.array([_key(user)]), [subject])
        return page

    def recommend_many(
        self, users: Ids, n: int = 10, **options: Unpack[ListOptions]
    ) -> list[Page[ScoredItem]]:
        """`recommend` for each user, in their order, with few round trips."""
        selection, names = Selection(n, **options), read_ids(users, "users", MAX_USERS)
        return audience.recommend_many(self._replica.view(), names, selection)

    def mutual(
        self,
        window: Duration,
        n: int = 10,
        *,
        peers: int = DEFAULT_PEERS,
        users: int | None = None,
        users_offset: int = 0,
        **options: Unpack[ListOptions],
    ) -> Page[Page[ScoredItem]]:
        """A window list for everyone active in the window, most recent first, or for `users` many of them."""
        selection, seconds = Selection(n, **options), read_window(window)
        peers = read_count(peers, "peers", 1, MAX_PEERS)
        start = read_count(users_offset, "users_offset", 0, sys.maxsize)
        stop = None if users is None else start + read_count(users, "users", 1, sys.maxsize)
        view = self._replica.view()
        return audience.mutual(
            view, self._crowds.get(view, seconds, None), slice(start, stop), peers, selection
        )

    def predict(self, user: Id, item: Id) -> float:
        """The rating that the user would give; from the biases alone where either is unknown."""
        return self.predict_many(user, [read_id(item, "item")])[0].predicted_rating

    def predict_many(
        self, user: Id | None, items: Ids, *, context: Context | None = None
    ) -> Page[ScoredItem]:
        """The score and predicted rating of exactly these items, in their order."""
        names = read_ids(items, "items", MAX_LIST)
        return personal.predictions(*self._subject(user, context), names)

    def explain(
        self, user: Id | None, item: Id, n: int = 10, *, context: Context | None = None
    ) -> Explanation:
        """Split the item's score into the `n` ratings that weigh most, the other ratings, and trending."""
        item, n = read_id(item, "item"), read_count(n, "n", 1, MAX_N)
        return personal.explain(*self._subject(user, context), item, n)

    def similar(
        self, items: Ids, n: int = 10, *, user: Id | None = None, **options: Unpack[ListOptions]
    ) -> Page[ScoredItem]:
        """Items like one item, or several together. With a `user`, those they have rated are left out."""
        selection, names = Selection(n, **options), read_ids(items, "items", MAX_BASKET)
        if not names:
            raise UsageError("items is empty: give at least one")
        return browsing.similar(*self._subject(user), names, selection)

    def trending(
        self, n: int = 10, *, all_time: bool = False, user: Id | None = None, **options: Unpack[ListOptions]
    ) -> Page[ScoredItem]:
        """The items liked most lately, or of all time. With a `user`, those they have rated are left out."""
        selection = Selection(n, **options)
        return browsing.trending(*self._subject(user), selection, all_time)

    def similar_users(
        self, user: Id, n: int = 10, *, offset: int = 0, window: Duration | None = None
    ) -> Page[SimilarUser]:
        """The users nearest in taste, among all or among those active in a window."""
        selection, user = Selection(n, offset=offset), read_id(user, "user")
        seconds = None if window is None else read_window(window)
        view, subject = self._subject(user)
        if not subject.known:
            return Page([], "fallback", view.generation, "no ratings are known, so nobody is similar")
        crowd = self._crowds.get(view, seconds, WINDOW_CROWD if seconds else SIMILAR_CROWD)
        found = windows.similar_users(view, crowd, _key(user), subject, selection)
        return Page(found, "window" if seconds else "personal", view.generation)

    def history(self, user: Id, n: int = 100, **filters: Unpack[Filters]) -> Page[RatedItem]:
        """The user's current ratings, newest first; `total` counts them all."""
        selection = Selection(n, **filters)
        return browsing.history(*self._ratings(read_id(user, "user")), selection)

    def search_items(self, text: str, n: int = 10, **filters: Unpack[Filters]) -> Page[FoundItem]:
        """Items whose id is the text, or whose title holds its words, whatever the case and accents.

        No text gives the most rated items.
        """
        selection, text = Selection(n, **filters), read_search(text)
        view = self._replica.view()
        return browsing.search(view, text, selection) if text else browsing.most_rated(view, selection)

    def recent_users(self, n: int = 10) -> list[str]:
        """The users who rated last, latest first."""
        n = read_count(n, "n", 1, MAX_N)
        self._replica.view()  # notices a namespace that has appeared
        keys, _ = self.store.factors.active_users(0, n)
        return [name for name in self.store.histories.names(Side.USER, keys) if name]

    def _subject(self, user: Id | None, context: Context | None = None) -> tuple[View, Subject]:
        basket = read_context(context)
        view, ratings = (self._replica.view(), NO_RATINGS) if user is None else self._ratings(user)
        return view, Subject(view, ratings, basket)

    def _ratings(self, user: Id) -> tuple[View, Ratings]:
        key = _key(user)
        view, entries = self._replica.read(lambda: self.store.histories.read_user(key))
        return view, Ratings(entries.other, entries.value, entries.time)


def _key(user: Id | None) -> int:
    """-1, which is nobody's key, stands for an anonymous basket."""
    return -1 if user is None else key_of(read_id(user, "user"))
