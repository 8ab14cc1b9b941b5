from typing import TYPE_CHECKING

import click

from stream_lfm.cli.command import DURATION, Call, command
from stream_lfm.cli.signals import stop_on_signal
from stream_lfm.cli.training import generation_summary, print_generation, print_iteration
from stream_lfm.errors import UsageError

if TYPE_CHECKING:
    from stream_lfm.retrain.engine import Engine


@command("factors", "iterations", "half_life", "max_age", "metrics_port")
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
            generation = run.retrain(
                store, call.settings, print_iteration, engine=_engine(engine), force=force
            )
        call.result(generation_summary(generation), lambda: print_generation(generation))
        return
    if force or every <= 0:
        raise UsageError("--force is for a single retrain" if force else "--every must be more than 0")

    from stream_lfm.telemetry.monitor import monitored

    with stop_on_signal() as stop, monitored(call.settings):
        Schedule(call.settings, every, print_iteration, _engine(engine)).run(stop)


def _engine(name: str) -> "Engine":
    from stream_lfm.retrain.local import train_locally

    return train_locally
