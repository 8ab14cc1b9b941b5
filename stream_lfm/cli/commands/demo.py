"""`stream-lfm demo`."""

import math
import os
import threading
import time
from typing import TYPE_CHECKING

import click

from stream_lfm.cli.command import DURATION, Call, command
from stream_lfm.cli.file_options import Files, file_options
from stream_lfm.cli.output import note, print_fields, print_table
from stream_lfm.cli.signals import stop_on_signal
from stream_lfm.errors import UsageError
from stream_lfm.settings import Settings

if TYPE_CHECKING:
    from stream_lfm.demo.newcomer import Step
    from stream_lfm.demo.programme import Programme

_SCRIPTED_SECONDS = 30.0


@command("feedback", "port", "factors", redis=False)
@click.option(
    "--data", metavar="FILE", help="Train on the earliest 80% of this file, and play the rest in order."
)
@click.option(
    "--seconds",
    type=DURATION,
    metavar="N",
    help=f"How long the stream plays.  [default: until Ctrl-C in a terminal, else {_SCRIPTED_SECONDS:g}]",
)
@click.option("--rate", type=float, default=200, metavar="N", show_default=True, help="Events per second.")
@click.option(
    "--publish-only", is_flag=True, help="Start nothing: send the demo's events to --kafka-servers."
)
@file_options()
def demo(
    call: Call, data: str | None, seconds: float | None, rate: float, publish_only: bool, files: Files
) -> None:
    """Run the whole system on throwaway servers, with a stream of ratings playing through it.

    A new user rates a few items, and their list is shown after each one. Nothing is kept.
    """
    if not 0.01 <= rate <= 1e6:
        raise UsageError("--rate must be from 0.01 to 1,000,000")
    if files.items and not data:
        raise UsageError("--items goes with --data")
    if publish_only and not call.settings.kafka_servers:
        raise UsageError("--publish-only needs --kafka-servers")
    if seconds is None:
        seconds = math.inf if publish_only or os.isatty(0) or os.isatty(1) else _SCRIPTED_SECONDS
    programme = _programme(call.settings, data, files)
    with stop_on_signal() as stop:
        (_publish if publish_only else _perform)(call, programme, rate, seconds, stop)


def _programme(settings: Settings, data: str | None, files: Files) -> "Programme":
    from stream_lfm.demo.programme import Invented, Recorded

    if not data:
        return Invented()
    feedback = settings.feedback or "ratings"
    with files.open_ratings(data, settings, feedback) as ratings:
        programme = Recorded(ratings.whole(), feedback)
    if files.items:
        with files.open_items(settings) as items:
            programme.past.insert(0, items.whole())
    return programme


def _perform(call: Call, programme: "Programme", rate: float, seconds: float, stop: threading.Event) -> None:
    from stream_lfm.demo.feeds import Player
    from stream_lfm.demo.newcomer import newcomers_steps
    from stream_lfm.demo.stage import staged
    from stream_lfm.local.system import in_background

    steps = []
    with staged(call.settings, programme, stop) as stage:
        player = Player(programme, stage.deliver, rate)
        player.step()  # returns once the consumer is working, so that its start-up is not in the timings
        end = time.monotonic() + seconds
        with in_background([player.run], stop):
            for step in newcomers_steps(stage.lfm, programme, stage.deliver):
                if stop.is_set():
                    break
                steps.append(step)
                if not call.json:
                    _print_step(step, programme.feedback)
            click.echo(f"Dashboard: {stage.url}", err=call.json)
            until = "until Ctrl-C" if seconds == math.inf else f"for {seconds:g} s"
            note(f"Playing {rate:g} events a second {until}.")
            _wait(stop, end - time.monotonic())
        status = stage.lfm.status()
    totals = {
        "played": player.played,
        "through": stage.through,
        "ratings": status.ratings,
        "users": status.users,
    }
    call.result({**totals, "url": stage.url, "steps": steps}, lambda: print_fields(totals))


def _publish(call: Call, programme: "Programme", rate: float, seconds: float, stop: threading.Event) -> None:
    from stream_lfm.demo.feeds import Player
    from stream_lfm.local.system import in_background
    from stream_lfm.log.publish import publish_batches
    from stream_lfm.log.publisher import Publisher

    with Publisher(call.settings) as publisher:
        past = publish_batches(publisher, programme.past)
        player = Player(programme, lambda batch: publish_batches(publisher, [batch]), rate)
        with in_background([player.run], stop):
            _wait(stop, seconds)
    totals = {"published": past + player.played}
    call.result(totals, lambda: print_fields(totals))


def _wait(stop: threading.Event, seconds: float) -> None:
    stop.wait(min(max(seconds, 0), threading.TIMEOUT_MAX))


def _print_step(step: "Step", feedback: str) -> None:
    title = "A new user has rated nothing, and gets what is popular."
    if step.rated:
        name = (step.rated.title or step.rated.item) + (f" [{step.rated.tags[0]}]" if step.rated.tags else "")
        deed = f"give {step.rating:g} to" if feedback == "ratings" else "choose"
        title = f"They {deed} {name}. Their list {step.milliseconds:.0f} ms later:"
    rows = [(item.title or item.item, item.tags, item.predicted_rating) for item in step.recommendations]
    click.echo()
    print_table(["item", "tags", "predicted"], rows, title=title)
