"""An evaluation as a table, as JSON, and as one HTML page that needs nothing else."""

import math
from collections.abc import Mapping
from dataclasses import asdict
from html import escape
from importlib.resources import files
from string import Template
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_lfm.evaluate.figures import LOWER_IS_BETTER, Figures, Interval
from stream_lfm.evaluate.models import FrozenModel, LiveModel
from stream_lfm.evaluate.protocols import Evaluation
from stream_lfm.model.metrics import TOP
from stream_lfm.model.train import Trained

METHODS = {
    "stream": "Trained on the first 90% in time order; each following event was scored before it was learnt.",
    "last": "Trained on all but each user's last event, and tested on those.",
    "random": "Trained on a random 80% of the pairs, without their timestamps, and tested on the rest.",
    "given": "Trained on one file and tested on the other.",
}
HEADINGS = {
    "rmse": "RMSE",
    "mae": "MAE",
    "ndcg": f"nDCG@{TOP}",
    "hit_rate": f"hit rate@{TOP}",
    "coverage": "coverage",
    "cold_rmse": "cold RMSE",
    "cold_ndcg": "cold nDCG",
}
POINTS = 100
WINDOW_SHARE = 0.1  # of the cases, in each point of a moving mean
WIDTH, HEIGHT = 480, 260
LEFT, RIGHT, UPPER, LOWER = 52, 460, 12, 216  # of a chart's plotted area


def measures_of(evaluation: Evaluation) -> list[str]:
    """Those that some system has."""
    systems = evaluation.figures.values()
    return [name for name in HEADINGS if any(getattr(system, name) is not None for system in systems)]


def cell(system: Figures, measure: str) -> str:
    value = getattr(system, measure)
    return "-" if value is None else f"{value:.4f}{_spread(value, system.intervals.get(measure))}"


def leads_of(evaluation: Evaluation) -> dict[str, str]:
    return {
        HEADINGS[measure]: f"{lead.difference:+.4f}{_spread(lead.difference, lead.interval)} "
        f"against {lead.baseline}"
        for measure, lead in evaluation.leads.items()
    }


def _spread(value: float, interval: Interval | None) -> str:
    return f" ±{max(value - interval[0], interval[1] - value):.4f}" if interval else ""


def facts_of(evaluation: Evaluation, model: LiveModel) -> dict[str, str]:
    cases, dataset, threshold = evaluation.cases, evaluation.dataset, evaluation.relevant_from
    relevant = f"rated {threshold:g} or more" if dataset.explicit else "with a positive weight"
    described = f", {len(dataset.catalog):,} in the catalogue" if dataset.catalog else ""
    repeats = "counted" if evaluation.with_repeats else "left out"
    seconds = evaluation.figures[model.name].training_seconds
    return {
        "Method": METHODS[evaluation.protocol],
        "Data": f"{len(dataset.user_ids):,} users, {len(dataset.item_ids):,} items{described}",
        "Events": f"{cases.trained:,} trained on, {cases.tested:,} tested",
        "Ranked": f"{cases.ranked:,} {relevant}; {cases.repeats:,} repeats {repeats}",
        "Cold": f"{cases.new_users:,} by new users, {cases.new_items:,} of new items; all are scored",
        "Training": f"{seconds:.1f} s",
        **model.facts(),
    }


def document_of(evaluation: Evaluation, model: LiveModel) -> dict[str, Any]:
    return {
        "protocol": evaluation.protocol,
        "feedback": evaluation.dataset.feedback,
        "users": len(evaluation.dataset.user_ids),
        "items": len(evaluation.dataset.item_ids),
        "relevant_from": evaluation.relevant_from if evaluation.dataset.explicit else None,
        "with_repeats": evaluation.with_repeats,
        "cases": asdict(evaluation.cases),
        "systems": [asdict(figures) for figures in evaluation.figures.values()],
        "against_best_baseline": {measure: asdict(lead) for measure, lead in evaluation.leads.items()},
        "model": model.document(),
        "history": model.trained.history,
    }


def report_page(name: str, evaluation: Evaluation, model: LiveModel) -> str:
    return Template(files(__package__).joinpath("report.html").read_text("utf-8")).substitute(
        name=escape(name),
        facts=_definitions(facts_of(evaluation, model)),
        table=_table(evaluation),
        leads=_definitions(leads_of(evaluation)),
        charts="".join(_stream_charts(evaluation) + _training_charts(model.trained)),
    )


