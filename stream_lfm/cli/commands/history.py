from datetime import UTC, datetime
from typing import Any

import click

from stream_lfm.cli.command import Call, command
from stream_lfm.cli.lists import connect, filters, paging, print_rows


@command()
@click.argument("user")
@paging(100)
@filters
def history(call: Call, user: str, **options: Any) -> None:
    """List USER's current ratings, newest first."""
    with connect(call) as lfm:
        page = lfm.history(user, **options)

    def show() -> None:
        rows = [
            {
                "time (UTC)": f"{datetime.fromtimestamp(rated.timestamp, UTC):%Y-%m-%d %H:%M:%S}",
                "item": rated.item,
                "title": rated.title,
                "rating": rated.rating,
                "tags": rated.tags,
                "note": None if rated.available else "unavailable",
            }
            for rated in page
        ]
        print_rows(rows, f"Ratings of {user}" + (f" ({len(page):,} of {page.total:,})" if page.total else ""))

    call.result(page, show)
