"""Turns ranked rows into results with ids and titles."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_lfm.lookup.results import Page, Peer, Reason, ScoredItem, Source
from stream_lfm.lookup.selection import Numbers, Selection
from stream_lfm.lookup.subject import Ratings, Subject
from stream_lfm.lookup.view import View
from stream_lfm.maths.solve import Floats
from stream_lfm.store.layout import Keys

UNTRAINED = "no model has been trained yet"


class Picks(NamedTuple):
    """A page of items, copied out of the mirror so that naming them needs no lock."""

    rows: Numbers
    keys: Keys
    scores: Floats
    predicted: Floats


def pick(
    view: View,
    subject: Subject,
    selection: Selection,
    scores: Floats | None = None,
    also_out: Numbers | None = None,
) -> Picks:
    """The selected page by `scores`, or else by the subject's taste. Needs the lock."""
    keys, exclude = view.index.keys, subject.left_out(selection)
    if also_out is not None:
        exclude = also_out if exclude is None else np.concatenate([exclude, also_out])
    ranking = subject.ranking(selection, scores)
    while True:
        rows, best = selection.page(ranking, keys, selection.allowed(view.shelf), exclude)
        # While a new catalogue loads, the store itself must confirm that each item is still on offer.
        if not (view.catalogue.behind and view.catalogue.reread(keys[rows])):
            return Picks(rows, keys[rows], best, subject.taste.predict(rows))


def page_of(
    view: View,
    picks: Picks,
    source: Source,
    note: str | None = None,
    *,
    reasons: list[list[Reason]] | None = None,
    peers: list[list[Peer]] | None = None,
) -> Page[ScoredItem]:
    nothing = [None] * len(picks.keys)
    columns = view.catalogue.listings(picks.keys), picks.scores.tolist(), picks.predicted.tolist()
    items = [
        ScoredItem(listing.item, score, predicted, listing.title, listing.tags, because, behind)
        for listing, score, predicted, because, behind in zip(
            *columns, reasons or nothing, peers or nothing, strict=True
        )
        if listing
    ]
    return Page(items, source, view.generation, note if view.generation else UNTRAINED)


def reasons_of(view: View, ratings: Ratings, contributions: NDArray[np.float64]) -> list[Reason]:
    columns = view.catalogue.listings(ratings.keys), ratings.values.tolist(), contributions.tolist()
    return [
        Reason(listing.item, listing.title, rating, contribution)
        for listing, rating, contribution in zip(*columns, strict=True)
        if listing
    ]
