from typing import Any

import click

from stream_lfm.cli.command import Call, command
from stream_lfm.cli.lists import connect, list_options, print_items, user_option


@command()
@click.argument("items", nargs=-1, required=True, metavar="ITEM...")
@user_option
@list_options
def similar(call: Call, items: tuple[str, ...], **options: Any) -> None:
    """List the items most like ITEM, or like several items together."""
    with connect(call) as lfm:
        page = lfm.similar(items, **options)
    call.result(page, lambda: print_items(page, f"Items like {', '.join(items)}", options["offset"]))
