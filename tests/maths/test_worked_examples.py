import numpy as np
from scipy import sparse

from stream_lfm import ALS
from stream_lfm.maths.descent import descend

ELEVEN = sparse.csr_array([[1, 0, 3, 0, 5], [0, 1, 1, 1, 0], [1, 6, 0, 6, 0], [0, 0, 1, 1, 0]])
FOUR_USERS = sparse.coo_array(
    [
        [9, 0, 0, 8.5, 7, 2, 6.5, 8, 0, 0],
        [0, 9.5, 9, 2, 0, 9, 9.3, 0, 9.5, 0],
        [9.5, 2, 8, 9, 0, 7, 0, 8, 6, 6],
        [3, 10, 0, 4, 8.5, 0, 9.5, 4, 0, 0],
    ]
)


def test_textbook_als_on_eleven_ratings():
    models = [ALS(2, 10, textbook=True, regularization=0.01, seed=seed).fit(ELEVEN) for seed in range(20)]
    for model in models:
        assert (np.diff([step["loss"] for step in model.history]) <= 0).all()
    assert np.median([model.history[-1]["rmse"] for model in models]) < 0.035


def test_gradient_descent_on_four_users():
    for seed in range(5):
        x, y, squared_errors = descend(*FOUR_USERS.coords, FOUR_USERS.data, FOUR_USERS.shape, seed=seed)
        errors = (x @ y.T)[FOUR_USERS.coords] - FOUR_USERS.data
        assert np.isclose(squared_errors[-1], errors @ errors)
        assert squared_errors[-1] < 0.1
