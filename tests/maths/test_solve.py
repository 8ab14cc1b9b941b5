import ctypes
import mmap
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from stream_lfm.maths.solve import TargetMap, aligned_zeros, gram_of, solve_rows

# Each side of every vector, tile and stride boundary.
FACTOR_COUNTS = [1, 2, 7, 8, 9, 15, 16, 17, 31, 32, 33, 48, 50, 64, 80, 100, 128, 129, 255, 256]
LENGTHS = [0, 1, 2, 7, 8, 9, 63, 64, 65, 0, 700]


def problem(size, seed, lengths=LENGTHS):
    """Arguments for solve_rows. The seed's bits switch the options, and NaN surrounds the factors."""
    random = np.random.default_rng([size, seed])
    table = np.full((300, size + 5), np.nan, np.float32)
    factors = table[:, 2 : 2 + size]
    factors[:] = random.normal(0, 0.3, factors.shape)
    indptr = 3 + np.cumsum([0, *lengths])
    count = indptr[-1] + 2
    options = {"ridge": 0.5, "ridge_per_entry": 0.01}
    if seed & 1:
        options["weights"] = (random.random(count) * random.integers(0, 4, count)).astype(np.float32)
    if seed & 2:
        options["gram"] = 0.02 * factors.T.astype(float) @ factors
        options["ridge"] = random.uniform(0.2, 2, len(lengths)).astype(np.float32)
    if seed & 4:
        options["bias_ridge"] = 3.0
        options["target"] = TargetMap(0.5, 1.0, 0.0, 1.5)
    other, values = random.integers(0, 300, count, np.int32), random.normal(size=count).astype(np.float32)
    return (factors, indptr, other, values), options


def equations(factors, indptr, other, values, *, ridge, ridge_per_entry=0, weights=None, gram=0, **rest):
    """Each row's A and b in float64, written straight from the formula."""
    scale, shift, low, high = rest.get("target", TargetMap())
    for row, base in enumerate(np.broadcast_to(ridge, len(indptr) - 1)):
        entries = slice(indptr[row], indptr[row + 1])
        y = factors[other[entries]].astype(float)
        t = np.clip(scale * values[entries].astype(float) + shift, low, high)
        w = np.ones(len(t)) if weights is None else weights[entries]
        diagonal = np.full(y.shape[1], base + ridge_per_entry * len(t), float)
        if "bias_ridge" in rest:
            t -= y[:, -1]
            y[:, -1], diagonal[-1] = 1, rest["bias_ridge"]
        yield gram + (y.T * w) @ y + np.diag(diagonal), y.T @ (w * t)


def reference(*arrays, **options):
    return np.array([np.linalg.solve(a, b) for a, b in equations(*arrays, **options)])


@pytest.mark.parametrize("size", FACTOR_COUNTS)
def test_equals_a_float64_solve(size):
    for seed in range(8):
        arrays, options = problem(size, seed)
        np.testing.assert_allclose(solve_rows(*arrays, **options), reference(*arrays, **options), atol=5e-5)


@pytest.mark.parametrize("size", FACTOR_COUNTS)
def test_refining_never_raises_the_objective_and_reaches_the_solution(size):
    for seed in (0, 3, 5, 7):
        arrays, options = problem(size, seed)
        systems = list(equations(*arrays, **options))
        rows = np.ones((len(LENGTHS), size), np.float32)
        objectives = []
        for _ in range(80):
            objectives.append([x @ a @ x - 2 * b @ x for x, (a, b) in zip(rows, systems, strict=True)])
            solve_rows(*arrays, **options, out=rows, refine=True)
        assert np.diff(objectives, axis=0).max() < 1e-6
        np.testing.assert_allclose(rows, reference(*arrays, **options), atol=1e-3)


@pytest.mark.parametrize("refine", [False, True])
def test_writes_only_its_own_columns(refine):
    arrays, options = problem(20, 7)
    table = np.full((len(LENGTHS), 40), 7, np.float32)
    solve_rows(*arrays, **options, out=table[:, 5:25], refine=refine)
    assert (table[:, :5] == 7).all() and (table[:, 25:] == 7).all()
    assert not table[0, 5:25].any()


