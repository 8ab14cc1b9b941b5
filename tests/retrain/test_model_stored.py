"""The parts of a model that are not rows, on their way through Redis."""

from dataclasses import replace

import pytest

from stream_lfm import Event, Recommender
from stream_lfm.errors import RetrainRefusedError
from stream_lfm.lookup.arguments import id_keys
from stream_lfm.retrain.run import retrain
from stream_lfm.settings.model import ModelSettings
from stream_lfm.store.item_cache import ItemFactorCache, catalog_terms


def played(user, first, count=6):
    return [
        Event(user=user, item=f"t{(first + at) % 200}", timestamp=1e9 + 600 * first + at)
        for at in range(count)
    ]


@pytest.fixture
def player(settings):
    """Each user plays a run of consecutive tracks. One user goes from track 0 to track 100."""
    with Recommender(replace(settings, feedback="implicit")) as recommender:
        recommender.ingest([event for user in range(600) for event in played(f"u{user}", user)])
        recommender.ingest(
            Event(user="odd", item=item, timestamp=1e9 + at) for at, item in enumerate(["t0", "t100"])
        )
        recommender.retrain()
        yield recommender


def test_links_are_served_and_lose_a_forgotten_user_at_the_next_retrain(player):
    def linked():
        cache = ItemFactorCache.load(player.store, serving=True)
        source, target = cache.index.find(id_keys(["t0", "t100"]))
        lists = cache.table.associations.links["neighbours"]
        return target in lists.items[lists.indptr[source] : lists.indptr[source + 1]]

    assert player.recommend(context=["t50", "t51", "t52"])[0].item == "t53"
    assert linked()
    player.forget_user("odd")
    player.retrain()
    assert not linked()


def test_a_rollback_brings_back_the_whole_model(player):
    def scores():
        return [one.score for one in player.recommend("u7")]

    before = scores()
    retrain(player.store, ModelSettings(factors=4))
    assert scores() != pytest.approx(before, abs=1e-2)
    player.rollback()
    assert scores() == pytest.approx(before, abs=1e-4)


def test_a_dead_model_is_not_promoted_even_by_force(player):
    with pytest.raises(RetrainRefusedError, match="shrunk to zero"):
        retrain(player.store, ModelSettings(regularisation=100), force=True)


def test_training_sees_the_items_that_have_no_events(player):
    player.set_item("t1", title="rated")
    player.set_item("unrated", title="never played")
    items = ItemFactorCache.load(player.store).index
    rows = catalog_terms(player.store, items).rows.tolist()
    assert sorted(rows) == [items.find(id_keys(["t1"]))[0], len(items), len(items)]
    player.retrain()
    assert player.recommend("u7", allow=["unrated"])[0].item == "unrated"
