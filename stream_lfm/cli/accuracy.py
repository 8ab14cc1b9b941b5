"""The commands that measure how good the lists are."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import click

from stream_lfm.cli.command import Call, command
from stream_lfm.cli.file_options import Files, file_options
from stream_lfm.cli.output import note, print_fields, print_table, progress
from stream_lfm.errors import UsageError

if TYPE_CHECKING:
    from stream_lfm.events.batch import EventBatch


COUNT = click.IntRange(min=1)


@command("feedback", "factors", "iterations", "regularisation", "trending_weight", "half_life", redis=False)
@click.argument("file")
@click.option(
    "--split", type=click.Choice(["stream", "random"]), help="How FILE is divided.  [default: stream]"
)
@click.option("--test", metavar="FILE", help="Test on this file, having trained on all of FILE.")
@click.option(
    "--events", type=COUNT, default=10_000, show_default=True, help="Events that the stream scores."
)
@click.option("--batch", type=COUNT, default=20, show_default=True, help="Events that it learns at a time.")
@click.option("--seed", type=click.IntRange(min=0), default=0, show_default=True, help="Of the random split.")
@click.option(
    "--report",
    metavar="FILE.html",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Also write one page with plots.",
)
@file_options(items=False)
def evaluate(
    call: Call,
    file: str,
    split: str | None,
    test: str | None,
    events: int,
    batch: int,
    seed: int,
    report: Path | None,
    files: Files,
) -> None:
    """Measure accuracy on a file of ratings, beside baselines. No servers are needed.

    By default it trains on the first 90% in time order, then scores each following batch before learning it.
    """
    from stream_lfm.evaluate import protocols, summary
    from stream_lfm.evaluate.dataset import read_logs
    from stream_lfm.evaluate.lineup import with_baselines
    from stream_lfm.evaluate.models import LiveModel
    from stream_lfm.evaluate.report import report_page

    paths = [file, test] if test else [file]
    _check(paths, split, report)
    feedback = call.settings.feedback or "ratings"

    def batches(path: str) -> Iterator["EventBatch"]:
        with files.open_ratings(path, call.settings, feedback) as ratings:
            yield from ratings.batches()

    dataset, logs = read_logs(feedback, *map(batches, paths))
    streamed = not test and split != "random"
    if streamed and len(logs[0].time) > 1 and logs[0].time[0] == logs[0].time[-1]:
        note("No timestamps differ, so the events are streamed in file order; see --split random.")
    model = LiveModel(call.settings)
    systems = with_baselines(model, dataset, streamed=streamed)
    with progress("Evaluating", 1) as advance:
        if streamed:
            outcome = protocols.stream_protocol(
                dataset, logs[0], systems, events=events, batch=batch, progress=advance
            )
        elif test:
            outcome = protocols.given_protocol(dataset, logs[0], logs[1], systems, progress=advance)
        else:
            outcome = protocols.random_protocol(dataset, logs[0], systems, seed=seed, progress=advance)

    def show() -> None:
        columns = summary.columns_of(outcome)
        cells = (map(summary.shown, values) for values in columns.values())
        print_fields(summary.facts_of(outcome, model.trained))
        click.echo()
        print_table(
            ["system", *(summary.HEADINGS[measure] for measure in columns)],
            zip(outcome.figures, *cells, strict=True),
        )

    call.result(summary.document_of(outcome, model.trained), show)
    if report:
        name = "standard input" if file == "-" else Path(file).name
        report.write_text(report_page(name, outcome, model.trained), "utf-8", errors="replace")
        note(f"Wrote {report}")


def _check(paths: list[str], split: str | None, report: Path | None) -> None:
    if split and len(paths) > 1:
        raise UsageError("give --split or --test, not both")
    if paths == ["-", "-"]:
        raise UsageError("only one file can come from standard input")
    if report and report.resolve() in {Path(path).resolve() for path in paths}:
        raise UsageError("--report would overwrite a file that is being read")
    if report and not report.parent.is_dir():
        raise UsageError(f"--report: there is no folder {report.parent}")
