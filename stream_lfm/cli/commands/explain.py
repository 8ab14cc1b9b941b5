from typing import Any

import click

from stream_lfm.cli.command import Call, command
from stream_lfm.cli.lists import connect, context_option, heading, print_rows


@command()
@click.argument("user")
@click.argument("item")
@click.option("-n", type=int, default=10, show_default=True, help="How many ratings to name.")
@context_option
def explain(call: Call, user: str, item: str, n: int, context: dict[str, Any]) -> None:
    """Show how USER's ratings and the trend add up to ITEM's score."""
    with connect(call) as lfm:
        why = lfm.explain(user, item, n, context=context)
    parts = [
        *((reason.item, reason.title, reason.rating, reason.contribution) for reason in why.reasons),
        ("(other ratings)", None, None, why.other_ratings),
        ("(trending)", None, None, why.trending),
        ("(score)", None, None, why.score),
    ]
    rows = [dict(zip(("item", "title", "rating", "contribution"), part, strict=True)) for part in parts]
    title = heading(f"Why {why.title or item} for {user}", why.source, why.generation)
    call.result(why, lambda: print_rows(rows, title, why.note))
