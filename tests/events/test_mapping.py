import json

import pytest

from stream_lfm.errors import UsageError
from stream_lfm.events.advice import suggest_settings
from stream_lfm.events.batch import Op
from stream_lfm.events.types import EventTypes
from stream_lfm.settings.fields import FieldSettings
from stream_lfm.settings.loading import load_settings
from tests.support.batches import RECORD_TIME, decode, rows_of

ROW = {"user_id": 1, "movie_id": 2, "score": 4}
STANDARD = [{"user": "u", "item": "i", "rating": 3}, {"op": "delete", "user": "u", "item": "i"}]


def test_debezium_changes_and_standard_events_share_a_topic():
    changes = [
        {"payload": {"op": "c", "before": None, "after": ROW, "ts_ms": 1_700_000_000_000}},
        {"payload": {"op": "d", "before": ROW, "after": None, "ts_ms": 1_700_000_001_000}},
    ]
    batch = decode(
        changes + STANDARD,
        user_field="payload.after.user_id|payload.before.user_id",
        item_field="payload.after.movie_id|payload.before.movie_id",
        rating_field="payload.after.score",
        timestamp_field="payload.ts_ms",
        type_field="payload.op",
        event_types={"d": "delete", "*": "rate"},
    )
    assert batch.op.tolist() == [Op.RATE, Op.DELETE] * 2
    assert rows_of(batch)[::2] == [("1", "2", 4, 1_700_000_000_000_000), ("u", "i", 3, RECORD_TIME)]


def test_a_top_level_debezium_delete_is_not_read_as_a_rating():
    records = [ROW | {"op": "u"}, ROW | {"op": "d"}]
    batch = decode(records, user_field="user_id", item_field="movie_id", rating_field="score")
    assert batch.op.tolist() == [Op.RATE, Op.DELETE]


def test_event_types_give_weights_or_are_ignored():
    records = [{"user": "u", "item": "i", "event": name} for name in ("view", "Purchase", "scroll", "share")]
    batch = decode(records, "implicit", event_types={"view": "1", "purchase": "5", "scroll": "ignore"})
    assert [batch.type_names[number] for number in batch.type] == ["view", "purchase"]
    assert [(reject.position, reject.kind) for reject in batch.rejects] == [(3, "unknown_type")]


def test_ignoring_other_types_keeps_standard_ops():
    assert len(decode(STANDARD, type_field="op", event_types={"*": "ignore"})) == 2


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"rating_min": 5, "rating_max": 1}, "above rating_max"),
        ({"item_field": "orders.*.lines.*.sku"}, "only one"),
        ({"user_field": "item"}, "user_field"),
    ],
)
def test_contradictory_settings(settings, message):
    with pytest.raises(UsageError, match=message):
        load_settings(**settings)


def test_a_type_with_no_meaning():
    with pytest.raises(UsageError, match="view must be a weight"):
        decode([], event_types={"view": "often"})


@pytest.mark.parametrize(
    ("sample", "advice"),
    [
        (
            {"payload": {"before": ROW, "after": ROW}},
            "STREAM_LFM_USER_FIELD=payload.after.user_id STREAM_LFM_ITEM_FIELD=payload.after.movie_id "
            "STREAM_LFM_RATING_FIELD=payload.after.score",
        ),
        ({"user": {"id": 1}, "item": 2, "rating": 3}, "STREAM_LFM_USER_FIELD=user.id"),
        ({"user": 1, "item": 2}, "STREAM_LFM_FEEDBACK=implicit"),
        ({"who": 1, "what": 2}, "STREAM_LFM_USER_FIELD and"),
        (b"\0\0\0\0\1abc", "STREAM_LFM_SCHEMA_REGISTRY_URL"),
        (b"GET /index.html", "STREAM_LFM_TOPIC"),
    ],
)
def test_advice(sample, advice):
    value = json.dumps(sample).encode() if isinstance(sample, dict) else sample
    assert advice in suggest_settings([value], FieldSettings(), "ratings")


@pytest.mark.parametrize("feedback", ["ratings", "implicit"])
def test_advice_names_the_quantity_that_a_file_would_be_weighted_by(feedback):
    order = json.dumps({"CustomerID": 1, "StockCode": "A", "Quantity": -6, "UnitPrice": 2.5}).encode()
    advice = suggest_settings([order], FieldSettings(), feedback)
    assert "STREAM_LFM_RATING_FIELD=Quantity" in advice
    assert ("STREAM_LFM_FEEDBACK=implicit" in advice) == (feedback == "ratings")


LINES = {"item_field": "order.lines.*.sku", "rating_field": "order.lines.*.n"}


def order(*lines, **more):
    return {"user": "u", "order": {"lines": [{"sku": sku, "n": n} for sku, n in lines]}} | more


def test_a_list_of_items_is_accepted_or_rejected_whole():
    records = [
        order(("a", 1), ("b", 2)),
        order(("c", 1), (" ", 1), ("d", "x")),
        order(("c", 1), ("d", 1e16)),
        order(),
        order(*[("a", 1)] * 1001),
        order(("e", 3)),
    ]
    batch = decode(records, **LINES)
    assert ([row[1:3] for row in rows_of(batch)], batch.position.tolist()) == (
        [("a", 1), ("b", 2), ("e", 3)],
        [0, 0, 5],
    )
    assert [(reject.position, reject.user) for reject in batch.rejects] == [(n, "u") for n in (1, 2, 3, 4)]
    assert batch.rejects[1].raw == json.dumps(records[2]).encode()


def test_an_impression_is_not_spread_by_a_path_into_items():
    batch = decode([{"op": "impression", "user": "u", "items": ["a", "b"]}], item_field="items.*")
    assert [row[1] for row in rows_of(batch)] == ["a", "b"]


def test_two_lines_of_one_item_are_not_one_event_sent_twice():
    batch = decode([order(("a", 1), ("b", 1), ("a", 1), event_id="e")], "implicit", **LINES)
    assert batch.event_ids == {0: "e", 1: "e", 2: "e#2"}


@pytest.mark.parametrize(
    "given",
    ["view=1,buy=5*quantity", '{"view": 1, "buy": "5*quantity"}', {"view": 1.0, "buy": "5 * quantity"}, None],
)
def test_event_types_in_every_form(tmp_path, given):
    (tmp_path / "a.toml").write_text('event_types = { view = 1, buy = "5*quantity" }')
    settings = load_settings(event_types=given) if given else load_settings(tmp_path / "a.toml")
    assert EventTypes(settings.event_types) == EventTypes({"view": "1", "buy": "5*quantity"})
