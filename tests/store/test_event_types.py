import numpy as np
import pytest

from stream_lfm.errors import UsageError
from stream_lfm.maintain.contents import stored_events
from stream_lfm.retrain.run import retrain
from stream_lfm.store.layout import key_of
from tests.support.direct import START, Direct, rate

TYPES = {"view": "1", "cart": "3", "purchase": "5*quantity", "return": "-5*quantity"}


def typed(item, kind, at=0, **more):
    return {"user": "u", "item": item, "type": kind, "timestamp": START + at, **more}


def totals(direct):
    return {item: value for (_, item), (value, _) in direct.ratings().items()}


def exported(direct):
    return [
        (batch.type_names[kind] if kind >= 0 else None, value)
        for batch in stored_events(direct.store)
        for kind, value in zip(batch.type, batch.value, strict=True)
    ]


@pytest.fixture
def shop(settings):
    return Direct(settings, feedback="implicit", event_types=TYPES)


def test_a_changed_weight_applies_to_the_whole_history(shop, settings):
    shop.ingest(typed("a", "view"), typed("a", "purchase", 1, quantity=2), rate("u", "b", 7, at=2))
    assert totals(shop) == {"a": 11, "b": 7}
    assert Direct(settings).store.event_types.setting == TYPES

    changed = Direct(settings, event_types={"view": "2"})
    shop.store.attach(create=True)
    assert totals(changed) == totals(shop) == {"a": 12, "b": 7}
    assert exported(changed) == [("view", 1), ("purchase", 2), (None, 7)]


def test_a_returned_purchase_is_no_like_on_either_side(shop):
    steps = ["view", "cart", "purchase", "return"]
    shop.ingest(*(typed("a", kind, at) for at, kind in enumerate(steps)))
    shop.ingest(typed("b", "purchase", quantity=2), typed("b", "return", 1))
    shop.assert_sound({("u", "a"): (0, START + 3), ("u", "b"): (5, START + 1)})
    _, entries, events, _ = shop.store.histories.read_users(np.array([key_of("u")]), events=True)
    assert shop.store.types.names_of(entries.types[-1]) == steps
    assert entries.types[0] == shop.store.type_mask(["Purchase", "return", "unheard of"])
    assert events.weight.tolist() == [1, 10, 3, -5, 5, -5]


def test_a_reader_learns_of_a_type_that_another_process_met(settings):
    writer, reader = (Direct(settings, feedback="implicit", event_types={"*": "2"}) for _ in range(2))
    writer.ingest(typed("a", "share"))
    assert totals(reader) == {"a": 2}
    assert exported(reader) == [("share", 1)]


def test_a_flood_of_type_names_keeps_its_weight_and_leaves_room(settings):
    direct = Direct(settings, feedback="implicit", event_types={"*": "2"})
    direct.ingest(*(typed("a", f"kind {number}") for number in range(100)))
    assert totals(direct) == {"a": 200}
    assert Direct(settings, event_types=TYPES).store.type_mask(["purchase"])
    with pytest.raises(UsageError, match="at most 62 types"):
        Direct(settings, event_types={f"listed {number}": "1" for number in range(63)})


def test_summed_events_of_a_type_without_a_quantity_export_one_by_one(shop):
    shop.ingest(*(typed("a", "view", 3_600 * hour) for hour in range(200)))
    retrain(shop.store, shop.settings)
    assert len(shop.store.histories.read_users(np.array([key_of("u")]), events=True)[2].time) < 60
    assert exported(shop) == [("view", 1)] * 200
