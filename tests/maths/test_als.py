import numpy as np
import pytest
from scipy import sparse

from stream_lfm import ALS
from stream_lfm.errors import InputError, UsageError


def low_rank_ratings(seed=0):
    random = np.random.default_rng(seed)
    full = 3 + random.normal(size=(200, 3)) @ random.normal(size=(3, 100)) / 2 + random.normal(size=(200, 1))
    seen = random.random(full.shape) < 0.5
    return full, seen, sparse.csr_array((full[seen], seen.nonzero()), full.shape)


@pytest.mark.parametrize("factors", [8, 32, 70])
def test_predicts_held_out_ratings_on_any_scale(factors):
    full, seen, matrix = low_rank_ratings()
    predicted = ALS(factors).fit(matrix).predict(*(~seen).nonzero())
    assert np.sqrt(np.mean((predicted - full[~seen]) ** 2)) < 0.4  # biases alone give 0.8
    np.testing.assert_allclose(
        ALS(factors).fit(matrix * 20).predict(*(~seen).nonzero()), 20 * predicted, atol=0.05
    )


@pytest.mark.parametrize("factors", [4, 32])
def test_implicit_feedback_finds_the_hidden_cells_of_a_checkerboard(factors):
    board = np.add.outer(np.arange(200), np.arange(200)) % 2 == 0
    seen = board & (np.random.default_rng(0).random(board.shape) < 0.7)
    model = ALS(factors, feedback="implicit", regularization=20).fit(sparse.csr_array(seen))
    scores = np.where(seen, -np.inf, model.user_factors @ model.item_factors.T)
    assert board[np.arange(200), scores.argmax(axis=1)].all()


@pytest.mark.parametrize("factors", [3, 32, 40])
@pytest.mark.parametrize("kind", ["ratings", "implicit", "textbook"])
def test_history_holds_the_true_objective_and_it_never_rises(kind, factors):
    full, seen, matrix = low_rank_ratings()
    options = {"textbook": True, "regularization": 2.0} if kind == "textbook" else {"feedback": kind}
    if kind == "implicit":
        options["unobserved_weight"] = 0.2
    model = ALS(factors, 6, **options).fit(abs(matrix))
    x, y, values = model.user_factors.astype(float), model.item_factors.astype(float), abs(full[seen])
    errors = model.predict(*seen.nonzero()) - (1 if kind == "implicit" else values)
    sides = [(x, seen.sum(axis=1), len(y)), (y, seen.sum(axis=0), len(x))]
    if kind == "textbook":
        loss = errors @ errors + 2 * (np.sum(x**2) + np.sum(y**2))
    elif kind == "ratings":
        loss = errors @ errors / values.var()
        loss += sum(
            (6 + 0.05 * n) @ np.sum(f[:, :-1] ** 2, axis=1) + 3 * f[:, -1] @ f[:, -1] for f, n, _ in sides
        )
    else:
        loss = np.log2(1 + values) @ errors**2 + 0.2 * np.sum((x @ y.T) ** 2)
        loss += sum(0.0035 * (n + 0.2 * others) @ np.sum(f**2, axis=1) for f, n, others in sides)
    expected = {"iteration": 6, "loss": loss / len(values), "rmse": np.sqrt(np.mean(errors**2))}
    assert model.history[-1] == pytest.approx(expected, rel=1e-4)
    assert (np.diff([step["loss"] for step in model.history]) < 1e-6).all()


@pytest.mark.parametrize("options", [{}, {"feedback": "implicit"}, {"textbook": True, "regularization": 0}])
@pytest.mark.parametrize("dense", [[[4.0]], [[3, 3], [3, 3]], [[0, 0, 0], [1, 0, 5]]])
def test_tiny_and_constant_matrices_stay_finite(dense, options):
    model = ALS(256, 3, **options).fit(sparse.coo_matrix(dense))
    assert np.isfinite(model.user_factors).all() and np.isfinite(model.item_factors).all()
    assert np.isfinite(model.history[-1]["loss"])


def test_a_stored_zero_is_a_rating_and_an_empty_row_predicts_the_item():
    matrix = sparse.csr_array(([0.0, 4.0] * 20, ([*np.repeat(range(20), 2)], [0, 1] * 20)), (21, 2))
    assert ALS(4).fit(matrix).predict([20, 20], [0, 1]) == pytest.approx([0, 4], abs=0.4)


def test_the_seed_fixes_the_result_and_the_matrix_is_left_alone():
    matrix = sparse.csr_matrix((np.float32([1, 2, 3]), [2, 0, 2], [0, 3, 3]), (2, 3))
    first, again, another = (ALS(seed=seed, feedback="implicit").fit(matrix) for seed in (1, 1, 2))
    assert (first.item_factors == again.item_factors).all()
    assert (first.item_factors != another.item_factors).any()
    assert matrix.indices.tolist() == [2, 0, 2]


@pytest.mark.parametrize(
    "options",
    [
        {"factors": 0},
        {"factors": 257},
        {"factors": 2.5},
        {"iterations": 0},
        {"feedback": "stars"},
        {"regularization": -1},
        {"unobserved_weight": 0.1},
        {"textbook": True, "feedback": "implicit"},
    ],
)
def test_bad_settings_are_named(options):
    with pytest.raises(UsageError, match=next(iter(options))):
        ALS(**options)


@pytest.mark.parametrize(
    ("matrix", "message"),
    [
        (np.ones((2, 2)), "scipy sparse"),
        (sparse.csr_array((2, 2)), "no entries"),
        (sparse.csr_array([[0, 0], [1, np.nan]]), "row 1, column 1"),
        (sparse.csr_array([[1e300]]), "row 0, column 0"),
        (sparse.csr_array([[-2]]), "negative"),
    ],
)
def test_bad_matrices_are_explained(matrix, message):
    with pytest.raises(InputError, match=message):
        ALS(feedback="implicit").fit(matrix)
