import numpy as np
import pytest
from scipy import sparse

from stream_lfm.model.als import latest_places
from stream_lfm.model.rows import Rows, transpose


@pytest.mark.parametrize("entries", [0, 30, 200_000])  # the last is split among threads
def test_a_transpose_equals_scipys(entries):
    matrix = sparse.random_array((900, 700), density=entries / 630_000, format="csr", dtype=np.float32, rng=0)
    times = (matrix.data * 2**40).astype(np.int64)
    turned = transpose(Rows(matrix.indptr.astype(np.int64), matrix.indices, matrix.data, times), 700)
    expected = matrix.tocsc()
    columns = expected.indptr, expected.indices, expected.data, (expected.data * 2**40).astype(np.int64)
    for ours, theirs in zip(turned, columns, strict=True):
        np.testing.assert_array_equal(ours, theirs)


@pytest.mark.parametrize("other", [-1, 3])
def test_a_transpose_refuses_an_entry_outside_the_other_side(other):
    rows = Rows(np.array([0, 1]), np.array([other], np.int32), np.ones(1, np.float32), np.ones(1, np.int64))
    with pytest.raises(IndexError):
        transpose(rows, 3)


@pytest.mark.parametrize("seed", range(40))
def test_the_latest_places_equal_those_of_a_full_sort(seed):
    random = np.random.default_rng(seed)
    times = random.integers(random.choice([1, 5, 10**9]), size=random.choice([0, 7, 100, 5_000]))
    times, count = np.sort(times) if seed % 3 == 0 else times, int(random.integers(1, 120))
    latest = sorted(range(len(times)), key=lambda place: (-times[place], place))[:count]
    assert latest_places(times, count).tolist() == sorted(latest, key=lambda place: (times[place], place))
