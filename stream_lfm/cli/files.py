"""The commands that move events between files and the system."""

import math
import shlex
import sys
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from stream_lfm.cli.command import Call, command
from stream_lfm.cli.file_options import Files, counted, file_options
from stream_lfm.cli.lists import connect, list_options
from stream_lfm.cli.output import note, print_fields, progress
from stream_lfm.cli.training import print_iteration
from stream_lfm.errors import StreamLfmError, UsageError

if TYPE_CHECKING:
    from stream_lfm.store.store import Store


@command("feedback", "event_types", "rating_min", "rating_max", "factors")
@click.argument("file", nargs=-1)
@click.option("--no-retrain", is_flag=True, help="Update the rows that changed, without a full retrain.")
@click.option("--again", is_flag=True, help="Count every row, even if this file was loaded before.")
@file_options()
def load(call: Call, file: tuple[str, ...], no_retrain: bool, again: bool, files: Files) -> None:
    """Load a file of ratings or events straight into Redis, then retrain.

    FILE is CSV or similar, JSON, JSON Lines, Parquet or a workbook, perhaps gzipped or zipped. Several
    files, or a folder of them, are read as one; - is standard input.
    Loading a file again, or after it has grown, adds only the rows that are new.
    """
    from stream_lfm.maintain.bulk_load import load_batches
    from stream_lfm.maintain.load_file import file_batches, file_marks
    from stream_lfm.store.store import Store

    if not file and not files.items:
        raise UsageError("give a ratings FILE, or a catalogue with --items")
    settings = call.settings
    with ExitStack() as held:
        # A refused file must not create the namespace, which would fix its kind of feedback.
        store = held.enter_context(Store.open(settings, create=False))
        ratings = items = None
        if file:
            ratings = held.enter_context(
                files.open_ratings(file, settings, store.feedback, file_marks(store), store.event_types)
            )
        if files.items:
            items = held.enter_context(files.open_items(settings, alone=not file))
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
    words = {"ratings": "user-item pairs"} if store.feedback == "implicit" else {}
    shown = {
        words.get(name, name.replace("_", " ")): n for name, n in summary.items() if n or name == "loaded"
    }
    call.result(document, lambda: print_fields(shown))


@command("feedback", "event_types", "redis_url", "namespace", redis=False, kafka="required")
@click.argument("file", nargs=-1, required=True)
@click.option("--rate", type=float, metavar="N", help="Events per second.  [default: as fast as possible]")
@click.option("--again", is_flag=True, help="Count every row, even if this file was published before.")
@file_options()
def publish(call: Call, file: tuple[str, ...], rate: float | None, again: bool, files: Files) -> None:
    """Send a file of ratings or events to Kafka, in the file's order. FILE is as for `load`.

    Returns once Kafka has acknowledged every event. Of an implicit file that was published before, only
    the new rows are sent. The record of such files is in Redis, or with no Redis in the data folder.
    """
    from stream_lfm.kafka.publisher import Publisher, publish_batches
    from stream_lfm.kafka.topic import Topic
    from stream_lfm.local.services import data_folder
    from stream_lfm.maintain.load_file import Loads, NotesFile
    from stream_lfm.store.store import Store

    if rate is not None and not 0 < rate < math.inf:
        raise UsageError("--rate must be a number above 0")
    settings = call.settings
    with Topic(settings) as topic:
        topic.refuse_compaction()  # now, not after reading a large file; likewise if Kafka is down
        name = f"{settings.topic}.{topic.ensure().id}"  # a topic that is made anew is empty
    with ExitStack() as held:
        if settings.redis_url:
            store = held.enter_context(Store.open(settings, create=False))
            feedback, event_types, loads = store.feedback, store.event_types, Loads.of(store, name)
        else:
            feedback, event_types = settings.feedback or "ratings", None
            notes = NotesFile(data_folder(settings) / "published" / f"{name}.json")
            loads = Loads(notes, None, feedback, settings.event_id_memory, name)
        ratings = held.enter_context(files.open_ratings(file, settings, feedback, loads.marks, event_types))
        items = held.enter_context(files.open_items(settings)) if files.items else None
        publisher = held.enter_context(Publisher(settings))
        batches = loads.to_publish(ratings, again)
        listed = publish_batches(publisher, items.batches()) if items else 0
        with progress("Publishing", ratings.good_rows) as advance:
            published = publish_batches(publisher, batches, rate, advance)
        loads.published()
        done = {
            "topic": settings.topic,
            "published": published,
            "items": listed,
            "rejected": len(ratings.bad_rows),
        }
    if published < ratings.good_rows:
        note(f"{ratings.good_rows - published:,} rows were published before; --again sends them once more.")
    call.result(done, lambda: print_fields(done))


