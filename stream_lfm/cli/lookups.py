"""The commands that ask for lists, predictions and explanations."""

from datetime import UTC, datetime
from typing import Any

import click

from stream_lfm.cli.command import DURATION, Call, command
from stream_lfm.cli.lists import (
    connect,
    context_option,
    filters,
    heading,
    is_implicit,
    item_rows,
    list_options,
    paging,
    peers_option,
    print_items,
    print_rows,
    seen_options,
    user_option,
)
from stream_lfm.cli.output import note, print_fields
from stream_lfm.errors import StreamLfmError, UsageError

_USERS_SHOWN = 20


@command()
@click.argument("users", nargs=-1, metavar="[USER]...")
@list_options
@context_option
@click.option(
    "--window", type=DURATION, help="What similar users liked in this much event time, such as 15m."
)
@peers_option
@click.option(
    "--reasons", type=int, default=0, metavar="N", help="Name this many of USER's items behind each."
)
def recommend(
    call: Call,
    users: tuple[str, ...],
    context: dict[str, Any],
    window: float | None,
    peers: int,
    reasons: int,
    **options: Any,
) -> None:
    """Recommend items that USER has not had; popular ones if USER is unknown.

    With --context and no USER, recommend for an anonymous basket. With several users, --json prints an
    array of lists.
    """
    if not users and not context:
        raise UsageError("give a USER, or a basket with --context")
    if len(users) > 1 and (context or window is not None or reasons):
        raise UsageError(
            "--context, --window and --reasons take one USER; `mutual` makes window lists for all"
        )
    with connect(call) as lfm:
        if len(users) > 1:
            pages = lfm.recommend_many(users, **options)
        else:
            user = users[0] if users else None
            pages = [
                lfm.recommend(user, context=context, window=window, peers=peers, reasons=reasons, **options)
            ]

    def show() -> None:
        for user, page in zip(users or ["this basket"], pages, strict=True):
            print_items(lfm, page, f"Items for {user}", options["offset"])

    call.result(pages if len(users) > 1 else pages[0], show)


@command()
@click.argument("user")
@list_options
def again(call: Call, user: str, **options: Any) -> None:
    """List USER's own items that they are most likely to want again."""
    with connect(call) as lfm:
        page = lfm.again(user, **options)
    call.result(page, lambda: print_items(lfm, page, f"Items for {user} again", options["offset"]))


@command()
@click.argument("item")
@paging()
@seen_options
def audience(call: Call, item: str, **options: Any) -> None:
    """List the users most likely to want ITEM, of those who have not had it."""
    with connect(call) as lfm:
        page = lfm.audience(item, **options)
    rows = [
        {"#": rank, "user": found.user, "score": found.score}
        for rank, found in enumerate(page, options["offset"] + 1)
    ]
    title = heading(f"Users for {item}", page.source, page.generation)
    call.result(page, lambda: print_rows(rows, title, page.note))


@command()
@click.argument("item")
def item(call: Call, item: str) -> None:
    """Show ITEM's title, tags, availability and attributes."""
    with connect(call) as lfm:
        found = lfm.item(item)
    if found is None:
        raise StreamLfmError(f"there is no item {item!r}")
    counted = "users" if is_implicit(lfm) else "ratings"
    details = {"title": found.title, "tags": found.tags, "available": found.available, counted: found.ratings}

    def show() -> None:
        print_fields(details, title=found.item)
        if found.attributes:
            print_fields(found.attributes, title="Attributes")

    call.result(found, show)


@command()
@click.argument("user")
@click.argument("item")
@context_option
def predict(call: Call, user: str, item: str, context: dict[str, Any]) -> None:
    """Predict the rating that USER would give ITEM; with implicit feedback, a preference from 0 to 1."""
    with connect(call) as lfm:
        page = lfm.predict_many(user, item, context=context)
    rating = page[0].predicted_rating

    def show() -> None:
        click.echo(f"{rating:.3f}")
        if is_implicit(lfm):
            note("That is a preference from 0 to 1.")
        if page.note:
            note(f"Note: {page.note}.")

    document = {"user": user, "item": item, "predicted_rating": rating, "title": page[0].title}
    call.result(document | {"source": page.source, "generation": page.generation, "note": page.note}, show)


