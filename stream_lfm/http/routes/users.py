"""Questions about one user."""

from typing import Annotated

from msgspec import Meta, Struct

from stream_lfm.http.inputs import Id, Input
from stream_lfm.http.operations import Section
from stream_lfm.http.routes.queries import Count, Filters, Paging, Window
from stream_lfm.http.routes.recommendations import Context
from stream_lfm.lookup.arguments import MAX_N
from stream_lfm.lookup.results import Explanation, Page, RatedItem, ScoredItem, SimilarUser, Source
from stream_lfm.recommender import Recommender

section = Section("Users")


class Length(Input, kw_only=True):
    n: Count = 10


class History(Filters, kw_only=True):
    n: Count = 100


class Neighbours(Paging, kw_only=True):
    window: Window | None = None


class Candidates(Input, kw_only=True):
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


class Users(Struct):
    users: list[str]


@section("GET", "/v1/users/{user}/predictions/{item}")
def predict(lfm: Recommender, user: str, item: str) -> Prediction:
    """The rating that a user would give an item."""
    page = lfm.predict_many(user, [item])
    return Prediction(user, item, page[0].predicted_rating, page[0].score, page.source, page.generation)


@section("POST", "/v1/predictions")
def predict_many(lfm: Recommender, body: Candidates) -> Page[ScoredItem]:
    """The score and predicted rating of exactly these items, in their order."""
    return lfm.predict_many(**body.keywords())


@section("GET", "/v1/users/{user}/explanations/{item}")
def explain(lfm: Recommender, user: str, item: str, query: Length) -> Explanation:
    """Which of the user's ratings make up an item's score.

    The score is the sum of the reasons' contributions, `other_ratings` and `trending`.
    """
    return lfm.explain(user, item, query.n)


@section("GET", "/v1/users/{user}/ratings")
def history(lfm: Recommender, user: str, query: History) -> Page[RatedItem]:
    """A user's current ratings, newest first."""
    return lfm.history(user, **query.keywords())


@section("GET", "/v1/users/{user}/similar", lane="slow")
def similar_users(lfm: Recommender, user: str, query: Neighbours) -> Page[SimilarUser]:
    """The users nearest in taste, among all or among those active in a window."""
    return lfm.similar_users(user, **query.keywords())


@section("GET", "/v1/users")
def recent_users(lfm: Recommender, query: Length) -> Users:
    """The users who rated last."""
    return Users(lfm.recent_users(query.n))
