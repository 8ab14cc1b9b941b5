from typing import Any

import click

from stream_lfm.cli.command import Call, command
from stream_lfm.cli.lists import connect, list_options, print_items, user_option


@command()
@click.option("--all-time", is_flag=True, help="Count every rating alike, however old.")
@user_option
@list_options
def trending(call: Call, **options: Any) -> None:
    """List the items that were liked most lately."""
    with connect(call) as lfm:
        page = lfm.trending(**options)
    title = "Most liked items" if options["all_time"] else "Trending items"
    call.result(page, lambda: print_items(page, title, options["offset"]))
