import numpy as np
import pytest

from stream_lfm.model import content
from stream_lfm.model.content import ContentIndex, terms_of


def terms(title, *tags):
    return set(terms_of(np.array([0]), [title], [tags]).hashes.tolist())


def index_of(titles):
    return ContentIndex(terms_of(np.arange(len(titles)), titles, [()] * len(titles)), len(titles))


@pytest.mark.parametrize(
    ("one", "other", "shared"),
    [
        ("Toy Story (1995)", "TOY-story", 2),
        ("Toy Story 2", "Iron Man 2", 0),
        ("Straße", "STRASSE", 1),
        ("caf\u00e9", "cafe\u0301", 1),
        ("Война и мир", "Мир", 1),
        ("हिन्दी किताब", "हिन्दी", 1),
        ("हिन्दी", "हिना", 0),
        ("東京物語", "東京タワー", 1),
        ("a\x1eb\ud800c", "c b", 2),
    ],
)
def test_titles_share_words_in_any_script(one, other, shared):
    assert len(terms(one) & terms(other)) == shared


def test_a_tag_is_one_term_apart_from_words():
    assert len(terms("drama", "Drama", "drama", "science fiction")) == 3


def test_an_item_has_a_bounded_number_of_terms():
    assert len(terms(" ".join(f"w{n}" for n in range(10_000)), "tag")) == content.MOST_TERMS


def test_cosines_equal_plain_tf_idf():
    has = np.random.default_rng(0).random((30, 12)) < 0.4
    has[:, 0] = True
    index = index_of([" ".join(f"w{word}" for word in np.flatnonzero(row)) for row in has])
    vectors = has * np.log(31 / has.sum(axis=0))
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    np.testing.assert_allclose(index.cosines(np.arange(30)) + np.eye(30), vectors @ vectors.T, atol=1e-5)


def test_term_factors_equal_a_ridge_regression():
    random = np.random.default_rng(0)
    index = index_of([f"a{item % 3} b{item % 4}" for item in range(40)])
    x, factors = np.zeros((40, 7)), random.normal(size=(40, 5)).astype(np.float32)
    x[np.arange(40).repeat(2), index.by_item.items] = index.by_item.values[:, 0]
    expected = np.linalg.solve(x.T @ x + content.REGRESSION_RIDGE * np.eye(7), x.T @ factors)
    np.testing.assert_allclose(index.regress(factors, np.full(40, 5.0)).factors, expected, atol=1e-4)


@pytest.mark.parametrize("patched_from", [0, 10**9])
def test_changed_titles_count_at_once(monkeypatch, patched_from):
    monkeypatch.setattr(content, "PATCHED_FROM", patched_from)
    index = index_of([f"kind{item % 50}" for item in range(100)])
    for rows, titles in (([0, 100], ["kind1", "novel"]), ([2, 101], [None, "novel"])):
        changes = [(np.array(rows), terms_of(np.array(rows), titles, [(), ()]))]
        index = index.changed(changes, 102)
    assert bool(index.patched_items) == (not patched_from)
    alike = index.cosines(np.arange(102)) > 0.99
    assert [np.flatnonzero(alike[row]).tolist() for row in (0, 50, 2, 100)] == [[1, 51], [], [], [101]]
    by_item = index.by_term.transposed(102)
    np.testing.assert_array_equal(by_item.indptr, index.by_item.indptr)
    np.testing.assert_array_equal(by_item.items, index.by_item.items)
