"""One ALS iteration on W beside implicit, irspack and cmfrec, with held-out accuracy.

An iteration's time is the difference between a fit of ten iterations and a fit of one, over nine, so no
library's set-up counts. Ours includes the loss that it reports each iteration; the peers compute none.
All use three conjugate-gradient steps and every core. Each has the most accurate regularisation of the few
tried on W, which does not affect its time; for ranking, we and irspack minimise the same objective.
"""

import contextlib
import io
import warnings
from collections.abc import Callable, Iterator

import numba
import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks import workload
from benchmarks.comparison import Comparison, timed
from benchmarks.workload import Workload
from stream_lfm import ALS
from stream_lfm.maths.parallel import THREADS, run_chunks
from stream_lfm.maths.simd import LANES, fma, splat, total
from stream_lfm.maths.solve import aligned_zeros, solve_rows

ITERATIONS = 10
SCORED_USERS = 5_000


def ours_ranking(matrix, factors, iterations):
    model = ALS(factors, iterations, "implicit", regularization=2, unobserved_weight=0.1).fit(matrix)
    return model.user_factors, model.item_factors


def irspack_ranking(matrix, factors, iterations):
    from irspack import IALSRecommender

    model = IALSRecommender(matrix, factors, alpha0=0.1, reg=0.007, train_epochs=iterations)
    with contextlib.redirect_stdout(io.StringIO()):  # its progress bar has no switch
        model.learn()
    return model.get_user_embedding(), model.get_item_embedding()


def implicit_ranking(matrix, factors, iterations):
    from implicit.cpu.als import AlternatingLeastSquares

    model = AlternatingLeastSquares(
        factors, regularization=100, alpha=4, iterations=iterations, random_state=0
    )
    model.fit(matrix, show_progress=False)
    return model.user_factors, model.item_factors


def cmfrec_ranking(matrix, factors, iterations):
    from cmfrec import CMF_implicit

    model = CMF_implicit(factors, lambda_=100, alpha=3, niter=iterations, precompute_for_predictions=False)
    model.fit(matrix.tocoo())
    return model.A_, model.B_


def ours_rating(matrix, factors, iterations):
    return ALS(factors, iterations, regularization=0.8).fit(matrix).predict


def cmfrec_rating(matrix, factors, iterations):
    from cmfrec import CMF

    options = {"finalize_chol": False, "precompute_for_predictions": False}
    return (
        CMF(factors - 1, lambda_=0.05, scale_lam=True, niter=iterations, **options)
        .fit(matrix.tocoo())
        .predict
    )


RANKING_PEERS = {"irspack": irspack_ranking, "implicit": implicit_ranking, "cmfrec": cmfrec_ranking}
RATING_PEERS = {"cmfrec": cmfrec_rating}  # the other two fit implicit feedback only


def ndcg(users: np.ndarray, items: np.ndarray, seen, held_out: Workload) -> float:
    """Mean nDCG@10 of the first users' held-out items, among the items they have not rated."""
    scores = users[:SCORED_USERS] @ items.T
    scores[seen[:SCORED_USERS].nonzero()] = -np.inf
    relevant = held_out.matrix()[:SCORED_USERS].astype(bool).toarray()
    hits = np.take_along_axis(relevant, np.argpartition(-scores, range(10), axis=1)[:, :10], axis=1)
    discounts = 1 / np.log2(np.arange(2, 12))
    possible = np.minimum(relevant.sum(axis=1), 10)
    return float(np.mean((hits @ discounts / np.cumsum(discounts)[possible - 1])[possible > 0]))


def compare_ranking(
    train: Workload, held_out: Workload, factors: int, peers=RANKING_PEERS
) -> Iterator[Comparison]:
    matrix = train.matrix()
    matrix.data[:] = 1

    def accuracy(tables):
        score = ndcg(*tables, matrix, held_out)
        return score, f"nDCG@10 {score:.4f}"

    return _compare("ranking", matrix, factors, ours_ranking, peers, accuracy)


