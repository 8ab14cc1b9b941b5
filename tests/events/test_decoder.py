import json
import time
from datetime import UTC, datetime
from decimal import Decimal

import numpy as np
import pytest

from stream_lfm.events.batch import EventBatch, ItemDetails, Op
from stream_lfm.events.decoder import EventDecoder
from stream_lfm.events.encoder import encode_batch
from stream_lfm.events.event import Event
from stream_lfm.settings.fields import FieldSettings
from tests.support.batches import RECORD_TIME, decode, rows_of

GOOD = {"user": "u", "item": "i", "rating": 4}
NOON = 1_700_000_000_000_000


def test_bad_records_do_not_harm_their_neighbours():
    batch = decode([GOOD, b'{"user":', None, b'{"user":"u","item":"i","rating":NaN}', GOOD | {"item": "j"}])
    assert rows_of(batch) == [("u", "i", 4, RECORD_TIME), ("u", "j", 4, RECORD_TIME)]
    assert batch.position.tolist() == [0, 4]
    assert [(r.position, r.kind, r.time) for r in batch.rejects] == [
        (n, "malformed", RECORD_TIME) for n in (1, 2, 3)
    ]
    assert batch.rejects[0].raw == b'{"user":'


def test_halves_of_a_record_are_not_joined():
    batch = decode([b'{"user":"u","item":', b'"i","rating":4}', json.dumps(GOOD).encode() * 2])
    assert (len(batch), len(batch.rejects)) == (0, 3)


def test_ids_are_text():
    batch = decode(
        [GOOD | {"user": user} for user in (7, "7", 7.0, "007", 2**53 + 1, 10**30, "用户", " a/b ")]
    )
    assert batch.user_ids == ["7", "007", str(2**53 + 1), str(10**30), "用户", " a/b "]
    assert batch.user.tolist() == [0, 0, 0, 1, 2, 3, 4, 5]


def nested(depth):
    return json.loads("[" * (depth - 1) + "]" * (depth - 1))


@pytest.mark.parametrize(
    ("change", "kind"),
    [
        ({"user": None}, "missing_field"),
        ({"item": " "}, "missing_field"),
        ({"user": True}, "bad_id"),
        ({"user": 1.5}, "bad_id"),
        ({"user": 2.0**53}, "bad_id"),
        ({"item": {"id": 1}}, "bad_id"),
        ({"item": "x" * 513}, "bad_id"),
        ({"item": "a\0"}, "bad_id"),
        ({"event_id": "x" * 513}, "bad_id"),
        ({"rating": None}, "missing_rating"),
        ({"rating": True}, "bad_rating"),
        ({"rating": "NaN"}, "bad_rating"),
        ({"rating": "1_0"}, "bad_rating"),
        ({"rating": -1e16}, "out_of_scale"),
        ({"timestamp": -1}, "bad_timestamp"),
        ({"timestamp": True}, "bad_timestamp"),
        ({"timestamp": "01/02/2024"}, "bad_timestamp"),
        ({"timestamp": time.time() + 3 * 86400}, "future_timestamp"),
        ({"timestamp": 253402300799}, "future_timestamp"),
        ({"timestamp": "9999-12-31"}, "future_timestamp"),
        ({"timestamp": 1e300}, "future_timestamp"),
        ({"op": "remove"}, "unknown_op"),
        ({"op": ["delete"]}, "unknown_op"),
        ({"op": "set_item", "tags": "Crime"}, "bad_details"),
        ({"op": "set_item", "title": "x" * 1001}, "bad_details"),
        ({"op": "set_item", "available": "no"}, "bad_details"),
        ({"op": "set_item", "attributes": [1]}, "bad_details"),
        ({"op": "set_item", "attributes": {"a<b": 1}}, "bad_details"),
        ({"op": "set_item", "attributes": {"a": {"b": 1}}}, "bad_details"),
        ({"op": "set_item", "attributes": {"a": "x" * 1001}}, "bad_details"),
        ({"op": "set_item", "attributes": dict.fromkeys(map(str, range(101)), 1)}, "bad_details"),
        ({"op": "merge_users"}, "missing_field"),
        ({"op": "merge_users", "into": "u"}, "bad_id"),
        ({"op": "impression", "items": []}, "bad_details"),
        ({"op": "impression", "items": ["a", " "]}, "missing_field"),
        ({"op": "impression", "items": list(range(101))}, "bad_details"),
        ({"op": "impression", "items": ["a"], "label": "é" * 33}, "bad_details"),
        ({"rating": "1,234"}, "bad_rating"),
        ({"extra": "x" * 70_000}, "too_large"),
        ({"extra": nested(33)}, "too_large"),
        ({"extra": json.loads('{"a":' * 32 + "1" + "}" * 32)}, "too_large"),
    ],
)
def test_rejected(change, kind):
    batch = decode([GOOD | {"user": "first"}, GOOD | change])
    assert [(reject.position, reject.kind) for reject in batch.rejects] == [(1, kind)]
    assert (batch.user_ids, batch.item_ids) == (["first"], ["i"])


