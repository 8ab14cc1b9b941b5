"""The routes that read. Their parameters are the keywords of `Recommender`."""

from typing import Annotated

from msgspec import Meta, Struct

from stream_lfm.events.values import MAX_ID_LENGTH, MAX_TAG_LENGTH
from stream_lfm.http.backend import Backend, PoolName
from stream_lfm.http.messages import HttpError, Id, Parameters, TextId
from stream_lfm.http.operations import Section
from stream_lfm.lookup.arguments import (
    DEFAULT_PEERS,
    MAX_BASKET,
    MAX_N,
    MAX_OFFSET,
    MAX_PEERS,
    MAX_REASONS,
    Order,
)
from stream_lfm.lookup.results import (
    Explanation,
    FoundItem,
    Item,
    Page,
    RatedItem,
    ScoredItem,
    ScoredUser,
    SimilarUser,
    Source,
)
from stream_lfm.recommender import Recommender

MAX_USERS = 1_000
MAX_ITEMS_IN_ALL = 100_000  # in an answer for several users

# A request for more than this is heavy.
_LIGHT_ENTRIES = 200
_LIGHT_REASONS = 40

lists, users, items = Section("Recommendations"), Section("Users"), Section("Items")

Tags = tuple[Annotated[str, Meta(max_length=MAX_TAG_LENGTH)], ...]
Count = Annotated[int, Meta(ge=1, le=MAX_N, description="How many to return.")]
Offset = Annotated[int, Meta(ge=0, le=MAX_OFFSET, description="How many to skip.")]
Window = Annotated[str, Meta(description="A length of time.", examples=["15m"])]
Peers = Annotated[int, Meta(ge=1, le=MAX_PEERS, description="How many of a window's nearest users count.")]
SeenTypes = Annotated[tuple[str, ...] | None, Meta(description="Only these event types make an item seen.")]
Context = Annotated[list[Id], Meta(max_length=MAX_BASKET)] | dict[TextId, float | None]


class CountQuery(Parameters, kw_only=True):
    n: Count = 10

    def is_heavy(self) -> bool:
        return self.n > _LIGHT_ENTRIES


class PageQuery(CountQuery, kw_only=True):
    offset: Offset = 0

    def is_heavy(self) -> bool:
        return self.n + self.offset > _LIGHT_ENTRIES


class FilterQuery(PageQuery, kw_only=True):
    allow: Annotated[tuple[Id, ...] | None, Meta(description="Only these items.")] = None
    deny: Annotated[tuple[Id, ...] | None, Meta(description="Not these items.")] = None
    tags: Annotated[Tags | None, Meta(description="Only items with any of these tags.")] = None
    all_tags: Annotated[Tags | None, Meta(description="Only items with all of these tags.")] = None
    exclude_tags: Annotated[Tags | None, Meta(description="No items with any of these tags.")] = None
    where: Annotated[
        tuple[str, ...] | None, Meta(description="Rules that must all hold, such as price<20.")
    ] = None


class ListQuery(FilterQuery, kw_only=True):
    include_seen: Annotated[bool, Meta(description="Keep items that the user has had.")] = False
    seen_types: SeenTypes = None
    order: Annotated[Order, Meta(description="What the list is sorted by.")] = "score"
    boost: Annotated[
        tuple[str, ...] | dict[str, float] | None,
        Meta(description="Raises or lowers the items that match a rule, as in brand=acme:2."),
    ] = None
    pin: Annotated[tuple[Id, ...] | None, Meta(description="These items first, in this order.")] = None
    diversity: Annotated[
        float, Meta(ge=0, le=1, description="Trades score for unlikeness to the items above.")
    ] = 0.0


class RecommendQuery(ListQuery, kw_only=True):
    window: Window | None = None
    peers: Peers = DEFAULT_PEERS
    reasons: Annotated[
        int, Meta(ge=0, le=MAX_REASONS, description="Name this many of the user's items behind each item.")
    ] = 0

    def is_heavy(self) -> bool:
        return super().is_heavy() or self.window is not None or self.n * self.reasons > _LIGHT_REASONS


class BasketBody(RecommendQuery, kw_only=True):
    user: Id | None = None
    context: Context | None = None


class BatchBody(ListQuery, kw_only=True):
    users: Annotated[list[Id], Meta(max_length=MAX_USERS)]

    def is_heavy(self) -> bool:
        return len(self.users) * (self.n + self.offset) > _LIGHT_ENTRIES


class MutualQuery(ListQuery, kw_only=True):
    window: Window
    peers: Peers = DEFAULT_PEERS
    users: Annotated[int, Meta(ge=1, le=MAX_USERS, description="How many users, most recent first.")] = 100
    users_offset: Offset = 0


class UserLists(Struct):
    lists: list[Page[ScoredItem]]


@lists("GET", "/v1/users/{user}/recommendations")
async def recommend(backend: Backend, user: str, query: RecommendQuery, pool: PoolName) -> Page[ScoredItem]:
    """The best items that a user has not had.

    An unknown user gets popular items. With a window, the items are those that similar users liked in it.
    """
    options = query.keywords()
    if pool == "heavy" or query.reasons:
        return await backend.run(lambda lfm: lfm.recommend(user, **options), pool)
    del options["window"], options["peers"], options["reasons"]
    return await backend.batcher.recommend(user, options)


@lists("POST", "/v1/recommendations", example={"context": ["i9", "i2"], "n": 5})
def recommend_for_basket(lfm: Recommender, body: BasketBody) -> Page[ScoredItem]:
    """A list for a basket, or for a user with temporary context.

    `context` is a list of items, or an object of item to rating. It counts for this call alone.
    """
    return lfm.recommend(**body.keywords())


