import numpy as np
import pytest

from stream_lfm.evaluate.histories import by_user
from stream_lfm.model.quality import clearly_worse
from stream_lfm.model.table import ItemTable
from tests.support.tastes import grouped_log, model_of


def split(later=1_000, seed=0):
    log = grouped_log(users=300, seed=seed)
    known = log.take(slice(-later))
    return known, (by_user(known, 300), by_user(log.take(slice(-later, None)), 300))


def scrambled(table, columns):
    rows = table.rows.copy()
    rows[:, columns] = np.random.default_rng(0).permutation(rows[:, columns])
    return ItemTable(table.params, rows)


@pytest.mark.parametrize("feedback", ["ratings", "implicit"])
@pytest.mark.parametrize("seed", range(4))
def test_good_generations_pass(feedback, seed):
    known, rows = split(seed=seed)
    live = model_of(known, feedback).table
    for settings in ({"factors": 8}, {"factors": 64}, {"previous": live, "iterations": 2}):
        assert clearly_worse(model_of(known, feedback, **settings).table, live, *rows) is None


@pytest.mark.parametrize(("head", "measure"), [("rating", "RMSE"), ("ranking", "nDCG")])
def test_a_broken_head_is_refused_and_may_be_replaced(head, measure):
    known, rows = split()
    good = model_of(known).table
    broken = scrambled(good, getattr(good.params, head))
    assert measure in clearly_worse(broken, good, *rows)
    assert clearly_worse(good, broken, *rows) is None


def test_with_few_events_only_sanity_is_checked():
    known, rows = split(later=20)
    good = model_of(known).table
    broken = scrambled(good, slice(64))
    assert clearly_worse(broken, good, *rows) is None
    broken.rows[3, 0] = np.nan
    assert "finite" in clearly_worse(broken, good, *rows)
