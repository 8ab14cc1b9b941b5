"""An outcome as one HTML page that needs nothing else."""

from html import escape
from importlib.resources import files
from string import Template

import numpy as np

from stream_lfm.evaluate.chart import line_chart
from stream_lfm.evaluate.models import FrozenModel, LiveModel
from stream_lfm.evaluate.protocols import Outcome
from stream_lfm.evaluate.summary import HEADINGS, LOWER_IS_BETTER, columns_of, facts_of, shown
from stream_lfm.model.train import Trained

POINTS = 100
WINDOW_SHARE = 0.1  # of the cases, in each point of a moving mean


def report_page(name: str, outcome: Outcome, trained: Trained) -> str:
    facts = facts_of(outcome, trained).items()
    return Template(files(__package__).joinpath("report.html").read_text("utf-8")).substitute(
        name=escape(name),
        facts="".join(f"<dt>{label}</dt><dd>{escape(text)}</dd>" for label, text in facts),
        table=_table(outcome),
        charts="".join(_stream_charts(outcome) + _training_charts(trained)),
    )


def _table(outcome: Outcome) -> str:
    columns = columns_of(outcome)
    rows = [f'<th scope="row">{escape(tally.name)}</th>' for tally in outcome.tallies]
    for measure, values in columns.items():
        best = (min if measure in LOWER_IS_BETTER else max)(value for value in values if value is not None)
        for index, value in enumerate(values):
            rows[index] += f"<td><b>{shown(value)}</b></td>" if value == best else f"<td>{shown(value)}</td>"
    headings = "".join(f'<th scope="col">{HEADINGS[measure]}</th>' for measure in columns)
    return f"<tr><td></td>{headings}</tr>" + "".join(f"<tr>{row}</tr>" for row in rows)


def _stream_charts(outcome: Outcome) -> list[str]:
    tallies = {tally.name: tally for tally in outcome.tallies}
    if FrozenModel.name not in tallies:
        return []
    pair = {"live": tallies[LiveModel.name], "frozen": tallies[FrozenModel.name]}
    errors = {name: [error**2 for error, _ in tally.errors] for name, tally in pair.items()}
    gains = {name: [gain for gain, _ in tally.gains] for name, tally in pair.items()}
    charts = []
    for measure, unit, series, power in (
        ("rmse", "events", errors, 0.5),
        ("ndcg", "ranked events", gains, 1),
    ):
        if count := len(series["live"]):
            window = max(1, int(count * WINDOW_SHARE))
            ends = np.unique(np.linspace(window, count, POINTS).astype(np.int64))
            sums = {name: np.cumsum([0, *values]) for name, values in series.items()}
            lines = {name: ((s[ends] - s[ends - window]) / window) ** power for name, s in sums.items()}
            label = f"{unit} since training (mean of the last {window:,})"
            charts.append(line_chart(f"{HEADINGS[measure]} over time", label, ends, lines))
    return charts


def _training_charts(trained: Trained) -> list[str]:
    charts = []
    for head in ("rating", "ranking"):
        if steps := [step for step in trained.history if step["head"] == head]:
            iterations, rmse = (np.array([step[key] for step in steps]) for key in ("iteration", "rmse"))
            charts.append(
                line_chart("Training RMSE per iteration", "iteration", iterations, {f"{head} head": rmse})
            )
    return charts
