"""A new user rates a few well-known items, and their list follows."""

import time
from collections.abc import Iterator
from dataclasses import dataclass

from stream_lfm.demo.feeds import Deliver
from stream_lfm.demo.programme import Programme
from stream_lfm.events.event import Event
from stream_lfm.lookup.results import ScoredItem
from stream_lfm.recommender import Recommender

NEWCOMER = "newcomer"
_LIST_LENGTH = 5
_WELL_KNOWN = 60


@dataclass(frozen=True)
class Step:
    recommendations: list[ScoredItem]
    rated: ScoredItem | None = None  # none before the first rating
    rating: float | None = None
    milliseconds: float | None = None  # from sending the rating to holding the new list


def newcomers_steps(lfm: Recommender, programme: Programme, deliver: Deliver) -> Iterator[Step]:
    yield Step(lfm.recommend(NEWCOMER, _LIST_LENGTH).items)
    for item in _two_tastes(lfm):
        event = programme.checked([Event(user=NEWCOMER, item=item.item, rating=programme.top_rating)])
        started = time.perf_counter()
        deliver(event)
        page = lfm.recommend(NEWCOMER, _LIST_LENGTH)
        yield Step(page.items, item, programme.top_rating, 1000 * (time.perf_counter() - started))


def _two_tastes(lfm: Recommender) -> list[ScoredItem]:
    """The best-liked item and its neighbour, then the well-known item least like it and its neighbours."""
    known = lfm.trending(_WELL_KNOWN, all_time=True).items
    ids = [item.item for item in known]
    if len(known) < 5:
        return known
    ranked = lfm.similar(ids[0], _WELL_KNOWN, allow=ids).items
    first, other = [known[0], ranked[0]], ranked[-1]
    return [*first, other, *lfm.similar(other.item, 2, allow=ids, deny=[item.item for item in first])]
