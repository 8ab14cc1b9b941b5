import numpy as np
import pytest
from msgspec.structs import replace

from stream_lfm.evaluate.dataset import by_user
from stream_lfm.model.table import ItemTable
from stream_lfm.retrain.gate import clearly_worse, defect_of
from tests.support.tastes import grouped_log, log_of, model_of


def split(later=1_000, seed=0):
    log = grouped_log(users=300, seed=seed)
    known = log.take(slice(-later))
    return known, (by_user(known, 300), by_user(log.take(slice(-later, None)), 300))


def scrambled(table, columns):
    rows = table.rows.copy()
    rows[:, columns] = np.random.default_rng(0).permutation(rows[:, columns])
    return ItemTable(table.params, rows)


def objection(candidate, live, rows):
    return clearly_worse(candidate, rows, live, rows)


@pytest.mark.parametrize("feedback", ["ratings", "implicit"])
@pytest.mark.parametrize("seed", range(4))
def test_good_generations_pass(feedback, seed):
    known, rows = split(seed=seed)
    live = model_of(known, feedback).table
    for settings in ({"factors": 8}, {"factors": 64}, {"previous": live, "iterations": 2}):
        candidate = model_of(known, feedback, **settings).table
        assert (defect_of(candidate), objection(candidate, live, rows)) == (None, None)


@pytest.mark.parametrize(("head", "measure"), [("rating", "RMSE"), ("ranking", "nDCG")])
def test_a_broken_head_is_refused_and_may_be_replaced(head, measure):
    known, rows = split()
    good = model_of(known).table
    broken = scrambled(good, getattr(good.params, head))
    assert measure in objection(broken, good, rows)
    assert objection(good, broken, rows) is None


def test_a_broken_blend_is_refused():
    known, rows = split()
    good = model_of(known).table

    def times(factor):
        blend = {name: (factor * np.array(weights)).tolist() for name, weights in good.params.blend.items()}
        return ItemTable(replace(good.params, blend=blend), good.rows, good.associations)

    assert "nDCG" in objection(times(-1), good, rows)
    assert "finite" in defect_of(times(np.nan))


def test_with_few_events_only_sanity_is_checked():
    known, rows = split(later=20)
    good = model_of(known).table
    broken = scrambled(good, slice(64))
    assert (objection(broken, good, rows), defect_of(broken)) == (None, None)
    broken.rows[3, 0] = np.nan
    assert "finite" in defect_of(broken)


@pytest.mark.parametrize("feedback", ["ratings", "implicit"])
def test_factors_that_died_out_are_a_defect(feedback):
    assert "zero" in defect_of(model_of(grouped_log(), feedback, regularisation=100).table)


@pytest.mark.parametrize(
    "events", [[(n, n % 50, 1) for n in range(500)], [(n % 50, n, 1) for n in range(500)]]
)
def test_data_with_no_structure_needs_no_factors(events):
    assert defect_of(model_of(log_of(events), "implicit").table) is None
