"""The commands that measure how good the lists are."""

from contextlib import ExitStack
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import click

from stream_lfm.cli.command import Call, command
from stream_lfm.cli.file_options import Files, file_options
from stream_lfm.cli.output import note, print_fields, print_table, progress
from stream_lfm.errors import UsageError
from stream_lfm.quality.results import Difference, LabelRates, Quality, Rate
from stream_lfm.settings.durations import format_duration

if TYPE_CHECKING:
    from stream_lfm.evaluate.dataset import Dataset, Log
    from stream_lfm.evaluate.models import LiveModel
    from stream_lfm.evaluate.protocols import Evaluation

COUNT = click.IntRange(min=1)


@command("feedback", "factors", "iterations", "regularisation", "trending_weight", "half_life", redis=False)
@click.argument("file")
@click.option(
    "--split", type=click.Choice(["stream", "last", "random"]), help="How FILE is divided.  [default: stream]"
)
@click.option("--test", metavar="FILE", help="Test on this file, having trained on all of FILE.")
@click.option("--repeats", is_flag=True, help="Also list and count items that the user has had.")
@click.option("--events", type=COUNT, default=6_000, show_default=True, help="Events that the stream scores.")
@click.option("--batch", type=COUNT, default=1, show_default=True, help="Events that it learns at a time.")
@click.option(
    "--users", type=COUNT, default=25_000, show_default=True, help="Users that the other splits score."
)
@click.option(
    "--seed",
    type=click.IntRange(min=0),
    default=0,
    show_default=True,
    help="Of the random split, and of the order of the stream's tied events.",
)
@click.option(
    "--report",
    metavar="FILE.html",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Also write one page with plots.",
)
@file_options()
def evaluate(
    call: Call,
    file: str,
    split: str | None,
    test: str | None,
    repeats: bool,
    events: int,
    batch: int,
    users: int,
    seed: int,
    report: Path | None,
    files: Files,
) -> None:
    """Measure accuracy on a file of ratings, beside baselines. No servers are needed.

    By default it trains on the first 90% in time order, then scores each following event before learning it.
    """
    from stream_lfm.evaluate import protocols
    from stream_lfm.evaluate.baselines import with_baselines
    from stream_lfm.evaluate.models import LiveModel
    from stream_lfm.evaluate.report import document_of, report_page

    paths = [file, test] if test else [file]
    if split and test:
        raise UsageError("give --split or --test, not both")
    _check([*paths, files.items] if files.items else paths, report)
    dataset, logs = _read(call, paths, files)
    streamed = not test and split in (None, "stream")
    if streamed and len(logs[0].time) > 1 and not logs[0].timed:
        note("No timestamps differ, so the events are streamed in file order; see --split last.")
    model = LiveModel(call.settings)
    systems = with_baselines(model, dataset, streamed=streamed)
    if streamed:
        run = partial(protocols.stream_protocol, dataset, logs[0], events=events, batch=batch, seed=seed)
    elif test:
        run = partial(protocols.given_protocol, dataset, logs[0], logs[1], users=users)
    elif split == "last":
        run = partial(protocols.last_protocol, dataset, logs[0], users=users)
    else:
        run = partial(protocols.random_protocol, dataset, logs[0], users=users, seed=seed)
    with progress("Evaluating", 1) as advance:
        evaluation = run(systems, repeats=repeats, progress=advance)
    call.result(document_of(evaluation, model), lambda: _print_evaluation(evaluation, model))
    if report:
        name = "standard input" if file == "-" else Path(file).name
        report.write_text(report_page(name, evaluation, model), "utf-8", errors="replace")
        note(f"Wrote {report}")


def _check(paths: list[str], report: Path | None) -> None:
    if paths.count("-") > 1:
        raise UsageError("only one file can come from standard input")
    if report and report.resolve() in {Path(path).resolve() for path in paths}:
        raise UsageError("--report would overwrite a file that is being read")
    if report and not report.parent.is_dir():
        raise UsageError(f"--report: there is no folder {report.parent}")


def _read(call: Call, paths: list[str], files: Files) -> tuple["Dataset", list["Log"]]:
    from stream_lfm.evaluate.dataset import read_logs
    from stream_lfm.events.types import EventTypes

    settings = call.settings
    feedback = settings.feedback or "ratings"
    with ExitStack() as held:
        opened = [held.enter_context(files.open_ratings(path, settings, feedback)) for path in paths]
        return read_logs(
            feedback,
            *(file.batches() for file in opened),
            catalog=held.enter_context(files.open_items(settings)).batches() if files.items else (),
            event_types=EventTypes(settings.event_types or {}),
        )


def _print_evaluation(evaluation: "Evaluation", model: "LiveModel") -> None:
    from stream_lfm.evaluate.report import HEADINGS, cell, facts_of, leads_of, measures_of

    measures = measures_of(evaluation)
    print_fields(facts_of(evaluation, model))
    click.echo()
    print_table(
        ["system", *map(HEADINGS.__getitem__, measures)],
        ([name, *(cell(system, each) for each in measures)] for name, system in evaluation.figures.items()),
    )
    click.echo()
    print_fields(leads_of(evaluation), title="Against the best baseline (each ± is a 95% interval)")


@command("click_window")
def quality(call: Call) -> None:
    """Show how often the lists held what users went on to like, and the clicks for each label."""
    from stream_lfm.quality.report import read_quality
    from stream_lfm.store.store import Store

    with Store.open(call.settings, create=False) as store:
        report = read_quality(store)

    def show() -> None:
        _print_hit_rates(report)
        click.echo()
        _print_clicks(report)

    call.result(report, show)


def _print_hit_rates(report: Quality) -> None:
    if not report.hours:
        click.echo("No live hit rate yet: it is measured on the events that `consume` applies.")
        return
    rows = [
        (f"{datetime.fromtimestamp(hour.time, UTC):%Y-%m-%d %H:%M}", hour.events, *map(_percent, rates))
        for hour in report.hours[-24:]
        for rates in [(hour.hit_rate, hour.trending_hit_rate)]
    ]
    title = "Was the item in the top ten before the event? (95% intervals in brackets)"
    print_table(["hour (UTC)", "events sampled", "user's list", "trending"], rows, title=title)
    if report.dropped:
        click.echo("The hit rate is far below that of the day before.")


def _print_clicks(report: Quality) -> None:
    if not report.labels:
        click.echo(
            'No impressions yet: send {"op": "impression", "user": ..., "items": [...], "label": ...}.'
        )
        return
    rates = ["click rate", *report.labels[0].type_rates]

    def percentages(row: LabelRates | Difference, sign: str = "") -> list[str]:
        return [_percent(rate, sign) for rate in (row.click_rate, *row.type_rates.values())]

    print_table(
        ["day", "label", "users", "impressions", "items shown", "clicks", *rates],
        (
            (
                row.day or "all",
                row.label,
                row.users,
                row.impressions,
                row.items_shown,
                row.clicks,
                *percentages(row),
            )
            for row in report.days + report.labels
        ),
        title=f"Events within {format_duration(report.click_window)} of an impression, per item shown",
    )
    if report.differences:
        click.echo()
        print_table(
            ["label", "against", *rates, "significant"],
            (
                (gap.label, gap.baseline, *percentages(gap, "+"), gap.significant)
                for gap in report.differences
            ),
            title="Differences, in percentage points",
        )


def _percent(rate: Rate, sign: str = "") -> str:
    return f"{rate.value:{sign}.2%} [{rate.low:{sign}.2%}, {rate.high:{sign}.2%}]"
