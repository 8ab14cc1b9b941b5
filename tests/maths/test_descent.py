import numpy as np
import pytest

from stream_lfm.errors import InputError
from stream_lfm.maths.descent import descend


def test_a_pass_follows_the_gradient():
    x, y, _ = descend([0], [0], [4], (1, 1), iterations=0)
    moved = descend([0], [0], [4], (1, 1), iterations=1)
    error = 4 - x[0] @ y[0]
    np.testing.assert_allclose(moved.user_factors, x + 0.002 * (2 * error * y - 0.02 * x))
    np.testing.assert_allclose(moved.item_factors, y + 0.002 * (2 * error * x - 0.02 * y))


def test_stops_at_the_tolerance_or_the_cap():
    *_, before, last = descend([0], [0], [4], (1, 1), tolerance=0.5).squared_errors
    assert last < 0.5 <= before
    assert len(descend([0], [0], [4], (1, 1), iterations=7).squared_errors) == 7


def test_ratings_too_large_for_the_step_leave_finite_factors():
    x, y, squared_errors = descend([0, 1], [0, 0], [1e6, 2e6], (2, 1))
    assert np.isfinite(x).all() and np.isfinite(y).all() and len(squared_errors) < 100


def test_a_rating_outside_the_shape_is_refused():
    with pytest.raises(InputError, match="outside"):
        descend([1], [0], [4], (1, 1))