def test_within_the_limits():
    batch = decode([GOOD | {"extra": nested(32)}, GOOD | {"extra": "[{" * 99}, GOOD | {"user": "x" * 512}])
    assert len(batch) == 3


def test_zero_negative_and_quoted_ratings():
    assert decode([GOOD | {"rating": r} for r in (0, -2.5, "4.5")]).value.tolist() == [0, -2.5, 4.5]


def test_configured_scale_and_the_rejects_user():
    batch = decode([GOOD | {"rating": r} for r in (1, 5, 9999, 0)], rating_min=1, rating_max=5)
    assert batch.value.tolist() == [1, 5]
    assert [(reject.kind, reject.user) for reject in batch.rejects] == [("out_of_scale", "u")] * 2


def test_implicit_weight_defaults_to_one():
    records = [{"user": "u", "item": "i"}, GOOD | {"rating": None}, GOOD, GOOD | {"rating": -1}]
    assert decode(records, "implicit").value.tolist() == [1, 1, 4, -1]


@pytest.mark.parametrize(
    "timestamp",
    [
        1_700_000_000,
        1.7e12,
        NOON,
        NOON * 1000,
        "1700000000",
        "2023-11-14 22:13:20",
        "2023-11-14T23:13:20+01:00",
        "2023-11-14T23:13:20+01:00[Europe/Paris]",
        "2023-11-14 22:13:20 UTC",
        "2023-11-14 22:13:20 +0000 UTC",
        "Tue Nov 14 2023 14:13:20 GMT-0800 (Pacific Standard Time)",
        "Tue Nov 14 22:13:20 +0000 2023",
        "14/Nov/2023:22:13:20 +0000",
        "11/14/2023 10:13:20 PM",
        20231114221320,
        "20231114221320",
    ],
)
def test_timestamp_forms(timestamp):
    assert decode([GOOD | {"timestamp": timestamp}]).time.tolist() == [NOON]


