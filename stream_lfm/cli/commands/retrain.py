from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from typing import TYPE_CHECKING

import click

from stream_lfm.cli.command import DURATION, Call, command
from stream_lfm.cli.output import note
from stream_lfm.cli.signals import stop_on_signal
from stream_lfm.cli.training import generation_summary, print_generation, print_iteration
from stream_lfm.errors import StreamLfmError, UsageError
from stream_lfm.settings import Settings

if TYPE_CHECKING:
    from stream_lfm.retrain.engine import Engine


@command("factors", "iterations", "half_life", "max_age", "spark_master", "metrics_port")
@click.option(
    "--every", type=DURATION, help="Keep running, and retrain at this interval if there are new events."
)
@click.option("--engine", type=click.Choice(["local", "spark"]), default="local", help="Where to train.")
@click.option("--force", is_flag=True, help="Switch even if the new generation is clearly less accurate.")
def retrain(call: Call, every: float | None, engine: str, force: bool) -> None:
    """Run a full ALS and switch to the new generation, while events and lookups go on."""
    from stream_lfm.retrain import run
    from stream_lfm.retrain.schedule import Schedule
    from stream_lfm.store.store import Store

    if every is None:
        with Store.open(call.settings, create=False) as store:
            if not run.has_ratings(store):
                nothing = f"Namespace {call.settings.namespace!r} has no ratings to train on yet."
                call.result({"generation": None, "ratings": 0}, lambda: note(nothing))
                return
            with _engine(engine, call.settings) as train:
                generation = run.retrain(store, call.settings, print_iteration, engine=train, force=force)
        call.result(generation_summary(generation), lambda: print_generation(generation))
        return
    if force or every <= 0:
        raise UsageError("--force is for a single retrain" if force else "--every must be more than 0")

    from stream_lfm.telemetry.monitor import monitored

    with stop_on_signal() as stop, monitored(call.settings), _engine(engine, call.settings) as train:
        Schedule(call.settings, every, print_iteration, train).run(stop)


@contextmanager
def _engine(name: str, settings: Settings) -> Iterator["Engine"]:
    if name == "local":
        from stream_lfm.retrain.local import train_locally

        yield train_locally
        return
    if not find_spec("pyspark"):
        raise StreamLfmError("--engine spark needs pyspark: pip install 'stream-lfm[spark]'")

    from stream_lfm.spark.engine import SparkEngine
    from stream_lfm.spark.session import spark_session

    with spark_session(settings) as session:
        yield SparkEngine(session, settings)
