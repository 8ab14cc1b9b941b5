"""Lists made for a user, a basket, or many users."""

from typing import Annotated

from msgspec import Meta, Struct

from stream_lfm.http.answers import HttpError
from stream_lfm.http.backend import Backend
from stream_lfm.http.inputs import Id, TextId
from stream_lfm.http.operations import Section
from stream_lfm.http.routes.queries import ListOptions, Offset, Peers, Reasons, Window
from stream_lfm.lookup.arguments import DEFAULT_PEERS, MAX_BASKET
from stream_lfm.lookup.results import Page, ScoredItem
from stream_lfm.recommender import Recommender

MAX_USERS = 1_000
MAX_ITEMS_IN_ALL = 100_000  # in an answer for several users

section = Section("Recommendations")

Context = Annotated[list[Id], Meta(max_length=MAX_BASKET)] | dict[TextId, float | None]


class Wanted(ListOptions, kw_only=True):
    window: Window | None = None
    peers: Peers = DEFAULT_PEERS
    reasons: Reasons = 0


class Basket(Wanted, kw_only=True):
    user: Id | None = None
    context: Context | None = None


class Audience(ListOptions, kw_only=True):
    users: Annotated[list[Id], Meta(max_length=MAX_USERS)]


class Mutual(ListOptions, kw_only=True):
    window: Window
    peers: Peers = DEFAULT_PEERS
    users: Annotated[int, Meta(ge=1, le=MAX_USERS, description="How many users, most recent first.")] = 100
    users_offset: Offset = 0


class Lists(Struct):
    lists: list[Page[ScoredItem]]


@section("GET", "/v1/users/{user}/recommendations")
async def recommend(backend: Backend, user: str, query: Wanted) -> Page[ScoredItem]:
    """The best items that a user has not rated.

    An unknown user gets popular items. With a window, the items are those that similar users liked in it.
    """
    options = query.keywords()
    if query.window is not None or query.reasons:
        return await backend.run(lambda lfm: lfm.recommend(user, **options))
    del options["window"], options["peers"], options["reasons"]
    return await backend.batcher.recommend(user, options)


@section("POST", "/v1/recommendations")
def recommend_for_basket(lfm: Recommender, body: Basket) -> Page[ScoredItem]:
    """A list for a basket, or for a user with temporary context.

    `context` is a list of items, or an object of item to rating. It counts for this call alone.
    """
    return lfm.recommend(**body.keywords())


@section("POST", "/v1/recommendations/batch", lane="slow")
def recommend_many(lfm: Recommender, body: Audience) -> Lists:
    """A list for each of many users, in their order."""
    _limit(len(body.users), body.n)
    return Lists(lfm.recommend_many(**body.keywords()))


@section("GET", "/v1/mutual", lane="slow")
def mutual(lfm: Recommender, query: Mutual) -> Page[Page[ScoredItem]]:
    """For each user active in a window, what their peers liked in it."""
    _limit(query.users, query.n)
    return lfm.mutual(**query.keywords())


def _limit(users: int, n: int) -> None:
    if users * n > MAX_ITEMS_IN_ALL:
        raise HttpError(422, f"the number of users times n may be at most {MAX_ITEMS_IN_ALL:,}")
