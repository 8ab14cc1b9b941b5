"""The parameters that lookups share. Their names are the keywords of `Recommender`."""

from typing import Annotated

from msgspec import Meta

from stream_lfm.events.values import MAX_TAG_LENGTH
from stream_lfm.http.inputs import Id, Input
from stream_lfm.lookup.arguments import MAX_N, MAX_OFFSET, MAX_PEERS, MAX_REASONS, Order

Tags = tuple[Annotated[str, Meta(max_length=MAX_TAG_LENGTH)], ...]
Count = Annotated[int, Meta(ge=1, le=MAX_N, description="How many to return.")]
Offset = Annotated[int, Meta(ge=0, le=MAX_OFFSET, description="How many to skip.")]
Window = Annotated[str, Meta(description="A length of time, such as 15m.", examples=["15m"])]
Peers = Annotated[int, Meta(ge=1, le=MAX_PEERS, description="How many of a window's nearest users count.")]
Reasons = Annotated[int, Meta(ge=0, le=MAX_REASONS, description="Name this many ratings behind each item.")]
Viewer = Annotated[Id | None, Meta(description="Leave out what this user has rated, and predict for them.")]


class Paging(Input, kw_only=True):
    n: Count = 10
    offset: Offset = 0


class Filters(Paging, kw_only=True):
    allow: Annotated[tuple[Id, ...] | None, Meta(description="Only these items.")] = None
    deny: Annotated[tuple[Id, ...] | None, Meta(description="Not these items.")] = None
    tags: Annotated[Tags | None, Meta(description="Only items with any of these tags.")] = None
    all_tags: Annotated[Tags | None, Meta(description="Only items with all of these tags.")] = None
    exclude_tags: Annotated[Tags | None, Meta(description="No items with any of these tags.")] = None


class ListOptions(Filters, kw_only=True):
    include_seen: Annotated[bool, Meta(description="Keep items that the user has rated.")] = False
    order: Annotated[Order, Meta(description="What the list is sorted by.")] = "score"