@lists("POST", "/v1/recommendations/batch", example={"users": ["u1", "u2"], "n": 5})
def recommend_many(lfm: Recommender, body: BatchBody) -> UserLists:
    """A list for each of many users, in their order."""
    _limit(len(body.users), body.n)
    return UserLists(lfm.recommend_many(**body.keywords()))


@lists("GET", "/v1/users/{user}/again")
def again(lfm: Recommender, user: str, query: ListQuery) -> Page[ScoredItem]:
    """The user's own items, those most likely to be wanted again first."""
    return lfm.again(user, **query.keywords())


@lists("GET", "/v1/mutual", pool="heavy")
def mutual(lfm: Recommender, query: MutualQuery) -> Page[Page[ScoredItem]]:
    """For each user active in a window, what their peers liked in it."""
    _limit(query.users, query.n)
    return lfm.mutual(**query.keywords())


def _limit(users: int, n: int) -> None:
    if users * n > MAX_ITEMS_IN_ALL:
        raise HttpError(422, f"the number of users times n may be at most {MAX_ITEMS_IN_ALL:,}")


class HistoryQuery(FilterQuery, kw_only=True):
    n: Count = 100
    all: Annotated[bool, Meta(description="The whole history, whatever n is.")] = False
    events: Annotated[bool, Meta(description="With implicit feedback, list each item's events.")] = False

    def is_heavy(self) -> bool:
        return super().is_heavy() or self.all


class NeighbourQuery(PageQuery, kw_only=True):
    window: Window | None = None


class PredictBody(Parameters, kw_only=True):
    items: Annotated[list[Id], Meta(max_length=MAX_N)]
    user: Id | None = None
    context: Context | None = None


class Prediction(Struct):
    user: str
    item: str
    predicted_rating: float
    score: float
    source: Source
    generation: int | None


class RecentUsers(Struct):
    users: list[str]


@users("GET", "/v1/users/{user}/predictions/{item}")
def predict(lfm: Recommender, user: str, item: str) -> Prediction:
    """The rating that a user would give an item."""
    page = lfm.predict_many(user, [item])
    return Prediction(user, item, page[0].predicted_rating, page[0].score, page.source, page.generation)


@users("POST", "/v1/predictions", example={"user": "u1", "items": ["i9", "i2"]})
def predict_many(lfm: Recommender, body: PredictBody) -> Page[ScoredItem]:
    """The score and predicted rating of exactly these items, in their order."""
    return lfm.predict_many(**body.keywords())


@users("GET", "/v1/users/{user}/explanations/{item}")
def explain(lfm: Recommender, user: str, item: str, query: CountQuery) -> Explanation:
    """Which of the user's items make up an item's score.

    The score is the sum of the reasons' contributions, `other_ratings` and `trending`.
    """
    return lfm.explain(user, item, query.n)


@users("GET", "/v1/users/{user}/ratings")
def history(lfm: Recommender, user: str, query: HistoryQuery) -> Page[RatedItem]:
    """A user's history, newest first."""
    keywords = query.keywords()
    if keywords.pop("all"):
        keywords["n"] = None
    return lfm.history(user, **keywords)


@users("GET", "/v1/users/{user}/similar", pool="heavy")
def similar_users(lfm: Recommender, user: str, query: NeighbourQuery) -> Page[SimilarUser]:
    """The users nearest in taste, among all or among those active in a window."""
    return lfm.similar_users(user, **query.keywords())


@users("GET", "/v1/users")
def recent_users(lfm: Recommender, query: CountQuery) -> RecentUsers:
    """The users who were active last."""
    return RecentUsers(lfm.recent_users(query.n))


class ViewerQuery(ListQuery, kw_only=True):
    user: Annotated[Id | None, Meta(description="Leave out what this user has had.")] = None


class SimilarQuery(ViewerQuery, kw_only=True):
    items: Annotated[tuple[Id, ...], Meta(min_length=1, max_length=MAX_BASKET, description="The items.")]


class TrendingQuery(ViewerQuery, kw_only=True):
    all_time: Annotated[bool, Meta(description="Count all events, not only the latest.")] = False


class SearchQuery(FilterQuery, kw_only=True):
    search: Annotated[str, Meta(max_length=MAX_ID_LENGTH, description="An id, or words of a title.")] = ""


class AudienceQuery(PageQuery, kw_only=True):
    include_seen: Annotated[bool, Meta(description="Keep users who have had the item.")] = False
    seen_types: SeenTypes = None


@items("GET", "/v1/items/{item}/similar")
def similar(lfm: Recommender, item: str, query: ViewerQuery) -> Page[ScoredItem]:
    """Items like this one."""
    return lfm.similar(item, **query.keywords())


@items("GET", "/v1/similar")
def similar_to_several(lfm: Recommender, query: SimilarQuery) -> Page[ScoredItem]:
    """Items like several together."""
    return lfm.similar(**query.keywords())


@items("GET", "/v1/trending")
def trending(lfm: Recommender, query: TrendingQuery) -> Page[ScoredItem]:
    """The items liked most lately."""
    return lfm.trending(**query.keywords())


@items("GET", "/v1/items")
def search_items(lfm: Recommender, query: SearchQuery) -> Page[FoundItem]:
    """Find items by title or id, the most popular first."""
    keywords = query.keywords()
    return lfm.search_items(keywords.pop("search"), **keywords)


@items("GET", "/v1/items/{item}")
def get_item(lfm: Recommender, item: str) -> Item:
    """One item with all its details."""
    if found := lfm.item(item):
        return found
    raise HttpError(404, "the store has no such item")


@items("GET", "/v1/items/{item}/audience", pool="heavy")
def audience(lfm: Recommender, item: str, query: AudienceQuery) -> Page[ScoredUser]:
    """The users most likely to want an item."""
    return lfm.audience(item, **query.keywords())
