"""The short cuts that large inputs take give the results of the long way."""

from dataclasses import replace

import numpy as np
import pytest

from stream_lfm.errors import GapError
from stream_lfm.events.batch import Span
from stream_lfm.maintain import bulk_load as load
from stream_lfm.maintain.contents import current_ratings
from stream_lfm.store.layout import Side, key_of
from stream_lfm.store.store import Store
from stream_lfm.update.solver import DueRows, FoldInSolver
from tests.support.batches import decode, rows_of
from tests.support.direct import random_events, rate
from tests.update.test_updater import reference_item, trained


def clicks(source, start, end):
    batch = decode([{"user": "u", "item": f"i{n % 2}"} for n in range(start, end)], "implicit")
    return replace(batch, position=np.arange(start, end), span=Span(source, start, end))


@pytest.fixture
def store(settings):
    with Store.open(replace(settings, feedback="implicit")) as store:
        yield store


def test_a_load_joins_batches_up_to_its_limit_and_counts_each_event_once(store, monkeypatch):
    monkeypatch.setattr(load, "_EVENTS_PER_WRITE", 25)
    batches = [clicks("a", 0, 10), clicks("a", 10, 20), clicks("a", 20, 30), clicks("b", 0, 10)]
    spans = [batch.span for batch in load._joined(batches)]
    assert spans == [Span("a", 0, 20), Span("a", 20, 30), Span("b", 0, 10)]

    assert load.load_batches(store, store.settings, batches[:1], train=False).applied == 10
    assert load.load_batches(store, store.settings, batches, train=False)[:2] == (30, 10)
    assert [row[2] for batch in current_ratings(store) for row in rows_of(batch)] == [20, 20]


def test_joining_does_not_hide_a_gap(store):
    with pytest.raises(GapError):
        load.load_batches(store, store.settings, [clicks("a", 0, 10), clicks("a", 20, 30)], train=False)


def test_a_giant_item_is_solved_from_a_sample_of_its_users(settings, monkeypatch):
    crowd = [rate(f"u{user}", "hit", 4.5 + (user % 2) / 2) for user in range(6_000)]
    direct = trained(settings, random_events(0, 20_000, users=6_000) + crowd)
    monkeypatch.setattr("stream_lfm.update.solver.SAMPLED_USERS", 2_000)
    read, keys = direct.store.factors.read, []
    solver = FoldInSolver(direct.store)
    solver.sync()
    with monkeypatch.context() as spied:
        spied.setattr(direct.store.factors, "read", lambda *call: keys.extend(call[2]) or read(*call))
        solver.solve(DueRows(Side.ITEM, np.array([key_of("hit"), key_of("i1")]), np.ones(2, np.int64)))
    assert 1_800 < len(keys) < 2_000 + direct.row(Side.ITEM, "i1").counts[0]

    params, stored = direct.store.generations.live().params, direct.row(Side.ITEM, "hit")
    ranking, rating = reference_item(direct, "hit")
    assert stored.counts[0] == 6_000
    assert np.linalg.norm(stored.vectors[0, params.ranking] - ranking) < 0.25 * np.linalg.norm(ranking)
    assert abs(stored.vectors[0, params.bias] - rating[-1]) * params.scale < 0.05
    neighbour = direct.row(Side.ITEM, "i1").vectors[0, params.rating]
    np.testing.assert_allclose(neighbour, reference_item(direct, "i1")[1], atol=1e-3)