@pytest.mark.parametrize("refine", [False, True])
def test_reads_nothing_past_the_end_of_the_table(refine):
    memory = mmap.mmap(-1, 2 * mmap.PAGESIZE)
    page = np.frombuffer(memory, np.float32)[: mmap.PAGESIZE // 4]
    no_access = 0
    assert not ctypes.CDLL(None).mprotect(
        ctypes.c_void_p(page.ctypes.data + mmap.PAGESIZE), ctypes.c_size_t(mmap.PAGESIZE), no_access
    )
    factors = page[-19:].reshape(1, 19)
    factors[:] = 1
    solved = solve_rows(factors, np.array([0, 1]), np.array([0]), np.array([20.0]), ridge=1, refine=refine)
    np.testing.assert_allclose(solved, gram_of(factors)[:1], atol=1e-4)


@pytest.mark.parametrize("refine", [False, True])
def test_threads_and_chunks_do_not_change_a_bit(refine):
    arrays, options = problem(40, 5, np.random.default_rng(0).integers(0, 200, 3000))
    factors, indptr, other, values = arrays
    one_by_one = [
        solve_rows(factors, indptr[row : row + 2], other, values, **options, refine=refine)[0]
        for row in range(3000)
    ]
    with ThreadPoolExecutor(4) as callers:
        for solved in callers.map(lambda _: solve_rows(*arrays, **options, refine=refine), range(8)):
            np.testing.assert_array_equal(solved, one_by_one)


def test_a_row_of_a_million_entries_stays_accurate():
    arrays, options = problem(32, 5, [1_000_000])
    np.testing.assert_allclose(solve_rows(*arrays, **options), reference(*arrays, **options), atol=1e-4)


@pytest.mark.parametrize("size", [2, 32, 256])
def test_without_a_ridge_a_singular_row_still_fits_its_entries(size):
    factors = np.random.default_rng(size).normal(size=(1, size)).astype(np.float32)
    solved = solve_rows(factors, np.array([0, 3]), np.zeros(3, int), np.array([1.0, 2, 3]), ridge=0)
    assert solved[0] @ factors[0] == pytest.approx(2, abs=1e-3)


@pytest.mark.parametrize("refine", [False, True])
@pytest.mark.parametrize("poison", [0, np.nan, np.inf, 3e38, -3e38, 1e-40])
@pytest.mark.parametrize("where", ["factors", "values", "weights"])
def test_degenerate_input_stays_finite_and_within_its_row(where, poison, refine):
    factors, values, weights = np.ones((2, 20), np.float32), np.ones(3, np.float32), np.ones(3, np.float32)
    {"factors": factors, "values": values, "weights": weights}[where][0] = poison
    indptr, other = np.array([0, 1, 3]), np.array([0, 1, 1])
    solved = solve_rows(factors, indptr, other, values, weights=weights, ridge=0, refine=refine)
    assert np.isfinite(solved).all()
    assert solved[1].sum() == pytest.approx(1, abs=1e-4)


@pytest.mark.parametrize("refine", [False, True])
@pytest.mark.parametrize(
    ("indptr", "other"), [([0, 1], [4]), ([0, 1], [-1]), ([0, 2], [0]), ([-1, 1], [0]), ([1, 0], [0])]
)
def test_indices_out_of_range_are_refused(indptr, other, refine):
    with pytest.raises(IndexError):
        solve_rows(np.ones((4, 20)), np.array(indptr), np.array(other), np.ones(1), ridge=1, refine=refine)


def test_no_rows():
    assert solve_rows(
        aligned_zeros(0, 8), np.zeros(1, int), np.zeros(0, int), np.zeros(0), ridge=1
    ).shape == (0, 8)


@pytest.mark.parametrize(("count", "size"), [(0, 4), (1, 1), (65, 17), (50_000, 64), (1500, 256)])
def test_gram(count, size):
    factors = np.random.default_rng(0).normal(1, 1, (count, size + 1)).astype(np.float32)[:, 1:]
    np.testing.assert_allclose(gram_of(factors), factors.T.astype(float) @ factors, rtol=2e-6)


def test_aligned_zeros_start_on_a_cache_line():
    assert {aligned_zeros(count, 3).ctypes.data % 64 for count in range(1, 50)} == {0}
