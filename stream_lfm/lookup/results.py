"""What lookups return. `msgspec.json.encode` turns each into the JSON of the CLI and of HTTP."""

from collections.abc import Iterator
from typing import Generic, Literal, TypeVar, overload

import msgspec

from stream_lfm.events.batch import Attribute

T = TypeVar("T")

# personal: made for the user, basket or items asked about. window: from peers. fallback: everyone's list.
Source = Literal["personal", "window", "fallback"]


class Peer(msgspec.Struct, gc=False):
    """A user with a similar taste who liked the item within the window."""

    user: str
    nearness: float
    rating: float


class Reason(msgspec.Struct, gc=False):
    """One of the user's ratings, and how much of a score it accounts for."""

    item: str
    title: str | None
    rating: float
    contribution: float


class ScoredItem(msgspec.Struct, omit_defaults=True, repr_omit_defaults=True, gc=False):
    item: str
    score: float
    predicted_rating: float
    title: str | None
    tags: tuple[str, ...]
    reasons: list[Reason] | None = None
    peers: list[Peer] | None = None
    attributes: dict[str, Attribute] | None = None


class PastEvent(msgspec.Struct, gc=False):
    type: str | None
    quantity: float
    timestamp: float


class RatedItem(msgspec.Struct, omit_defaults=True, repr_omit_defaults=True, gc=False):
    item: str
    rating: float  # with implicit feedback, the weighted total of the events
    timestamp: float  # seconds since 1970
    title: str | None
    tags: tuple[str, ...]
    available: bool
    types: dict[str, int] | None = None  # how many events of each type
    events: list[PastEvent] | None = None  # oldest first, where they were asked for


class Item(msgspec.Struct, gc=False):
    item: str
    title: str | None
    tags: tuple[str, ...]
    available: bool
    attributes: dict[str, Attribute]
    ratings: int  # the number of users who rated it, or have an event on it


class FoundItem(msgspec.Struct, gc=False):
    item: str
    title: str | None
    tags: tuple[str, ...]
    ratings: int


class SimilarUser(msgspec.Struct, gc=False):
    user: str
    nearness: float


class ScoredUser(msgspec.Struct, gc=False):
    user: str
    score: float


class Page(msgspec.Struct, Generic[T], omit_defaults=True, repr_omit_defaults=True):
    """Reads like the list in `items`, and says where that came from."""

    items: list[T]
    source: Source
    generation: int | None  # None until a model has been trained
    note: str | None = None  # why the answer fell back, or which option matched nothing
    user: str | None = None  # whose list it is, in answers for several users
    total: int | None = None  # the length of the whole list, where it is known

    def __iter__(self) -> Iterator[T]:
        return iter(self.items)

    def __len__(self) -> int:
        return len(self.items)

    @overload
    def __getitem__(self, index: int) -> T: ...
    @overload
    def __getitem__(self, index: slice) -> list[T]: ...
    def __getitem__(self, index: int | slice) -> T | list[T]:
        return self.items[index]

    def __eq__(self, other: object) -> bool:
        if isinstance(other, Page):
            return msgspec.structs.astuple(self) == msgspec.structs.astuple(other)
        return self.items == other

    def __ne__(self, other: object) -> bool:
        return not self == other


class Explanation(msgspec.Struct, omit_defaults=True, repr_omit_defaults=True):
    """`score` = the reasons' contributions + `other_ratings` + `trending`."""

    item: str
    title: str | None
    score: float
    predicted_rating: float
    reasons: list[Reason]  # the largest first, whatever their sign
    other_ratings: float
    trending: float
    source: Source
    generation: int | None
    note: str | None = None
