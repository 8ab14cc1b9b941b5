"""`stream-lfm consume`."""

import gc
import time

import click

from stream_lfm.cli.command import Call, command
from stream_lfm.cli.output import print_fields
from stream_lfm.cli.signals import stop_on_signal
from stream_lfm.errors import UsageError
from stream_lfm.settings import Settings


@command("feedback", "dead_letter_topic", "max_batch", "metrics_port", "host", kafka="required")
@click.option("--drain", is_flag=True, help="Exit once the store has what the topic holds now.")
@click.option(
    "--start-at",
    metavar="TIME",
    help="Where loaded history ends: an ISO 8601 date, an epoch number or 'now'. "
    "Earlier ratings already in the topic are left out.",
)
def consume(call: Call, drain: bool, start_at: str | None) -> None:
    """Apply events from Kafka to the model as they arrive.

    Run as many as you like; they share the topic's partitions. A missing topic is created.
    """
    with stop_on_signal() as stop:
        from stream_lfm.consume.consumer import Consumer
        from stream_lfm.telemetry.monitor import monitored

        gc.freeze()  # or a full collection walks all that was imported, and holds events up for 40 ms
        consumer = Consumer(
            call.settings, None if start_at is None else _microseconds(start_at, call.settings)
        )
        with monitored(call.settings, lambda: consumer.recorder.problem):
            consumer.run(stop, drain)
    done = {"applied": consumer.tally.applied, "rejected": consumer.tally.rejected}
    if consumer.tally.before_start:
        done["before_start"] = consumer.tally.before_start
    call.result(done, lambda: print_fields({name.replace("_", " "): count for name, count in done.items()}))


def _microseconds(text: str, settings: Settings) -> int:
    """Read a time by the rules for an event's."""
    from stream_lfm.events.decoder import EventDecoder

    event = {
        "op": "delete",
        "user": "_",
        "item": "_",
        "timestamp": None if text == "now" else text.strip() or "?",
    }
    batch = EventDecoder(settings, "ratings").from_events([event], time.time_ns() // 1000)
    if batch.rejects:
        raise UsageError(f"--start-at: {batch.rejects[0].reason}")
    return int(batch.time[0])
