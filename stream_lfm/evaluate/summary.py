"""An outcome in the words and columns that the terminal, JSON and the report share."""

from dataclasses import asdict
from typing import Any

from stream_lfm.evaluate.protocols import Outcome
from stream_lfm.model.metrics import TOP
from stream_lfm.model.train import Trained

METHODS = {
    "stream": "Trained on the first 90% in time order; each following batch was scored before it was learnt.",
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
LOWER_IS_BETTER = {"rmse", "mae", "cold_rmse"}


def columns_of(outcome: Outcome) -> dict[str, list[float | None]]:
    """Each measure that some system has, with one value per system."""
    figures = outcome.figures.values()
    columns = {measure: [getattr(system, measure) for system in figures] for measure in HEADINGS}
    return {measure: values for measure, values in columns.items() if any(v is not None for v in values)}


def shown(value: float | None) -> str:
    return "-" if value is None else f"{value:.4f}"


def facts_of(outcome: Outcome, trained: Trained) -> dict[str, str]:
    cases, params, threshold = outcome.cases, trained.params, outcome.relevant_from
    relevant = "of items new to the user" if threshold is None else f"rated {threshold:g} or more"
    strengths = f"ranking x{params.ranking_strength:.2g}"
    if params.explicit:
        strengths += f", rating x{params.rating_strength:.2g}"
    return {
        "Method": METHODS[outcome.protocol],
        "Data": f"{len(outcome.dataset.user_ids):,} users, {len(outcome.dataset.item_ids):,} items",
        "Events": f"{cases.trained:,} trained on, {cases.tested:,} tested",
        "Ranked": f"{cases.ranked:,} {relevant}; {cases.repeats:,} repeats left out",
        "Cold": f"{cases.new_users:,} by new users, {cases.new_items:,} of new items; all are scored",
        "Model": f"{params.factors} factors; regularisation: {strengths}",
        "Trending": f"weight {params.trending_weight:g}, memory {params.timeline.memory:,.0f} events",
    }


def document_of(outcome: Outcome, trained: Trained) -> dict[str, Any]:
    params = trained.params
    return {
        "protocol": outcome.protocol,
        "feedback": outcome.dataset.feedback,
        "users": len(outcome.dataset.user_ids),
        "items": len(outcome.dataset.item_ids),
        "relevant_from": outcome.relevant_from,
        "cases": asdict(outcome.cases),
        "systems": [asdict(figures) for figures in outcome.figures.values()],
        "model": {
            "factors": params.factors,
            "ranking_strength": params.ranking_strength,
            "rating_strength": params.rating_strength if params.explicit else None,
            "trending_weight": params.trending_weight,
            "trending_memory": params.timeline.memory,
        },
        "history": trained.history,
    }
