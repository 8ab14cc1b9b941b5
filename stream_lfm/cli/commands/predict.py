from typing import Any

import click

from stream_lfm.cli.command import Call, command
from stream_lfm.cli.lists import connect, context_option
from stream_lfm.cli.output import note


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
        if page.note:
            note(f"Note: {page.note}.")

    document = {"user": user, "item": item, "predicted_rating": rating, "title": page[0].title}
    call.result(document | {"source": page.source, "generation": page.generation, "note": page.note}, show)
