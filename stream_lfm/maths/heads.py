"""The objectives that the row solve serves, and their default constants."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_lfm.maths.problem import AS_GIVEN, Floats, TargetMap
from stream_lfm.maths.solve import solve_rows


class Head(NamedTuple):
    """For a row x with n entries, and N rows y on the other side, a head minimises

    sum_j w_j (t_j - x.y_j)^2 + unobserved sum_y (x.y)^2 + (ridge + ridge_per_entry (n + unobserved N)) |x|^2
    """

    target: TargetMap = AS_GIVEN
    ridge: float = 0.0
    ridge_per_entry: float = 0.0
    bias_ridge: float | None = None  # if set, the last column is a bias with this ridge
    unobserved: float = 0.0

    def base_ridge(self, other_count: int) -> float:
        """The part of the ridge that does not depend on the row's entries."""
        return self.ridge + self.ridge_per_entry * self.unobserved * other_count

    def solve(
        self,
        factors: Floats,
        indptr: NDArray[np.int64],
        other: NDArray[np.int32],
        values: Floats,
        *,
        weights: Floats | None = None,
        gram: NDArray[np.floating] | None = None,
        other_count: int = 0,
        out: Floats | None = None,
        refine: bool = False,
    ) -> Floats:
        """Solve CSR rows against the other side. A head with `unobserved` needs its Y'Y and row count."""
        return solve_rows(
            factors,
            indptr,
            other,
            values,
            target=self.target,
            ridge=self.base_ridge(other_count),
            ridge_per_entry=self.ridge_per_entry,
            weights=weights,
            gram=None if gram is None else self.unobserved * gram,
            bias_ridge=self.bias_ridge,
            out=out,
            refine=refine,
        )


def rating_head(mean: float, scale: float, strength: float = 1.0) -> Head:
    """Predicts standardised ratings from observed entries alone. `strength` multiplies the ridge."""
    return Head(TargetMap(1 / scale, -mean / scale), 6 * strength, 0.05 * strength, bias_ridge=3.0)


def ranking_head(mean: float, scale: float, strength: float = 1.0) -> Head:
    """Pulls rated pairs towards 1 + half the standardised rating, and every pair towards zero."""
    target = TargetMap(0.5 / scale, 1 - 0.5 * mean / scale, -1.0, 3.0)
    return Head(target, ridge_per_entry=0.007 * strength, unobserved=0.3)


def implicit_head(strength: float = 1.0) -> Head:
    """The ranking head with every target 1; solve it with `implicit_weights`."""
    return ranking_head(0.0, 1.0, strength)._replace(target=TargetMap(0.0, 1.0))


def implicit_weights(totals: NDArray[np.floating], unit: float = 1.0) -> Floats:
    """log2(1 + total / unit): 1 for a usual total, 0 for none, and at most about 10."""
    weights = np.maximum(totals, 0, dtype=np.float32)
    np.minimum(weights, 1000 * unit, out=weights)
    weights /= unit
    weights += 1
    return np.log2(weights, out=weights)


def mean_and_scale(values: Floats) -> tuple[float, float]:
    """What standardises the ratings. The scale is 1 where they have no spread."""
    if not len(values):
        return 0.0, 1.0
    mean = float(values.mean(dtype=np.float64))
    blocks = (values[start : start + 65536].astype(np.float64) for start in range(0, len(values), 65536))
    spread = float(np.sqrt(sum(np.square(block - mean).sum() for block in blocks) / len(values)))
    return mean, spread if spread > 1e-6 * abs(mean) else 1.0
