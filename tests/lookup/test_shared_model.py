import pytest

from stream_lfm import Recommender
from stream_lfm.lookup.serving_model import ServingModel
from stream_lfm.store import feed
from tests.lookup.test_serving_model import FAN, ask_everything
from tests.support.cinema import LATER, ids, outline, rate


@pytest.fixture
def loads(monkeypatch):
    """Grows by one for each model that is read from Redis."""
    loads, load = [], ServingModel.__init__
    monkeypatch.setattr(ServingModel, "__init__", lambda *given: loads.append(load(*given)))
    return loads


def test_a_generation_is_loaded_once_and_each_process_follows_the_feed(lfm, settings, tmp_path, loads):
    with Recommender(settings, folder=tmp_path) as first, Recommender(settings, folder=tmp_path) as second:
        for generation in range(2):
            expected, before = outline(ask_everything(lfm)), len(loads)
            assert outline(ask_everything(first)) == outline(ask_everything(second)) == expected
            assert len(loads) == before + 1
            best = first.recommend(FAN)[0].item
            lfm.set_item(best, title="Renamed", available=False)
            lfm.ingest([rate(FAN, f"new-{generation}", 5, LATER), rate("newcomer", "crime-2", 5, LATER)])
            for reader in (first, second):
                assert outline(ask_everything(reader)) == outline(ask_everything(lfm))
                assert reader.item(best).title == "Renamed"
            lfm.retrain()


def test_a_late_process_does_not_trust_a_file_that_the_feed_has_left_behind(
    lfm, settings, tmp_path, monkeypatch
):
    monkeypatch.setattr(feed, "_BYTE_LIMIT", 1)
    with Recommender(settings, folder=tmp_path) as first:
        gone = ids(first.recommend(FAN, 3))
    for item in gone:
        lfm.set_item(item, available=False)
    with Recommender(settings, folder=tmp_path, background=True) as late:
        assert ids(late.recommend(FAN)) == ids(lfm.recommend(FAN))
        assert not late.item(gone[0]).available


def test_a_full_disk_costs_only_the_sharing(lfm, settings, tmp_path, caplog):
    (tmp_path / "model.new").symlink_to("/dev/full")
    with Recommender(settings, folder=tmp_path) as reader:
        assert ids(reader.recommend(FAN)) == ids(lfm.recommend(FAN))
    assert "keeps its own copy" in caplog.text
