from typing import Any

import click

from stream_lfm.cli.command import DURATION, Call, command
from stream_lfm.cli.lists import connect, heading, paging, print_rows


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
