"""The commands that run servers."""

import math
import os
import threading
import time
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING

import click

from stream_lfm.cli.command import DURATION, Call, command
from stream_lfm.cli.file_options import Files, file_options
from stream_lfm.cli.output import note, print_fields, print_json, print_table
from stream_lfm.cli.signals import stop_on_signal, wait_for_stop
from stream_lfm.errors import UnavailableError, UsageError
from stream_lfm.local.services import data_folder, local_kafka, local_redis
from stream_lfm.settings import Settings

if TYPE_CHECKING:
    from stream_lfm.demo.player import NewcomerStep
    from stream_lfm.demo.sources import EventSource


@command(
    "host",
    "port",
    "workers",
    "api_key",
    "read_api_key",
    "cors_origins",
    "shutdown_delay",
    "log_format",
    kafka="optional",
)
def serve(call: Call) -> None:
    """Run the HTTP API and the dashboard.

    Events that are posted go to Kafka where it is set, and otherwise straight to Redis.
    """
    from stream_lfm.http.listener import listen, url_of
    from stream_lfm.http.server import serve_until_signal
    from stream_lfm.store.store import Store

    def announce() -> None:
        url = url_of(listener)
        call.result(
            {"url": url}, lambda: print(f"Dashboard at {url}/, API reference at {url}/docs", flush=True)
        )

    settings = call.settings
    with listen(settings, settings.port) as listener:
        with suppress(UnavailableError):  # wrong settings stop the start; an outage is waited out
            Store.open(settings, create=False).close()
        serve_until_signal(settings, listener, announce)


@command("feedback", "host", "port", "api_key", kafka="optional")
@click.option("--every", type=DURATION, default="1h", show_default=True, help="Time between retrains.")
def up(call: Call, every: float) -> None:
    """Run the consumer, the retrain schedule and the HTTP server until Ctrl-C.

    Redis and Kafka are started in the data directory unless their addresses are set.
    """
    if every <= 0:
        raise UsageError("--every must be more than 0")
    with stop_on_signal() as stop:
        from stream_lfm.local.system import running_system

        if not call.settings.kafka_servers:
            note(f"Starting Kafka in {data_folder(call.settings)}")
        with local_kafka(call.settings) as settings, running_system(settings, every, stop) as url:
            addresses = {"url": url, "kafka_servers": settings.kafka_servers, "topic": settings.topic}
            shown = {"Dashboard and API": url, "Kafka": settings.kafka_servers, "Topic": settings.topic}
            call.result(addresses, lambda: print_fields(shown))
            wait_for_stop(stop)


@command("data_dir", redis=False)
def services(call: Call) -> None:
    """Run a local Redis and Kafka until Ctrl-C.

    Once both answer, their addresses are printed as one line of JSON. Other commands with the same data
    directory find them unaided.
    """
    unset = replace(call.settings, redis_url=None, kafka_servers=None)
    note(f"Starting Redis and Kafka in {data_folder(unset)}")
    with stop_on_signal() as stop, local_redis(unset) as with_redis, local_kafka(with_redis) as settings:
        print_json({"redis_url": settings.redis_url, "kafka_servers": settings.kafka_servers})
        wait_for_stop(stop)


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
    source = _source(call.settings, data, files)
    with stop_on_signal() as stop:
        (_publish if publish_only else _play)(call, source, rate, seconds, stop)


def _source(settings: Settings, data: str | None, files: Files) -> "EventSource":
    from stream_lfm.demo.sources import FileSource, SimulatedSource

    if not data:
        return SimulatedSource()
    feedback = settings.feedback or "ratings"
    with files.open_ratings(data, settings, feedback) as ratings:
        source = FileSource(ratings.whole(), feedback)
    if files.items:
        with files.open_items(settings) as items:
            source.past.insert(0, items.whole())
    return source


def _play(call: Call, source: "EventSource", rate: float, seconds: float, stop: threading.Event) -> None:
    from stream_lfm.demo.player import Player, newcomers_steps
    from stream_lfm.demo.system import demo_system
    from stream_lfm.local.system import in_background

    steps = []
    with demo_system(call.settings, source, stop) as system:
        player = Player(source, system.deliver, rate, system.lfm)
        player.step()  # returns once the consumer is working, so that its start-up is not in the timings
        end = time.monotonic() + seconds
        with in_background([player.run], stop):
            for step in newcomers_steps(system.lfm, source, system.deliver):
                if stop.is_set():
                    break
                steps.append(step)
                if not call.json:
                    _print_step(step, source.feedback)
            click.echo(f"Dashboard: {system.url}", err=call.json)
            until = "until Ctrl-C" if seconds == math.inf else f"for {seconds:g} s"
            note(f"Playing {rate:g} events a second {until}.")
            _wait(stop, end - time.monotonic())
        status = system.lfm.status()
    totals = {
        "played": player.played,
        "through": system.through,
        "ratings": status.ratings,
        "users": status.users,
    }
    call.result({**totals, "url": system.url, "steps": steps}, lambda: print_fields(totals))


def _publish(call: Call, source: "EventSource", rate: float, seconds: float, stop: threading.Event) -> None:
    from stream_lfm.demo.player import Player
    from stream_lfm.kafka.publisher import Publisher, publish_batches
    from stream_lfm.local.system import in_background

    with Publisher(call.settings) as publisher:
        past = publish_batches(publisher, source.past)
        player = Player(source, lambda batch: publish_batches(publisher, [batch]), rate)
        with in_background([player.run], stop):
            _wait(stop, seconds)
    totals = {"published": past + player.played}
    call.result(totals, lambda: print_fields(totals))


def _wait(stop: threading.Event, seconds: float) -> None:
    stop.wait(min(max(seconds, 0), threading.TIMEOUT_MAX))


def _print_step(step: "NewcomerStep", feedback: str) -> None:
    title = "A new user has no history, and gets what is popular."
    if step.rated:
        name = (step.rated.title or step.rated.item) + (f" [{step.rated.tags[0]}]" if step.rated.tags else "")
        deed = f"give {step.rating:g} to" if feedback == "ratings" else "choose"
        title = f"They {deed} {name}. Their list {step.milliseconds:.0f} ms later:"
    columns = ["item", "tags", "predicted"] if feedback == "ratings" else ["item", "tags"]
    rows = [(item.title or item.item, item.tags, item.predicted_rating) for item in step.recommendations]
    click.echo()
    print_table(columns, [row[: len(columns)] for row in rows], title=title)
