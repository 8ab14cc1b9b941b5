from collections import Counter

import numpy as np
import pytest

from stream_lfm.model import links
from stream_lfm.model.links import count_links
from stream_lfm.model.rows import history_of
from tests.support.tastes import SECOND, grouped_log, log_of, model_of


def as_matrix(lists, column=0):
    matrix = np.zeros((len(lists.indptr) - 1,) * 2)
    matrix[np.arange(len(matrix)).repeat(np.diff(lists.indptr)), lists.items] = lists.values[:, column]
    return matrix


@pytest.fixture(scope="module")
def model():
    return model_of(grouped_log(users=60, items=40, each=15), "implicit")


def test_follows_and_baskets_equal_plain_counts(model):
    counted, totals = count_links(model.params, model.rows, 40), Counter(model.rows.other.tolist())
    direct, after, together = np.zeros((3, 40, 40))
    for user in range(60):
        items, _, times = history_of(model.rows, user)
        for first, second in np.ndindex(15, 15):
            pair, distance = (items[first], items[second]), second - first
            direct[pair] += distance == 1
            after[pair] += 1 / distance if 0 < distance <= 10 else 0
            together[pair] += distance != 0 and abs(times[first] - times[second]) <= 3_600 * SECOND
    shrunk = np.array([totals[item] + 3 for item in range(40)])
    for column, expected in enumerate((direct, after, after.T)):
        np.testing.assert_allclose(
            as_matrix(counted["follows"], column), expected / shrunk[:, None] ** 0.75, rtol=1e-5
        )
    expected = together / shrunk[:, None] ** 0.75 / shrunk**0.25
    np.testing.assert_allclose(as_matrix(counted["baskets"]), expected, rtol=1e-5)


def test_neighbours_are_the_best_cosines(model, monkeypatch):
    monkeypatch.setattr(links, "LONGEST", 5)
    columns = np.zeros((60, 40))
    columns[np.arange(60).repeat(15), model.rows.other] = 1
    products = columns.T @ columns
    cosines = (products - np.diag(products.diagonal())) / np.sqrt(np.outer(*[products.diagonal() + 1] * 2))
    kept = as_matrix(count_links(model.params, model.rows, 40)["neighbours"])
    np.testing.assert_allclose(kept[kept > 0], cosines[kept > 0], rtol=1e-5)
    np.testing.assert_allclose(
        np.sort(kept)[:, -6:], np.sort(cosines)[:, -6:] * [0, 1, 1, 1, 1, 1], rtol=1e-5
    )


def test_renumbered_lists_name_the_same_items(model):
    lists, numbers = model.table.associations.links["follows"], np.random.default_rng(0).permutation(50)[:40]
    moved = as_matrix(lists.renumbered(numbers.astype(np.int32)), 2)
    np.testing.assert_array_equal(moved[numbers][:, numbers], as_matrix(lists, 2))


def test_dislikes_and_later_entries_link_nothing():
    model = model_of(log_of([(user, item, (5, 5, 1, 5)[item]) for item in range(4) for user in range(5)]))
    counted = count_links(model.params, model.rows, 4, until=int(np.sort(model.rows.time)[14]))
    assert all(set(lists.items.tolist()) == {0, 1} for lists in counted.values())


def test_without_timestamps_nothing_follows_anything():
    log = grouped_log(users=50)
    assert not len(model_of(log._replace(time=log.time * 0)).table.associations.links["follows"].items)
