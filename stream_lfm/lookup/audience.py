"""Lists for many users at once, in blocks that bound the memory."""

from collections.abc import Iterator

import numpy as np

from stream_lfm.lookup import personal
from stream_lfm.lookup.arguments import id_keys
from stream_lfm.lookup.crowd import Crowd
from stream_lfm.lookup.results import Page, ScoredItem
from stream_lfm.lookup.selection import Selection
from stream_lfm.lookup.subject import Ratings, Subject
from stream_lfm.lookup.view import View
from stream_lfm.lookup.window import Window
from stream_lfm.store.layout import Keys, Side

_BLOCK = 256  # users
_CELLS = 1 << 24  # of one block's nearness to the crowd


def recommend_many(view: View, users: list[str], selection: Selection) -> list[Page[ScoredItem]]:
    pages = [
        personal.recommend(view, subject, selection)
        for _, subjects in _blocks(view, id_keys(users), _BLOCK)
        for subject in subjects
    ]
    for user, page in zip(users, pages, strict=True):
        page.user = user
    return pages


def mutual(
    view: View, crowd: Crowd, chosen: slice, peers: int, selection: Selection
) -> Page[Page[ScoredItem]]:
    """A list for each chosen user of the crowd, from peers among all of it."""
    window, pages = Window(view, crowd, peers, selection), []
    size = int(np.clip(_CELLS // max(len(crowd.keys), 1), 8, _BLOCK))
    for keys, subjects in _blocks(view, crowd.keys[chosen], size):
        names = view.store.histories.names(Side.USER, keys)
        for name, page in zip(names, window.recommend(keys, subjects), strict=True):
            page.user = name
            pages += [page] if name else []
    if len(crowd.keys) > 1:
        return Page(pages, "window", view.generation, total=len(crowd.keys))
    return Page(
        pages,
        "fallback",
        view.generation,
        "fewer than two users were active in the window",
        total=len(crowd.keys),
    )


def _blocks(view: View, users: Keys, size: int) -> Iterator[tuple[Keys, list[Subject]]]:
    for start in range(0, len(users), size):
        keys = users[start : start + size]
        entries = view.store.histories.read(Side.USER, keys).entries
        yield keys, [Subject(view, Ratings.of(entries, row)) for row in range(len(keys))]
