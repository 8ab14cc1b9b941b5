"""`stream-lfm publish`."""

import math
from contextlib import ExitStack

import click

from stream_lfm.cli.command import Call, command
from stream_lfm.cli.file_options import Files, file_options
from stream_lfm.cli.output import print_fields, progress
from stream_lfm.errors import UsageError


@command("feedback", redis=False, kafka="required")
@click.argument("file")
@click.option("--rate", type=float, metavar="N", help="Events per second.  [default: as fast as possible]")
@file_options()
def publish(call: Call, file: str, rate: float | None, files: Files) -> None:
    """Send a file of ratings to Kafka, in the file's order. FILE may be - for standard input.

    Returns once Kafka has acknowledged every event. Publishing a file again sends its events again.
    """
    from stream_lfm.log.publish import publish_batches
    from stream_lfm.log.publisher import Publisher
    from stream_lfm.log.topic import Topic

    if rate is not None and not 0 < rate < math.inf:
        raise UsageError("--rate must be a number above 0")
    settings = call.settings
    with Topic(settings) as topic:
        topic.refuse_compaction()  # now, not after reading a large file; likewise if Kafka is down
    with ExitStack() as held:
        ratings = held.enter_context(files.open_ratings(file, settings, settings.feedback or "ratings"))
        items = held.enter_context(files.open_items(settings)) if files.items else None
        publisher = held.enter_context(Publisher(settings))
        listed = publish_batches(publisher, items.batches()) if items else 0
        with progress("Publishing", ratings.good_rows) as advance:
            published = publish_batches(publisher, ratings.batches(), rate, advance)
        done = {
            "topic": settings.topic,
            "published": published,
            "items": listed,
            "rejected": len(ratings.bad_rows),
        }
    call.result(done, lambda: print_fields(done))
