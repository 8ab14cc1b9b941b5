import numpy as np
import pytest

from stream_lfm.maths.topk import Sketch, search, top_n


def sketch_of(factors):
    sketch = Sketch(factors.shape[1])
    sketch.put(np.arange(len(factors)), factors)
    return sketch


@pytest.mark.parametrize("seed", range(40))
def test_search_equals_a_full_sort(seed):
    """Small whole numbers make every score exact, and many of them tied."""
    random = np.random.default_rng(seed)
    count, size = int(random.integers(1, 3000)), int(random.choice([1, 3, 16, 31, 32, 64, 100, 256]))
    factors = random.integers(-2, 3, (count, size + 7)).astype(np.float32)[:, 3 : 3 + size]
    factors *= random.integers(0, 4, (count, 1))
    query = random.integers(-2, 3, size).astype(np.float32)
    boost = random.integers(-5, 5, count).astype(np.float32)
    allowed, exclude = random.random(count) < 0.8, random.integers(0, count, count // 10)
    keys = random.permutation(count) if seed % 2 else None
    n = int(random.choice([1, 10, 200, 5000]))

    scores = factors @ query + 2 * boost
    ranked = np.lexsort((np.arange(count) if keys is None else keys, -scores))
    expected = ranked[allowed[ranked] & ~np.isin(ranked, exclude)][:n]
    for sketch in (None, sketch_of(factors)):
        options = {"allowed": allowed, "exclude": exclude, "boost": boost, "keys": keys, "sketch": sketch}
        rows, found = search(factors, query, n, boost_weight=2, **options)
        assert rows.tolist() == expected.tolist()
        assert found.tolist() == scores[expected].tolist()


@pytest.mark.parametrize("spread", [1e-3, 1.0])
def test_a_sketch_keeps_the_answer_on_a_large_changing_table(spread):
    """With a small spread, the rows differ by less than one step of the byte codes."""
    random = np.random.default_rng(1)
    factors = (random.normal(size=48) + spread * random.normal(size=(100_000, 48))).astype(np.float32)
    sketch = sketch_of(factors[:60_000])
    for _ in range(5):
        query = random.normal(size=48).astype(np.float32)
        rows, scores = search(factors, query, 20)
        assert scores == pytest.approx(np.sort(factors @ query.astype(float))[:-21:-1], abs=1e-4)
        quick_rows, quick_scores = search(factors, query, 20, sketch=sketch)
        assert (quick_rows.tolist(), quick_scores.tolist()) == (rows.tolist(), scores.tolist())
        changed = random.choice(60_000, 100, replace=False)
        factors[changed] *= 1 + spread
        sketch.put(changed, factors[changed])


def test_a_sketch_grows():
    factors = np.zeros((2000, 4), np.float32)
    factors[0], factors[1999] = 1, 2
    sketch = sketch_of(factors[:1])
    sketch.put(np.array([1999]), factors[1999:])
    assert search(factors, np.ones(4), 1, sketch=sketch)[0].tolist() == [1999]


def test_ties_across_threads_follow_the_keys():
    factors = np.ones((200_000, 32), np.float32)
    assert search(factors, factors[0], 3)[0].tolist() == [0, 1, 2]
    assert search(factors, factors[0], 2, keys=-np.arange(200_000))[0].tolist() == [199_999, 199_998]


def test_top_n_leaves_out_scores_that_are_not_numbers():
    assert top_n(np.array([1, np.nan, 3, -np.inf, 3], np.float32), 10).tolist() == [2, 4, 0]


def test_nothing_to_choose_from():
    assert len(top_n(np.ones(0, np.float32), 5)) == 0
    assert len(top_n(np.ones(4, np.float32), 0)) == 0
    assert len(top_n(np.ones(4, np.float32), 5, np.zeros(4, bool))) == 0


def test_short_arrays_are_refused():
    with pytest.raises(ValueError, match="4 values"):
        top_n(np.ones(4, np.float32), 1, np.ones(3, bool))


@pytest.mark.parametrize("sketched", [False, True])
def test_a_lift_multiplies_the_dot_product(sketched):
    random = np.random.default_rng(0)
    factors = random.normal(size=(30_000, 20)).astype(np.float32)
    lift, boost = (random.lognormal(size=30_000).astype(np.float32) - 1 for _ in range(2))
    sketch = Sketch(20)
    sketch.put(np.arange(30_000), factors)
    expected = (1 + 0.5 * lift) * (factors.astype(np.float64) @ factors[0]) + boost
    rows, scores = search(
        factors, factors[0], 25, lift=lift, lift_weight=0.5, boost=boost, sketch=sketch if sketched else None
    )
    assert rows.tolist() == np.argsort(-expected)[:25].tolist()
    np.testing.assert_allclose(scores, expected[rows], rtol=1e-5)
