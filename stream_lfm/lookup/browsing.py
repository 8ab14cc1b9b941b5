"""Lists that do not come from a user's taste: similar, trending, title search and history."""

import numpy as np

from stream_lfm.lookup.answers import page_of, pick
from stream_lfm.lookup.arguments import id_keys
from stream_lfm.lookup.results import FoundItem, Page, RatedItem, ScoredItem
from stream_lfm.lookup.selection import Selection, by_scores
from stream_lfm.lookup.shelf import Shelf
from stream_lfm.lookup.subject import Ratings, Subject
from stream_lfm.lookup.view import View
from stream_lfm.maths.solve import Floats
from stream_lfm.model.similarity import item_similarity
from stream_lfm.store.layout import Keys

_POPULARITY_TIEBREAK = 1e-6  # orders the items that nobody liked lately
_TIER = 32  # above the logarithm of any number of ratings


def similar(view: View, subject: Subject, items: list[str], selection: Selection) -> Page[ScoredItem]:
    table = view.table
    with view.lock:
        rows = view.live_rows(np.unique(id_keys(items)))
        rows = rows[rows >= 0]
        picks = pick(
            view, subject, selection, item_similarity(table, rows) if len(rows) else table.prior, rows
        )
    if len(rows):
        return page_of(view, picks, "personal")
    return page_of(view, picks, "fallback", "nobody has rated that, so these are the popular items")


def trending(view: View, subject: Subject, selection: Selection, all_time: bool) -> Page[ScoredItem]:
    table = view.table
    with view.lock:
        scores = table.popularity if all_time else table.trend + _POPULARITY_TIEBREAK * table.prior
        picks = pick(view, subject, selection, scores)
    return page_of(view, picks, "fallback")


def search(view: View, text: str, selection: Selection) -> Page[FoundItem]:
    """The item with this id, titles that start with the text, then the rest; the most rated first."""
    keys, leading = view.titles.holding(text)
    tiers, named = leading.astype(np.float32), id_keys([text])
    if view.catalogue.listings(named)[0]:
        others = keys != named
        keys, tiers = np.append(named, keys[others]), np.append(np.float32(2), tiers[others])
    shelf, counts = Shelf.of(keys, view.catalogue), np.zeros(len(keys), np.float32)
    with view.lock:
        rows, allowed = view.live_rows(keys), selection.allowed(shelf)
        counts[rows >= 0] = view.table.counts[rows[rows >= 0]]
    places, _ = selection.page(by_scores(_TIER * tiers + np.log1p(counts)), keys, allowed)
    return _found(view, keys[places], counts[places])


def most_rated(view: View, selection: Selection) -> Page[FoundItem]:
    with view.lock:
        keys, counts = view.index.keys, np.where(view.table.live, view.table.counts, -np.inf)
        rows, counts = selection.page(by_scores(counts), keys, selection.allowed(view.shelf))
    return _found(view, keys[rows], counts)


def history(view: View, ratings: Ratings, selection: Selection) -> Page[RatedItem]:
    """Newest first. It is a record rather than an offer, so it keeps unavailable items."""
    shelf = Shelf.of(ratings.keys, view.catalogue)
    with view.lock:
        allowed = selection.allowed(shelf, unavailable=True)
    recency = np.arange(len(ratings.keys), dtype=np.float32)
    shown = ratings.take(selection.page(by_scores(recency), ratings.keys, allowed)[0])
    columns = view.catalogue.listings(shown.keys), shown.values.tolist(), shown.times.tolist()
    items = [
        RatedItem(listing.item, rating, time / 1e6, listing.title, listing.tags, listing.available)
        for listing, rating, time in zip(*columns, strict=True)
        if listing
    ]
    total = len(ratings.keys) if allowed is None else int(allowed.sum())
    return Page(items, "personal", view.generation, total=total)


def _found(view: View, keys: Keys, counts: Floats) -> Page[FoundItem]:
    items = [
        FoundItem(listing.item, listing.title, listing.tags, int(count))
        for listing, count in zip(view.catalogue.listings(keys), counts.tolist(), strict=True)
        if listing
    ]
    return Page(items, "fallback", view.generation)
