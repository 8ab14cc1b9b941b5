"""`stream-lfm load`: a file straight into Redis."""

from contextlib import ExitStack

import click

from stream_lfm.cli.command import Call, command
from stream_lfm.cli.file_options import Files, counted, file_options
from stream_lfm.cli.output import note, print_fields, progress
from stream_lfm.cli.training import print_iteration
from stream_lfm.errors import UsageError


@command("feedback", "rating_min", "rating_max", "factors")
@click.argument("file", required=False)
@click.option("--no-retrain", is_flag=True, help="Update the rows that changed, without a full retrain.")
@click.option("--again", is_flag=True, help="Count every row, even if this file was loaded before.")
@file_options()
def load(call: Call, file: str | None, no_retrain: bool, again: bool, files: Files) -> None:
    """Load a ratings file straight into Redis, then retrain.

    FILE is CSV or similar, JSON, JSON Lines or Parquet, gzipped or not; - is standard input.
    Loading a file again, or after it has grown, adds only the rows that are new.
    """
    from stream_lfm.store.store import Store
    from stream_lfm.update.load import load_batches
    from stream_lfm.update.load_file import file_batches, file_marks

    if not file and not files.items:
        raise UsageError("give a ratings FILE, or a catalogue with --items")
    settings = call.settings
    with ExitStack() as held:
        # A refused file must not create the namespace, which would fix its kind of feedback.
        store = held.enter_context(Store.open(settings, create=False))
        ratings = items = None
        if file:
            ratings = held.enter_context(
                files.open_ratings(file, settings, store.feedback, file_marks(store))
            )
        if files.items:
            items = held.enter_context(files.open_items(settings))
        store.attach(create=True)
        rating_batches = file_batches(store, ratings, again=again) if ratings else iter(())
        rows, described = (opened.good_rows if opened else 0 for opened in (ratings, items))
        if items:
            load_batches(store, settings, items.batches(), train=False)
        with progress("Loading" if no_retrain else "Loading, then training", rows) as advance:
            batches, train = counted(rating_batches, advance), bool(ratings) and not no_retrain
            loaded = load_batches(store, settings, batches, train=train, on_iteration=print_iteration)
        totals = store.totals()
    for reject in loaded.rejects[:3]:
        note(f"The store refused a row: {reject.reason}")
    summary = {
        "loaded": loaded.applied,
        "already_loaded": loaded.skipped,
        "rejected": len(loaded.rejects) + sum(len(opened.bad_rows) for opened in (ratings, items) if opened),
        "catalogue_rows": described,
        "ratings": totals.ratings,
        "users": totals.users,
        "items": totals.items,
        "generation": loaded.generation.number if loaded.generation else None,
    }
    document = summary | {"read_as": ratings.reading if ratings else None}
    shown = {name.replace("_", " "): value for name, value in summary.items() if value or name == "loaded"}
    call.result(document, lambda: print_fields(shown))
