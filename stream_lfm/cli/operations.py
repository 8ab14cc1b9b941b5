"""The commands that inspect, save, retrain and drop a namespace."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

import click

from stream_lfm.cli.command import DURATION, Call, command
from stream_lfm.cli.output import note, print_fields, print_table
from stream_lfm.cli.signals import stop_on_signal
from stream_lfm.cli.training import generation_summary, print_generation, print_iteration
from stream_lfm.errors import StreamLfmError, UsageError
from stream_lfm.settings import Settings
from stream_lfm.settings.durations import format_duration
from stream_lfm.settings.loading import FIELDS

if TYPE_CHECKING:
    from stream_lfm.retrain.engine import Engine


@command(kafka="optional")
def status(call: Call) -> None:
    """Show the store's size, the consumer's lag, the live generation and its settings."""
    from msgspec.structs import asdict

    from stream_lfm.maintain.status import read_status
    from stream_lfm.store.store import Store

    with Store.open(call.settings, create=False) as store:
        found = read_status(store, call.settings)
    labels = {"ratings": _stored(found.feedback), "events": "events applied"}
    shown = {
        labels.get(name, name.replace("_", " ")): value
        for name, value in asdict(found).items()
        if value is not None and name != "settings"
    }
    shown |= {"lag": "unknown without Kafka"} if found.lag is None else {}
    if found.generation_age is None:
        shown["generation"] = "none yet"
    else:
        shown["generation age"] = format_duration(round(found.generation_age))
    given = [
        f"{name}={format_duration(value) if FIELDS[name].metadata['duration'] else value}"
        for name, value in found.settings.items()
        if value != FIELDS[name].default
    ]
    shown["model settings"] = given or "all default"
    call.result(found, lambda: print_fields(shown))


@command()
def namespaces(call: Call) -> None:
    """List the namespaces in this Redis, with their sizes. It visits every key."""
    from stream_lfm.maintain.namespaces import list_namespaces

    found = list_namespaces(call.settings)

    def show() -> None:
        rows = [
            (one.namespace, one.feedback, one.ratings, one.users, one.items, one.bytes / 2**20, one.workers)
            for one in found
        ]
        print_table(["Namespace", "Feedback", "User-item pairs", "Users", "Items", "MiB", "Workers"], rows)
        for problem in filter(None, (one.problem for one in found)):
            note(problem)

    call.result({"namespaces": found}, show if found else lambda: note("This Redis has no namespaces."))


@command()
@click.argument("name", required=False)
@click.option("--yes", is_flag=True, help="Do not ask for confirmation.")
def drop(call: Call, name: str | None, yes: bool) -> None:
    """Remove the namespace NAME, or the configured one, with all its events and generations."""
    from stream_lfm.maintain.namespaces import drop_namespace
    from stream_lfm.store.topology import address_of

    settings = replace(call.settings, namespace=call.settings.namespace if name is None else name)
    what = f"namespace {settings.namespace!r} from Redis at {address_of(str(settings.redis_url))}"
    if not yes and not sys.stdin.isatty():
        raise UsageError(f"dropping {what} cannot be undone: confirm it with --yes")
    if not yes and not click.confirm(f"Drop {what} for good?", err=True):
        raise StreamLfmError("nothing was dropped")
    drop_namespace(settings)
    call.result({"dropped": settings.namespace}, lambda: click.echo(f"Dropped {what}."))


@command()
@click.option("--repair", is_flag=True, help="Rebuild whatever is wrong from the users' histories.")
def check(call: Call, repair: bool) -> None:
    """Verify item histories, counts and factors against the users' histories; exit 1 on damage."""
    from msgspec.structs import asdict

    from stream_lfm.maintain import check as checking
    from stream_lfm.store.store import Store

    with Store.open(call.settings, create=False) as store:
        if not store.exists:
            raise StreamLfmError(f"namespace {call.settings.namespace!r} does not exist")
        report = checking.check(store, call.settings, repair=repair)

    def show() -> None:
        for title, found in (("Repaired", report.repaired), ("Damage", report.damage)):
            if found:
                print_table([title, "Count"], found.items())
        if report.ok:
            waiting = f" {report.waiting:,} rows are waiting to be solved." if report.waiting else ""
            click.echo(f"Checked {report.ratings:,} {_stored(store.feedback)}: no damage.{waiting}")

    call.result({"ok": report.ok, **asdict(report)}, show)
    if not report.ok:
        remedy = "restore a backup or load the data again" if repair else "run `stream-lfm check --repair`"
        raise StreamLfmError(f"the store is damaged: {remedy}")


