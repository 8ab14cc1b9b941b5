"""What the lookup commands share: the options of a list, and how one is printed."""

import csv
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

from stream_lfm.cli.command import Call
from stream_lfm.cli.output import note, print_table

if TYPE_CHECKING:
    from stream_lfm.lookup.results import Page, ScoredItem
    from stream_lfm.recommender import Recommender

Decorator = Callable[[Any], Any]

_PEERS_SHOWN = 3


def _split(ctx: click.Context, parameter: click.Parameter, given: tuple[str, ...]) -> list[str] | None:
    """Each value is a CSV row, so an id that holds a comma goes in double quotes."""
    rows = csv.reader("\n".join(given).splitlines(), skipinitialspace=True)
    try:
        return [cell for row in rows for cell in row if cell] if given else None
    except csv.Error as error:
        raise click.BadParameter(str(error)) from None


def _context(ctx: click.Context, parameter: click.Parameter, given: tuple[str, ...]) -> dict[str, str | None]:
    parts = (entry.rpartition("=") for entry in _split(ctx, parameter, given) or [])
    return dict((item, rating or None) if equals else (rating, None) for item, equals, rating in parts)


def _listed(*names: str, metavar: str, help: str, callback: Callable[..., Any] = _split) -> Decorator:
    return click.option(*names, multiple=True, metavar=f"{metavar},...", callback=callback, help=help)


def _together(*decorators: Decorator) -> Decorator:
    def decorate(function: Any) -> Any:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return decorate


def paging(default: int = 10) -> Decorator:
    return _together(
        click.option("-n", type=int, default=default, show_default=True, help="Length of the list."),
        click.option("--offset", type=int, default=0, help="Skip this many, for the next page."),
    )


filters = _together(
    _listed("--allow", metavar="ITEM", help="Only these items."),
    _listed("--deny", metavar="ITEM", help="Never these items."),
    _listed("--tags", "--tag", metavar="TAG", help="Only items with any of these tags."),
    _listed("--all-tags", metavar="TAG", help="Only items with all of these tags."),
    _listed("--exclude-tags", metavar="TAG", help="No items with any of these tags."),
    click.option(
        "--where", multiple=True, metavar="RULE", help="Only items with, say, 'price<20'; repeatable."
    ),
)
seen_options = _together(
    click.option("--include-seen", is_flag=True, help="Keep what the user has had."),
    _listed("--seen-types", metavar="TYPE", help="Only these event types make an item seen."),
)
list_options = _together(
    paging(),
    filters,
    seen_options,
    click.option(
        "--boost",
        multiple=True,
        metavar="RULE:FACTOR",
        help="Raise or lower items, as 'brand=acme:2'; repeatable.",
    ),
    _listed("--pin", metavar="ITEM", help="These items first, if they pass the filters."),
    click.option("--diversity", type=float, default=0.0, help="From 0 to 1: trade score for variety."),
    click.option(
        "--order",
        type=click.Choice(["score", "predicted-rating"]),
        default="score",
        callback=lambda ctx, parameter, order: order.replace("-", "_"),
        help="What to sort by.  [default: score]",
    ),
)
context_option = _listed(
    "--context",
    metavar="ITEM[=RATING]",
    callback=_context,
    help="Count these as just liked or rated, for this call only.",
)
peers_option = click.option(
    "--peers", type=int, default=20, show_default=True, help="How many of the nearest active users count."
)
user_option = click.option("--user", help="Leave out what this user has had.")


def connect(call: Call) -> "Recommender":
    from stream_lfm.recommender import Recommender

    lfm = Recommender(call.settings)
    if not lfm.store.exists:
        note(f"Nothing is stored in namespace {call.settings.namespace!r} of this Redis.")
    return lfm


def is_implicit(lfm: "Recommender") -> bool:
    return lfm.store.feedback == "implicit"


def print_rows(rows: list[dict[str, Any]], title: str, why: str | None = None) -> None:
    """Print a table without the columns that are blank throughout, and say why if the answer fell back."""
    if rows:
        columns = [name for name in rows[0] if any(row[name] not in (None, "", ()) for row in rows)]
        print_table(columns, ([row[name] for name in columns] for row in rows), title=title)
    else:
        note(f"{title}: none")
    if why:
        note(f"Note: {why}.")


def heading(title: str, source: str, generation: int | None) -> str:
    return f"{title} ({source}, generation {generation})" if generation else title


def print_items(lfm: "Recommender", page: "Page[ScoredItem]", title: str, offset: int) -> None:
    print_rows(item_rows(lfm, page, offset), heading(title, page.source, page.generation), page.note)


def item_rows(lfm: "Recommender", page: "Page[ScoredItem]", offset: int) -> list[dict[str, Any]]:
    return [
        {
            "#": rank,
            "item": found.item,
            "title": found.title,
            "score": found.score,
            "predicted": None if is_implicit(lfm) else found.predicted_rating,
            "tags": found.tags,
            "because of": "; ".join(reason.title or reason.item for reason in found.reasons or []),
            "liked by": _some([peer.user for peer in found.peers or []]),
        }
        for rank, found in enumerate(page, offset + 1)
    ]


def _some(users: list[str]) -> str:
    more = len(users) - _PEERS_SHOWN
    return ", ".join(users[:_PEERS_SHOWN]) + (f" and {more} more" if more > 0 else "")
