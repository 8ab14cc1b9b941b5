"""Lists that start from items."""

from typing import Annotated

from msgspec import Meta

from stream_lfm.events.values import MAX_ID_LENGTH
from stream_lfm.http.inputs import Id
from stream_lfm.http.operations import Section
from stream_lfm.http.routes.queries import Filters, ListOptions, Viewer
from stream_lfm.lookup.arguments import MAX_BASKET
from stream_lfm.lookup.results import FoundItem, Page, ScoredItem
from stream_lfm.recommender import Recommender

section = Section("Items")


class Similar(ListOptions, kw_only=True):
    user: Viewer = None


class SimilarToSeveral(Similar, kw_only=True):
    items: Annotated[tuple[Id, ...], Meta(min_length=1, max_length=MAX_BASKET, description="The items.")]


class Trending(Similar, kw_only=True):
    all_time: Annotated[bool, Meta(description="Count all ratings, not only the latest.")] = False


class Search(Filters, kw_only=True):
    search: Annotated[str, Meta(max_length=MAX_ID_LENGTH, description="An id, or words of a title.")] = ""


@section("GET", "/v1/items/{item}/similar")
def similar(lfm: Recommender, item: str, query: Similar) -> Page[ScoredItem]:
    """Items like this one."""
    return lfm.similar(item, **query.keywords())


@section("GET", "/v1/similar")
def similar_to_several(lfm: Recommender, query: SimilarToSeveral) -> Page[ScoredItem]:
    """Items like several together."""
    return lfm.similar(**query.keywords())


@section("GET", "/v1/trending")
def trending(lfm: Recommender, query: Trending) -> Page[ScoredItem]:
    """The items liked most lately."""
    return lfm.trending(**query.keywords())


@section("GET", "/v1/items")
def search_items(lfm: Recommender, query: Search) -> Page[FoundItem]:
    """Find items by title or id, most rated first."""
    keywords = query.keywords()
    return lfm.search_items(keywords.pop("search"), **keywords)
