"""Every question that can be asked of a store."""

import sys
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import Unpack

import msgspec
import numpy as np

from stream_lfm.errors import UsageError
from stream_lfm.lookup import browse, recommend
from stream_lfm.lookup.arguments import (
    DEFAULT_PEERS,
    MAX_BASKET,
    MAX_LIST,
    MAX_N,
    MAX_N_WITH_REASONS,
    MAX_PEERS,
    MAX_PROCESSES,
    MAX_REASONS,
    MAX_USERS,
    Context,
    Duration,
    Filters,
    Id,
    Ids,
    ListOptions,
    Tags,
    id_keys,
    read_context,
    read_count,
    read_id,
    read_ids,
    read_search,
    read_window,
)
from stream_lfm.lookup.filters import ItemSelector, ListRules
from stream_lfm.lookup.peers import (
    MAX_ACTIVE_USERS,
    MAX_WINDOW_USERS,
    ActiveUserCache,
    WindowRecommender,
    audience,
    similar_users,
)
from stream_lfm.lookup.processes import map_in_processes
from stream_lfm.lookup.recommend import NO_HISTORY, UserContext, UserHistory
from stream_lfm.lookup.results import (
    Explanation,
    FoundItem,
    Item,
    Page,
    RatedItem,
    ScoredItem,
    ScoredUser,
    SimilarUser,
)
from stream_lfm.lookup.serving_model import ModelReloader, ServingModel
from stream_lfm.store.feed import FeedHead
from stream_lfm.store.layout import Keys, Side, key_of
from stream_lfm.store.store import Store

_BATCH = 256  # users read at a time
_ITEMS_PER_BATCH = 50_000  # in all of its lists
_CELLS = 1 << 24  # of one batch's similarities to the active users, or scores of the items


