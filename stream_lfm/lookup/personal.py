"""Lists, predictions and explanations from one user's or basket's taste."""

import numpy as np
from numpy.typing import NDArray

from stream_lfm.lookup.answers import UNTRAINED, page_of, pick, reasons_of
from stream_lfm.lookup.arguments import id_keys
from stream_lfm.lookup.results import Explanation, Page, ScoredItem, Source
from stream_lfm.lookup.selection import Selection
from stream_lfm.lookup.subject import Ratings, Subject
from stream_lfm.lookup.view import View

NO_TASTE = "no ratings are known, so these are the popular items"


def recommend(view: View, subject: Subject, selection: Selection, reasons: int = 0) -> Page[ScoredItem]:
    """With `reasons`, each item names up to that many ratings that raised it most."""
    with view.lock:
        picks = pick(view, subject, selection)
        raising = []
        for row in picks.rows.tolist() if reasons else ():
            contributions = subject.taste.explain(row).contributions
            raising.append(_largest(subject.ratings, contributions, np.maximum(contributions, 0), reasons))
    named = [reasons_of(view, *parts) for parts in raising]
    return page_of(view, picks, _source(subject), None if subject.known else NO_TASTE, reasons=named)


def predictions(view: View, subject: Subject, items: list[str]) -> Page[ScoredItem]:
    """These items in their order, unfiltered. One without ratings has score 0 and the user's bias alone."""
    keys = id_keys(items)
    with view.lock:
        rows = view.live_rows(keys)
        predicted, scores = subject.taste.predict(rows), np.zeros(len(rows))
        scores[rows >= 0] = subject.taste.scores(rows[rows >= 0])
    listings = [view.catalogue.listing(key, item) for key, item in zip(keys.tolist(), items, strict=True)]
    scored = [
        ScoredItem(listing.item, score, rating, listing.title, listing.tags)
        for listing, score, rating in zip(listings, scores.tolist(), predicted.tolist(), strict=True)
    ]
    note = None
    if not subject.known:
        note = "no ratings of the user are known, so only the item's bias counts"
    elif unrated := np.count_nonzero(rows < 0):
        which = "the item" if len(items) == 1 else f"{unrated:,} of the items"
        note = f"nobody has rated {which}, so only the user's bias counts"
    return Page(scored, _source(subject), view.generation, note if view.generation else UNTRAINED)


def explain(view: View, subject: Subject, item: str, n: int) -> Explanation:
    keys = id_keys([item])
    with view.lock:
        rows = view.live_rows(keys)
        predicted = float(subject.taste.predict(rows)[0])
        note = None if subject.known else "no ratings are known, so only popularity counts"
        if rows[0] < 0:
            score, contributions, trending = 0.0, np.zeros(len(subject.seen)), 0.0
            note = "this item has no ratings yet, so it is in no list"
        else:
            score = float(subject.taste.scores(rows)[0])
            contributions, trending = subject.taste.explain(int(rows[0]))
    reasons = reasons_of(view, *_largest(subject.ratings, contributions, np.abs(contributions), n))
    listing = view.catalogue.listing(int(keys[0]), item)
    return Explanation(
        item=item,
        title=listing.title,
        score=score,
        predicted_rating=predicted,
        reasons=reasons,
        other_ratings=float(contributions.sum()) - sum(reason.contribution for reason in reasons),
        trending=trending,
        source=_source(subject),
        generation=view.generation,
        note=note if view.generation else UNTRAINED,
    )


def _largest(
    ratings: Ratings, contributions: NDArray[np.float64], sizes: NDArray[np.float64], n: int
) -> tuple[Ratings, NDArray[np.float64]]:
    places = np.flatnonzero(sizes)
    places = places[np.argsort(-sizes[places], kind="stable")[:n]]
    return ratings.take(places), contributions[places]


def _source(subject: Subject) -> Source:
    return "personal" if subject.known else "fallback"