@command()
@click.argument("file")
@click.option("--factors", is_flag=True, help="Write each user's and item's factors instead.")
@click.option(
    "--recommendations", is_flag=True, help="Write each user's list instead; the options below apply."
)
@list_options
def export(call: Call, file: str, factors: bool, recommendations: bool, **options: Any) -> None:
    """Write the current ratings or events as user,item,rating,timestamp, and their type if they have one.

    FILE ends in .csv, .csv.gz or .parquet; - is CSV on standard output.
    """
    from stream_lfm.store.store import Store

    if file == "-" and call.json:
        raise UsageError("--json and - both write to standard output; give a file name")
    if factors and recommendations:
        raise UsageError("give --factors or --recommendations, not both")
    source = click.get_current_context().get_parameter_source
    if recommendations:
        rows, what = _export_lists(call, file, options), "recommendations"
    elif any(source(name) is ParameterSource.COMMANDLINE for name in options):
        raise UsageError("the options of a list need --recommendations")
    else:
        with Store.open(call.settings, create=False) as store:
            rows = _export_factors(store, file) if factors else _export_ratings(store, file)
        what = (
            "rows of factors" if factors else "rows of events" if store.feedback == "implicit" else "ratings"
        )
    where = "standard output" if file == "-" else file
    call.result({"file": file, "rows": rows}, lambda: note(f"Wrote {rows:,} {what} to {where}"))


def _export_ratings(store: "Store", file: str) -> int:
    from stream_lfm.maintain.contents import current_ratings, stored_events
    from stream_lfm.maintain.export import write_ratings

    has_types = any(store.types.names)
    with progress("Exporting", store.totals().ratings) as advance:
        batches = stored_events(store) if has_types else current_ratings(store)
        rows = write_ratings(file, counted(batches, advance), has_types)
    if has_types and store.event_types:
        meanings = ",".join(map("=".join, store.event_types.setting.items()))
        note(f"To load it elsewhere, give --feedback implicit --event-types {shlex.quote(meanings)}")
    return rows


def _export_lists(call: Call, file: str, options: dict[str, Any]) -> int:
    from stream_lfm.maintain.export import write_lists
    from stream_lfm.maths.parallel import THREADS

    with connect(call) as lfm:
        processes = THREADS if sys.platform == "linux" else 1  # macOS's libraries do not survive a fork
        pages = lfm.recommend_all(processes=processes, **options)
        with progress("Exporting", lfm.store.totals().users) as advance:
            return write_lists(file, pages, options["offset"] + 1, advance)


def _export_factors(store: "Store", file: str) -> int:
    from stream_lfm.maintain.contents import factor_rows
    from stream_lfm.maintain.export import write_factors
    from stream_lfm.store.layout import Side

    generation = store.generations.live()
    if generation is None:
        raise StreamLfmError("there are no factors yet: load ratings, or run `stream-lfm retrain`")
    params = generation.params
    columns = {f"ranking_{n}": params.ranking.start + n for n in range(params.factors)}
    if params.explicit:
        columns |= {f"rating_{n}": params.rating.start + n for n in range(params.factors - 1)}
        columns["bias"] = params.bias
    pieces = (
        (side.name.lower(), ids, rows) for side in Side for ids, rows in factor_rows(store, generation, side)
    )
    return write_factors(file, columns, pieces)