class Lookups:
    """Thread-safe. Each answer reflects what was stored before the call, and comes from one generation.

    Lists of items take the keywords of `Filters`, and where the model scores them, those of `ListOptions`.
    """

    def __init__(self, store: Store, *, background: bool = False, folder: Path | None = None) -> None:
        self.store = store
        self._reloader = ModelReloader(store, background=background, folder=folder)
        self._active_users = ActiveUserCache()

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
        """The best items that the user has not seen; popular ones for an unknown user.

        `context` is items, or {item: rating}, that count as just rated for this call alone; with no user it
        is an anonymous basket. With a `window` such as "15m", the items are those that the `peers` nearest
        users liked in that time. `reasons` names that many of the user's items behind each one.
        """
        rules = ListRules(n, **options)
        if read_count(reasons, "reasons", 0, MAX_REASONS):
            read_count(n, "n, with reasons,", 1, MAX_N_WITH_REASONS)
        if window is None:
            asker = self._user(user, context, events=rules.include_seen)
            return recommend.recommend(asker, ItemSelector(asker.model, rules), reasons)
        if reasons:
            raise UsageError(
                "reasons cannot be combined with window: such a list names the peers behind each item"
            )
        seconds, peers = read_window(window), read_count(peers, "peers", 1, MAX_PEERS)
        asker = self._user(user, context, events=rules.include_seen)
        active = self._active_users.get(asker.model, seconds, MAX_WINDOW_USERS)
        lists = WindowRecommender(ItemSelector(asker.model, rules), active, peers)
        return next(lists.recommend(np.array([_key(user)]), [asker]))

    def recommend_many(
        self, users: Ids, n: int = 10, **options: Unpack[ListOptions]
    ) -> list[Page[ScoredItem]]:
        """`recommend` for each user, in their order, with few round trips."""
        rules, names = ListRules(n, **options), read_ids(users, "users", MAX_USERS)
        keys = id_keys(names)
        model, first = self._histories(keys[:_BATCH], rules.include_seen)
        rest = (history for _, batch in self._batches(rules, keys[_BATCH:]) for history in batch)
        return _lists(ItemSelector(model, rules), chain(first, rest), names)

    def recommend_all(
        self, n: int = 10, *, processes: int = 1, **options: Unpack[ListOptions]
    ) -> Iterator[Page[ScoredItem]]:
        """`recommend` for every user, in no particular order. The lists are made as they are taken.

        With several `processes` this one is forked, so no other thread should be looking up meanwhile.
        """
        selector, histories = (
            ItemSelector(self._reloader.model(), ListRules(n, **options)),
            self.store.histories,
        )
        size = int(np.clip(_ITEMS_PER_BATCH // selector.rules.n, 1, _BATCH))
        everyone = (histories.keys(Side.USER, shard) for shard in self.store.layout.shards)
        batches = (keys[start : start + size] for keys in everyone for start in range(0, len(keys), size))

        def pages(keys: Keys) -> list[Page[ScoredItem]]:
            _, stored = self._read(keys, selector.rules.include_seen)
            return _lists(selector, stored, histories.names(Side.USER, keys))

        if read_count(processes, "processes", 1, MAX_PROCESSES) == 1:
            return chain.from_iterable(map(pages, batches))
        packed = map_in_processes(lambda keys: msgspec.msgpack.encode(pages(keys)), batches, processes)
        return chain.from_iterable(map(msgspec.msgpack.Decoder(list[Page[ScoredItem]]).decode, packed))

    def again(self, user: Id, n: int = 10, **options: Unpack[ListOptions]) -> Page[ScoredItem]:
        """The user's own items, by how likely they are to want each again; only those of `seen_types`."""
        rules, asker = ListRules(n, **options), self._user(read_id(user, "user"), events=True)
        return recommend.again(asker, ItemSelector(asker.model, rules))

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
        rules, seconds = ListRules(n, **options), read_window(window)
        peers = read_count(peers, "peers", 1, MAX_PEERS)
        start = read_count(users_offset, "users_offset", 0, sys.maxsize)
        stop = None if users is None else start + read_count(users, "users", 1, sys.maxsize)
        model = self._reloader.model()
        selector, active = ItemSelector(model, rules), self._active_users.get(model, seconds, None)
        lists, total = WindowRecommender(selector, active, peers), len(active.keys)
        size = int(np.clip(_CELLS // max(total, len(model.keys), 1), 8, _BATCH))
        pages = [
            page
            for keys, batch in self._batches(rules, active.keys[start:stop], size)
            for page in _named(
                self.store.histories.names(Side.USER, keys),
                lists.recommend(keys, [UserContext(model, history) for history in batch]),
            )
        ]
        if total > 1:
            return Page(pages, "window", model.generation, total=total)
        note = "fewer than two users were active in the window"
        return Page(pages, "fallback", model.generation, note, total=total)

    def predict(self, user: Id, item: Id) -> float:
        """The rating that the user would give; from the biases alone where either is unknown."""
        return self.predict_many(user, [read_id(item, "item")])[0].predicted_rating

    def predict_many(
        self, user: Id | None, items: Ids, *, context: Context | None = None
    ) -> Page[ScoredItem]:
        """The score and predicted rating of exactly these items, in their order."""
        names = read_ids(items, "items", MAX_LIST)
        return recommend.predictions(self._user(user, context), names)

    def explain(
        self, user: Id | None, item: Id, n: int = 10, *, context: Context | None = None
    ) -> Explanation:
        """Split the item's score into the `n` ratings that weigh most, the other ratings, and trending."""
        item, n = read_id(item, "item"), read_count(n, "n", 1, MAX_N)
        return recommend.explain(self._user(user, context), item, n)

    def similar(
        self, items: Ids, n: int = 10, *, user: Id | None = None, **options: Unpack[ListOptions]
    ) -> Page[ScoredItem]:
        """Items like one item, or several together. With a `user`, those they have seen are left out."""
        rules, names = ListRules(n, **options), read_ids(items, "items", MAX_BASKET)
        if not names:
            raise UsageError("items is empty: give at least one")
        asker = self._user(user)
        return recommend.similar(asker, ItemSelector(asker.model, rules), names)

    def trending(
        self, n: int = 10, *, all_time: bool = False, user: Id | None = None, **options: Unpack[ListOptions]
    ) -> Page[ScoredItem]:
        """The items liked most lately, or of all time. With a `user`, those they have seen are left out."""
        rules, asker = ListRules(n, **options), self._user(user)
        return recommend.trending(asker, ItemSelector(asker.model, rules), all_time)

    def similar_users(
        self, user: Id, n: int = 10, *, offset: int = 0, window: Duration | None = None
    ) -> Page[SimilarUser]:
        """The users nearest in taste, among all or among those active in a window."""
        rules, user = ListRules(n, offset=offset), read_id(user, "user")
        seconds = None if window is None else read_window(window)
        asker = self._user(user)
        model = asker.model
        if not asker.informed:
            return Page([], "fallback", model.generation, asker.lack("nobody is similar"))
        active = self._active_users.get(model, seconds, MAX_WINDOW_USERS if seconds else MAX_ACTIVE_USERS)
        found = similar_users(active, _key(user), asker, rules.n, rules.offset)
        return Page(found, "window" if seconds else "personal", model.generation)

    def audience(
        self,
        item: Id,
        n: int = 10,
        *,
        offset: int = 0,
        include_seen: bool = False,
        seen_types: Tags | None = None,
    ) -> Page[ScoredUser]:
        """The users most likely to want an item, of those who have not seen it."""
        rules = ListRules(n, offset=offset, include_seen=include_seen, seen_types=seen_types)
        item, model = read_id(item, "item"), self._reloader.model()
        return audience(
            ItemSelector(model, rules), self._active_users.get(model, None, MAX_ACTIVE_USERS), item
        )

    def history(
        self, user: Id, n: int | None = 100, *, events: bool = False, **filters: Unpack[Filters]
    ) -> Page[RatedItem]:
        """The user's current ratings, newest first; all of them if `n` is None. `total` counts them all.

        With implicit feedback, `events` adds each item's single events.
        """
        rules = ListRules(1 if n is None else n, **filters)
        model, stored = self._history(read_id(user, "user"), events=True)
        return browse.history(ItemSelector(model, rules), stored, n, events)

    def item(self, item: Id) -> Item | None:
        """An item's details; None if it is not in the store."""
        return browse.item(self._reloader.model(), read_id(item, "item"))

    def search_items(self, text: str, n: int = 10, **filters: Unpack[Filters]) -> Page[FoundItem]:
        """Items whose id is the text, or whose title holds its words, whatever the case and accents.

        No text gives the most rated items.
        """
        rules, text = ListRules(n, **filters), read_search(text)
        return browse.search(ItemSelector(self._reloader.model(), rules), text)

    def recent_users(self, n: int = 10) -> list[str]:
        """The users who rated last, latest first."""
        n = read_count(n, "n", 1, MAX_N)
        self._reloader.model()  # notices a namespace that has appeared
        keys, _ = self.store.factors.active_users(0, n)
        return [name for name in self.store.histories.names(Side.USER, keys) if name]

    def _user(self, user: Id | None, context: Context | None = None, events: bool = False) -> UserContext:
        basket = read_context(context)
        model, stored = (self._reloader.model(), NO_HISTORY) if user is None else self._history(user, events)
        return UserContext(model, stored, basket)

    def _history(self, user: Id, events: bool) -> tuple[ServingModel, UserHistory]:
        model, [history] = self._histories(np.array([_key(user)]), events)
        return model, history

    def _histories(self, users: Keys, events: bool) -> tuple[ServingModel, list[UserHistory]]:
        while True:
            layout = self.store.layout
            head, histories = self._read(users, events)
            model = self._reloader.model(head)
            if model.layout is layout:  # else the namespace has appeared, with other shards or feedback
                return model, histories

    def _read(self, users: Keys, events: bool) -> tuple[FeedHead, list[UserHistory]]:
        """One round trip reads the users' histories and impressions, and the head of the feed."""
        store = self.store
        head, entries, singles, shown = store.histories.read_users(
            users, map(store.impressions.latest, users.tolist()), events and store.feedback == "implicit"
        )
        return head, [UserHistory.of(entries, row, singles, one) for row, one in enumerate(shown)]

    def _batches(
        self, rules: ListRules, users: Keys, size: int = _BATCH
    ) -> Iterator[tuple[Keys, list[UserHistory]]]:
        for start in range(0, len(users), size):
            keys = users[start : start + size]
            yield keys, self._read(keys, rules.include_seen)[1]


def _lists(
    selector: ItemSelector, histories: Iterable[UserHistory], names: Iterable[str | None]
) -> list[Page[ScoredItem]]:
    """A context holds a score for every item, so each is made only when its list is."""
    users = (UserContext(selector.model, history) for history in histories)
    return list(_named(names, (recommend.recommend(user, selector) for user in users)))


def _named(names: Iterable[str | None], pages: Iterable[Page[ScoredItem]]) -> Iterator[Page[ScoredItem]]:
    """A user with no name has just been forgotten."""
    for name, page in zip(names, pages, strict=True):
        if name:
            page.user = name
            yield page


def _key(user: Id | None) -> int:
    """-1, which is nobody's key, stands for an anonymous basket."""
    return -1 if user is None else key_of(read_id(user, "user"))
