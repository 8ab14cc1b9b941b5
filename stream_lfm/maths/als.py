"""Alternating least squares on a scipy matrix: one head, in memory."""

from dataclasses import dataclass, field
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from stream_lfm.errors import InputError, UsageError
from stream_lfm.maths import heads
from stream_lfm.maths.entries import SparseRows, entries_of
from stream_lfm.maths.loss import measure_fit
from stream_lfm.maths.simd import CACHE_LINE_FLOATS
from stream_lfm.maths.solve import Floats, aligned_zeros, gram_of

MOST_FACTORS = 256
TEXTBOOK_REGULARIZATION = 0.01
# Nothing tunes the ridge here, and too much of it collapses a sparse model into plain popularity.
_UNTUNED_IMPLICIT_STRENGTH = 0.5


@dataclass(eq=False)
class ALS:
    """Factorises a sparse user-by-item matrix. Every stored entry is an observation, a stored zero too.

    With `feedback="ratings"` it fits standardised ratings, and the last column of each table is a bias.
    With `feedback="implicit"` it ranks: entries are counts, and scores are plain dot products;
    `unobserved_weight`, 0.3 by default, is how hard every pair is pulled towards zero.
    `regularization` multiplies the default ridge.

    With `textbook=True` it minimises sum (r - x.y)^2 + regularization * (sum |x|^2 + sum |y|^2), with no
    biases or scaling; `regularization` then defaults to 0.01.

    `history` has one dict per iteration: `iteration`, `loss` (the objective per entry) and `rmse` (on the
    training entries, in the ratings' units).
    """

    factors: int = 32
    iterations: int = 10
    feedback: Literal["ratings", "implicit"] = "ratings"
    regularization: float | None = None
    unobserved_weight: float | None = None
    textbook: bool = False
    seed: int = 0

    user_factors: Floats = field(init=False, repr=False)
    item_factors: Floats = field(init=False, repr=False)
    history: list[dict[str, float]] = field(init=False, repr=False, default_factory=list)
    mean: float = field(init=False, repr=False, default=0.0)
    scale: float = field(init=False, repr=False, default=1.0)

    def __post_init__(self) -> None:
        if not isinstance(self.factors, int | np.integer) or not 1 <= self.factors <= MOST_FACTORS:
            raise UsageError(f"factors must be a whole number from 1 to {MOST_FACTORS}, not {self.factors!r}")
        if not isinstance(self.iterations, int | np.integer) or self.iterations < 1:
            raise UsageError(f"iterations must be a whole number from 1 up, not {self.iterations!r}")
        if self.feedback not in ("ratings", "implicit"):
            raise UsageError(f"feedback must be 'ratings' or 'implicit', not {self.feedback!r}")
        for name in ("regularization", "unobserved_weight"):
            if (value := getattr(self, name)) is not None and not 0 <= value < np.inf:
                raise UsageError(f"{name} must be zero or more, not {value!r}")
        if self.unobserved_weight is not None and self.feedback != "implicit":
            raise UsageError("unobserved_weight is for implicit feedback, not ratings")
        if self.textbook and self.feedback == "implicit":
            raise UsageError("the textbook objective is for ratings, not implicit feedback")

    def fit(self, matrix: Any) -> Self:
        """Train from a seeded start. Users and items with no entries get zeros."""
        by_user, by_item = entries_of(matrix)
        head = self._choose_head(by_user.values)
        user_weights, item_weights = self._weights(by_user), self._weights(by_item)
        width = self.factors + -self.factors % CACHE_LINE_FLOATS  # so that no load straddles two lines
        users = self.user_factors = aligned_zeros(matrix.shape[0], width)[:, : self.factors]
        items = self.item_factors = aligned_zeros(matrix.shape[1], width)[:, : self.factors]
        items[:] = self._start(head, by_item)
        self.history = []
        for iteration in range(1, self.iterations + 1):
            self._half_iteration(head, users, items, by_user, user_weights)
            self._half_iteration(head, items, users, by_item, item_weights)
            loss, rmse = measure_fit(head, users, items, *by_user, user_weights)
            self.history.append({"iteration": iteration, "loss": loss, "rmse": rmse * self.scale})
        self.user_factors, self.item_factors = np.ascontiguousarray(users), np.ascontiguousarray(items)
        return self

    def predict(self, users: ArrayLike, items: ArrayLike) -> NDArray[np.float64]:
        """The predicted rating, unclipped, or the implicit score, of each (row, column) pair."""
        if not self.history:
            raise UsageError("call fit before predict")
        x, y = self.user_factors[np.asarray(users)], self.item_factors[np.asarray(items)]
        if self.textbook or self.feedback == "implicit":
            return (x * y).sum(axis=-1, dtype=np.float64)
        products = (x[..., :-1] * y[..., :-1]).sum(axis=-1, dtype=np.float64)
        return self.mean + self.scale * (products + x[..., -1] + y[..., -1])

    def _choose_head(self, values: Floats) -> heads.Head:
        if self.textbook:
            return heads.Head(
                ridge=TEXTBOOK_REGULARIZATION if self.regularization is None else self.regularization
            )
        strength = 1.0 if self.regularization is None else self.regularization
        if self.feedback == "implicit":
            if values.min() < 0:
                raise InputError(f"implicit feedback counts cannot be negative, but one is {values.min():g}")
            head = heads.implicit_head(_UNTUNED_IMPLICIT_STRENGTH * strength)
            return (
                head if self.unobserved_weight is None else head._replace(unobserved=self.unobserved_weight)
            )
        self.mean, self.scale = heads.mean_and_scale(values)
        return heads.rating_head(self.mean, self.scale, strength)

    def _weights(self, entries: SparseRows) -> Floats | None:
        if self.feedback == "ratings" or (entries.values == 1).all():
            return None
        return heads.implicit_weights(entries.values)

    def _start(self, head: heads.Head, by_item: SparseRows) -> Floats:
        random, shape = np.random.default_rng(self.seed), self.item_factors.shape
        if self.textbook:  # all positive, like raw ratings: mixed signs often end in a poor local minimum
            return random.random(shape, np.float32)
        start = random.standard_normal(shape, np.float32) * np.float32(0.1)
        if head.bias_ridge is not None:
            start[:, -1] = 0
        return start * (np.diff(by_item.indptr) > 0)[:, None]

    def _half_iteration(
        self, head: heads.Head, rows: Floats, opposite: Floats, entries: SparseRows, weights: Floats | None
    ) -> None:
        head.solve(
            opposite,
            *entries,
            weights=weights,
            gram=gram_of(opposite) if head.unobserved else None,
            other_count=len(opposite),
            out=rows,
            refine=not self.textbook,
        )
