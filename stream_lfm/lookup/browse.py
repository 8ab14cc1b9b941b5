"""Lookups that score nothing: one item, title search and a user's history."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import chain, islice

import numpy as np

from stream_lfm.lookup.arguments import id_keys
from stream_lfm.lookup.catalog import Mask, Numbers, searchable
from stream_lfm.lookup.filters import NO_ROWS, ItemSelector
from stream_lfm.lookup.recommend import UserHistory
from stream_lfm.lookup.results import FoundItem, Item, Page, PastEvent, RatedItem
from stream_lfm.lookup.serving_model import ServingModel
from stream_lfm.maths.topk import top_n


def item(model: ServingModel, name: str) -> Item | None:
    keys = id_keys([name])
    rows = model.rows(keys)
    [listing] = model.listings(keys, rows) if model.in_store(rows)[0] else [None]
    if listing is None:
        return None
    count = int(model.table.counts[rows[0]])
    return Item(name, listing.title, listing.tags, listing.available, listing.attributes.copy(), count)


def search(selector: ItemSelector, text: str) -> Page[FoundItem]:
    """The item with this id, titles that start with the text, then the rest; the most rated first."""
    model, rules = selector.model, selector.rules
    end = rules.offset + rules.n
    rows: Numbers
    if text:
        named = model.rows(id_keys([text]))
        named = named[model.in_store(named)]
        if selector.allowed is not None:
            named = named[selector.allowed[named]]
        titled = (_titled(selector, searchable(text), leading, named, end) for leading in (True, False))
        rows = np.fromiter(islice(chain(named, chain.from_iterable(titled)), end), np.int64)
    else:
        rows = _most_rated(selector, model.table.live, end)
    rows = rows[rules.offset :]
    items = [
        FoundItem(listing.item, listing.title, listing.tags, int(count))
        for listing, count in zip(
            model.listings(model.keys[rows]), model.table.counts[rows].tolist(), strict=True
        )
        if listing
    ]
    return Page(items, "fallback", model.generation, selector.note())


def history(selector: ItemSelector, stored: UserHistory, n: int | None, with_events: bool) -> Page[RatedItem]:
    """Newest first. It is a record rather than an offer, so it keeps unavailable items."""
    model, passing = selector.model, np.flatnonzero(selector.passes(stored.keys))
    shown = stored.take(passing[::-1][selector.rules.offset :][:n])
    past: defaultdict[int, list[PastEvent]] = defaultdict(list)
    if (events := stored.events) is not None:
        wanted = np.isin(events.other, shown.keys)
        names = map(model.store.types.names.__getitem__, events.type[wanted].tolist())
        columns = (column[wanted].tolist() for column in (events.other, events.value, events.time))
        for name, key, quantity, time in zip(names, *columns, strict=True):
            past[key].append(PastEvent(name, quantity, time / 1e6))
    items = []
    for listing, key, rating, time in zip(
        model.listings(shown.keys),
        shown.keys.tolist(),
        shown.values.tolist(),
        shown.times.tolist(),
        strict=True,
    ):
        if listing:
            rated = RatedItem(
                listing.item, rating, time / 1e6, listing.title, listing.tags, listing.available
            )
            if own := past.get(key):
                rated.types = dict(Counter(event.type for event in own if event.type)) or None
                rated.events = own if with_events else None
            items.append(rated)
    return Page(items, "personal", model.generation, selector.note(), total=len(passing))


def _most_rated(selector: ItemSelector, among: Mask, n: int, exclude: Numbers = NO_ROWS) -> Numbers:
    model = selector.model
    allowed = among if selector.allowed is None else among[: len(model.keys)] & selector.allowed
    return top_n(model.table.counts, n, allowed, exclude=exclude, keys=model.keys)


def _titled(selector: ItemSelector, text: str, leading: bool, exclude: Numbers, n: int) -> Iterator[int]:
    """The rows whose title starts with the text, or else those whose title only has all its words."""
    catalog, words, checked = selector.model.catalog, text.split(), 0
    candidates = catalog.titles_like(text, leading)
    while words and checked < len(rows := _most_rated(selector, candidates, 2 * n + 4 * checked, exclude)):
        for row, listing in zip(rows[checked:].tolist(), catalog.listings(rows[checked:]), strict=True):
            title = searchable(listing.title or "") if listing else ""
            if title.startswith(text) == leading and all(word in title for word in words):
                yield row
        if len(rows) < 2 * n + 4 * checked:
            return
        checked = len(rows)
