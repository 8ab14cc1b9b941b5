from typing import Any

import click

from stream_lfm.cli.command import DURATION, Call, command
from stream_lfm.cli.lists import connect, heading, item_rows, list_options, peers_option, print_rows

_USERS_SHOWN = 20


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
            for row in item_rows(page, options["offset"])
        ]
        title = f"Items for {len(lists):,} of {lists.total:,} active users"
        print_rows(rows, heading(title, lists.source, lists.generation), lists.note)

    call.result(lists, show)
