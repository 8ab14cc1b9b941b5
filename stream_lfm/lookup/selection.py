"""The one path by which every list of items is filtered, ordered and paged."""

from collections.abc import Callable
from copy import copy
from typing import Literal, TypedDict

import numpy as np
from numpy.typing import NDArray

from stream_lfm.errors import UsageError
from stream_lfm.events.values import shown
from stream_lfm.lookup.arguments import (
    MAX_LIST,
    MAX_N,
    MAX_OFFSET,
    Ids,
    Tags,
    id_keys,
    read_count,
    read_ids,
    read_tags,
)
from stream_lfm.lookup.catalogue import UNAVAILABLE
from stream_lfm.lookup.shelf import Mask, Shelf
from stream_lfm.maths.solve import Floats
from stream_lfm.maths.topk import top_n
from stream_lfm.store.layout import Keys

Order = Literal["score", "predicted_rating"]
Numbers = NDArray[np.integer]
Ranked = tuple[NDArray[np.int64], Floats]
# (n, rows allowed, rows to leave out, keys that break ties) -> the n best rows and their scores
Ranking = Callable[[int, Mask | None, Numbers | None, Keys], Ranked]


class Filters(TypedDict, total=False):
    """The keywords that every list of items takes."""

    offset: int
    allow: Ids | None
    deny: Ids | None
    tags: Tags | None
    all_tags: Tags | None
    exclude_tags: Tags | None


class ListOptions(Filters, total=False):
    """The keywords of lists that the model scores."""

    include_seen: bool
    order: Order


class Selection:
    """Checked list options. Ties go to the lower key, so every process pages alike."""

    def __init__(
        self,
        n: int,
        *,
        offset: int = 0,
        allow: Ids | None = None,
        deny: Ids | None = None,
        tags: Tags | None = None,
        all_tags: Tags | None = None,
        exclude_tags: Tags | None = None,
        include_seen: bool = False,
        order: Order = "score",
    ) -> None:
        if order not in ("score", "predicted_rating"):
            raise UsageError(f"order must be 'score' or 'predicted_rating', not {shown(order)}")
        self.n = read_count(n, "n", 1, MAX_N)
        self.offset = read_count(offset, "offset", 0, MAX_OFFSET)
        self.include_seen = include_seen
        self.order = order
        self._allow = None if allow is None else id_keys(read_ids(allow, "allow", MAX_LIST))
        self._deny = None if deny is None else id_keys(read_ids(deny, "deny", MAX_LIST))
        self._tags = _labels(tags, "tags")
        self._all_tags = _labels(all_tags, "all_tags")
        self._exclude_tags = _labels(exclude_tags, "exclude_tags")

    def from_start(self) -> "Selection":
        first = copy(self)
        first.offset = 0
        return first

    def allowed(self, shelf: Shelf, *, unavailable: bool = False) -> Mask | None:
        """The rows that pass the filters; None when nothing is filtered."""
        wanted = [shelf.labelled(tag) for tag in self._all_tags]
        unwanted = [shelf.labelled(tag) for tag in self._exclude_tags]
        if self._tags:
            wanted.append(np.logical_or.reduce([shelf.labelled(tag) for tag in self._tags]))
        if self._allow is not None:
            wanted.append(shelf.holding(self._allow))
        if self._deny is not None:
            unwanted.append(shelf.holding(self._deny))
        if not unavailable and UNAVAILABLE in shelf.catalogue.labelled:
            unwanted.append(shelf.labelled(UNAVAILABLE))
        masks = wanted + [~mask for mask in unwanted]
        return np.logical_and.reduce(masks) if len(masks) > 1 else next(iter(masks), None)

    def page(
        self, ranking: Ranking, keys: Keys, allowed: Mask | None, exclude: Numbers | None = None
    ) -> Ranked:
        rows, scores = ranking(self.offset + self.n, allowed, exclude, keys)
        return rows[self.offset :], scores[self.offset :]


def by_scores(scores: Floats, order: Floats | None = None) -> Ranking:
    """Rank by a score for every row, or by `order` if given. Minus infinity leaves a row out."""

    def ranking(n: int, allowed: Mask | None, exclude: Numbers | None, keys: Keys) -> Ranked:
        rows = top_n(scores if order is None else order, n, allowed, exclude=exclude, keys=keys)
        return rows, scores[rows]

    return ranking


def _labels(tags: Tags | None, name: str) -> list[str]:
    return [] if tags is None else [tag.casefold() for tag in read_tags(tags, name)]