def _definitions(texts: dict[str, str]) -> str:
    return "".join(f"<dt>{label}</dt><dd>{escape(text)}</dd>" for label, text in texts.items())


def _table(evaluation: Evaluation) -> str:
    measures, systems = measures_of(evaluation), evaluation.figures.values()
    rows = [f'<th scope="row">{escape(system.name)}</th>' for system in systems]
    for measure in measures:
        values = [getattr(system, measure) for system in systems]
        best = (min if measure in LOWER_IS_BETTER else max)(value for value in values if value is not None)
        for index, system in enumerate(systems):
            text = cell(system, measure)
            rows[index] += f"<td><b>{text}</b></td>" if values[index] == best else f"<td>{text}</td>"
    headings = "".join(f'<th scope="col">{HEADINGS[measure]}</th>' for measure in measures)
    return f"<tr><td></td>{headings}</tr>" + "".join(f"<tr>{row}</tr>" for row in rows)


def _stream_charts(evaluation: Evaluation) -> list[str]:
    systems = {system.name: system for system in evaluation.answers}
    if FrozenModel.name not in systems:
        return []
    pair = {"live": systems[LiveModel.name], "frozen": systems[FrozenModel.name]}
    errors = {name: [error**2 for error, *_ in system.errors] for name, system in pair.items()}
    gains = {name: [gain for gain, *_ in system.gains] for name, system in pair.items()}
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
            charts.append(_line_chart(f"{HEADINGS[measure]} over time", label, ends, lines))
    return charts


def _training_charts(trained: Trained) -> list[str]:
    charts = []
    for head in ("rating", "ranking"):
        if steps := [step for step in trained.history if step["head"] == head]:
            iterations, rmse = (np.array([step[key] for step in steps]) for key in ("iteration", "rmse"))
            charts.append(
                _line_chart("Training RMSE per iteration", "iteration", iterations, {f"{head} head": rmse})
            )
    return charts


def _line_chart(
    title: str, x_label: str, x: NDArray[np.integer], lines: Mapping[str, NDArray[np.floating]]
) -> str:
    """A figure with one line per name, styled by the classes line0, line1 and so on."""
    values = np.concatenate(list(lines.values()))
    y_ticks = _ticks(float(values.min()), float(values.max()))
    x_range = (float(x[0]), max(float(x[-1]), x[0] + 1.0))

    def across(value: float) -> float:
        return float(np.interp(value, x_range, (LEFT, RIGHT)))

    def down(value: float) -> float:
        return float(np.interp(value, (y_ticks[0], y_ticks[-1]), (LOWER, UPPER)))

    parts = [f'<text x="{(LEFT + RIGHT) / 2}" y="{HEIGHT - 4}" text-anchor="middle">{escape(x_label)}</text>']
    for tick in y_ticks:
        parts.append(f'<path class="grid" d="M{LEFT} {down(tick):.1f}H{RIGHT}"/>')
        parts.append(f'<text x="{LEFT - 8}" y="{down(tick) + 4:.1f}" text-anchor="end">{tick:g}</text>')
    for tick in _ticks(*x_range):
        if x_range[0] <= tick <= x_range[1] and tick.is_integer():
            parts.append(
                f'<text x="{across(tick):.1f}" y="{LOWER + 18}" text-anchor="middle">{tick:,.0f}</text>'
            )
    for index, line in enumerate(lines.values()):
        points = " ".join(f"{across(a):.1f},{down(b):.1f}" for a, b in zip(x, line, strict=True))
        parts.append(f'<path class="line line{index}" d="M{points}h0"/>')
    legend = "".join(
        f'<span class="key line{index}">{escape(name)}</span>' for index, name in enumerate(lines)
    )
    return (
        f"<figure><figcaption><b>{escape(title)}</b>{legend}</figcaption>"
        f'<svg viewBox="0 0 {WIDTH} {HEIGHT}" role="img" aria-label="{escape(title)}">{"".join(parts)}</svg>'
        "</figure>"
    )


def _ticks(low: float, high: float) -> list[float]:
    """About five round values that span the range."""
    rough = max(high - low, abs(high) * 1e-3, 1e-6) / 5
    power = 10.0 ** math.floor(math.log10(rough))
    step = next(power * multiple for multiple in (1, 2, 5, 10) if power * multiple >= rough)
    first = math.floor(low / step)
    return [round(n * step, 10) for n in range(first, max(math.ceil(high / step), first + 1) + 1)]