def test_a_compact_date_is_a_date_and_its_second_in_1970_stays_one():
    batch = decode([GOOD | {"timestamp": value} for value in (20240301, "20240301", "1970-08-23T06:18:21")])
    assert (batch.time // 10**6).tolist() == [1_709_251_200, 1_709_251_200, 20240301]
    assert decode(encode_batch(batch)[1]).time.tolist() == batch.time.tolist()


def test_plain_lines():
    batch = decode(
        [b"u,007,4.5\n", b'"a,b", j , 3,1700000000', b"hello, world", b"user,item,rating", b"a,b,1\nc"]
    )
    assert rows_of(batch) == [("u", "007", 4.5, RECORD_TIME), ("a,b", "j", 3, NOON)]
    assert len(batch.rejects) == 3


def from_events(events):
    return EventDecoder(FieldSettings(), "ratings").from_events(events, NOON)


def test_python_values():
    moment = datetime(2020, 1, 1, tzinfo=UTC)
    batch = from_events(
        [
            Event(user=np.int64(7), item=np.str_("i"), rating=np.float32(4.5), timestamp=moment),
            {"user": "u", "item": 1, "rating": Decimal("2.5")},
            Event(user="u", item="i", rating=float("nan")),
            Event(user="u", item="i", rating=np.True_),
            Event(user="\ud800", item="i", rating=1),
            Event(user=10**5000, item="i", rating=10**5000),
            "text",
        ]
    )
    assert rows_of(batch) == [("7", "i", 4.5, int(moment.timestamp()) * 10**6), ("u", "1", 2.5, NOON)]
    assert [reject.position for reject in batch.rejects] == [2, 3, 4, 5, 6]


EVERY_OP = [
    Event(user="u", item="i", rating=0.1, timestamp=1_700_000_000.000001, event_id=5),
    Event(op="delete", user="v", item="i"),
    Event(op="forget_user", user="w"),
    Event(
        op="set_item",
        item="j",
        title="Heat",
        tags=[],
        available=False,
        attributes={"price": 9.5, "region": ["de"], "old": None},
    ),
    Event(op="delete_item", item="k"),
    Event(op="merge_users", user="guest", into="u"),
    Event(op="impression", user="u", items=["b", "i", "b"], label="home"),
    Event(op="impression", user="u", items=[7]),
]


def test_encoding_and_decoding_change_nothing():
    keys, values = encode_batch(from_events(EVERY_OP))
    batch = decode(values)
    assert keys == [b"u", b"v", b"w", b"j", b"k", b"guest", b"u", b"u"]
    assert batch.op.tolist() == [*Op, Op.IMPRESSION, Op.IMPRESSION]
    assert [row[:3] for row in rows_of(batch)] == [
        ("u", "i", 0.1),
        ("v", "i", 0),
        ("w", None, 0),
        (None, "j", 0),
        (None, "k", 0),
        ("guest", None, 0),
        ("u", "b", 0),
        ("u", "i", 0),
        ("u", "7", 0),
    ]
    assert batch.time.tolist() == [NOON + 1] + [RECORD_TIME] * 8
    assert batch.timed.tolist() == [True] + [False] * 8
    assert batch.arrival.tolist() == [RECORD_TIME] * 9
    assert batch.position.tolist() == [0, 1, 2, 3, 4, 5, 6, 6, 7]
    assert (batch.event_ids, batch.into, batch.labels) == ({0: "5"}, {5: "u"}, {6: "home", 7: "home"})
    assert batch.details == {
        3: ItemDetails("Heat", (), False, {"price": 9.5, "region": ("de",), "old": None})
    }


def test_untimed_events_of_one_call_keep_their_order():
    batch = from_events([GOOD, Event(op="forget_user", user="u"), GOOD, GOOD | {"op": "delete"}, GOOD])
    assert (batch.time - NOON).tolist() == [0, 0, 1, 1, 2]


def test_attributes_are_numbers_text_or_lists():
    given = {
        "n": np.int64(3),
        "new": True,
        "sizes": [42, "XL", 42],
        "ean": 2**60,
        "day": datetime(2024, 1, 2).date(),
    }
    assert from_events([Event(op="set_item", item="i", attributes=given)]).details[0].attributes == {
        "n": 3.0,
        "new": "true",
        "sizes": ("42", "XL"),
        "ean": str(2**60),
        "day": "2024-01-02",
    }


def test_other_fields_of_set_item_are_attributes_where_they_can_be():
    event = {
        "op": "set_item",
        "item": "i",
        "price": 1,
        "type": "mug",
        "a<b": 1,
        "spec": {},
        "attributes": {"price": 2},
    }
    for batch in (decode([event]), from_events([event]), decode(encode_batch(decode([event]))[1])):
        assert batch.details[0].attributes == {"price": 2, "type": "mug"}


TYPES = {
    "view": 1,
    "Purchase": "5*quantity",
    "return": "-5 * quantity",
    "unlike": "delete",
    "scroll": "ignore",
}
TYPED = [
    {"type": "view", "rating": 7},
    {"type": " PURCHASE", "quantity": 3},
    {"type": "purchase", "rating": 2, "quantity": 3},
    {"event": "purchase"},
    {"type": "return", "quantity": -2},
    {"type": "unlike"},
    {"type": "scroll", "user": None},
    {"quantity": 9},
    {"type": "share"},
    {"op": "set_item", "type": "book"},
]


@pytest.mark.parametrize("way", ["kafka", "python", "python, then kafka"])
def test_types_mean_the_same_on_every_way_in(way):
    events = [{"user": "u", "item": "i"} | fields for fields in TYPED]
    decoder = EventDecoder(
        FieldSettings(event_types={"*": "ignore"}), "implicit", TYPES
    )  # the stored ones win
    batch = decoder.from_events(events, NOON)
    values = [json.dumps(event).encode() for event in events] if way == "kafka" else encode_batch(batch)[1]
    if way != "python":
        batch = decoder.decode(values, range(len(values)), NOON)
    names = [*batch.type_names, None]
    assert list(
        zip(batch.op.tolist(), (names[n] for n in batch.type), batch.value.tolist(), strict=True)
    ) == [
        (Op.RATE, "view", 1),
        (Op.RATE, "purchase", 3),
        (Op.RATE, "purchase", 2),
        (Op.RATE, "purchase", 1),
        (Op.RATE, "return", 2),
        (Op.DELETE, None, 0),
        (Op.RATE, None, 1),
        (Op.SET_ITEM, None, 0),
    ]
    assert [reject.kind for reject in batch.rejects] == ["unknown_type"] * ("then" not in way)


def test_a_type_is_kept_where_none_is_configured():
    batch = decode([GOOD | {"type": "View"}, GOOD | {"type": {"own": 1}}, GOOD], "implicit")
    assert (batch.type_names, batch.type.tolist(), batch.value.tolist()) == (["view"], [0, -1, -1], [4] * 3)


def test_with_ratings_a_type_gives_the_rating():
    batch = decode(
        [GOOD | {"type": "like"}, GOOD | {"type": "stars"}], event_types={"like": 5, "stars": "rate"}
    )
    assert (batch.value.tolist(), batch.type_names) == ([5, 4], [])


def test_take_and_join():
    batch = from_events(EVERY_OP)
    last, first = batch.take(np.array([2, 3])), batch.take(np.array([0, 1]))
    assert (last.user_ids, last.item_ids, list(last.details)) == (["w"], ["j"], [1])
    assert encode_batch(EventBatch.join([first, last, batch.take(np.arange(4, 9))])) == encode_batch(batch)