@command()
@click.argument("user")
@click.argument("item")
@click.option("-n", type=int, default=10, show_default=True, help="How many of USER's items to name.")
@context_option
def explain(call: Call, user: str, item: str, n: int, context: dict[str, Any]) -> None:
    """Show how USER's history and the trend add up to ITEM's score."""
    with connect(call) as lfm:
        why = lfm.explain(user, item, n, context=context)
    value, rest = ("weight", "(other events)") if is_implicit(lfm) else ("rating", "(other ratings)")
    parts = [
        *((reason.item, reason.title, reason.rating, reason.contribution) for reason in why.reasons),
        (rest, None, None, why.other_ratings),
        ("(trending)", None, None, why.trending),
        ("(score)", None, None, why.score),
    ]
    rows = [dict(zip(("item", "title", value, "contribution"), part, strict=True)) for part in parts]
    title = heading(f"Why {why.title or item} for {user}", why.source, why.generation)
    call.result(why, lambda: print_rows(rows, title, why.note))


@command()
@click.argument("items", nargs=-1, required=True, metavar="ITEM...")
@user_option
@list_options
def similar(call: Call, items: tuple[str, ...], **options: Any) -> None:
    """List the items most like ITEM, or like several items together."""
    with connect(call) as lfm:
        page = lfm.similar(items, **options)
    call.result(page, lambda: print_items(lfm, page, f"Items like {', '.join(items)}", options["offset"]))


@command()
@click.argument("user")
@paging()
@click.option("--window", type=DURATION, help="Only users active in this much event time, such as 15m.")
def similar_users(call: Call, user: str, **options: Any) -> None:
    """List the users nearest to USER in taste. Nearness runs from -1 to 1."""
    with connect(call) as lfm:
        page = lfm.similar_users(user, **options)
    rows = [
        {"#": rank, "user": other.user, "nearness": other.nearness}
        for rank, other in enumerate(page, options["offset"] + 1)
    ]
    title = heading(f"Users like {user}", page.source, page.generation)
    call.result(page, lambda: print_rows(rows, title, page.note))


@command()
@click.option("--all-time", is_flag=True, help="Count old and new events alike.")
@user_option
@list_options
def trending(call: Call, **options: Any) -> None:
    """List the items that were liked most lately."""
    with connect(call) as lfm:
        page = lfm.trending(**options)
    title = "Most liked items" if options["all_time"] else "Trending items"
    call.result(page, lambda: print_items(lfm, page, title, options["offset"]))


@command()
@click.option("--window", type=DURATION, required=True, help="Event time up to the latest event, such as 1h.")
@click.option(
    "--users",
    type=int,
    metavar="N",
    help=f"Only the N latest users.  [default: {_USERS_SHOWN}; all with --json]",
)
@click.option("--users-offset", type=int, default=0, metavar="N", help="Skip the N latest users.")
@peers_option
@list_options
def mutual(call: Call, users: int | None, **options: Any) -> None:
    """Recommend to everyone active in a window what their nearest peers liked in it."""
    with connect(call) as lfm:
        lists = lfm.mutual(users=_USERS_SHOWN if users is None and not call.json else users, **options)

    def show() -> None:
        rows = [
            {"user": page.user, "source": page.source} | row
            for page in lists
            for row in item_rows(lfm, page, options["offset"])
        ]
        title = f"Items for {len(lists):,} of {lists.total:,} active users"
        print_rows(rows, heading(title, lists.source, lists.generation), lists.note)

    call.result(lists, show)


@command()
@click.argument("user")
@paging(100)
@click.option(
    "--all", "everything", is_flag=True, help="The whole history, with every single event in --json."
)
@filters
def history(call: Call, user: str, n: int, everything: bool, **options: Any) -> None:
    """List USER's current ratings, or their events by item, newest first."""
    with connect(call) as lfm:
        page = lfm.history(user, None if everything else n, events=everything, **options)
    value, title = ("weight", "Events") if is_implicit(lfm) else ("rating", "Ratings")

    def show() -> None:
        rows = [
            {
                "time (UTC)": f"{datetime.fromtimestamp(rated.timestamp, UTC):%Y-%m-%d %H:%M:%S}",
                "item": rated.item,
                "title": rated.title,
                value: rated.rating,
                "events": ", ".join(f"{count} {name}" for name, count in (rated.types or {}).items()),
                "tags": rated.tags,
                "note": None if rated.available else "unavailable",
            }
            for rated in page
        ]
        share = f" ({len(page):,} of {page.total:,})" if page.total else ""
        print_rows(rows, f"{title} of {user}{share}", page.note)

    call.result(page, show)