@command()
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
def backup(call: Call, file: Path) -> None:
    """Save events, deletions, the catalogue, settings and offsets to FILE, while events flow."""
    from stream_lfm.maintain import backup as saving
    from stream_lfm.store.store import Store

    if not file.parent.is_dir():
        raise UsageError(f"cannot write {file}: there is no folder {file.parent}")
    with Store.open(call.settings, create=False) as store:
        saved = saving.backup(store, file)
    call.result(
        {"file": str(file), "ratings": saved.ratings},
        lambda: click.echo(f"Saved {saved.ratings:,} {_stored(saved.feedback)} to {file}."),
    )


@command("shards")
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
def restore(call: Call, file: Path) -> None:
    """Fill an empty namespace from a backup and retrain; `consume` then carries on from its offsets."""
    from stream_lfm.maintain import restore as restoring

    saved, namespace = restoring.restore(call.settings, file, print_iteration), call.settings.namespace
    call.result(
        {"namespace": namespace, "ratings": saved.ratings},
        lambda: click.echo(
            f"Restored {saved.ratings:,} {_stored(saved.feedback)} into namespace {namespace}."
        ),
    )


@command("factors", "iterations", "half_life", "max_age", "spark_master", "metrics_port")
@click.option(
    "--every", type=DURATION, help="Keep running, and retrain at this interval if there are new events."
)
@click.option("--engine", type=click.Choice(["local", "spark"]), default="local", help="Where to train.")
@click.option("--force", is_flag=True, help="Switch even if the new generation is clearly less accurate.")
@click.option(
    "--unset", multiple=True, metavar="SETTING", help="Stop keeping a model setting of an earlier retrain."
)
def retrain(call: Call, every: float | None, engine: str, force: bool, unset: tuple[str, ...]) -> None:
    """Run a full ALS and switch to the new generation, while events and lookups go on."""
    from stream_lfm.retrain import run
    from stream_lfm.retrain.schedule import Schedule
    from stream_lfm.store.store import Store

    os.nice(15)  # training fills every core, and a worker or server on this machine must not wait for one
    if every is None:
        with Store.open(call.settings, create=False) as store:
            if not store.histories.any():
                nothing = f"Namespace {call.settings.namespace!r} has nothing to train on yet."
                call.result({"generation": None, "ratings": 0}, lambda: note(nothing))
                return
            with _engine(engine, call.settings) as train:
                names = [name.replace("-", "_") for name in unset]
                generation = run.retrain(
                    store, call.settings, print_iteration, engine=train, force=force, unset=names
                )
        call.result(generation_summary(generation), lambda: print_generation(generation))
        return
    if force or unset:
        raise UsageError(f"--{'force' if force else 'unset'} is for a single retrain")
    if every <= 0:
        raise UsageError("--every must be more than 0")

    from stream_lfm.http.monitor import monitored

    with stop_on_signal() as stop, monitored(call.settings), _engine(engine, call.settings) as train:
        Schedule(call.settings, every, print_iteration, train).run(stop)


def _stored(feedback: str) -> str:
    """What a store's `ratings` count is a count of."""
    return "ratings" if feedback == "ratings" else "user-item pairs"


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


@command()
def rollback(call: Call) -> None:
    """Switch back to the previous generation and its settings, keeping every event since."""
    from stream_lfm.retrain import run
    from stream_lfm.store.store import Store

    with Store.open(call.settings, create=False) as store:
        generation = run.rollback(store)
    call.result(generation_summary(generation), lambda: print_generation(generation))
