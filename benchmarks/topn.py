"""Top 10 of a million trained items beside implicit's `recommend`, on the same factors."""

from collections.abc import Iterator

import numpy as np
from scipy import sparse
from threadpoolctl import threadpool_limits

from benchmarks.comparison import Comparison, timed
from stream_lfm import ALS
from stream_lfm.maths.topk import Sketch, search

QUERIES = 100


def trained(item_count: int, factors: int) -> tuple[ALS, sparse.csr_matrix]:
    """A model of about ten interactions an item, log-normally spread, each item having at least one."""
    random = np.random.default_rng(0)
    user_count, genres = item_count // 10, 100
    popularity = random.lognormal(0, 1.7, item_count)
    items = np.repeat(np.arange(item_count), 1 + random.poisson(9 * popularity / popularity.mean()))
    users = random.integers(0, user_count, len(items))
    loyal = random.random(len(items)) < 0.7
    users[loyal] += items[loyal] % genres - users[loyal] % genres
    matrix = sparse.csr_matrix((np.ones(len(items), np.float32), (users, items)), (user_count, item_count))
    return ALS(factors, 4, "implicit").fit(matrix), matrix


def compare(work: str, users: np.ndarray, items: np.ndarray, seen: sparse.csr_matrix) -> Comparison:
    """The median time of one user's list, leaving out what they have seen. Fails if a list is not exact."""
    from implicit.cpu.als import AlternatingLeastSquares

    histories = [seen[user] for user in range(QUERIES)]
    sketch = Sketch(items.shape[1])
    sketch.put(np.arange(len(items)), items)

    def ours(user, sketch=sketch):
        return search(items, users[user], 10, exclude=histories[user].indices, sketch=sketch)

    seconds, lists = zip(*(timed(ours, user) for user in range(QUERIES)), strict=True)
    scan_seconds, scans = zip(*(timed(ours, user, None) for user in range(QUERIES)), strict=True)
    with threadpool_limits(1, "blas"):
        peer = AlternatingLeastSquares(items.shape[1])
    peer.user_factors, peer.item_factors = users, items
    peer_medians = []
    for blas_threads in (1, None):
        with threadpool_limits(blas_threads, "blas"):
            calls = [timed(peer.recommend, user, histories[user]) for user in range(QUERIES)]
        peer_medians.append(np.median([elapsed for elapsed, _ in calls]))
    for (rows, scores), (scanned, _), (_, (_, peer_scores)) in zip(lists, scans, calls, strict=True):
        np.testing.assert_array_equal(rows, scanned)
        np.testing.assert_allclose(scores, peer_scores, rtol=1e-4)
    note = f"The same items as our full scan, which takes {np.median(scan_seconds) * 1e3:.3g} ms"
    return Comparison(work, float(np.median(seconds)), "implicit", float(min(peer_medians)), note)


def run(item_count: int = 1_000_000, factors: int = 64) -> Iterator[Comparison]:
    model, seen = trained(item_count, factors)
    users, items = model.user_factors, model.item_factors
    work = f"Top 10 of {item_count:,} items, {factors} factors"
    yield compare(f"{work}, as trained", users, items, seen)
    items /= np.linalg.norm(items, axis=1, keepdims=True)  # the worst case: lengths rule nothing out
    yield compare(f"{work}, all of one length", users, items, seen)
