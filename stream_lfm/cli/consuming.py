"""The commands that run the consumer and deal with its gaps and rejects."""

import gc
import os
import sys
import time
from base64 import b64encode
from collections import Counter
from typing import TYPE_CHECKING, Any

import click

from stream_lfm.cli.command import Call, command
from stream_lfm.cli.output import note, print_fields, print_table
from stream_lfm.cli.signals import stop_on_signal
from stream_lfm.errors import UsageError
from stream_lfm.settings import Settings

if TYPE_CHECKING:
    from stream_lfm.store.rejects import StoredReject


@command("feedback", "dead_letter_topic", "max_batch", "metrics_port", "host", kafka="required")
@click.option("--drain", is_flag=True, help="Exit once the store has what the topic holds now.")
@click.option(
    "--start-at",
    metavar="TIME",
    help="Where loaded history ends: an ISO 8601 date, an epoch number or 'now'. "
    "Earlier ratings already in the topic are left out.",
)
@click.option(
    "--skip",
    "skips",
    metavar="FROM/TO",
    multiple=True,
    help="Leave out the records with a Kafka time from FROM up to TO (ISO 8601), except those that forget "
    "a user. The range is stored with the namespace, and holds for every worker and replay.",
)
def consume(call: Call, drain: bool, start_at: str | None, skips: tuple[str, ...]) -> None:
    """Apply events from Kafka to the model as they arrive.

    Run as many as you like; they share the topic's partitions. A missing topic is created.
    """
    with stop_on_signal() as stop:
        from stream_lfm.consume.consumer import Consumer
        from stream_lfm.http.monitor import monitored

        os.nice(5)  # a backlog fills every core, and a server on this machine must not wait for one
        gc.freeze()  # or a full collection walks all that was imported, and holds events up for 40 ms
        gc.set_threshold(200_000)  # above what a poll allocates: collecting that costs 0.85 us a record
        sys.setswitchinterval(0.001)  # or a thread that feeds Redis waits 5 ms at a time for one that polls
        start = None if start_at is None else _microseconds(start_at, "--start-at")
        consumer = Consumer(call.settings, start, [_time_range(text) for text in skips])
        with monitored(call.settings, lambda: consumer.recorder.problem):
            consumer.run(stop, drain)
    done = {"applied": consumer.tally.applied, "rejected": consumer.tally.rejected}
    done |= {name: count for name in ("before_start", "skipped") if (count := getattr(consumer.tally, name))}
    call.result(done, lambda: print_fields({name.replace("_", " "): count for name, count in done.items()}))


def _time_range(text: str) -> tuple[int, int]:
    if text.count("/") != 1:
        raise UsageError(f"--skip: {text!r} is not FROM/TO, such as 2026-06-01T14:00Z/2026-06-01T15:00Z")
    start, end = (_microseconds(part, "--skip") for part in text.split("/"))
    if start >= end:
        raise UsageError(f"--skip: {text!r} must end after it starts")
    return start, end


def _microseconds(text: str, flag: str) -> int:
    """Read a time by the rules for an event's."""
    from stream_lfm.events.decoder import EventDecoder

    event = {
        "op": "delete",
        "user": "_",
        "item": "_",
        "timestamp": None if text == "now" else text.strip() or "?",
    }
    batch = EventDecoder(Settings(), "ratings").from_events([event], time.time_ns() // 1000)
    if batch.rejects:
        raise UsageError(f"{flag}: {batch.rejects[0].reason}")
    return int(batch.time[0])


@command(kafka="required")
def accept_gap(call: Call) -> None:
    """Go on without the events that Kafka no longer has.

    For when `consume` has stopped over retention, compaction, truncation or a re-created topic. Moves the
    store's positions to what Kafka has, and changes no rating. The missing events stay missing.
    """
    from stream_lfm.consume.offsets import accept_gaps
    from stream_lfm.kafka.topic import Topic
    from stream_lfm.store.store import Store

    with Store.open(call.settings, create=False) as store, Topic(call.settings) as topic:
        gaps = accept_gaps(topic, store)

    def show() -> None:
        if gaps:
            rows = [(gap.cause, gap.partition, gap.start, gap.end and gap.end - 1) for gap in gaps]
            print_table(["Cause", "Partition", "From offset", "To offset"], rows, title="Accepted")
            note("`stream-lfm consume` can now go on.")
        else:
            note(f"No gap was found in topic {topic.name!r}.")

    call.result({"accepted": [gap._asdict() for gap in gaps]}, show)


_SHOWN_CHARACTERS = 60


@command()
@click.option(
    "-n", "count", type=click.IntRange(min=1), default=50, show_default=True, help="How many to list."
)
@click.option("--kind", help="Only those of this kind, such as missing_rating.")
@click.option("--export", "path", metavar="FILE", help="Write them all to FILE as JSON Lines.")
@click.option("--replay", is_flag=True, help="Apply, and remove, those that the present settings can read.")
def rejects(call: Call, count: int, kind: str | None, path: str | None, replay: bool) -> None:
    """List the newest events that were set aside, export them, or replay them after fixing the settings."""
    import msgspec

    from stream_lfm.files.export import private_file
    from stream_lfm.store.store import Store

    with Store.open(call.settings, create=False) as store:
        kept = [reject for reject in store.rejects.read() if kind in (None, reject.kind)]
        if not (path or replay):
            return _list(call, kept, count)
        done: dict[str, int] = {}
        if path:
            with private_file(path) as file:
                file.writelines(msgspec.json.encode(_document(reject)) + b"\n" for reject in kept)
            done["exported"] = len(kept)
        if replay:
            from stream_lfm.consume.rejects import replay_rejects

            done |= replay_rejects(store, call.settings, kept)._asdict()
    call.result(done, lambda: print_fields({name.replace("_", " "): value for name, value in done.items()}))


def _list(call: Call, kept: list["StoredReject"], count: int) -> None:
    kinds = Counter(reject.kind for reject in kept)
    newest = [_document(reject) for reject in kept[-count:]]

    def show() -> None:
        if not kept:
            return note("Nothing has been set aside.")
        rows = [
            (
                one["topic"] or one["source"],
                one["partition"],
                one["offset"],
                one["reason"],
                _short(one["raw"]),
            )
            for one in newest
        ]
        print_table(["Topic", "Partition", "Offset", "Reason", "Record"], rows)
        counts = ", ".join(f"{number:,} {kind}" for kind, number in kinds.most_common())
        note(f"Showing {len(newest):,} of {len(kept):,}: {counts}")

    call.result({"kept": len(kept), "kinds": dict(kinds), "rejects": newest}, show)


def _document(reject: "StoredReject") -> dict[str, Any]:
    from stream_lfm.store.sources import parse_source

    source, text = parse_source(reject.source), reject.raw.decode(errors="replace")
    document = {
        "source": reject.source,
        "topic": source and source.topic,
        "partition": source and source.partition,
        "offset": reject.position,
        "timestamp": reject.time / 1e6,
        "kind": reject.kind,
        "reason": reject.reason,
        "raw": text,
        "truncated": reject.truncated,
    }
    if text.encode() != reject.raw:
        document["raw_base64"] = b64encode(reject.raw).decode()
    return document


def _short(text: str) -> str:
    return text if len(text) <= _SHOWN_CHARACTERS else text[: _SHOWN_CHARACTERS - 1] + "…"
