"""Stochastic gradient descent on the textbook objective: a baseline to set beside ALS."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from stream_lfm.errors import InputError
from stream_lfm.maths.jit import kernel

Table = NDArray[np.float64]


class Descent(NamedTuple):
    user_factors: Table
    item_factors: Table
    squared_errors: list[float]  # the sum over all ratings, after each pass


def descend(
    users: ArrayLike,
    items: ArrayLike,
    ratings: ArrayLike,
    shape: tuple[int, int],
    *,
    factors: int = 3,
    step: float = 0.002,
    regularization: float = 0.02,
    tolerance: float = 0.001,
    iterations: int = 5000,
    seed: int = 0,
) -> Descent:
    """Fit rating = x.y, passing over the ratings in the order given.

    Each rating, with error e, moves x by step * (2 e y - regularization * x), and y likewise. It stops when
    the squared error is below `tolerance`, after `iterations` passes, or before a pass that overflows, as
    ratings too large for the step make it do.
    """
    users, items = np.array(users, np.int64), np.array(items, np.int64)
    ratings = np.array(ratings, np.float64)
    if not len(users) == len(items) == len(ratings):
        raise InputError("users, items and ratings must be equally long")
    if ((users < 0) | (users >= shape[0]) | (items < 0) | (items >= shape[1])).any():
        raise InputError(f"a rating lies outside {shape[0]} users by {shape[1]} items")
    random = np.random.default_rng(seed)
    x, y = (random.random((count, factors)) / np.sqrt(factors) for count in shape)
    squared_errors: list[float] = []
    for _ in range(iterations):
        next_x, next_y = x.copy(), y.copy()
        squared_error = _one_pass(next_x, next_y, users, items, ratings, float(step), float(regularization))
        if not np.isfinite(squared_error):
            break
        x, y = next_x, next_y
        squared_errors.append(squared_error)
        if squared_error < tolerance:
            break
    return Descent(x, y, squared_errors)


@kernel()
def _one_pass(
    x: Table,
    y: Table,
    users: NDArray[np.int64],
    items: NDArray[np.int64],
    ratings: NDArray[np.float64],
    step: float,
    regularization: float,
) -> float:
    """Move x and y in place, then return their squared error."""
    squared_error = 0.0
    for moving in (True, False):
        for entry in range(len(ratings)):
            u, i, error = users[entry], items[entry], ratings[entry]
            for f in range(x.shape[1]):
                error -= x[u, f] * y[i, f]
            if not moving:
                squared_error += error * error
                continue
            for f in range(x.shape[1]):
                x_f, y_f = x[u, f], y[i, f]
                x[u, f] += step * (2 * error * y_f - regularization * x_f)
                y[i, f] += step * (2 * error * x_f - regularization * y_f)
    return squared_error
