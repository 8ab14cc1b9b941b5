"""One system's answers, and the figures that sum them up."""

from dataclasses import dataclass, field

import numpy as np


@dataclass(frozen=True)
class Figures:
    """None where the system cannot answer, or nothing was asked."""

    name: str
    rmse: float | None
    mae: float | None
    ndcg: float | None
    hit_rate: float | None
    coverage: float | None  # the share of all items that were in some list
    cold_rmse: float | None
    cold_ndcg: float | None


@dataclass
class Tally:
    """Errors and gains in the order they were scored, each with whether the case was cold."""

    name: str
    errors: list[tuple[float, bool]] = field(default_factory=list)
    gains: list[tuple[float, bool]] = field(default_factory=list)
    listed: set[int] = field(default_factory=set)

    def figures(self, item_count: int) -> Figures:
        errors, cold_errors = np.reshape(self.errors, (-1, 2)).T
        gains, cold_gains = np.reshape(self.gains, (-1, 2)).T
        return Figures(
            self.name,
            rmse=_mean(errors**2, 0.5),
            mae=_mean(np.abs(errors)),
            ndcg=_mean(gains),
            hit_rate=_mean(gains > 0),
            coverage=len(self.listed) / item_count if len(gains) else None,
            cold_rmse=_mean(errors[cold_errors > 0] ** 2, 0.5),
            cold_ndcg=_mean(gains[cold_gains > 0]),
        )


def _mean(values: np.ndarray, power: float = 1.0) -> float | None:
    return float(values.mean() ** power) if len(values) else None