def compare_rating(train: Workload, held_out: Workload, factors: int) -> Iterator[Comparison]:
    def accuracy(predict):
        rmse = np.sqrt(np.mean((predict(held_out.users, held_out.items) - held_out.ratings) ** 2))
        return -float(rmse), f"RMSE {rmse:.4f}"

    return _compare("rating", train.matrix(), factors, ours_rating, RATING_PEERS, accuracy)


def _compare(head: str, matrix, factors: int, ours: Callable, peers: dict, accuracy: Callable):
    def measure(fit):
        with warnings.catch_warnings(action="ignore"):
            fit(matrix[:100], factors, 1)  # loads the library, so that the limit below reaches its BLAS
        with threadpool_limits(1, "blas"):  # as the peers advise: their own threads use the cores
            fit(matrix, factors, 1)  # the first fit of a size pays for fresh memory
            set_up, _ = timed(fit, matrix, factors, 1)
            whole, model = timed(fit, matrix, factors, ITERATIONS)
        return (whole - set_up) / (ITERATIONS - 1), accuracy(model)

    our_seconds, (our_score, our_accuracy) = measure(ours)
    for peer, fit in peers.items():
        seconds, (score, peer_accuracy) = measure(fit)
        work = f"ALS iteration, {head} head, {factors} factors"
        note = f"{our_accuracy}, against {peer_accuracy}"
        yield Comparison(work, our_seconds, peer, seconds, note, round(our_score, 3) >= round(score, 3))


@numba.njit(nogil=True)
def _multiply_adds(rounds: int, scale: float) -> float:
    """Ten independent chains, which keep both arithmetic units busy and touch no memory."""
    s = splat(scale)
    a, b, c, d, e = splat(1), splat(2), splat(3), splat(4), splat(5)
    f, g, h, i, j = splat(6), splat(7), splat(8), splat(9), splat(10)
    for _ in range(rounds):
        a, b, c, d, e = fma(a, s, s), fma(b, s, s), fma(c, s, s), fma(d, s, s), fma(e, s, s)
        f, g, h, i, j = fma(f, s, s), fma(g, s, s), fma(h, s, s), fma(i, s, s), fma(j, s, s)
    return total(fma(fma(a, b, c), fma(d, e, f), fma(g, h, fma(i, j, s))))


def peak_rate(rounds: int = 100_000_000) -> float:
    """GFLOP/s of nothing but float32 multiply-adds, on every core."""
    seconds = min(
        timed(run_chunks, lambda *_: _multiply_adds(rounds, 0.5), range(THREADS + 1))[0] for _ in range(4)
    )
    return THREADS * rounds * 10 * LANES * 2 / seconds / 1e9


def exact_solve_rate(train: Workload, factors: int) -> float:
    """GFLOP/s of the exact solve of every item.

    Only the operations that the solve needs count: k (k + 3) an entry, and k^3 / 3 + 2 k^2 a row.
    """
    by_item = train.matrix().tocsc()
    users = aligned_zeros(train.shape[0], factors)
    users[:] = np.random.default_rng(0).normal(size=users.shape)
    arrays = (users, by_item.indptr, by_item.indices, by_item.data)
    seconds = min(timed(lambda: solve_rows(*arrays, ridge=1))[0] for _ in range(3))
    operations = by_item.nnz * factors * (factors + 3) + train.shape[1] * (factors**3 / 3 + 2 * factors**2)
    return operations / seconds / 1e9


def run(factor_counts: tuple[int, ...], scale: float = 1.0) -> Iterator[Comparison]:
    """Every comparison, with 2% of the workload held out."""
    events = workload.shuffled(scale)
    train, held_out = events.split(len(events.users) // 50)
    for factors in factor_counts:
        yield from compare_ranking(train, held_out, factors)
        yield from compare_rating(train, held_out, factors)
