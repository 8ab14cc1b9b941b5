from typing import Any

import click

from stream_lfm.cli.command import DURATION, Call, command
from stream_lfm.cli.lists import connect, context_option, list_options, peers_option, print_items
from stream_lfm.errors import UsageError


@command()
@click.argument("users", nargs=-1, metavar="[USER]...")
@list_options
@context_option
@click.option(
    "--window", type=DURATION, help="What similar users liked in this much event time, such as 15m."
)
@peers_option
@click.option("--reasons", type=int, default=0, metavar="N", help="Name this many ratings behind each item.")
def recommend(
    call: Call,
    users: tuple[str, ...],
    context: dict[str, Any],
    window: float | None,
    peers: int,
    reasons: int,
    **options: Any,
) -> None:
    """Recommend items that USER has not rated; popular ones if USER is unknown.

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
            print_items(page, f"Items for {user}", options["offset"])

    call.result(pages if len(users) > 1 else pages[0], show)
