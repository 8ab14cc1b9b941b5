import json
import shlex
from collections import Counter
from dataclasses import replace
from uuid import UUID

import pytest

from stream_lfm.events.advice import suggest_settings
from stream_lfm.events.batch import Op
from stream_lfm.maintain.contents import current_ratings
from stream_lfm.settings.fields import FieldSettings
from stream_lfm.store.keyed_events import KeyedEvents
from stream_lfm.store.store import Store
from tests.files.reading import opened, saved
from tests.support.batches import decode, rows_of

NAMED = {"record_format": "debezium"}
BY_HAND = {
    "user_field": "payload.after.user_id|payload.before.user_id",
    "item_field": "payload.after.movie_id|payload.before.movie_id",
    "rating_field": "payload.after.score",
    "timestamp_field": "payload.ts_ms",
    "type_field": "payload.op",
    "event_types": {"d": "delete", "*": "rate"},
}


def row(score, movie=7, user=1):
    return {"user_id": user, "movie_id": movie, "score": score}


def change(op, before, after):
    return {"schema": {}, "payload": {"op": op, "before": before, "after": after, "ts_ms": 1_700_000_000_000}}


def table(batch, adds_up=False):
    """What the events leave, taken in order."""
    assert not batch.rejects
    state = Counter()
    for op, (user, item, value, _) in zip(batch.op, rows_of(batch), strict=True):
        if op == Op.DELETE:
            state.pop((user, item), None)
        else:
            state[user, item] = value + adds_up * state[user, item]
    return dict(state)


CREATED = change("c", None, row(1))
HISTORIES = {
    "delete and tombstone": (
        [CREATED, change("d", row(1), None), None, {"schema": None, "payload": None}],
        {},
    ),
    "updates": ([CREATED, change("u", row(1), row(2)), change("u", row(2), row(3))], {("1", "7"): 3}),
    "update with no old row": ([CREATED, change("u", None, row(3))], {("1", "7"): 3}),
    "second snapshot": ([CREATED, change("r", None, row(1))], {("1", "7"): 1}),
    "changed key": ([CREATED, change("u", row(1), row(1, movie=8))], {("1", "8"): 1}),
    "log message": ([CREATED, change("m", None, None)], {("1", "7"): 1}),
}


@pytest.mark.parametrize("settings", [NAMED, BY_HAND], ids=["named", "by hand"])
@pytest.mark.parametrize("feedback", ["ratings", "implicit"])
@pytest.mark.parametrize("name", HISTORIES)
def test_the_events_keep_up_with_the_table(name, feedback, settings):
    changes, left = HISTORIES[name]
    assert table(decode(changes, feedback, **settings), feedback == "implicit") == left


@pytest.mark.parametrize("feedback", ["ratings", "implicit"])
@pytest.mark.parametrize("name", HISTORIES)
def test_the_store_keeps_up_within_one_millisecond(settings, name, feedback):
    changes, left = HISTORIES[name]
    with Store.open(replace(settings, feedback=feedback)) as store:
        for record in changes:
            store.event_writer.write(KeyedEvents([decode([record], feedback, **NAMED)]), "test")
        assert {row[:2]: row[2] for batch in current_ratings(store) for row in rows_of(batch)} == left


def test_a_rating_that_becomes_null_is_deleted():
    assert table(decode([CREATED, change("u", row(1), row(None))], **NAMED)) == {}


def test_order_lines_add_up():
    one, two, five = ({"customer_id": 1, "sku": "a", "quantity": n} for n in (1, 2, 5))
    changes = [change("r", None, one), change("c", None, two), change("u", two, five), change("u", one, one)]
    assert table(decode(changes, "implicit", **NAMED), adds_up=True) == {("1", "a"): 6}


FLAT = [
    row(5) | {"__deleted": "false"},
    row(4, movie=8) | {"__deleted": "false"},
    row(5) | {"__deleted": "true"},
]


def test_a_flattened_delete_is_never_a_rating():
    standard = [{"user": 1, "item": 7, "rating": 5, "__deleted": flag} for flag in ("false", "true")]
    assert table(decode(standard)) == {}
    wrapped = [{"schema": {}, "payload": record} for record in FLAT]
    assert table(decode(wrapped, user_field="payload.user_id")) == {("1", "8"): 4}
    assert table(decode(FLAT, user_field="user_id", item_field="movie_id")) == {("1", "8"): 4}


@pytest.mark.parametrize(
    ("record", "remedy"),
    [
        (change("d", row(0, 0, 0), None), "REPLICA IDENTITY FULL"),
        (change("d", {"id": 3, "user_id": None, "movie_id": None}, None), "REPLICA IDENTITY FULL"),
        (change("d", row(0, str(UUID(int=0)), 0), None), "REPLICA IDENTITY FULL"),
        (change("d", None, None), "REPLICA IDENTITY FULL"),
        (change("c", None, row("AYag")), "decimal.handling.mode"),
        (change("c", None, row({"scale": 1, "value": "LQ=="})), "decimal.handling.mode"),
        ({"user": 1, "item": 7, "rating": "LQ=="}, "decimal.handling.mode"),
        (change("t", None, None), "new namespace"),
    ],
)
def test_what_cannot_be_followed_is_rejected_with_its_remedy(record, remedy):
    batch = decode([record], **NAMED)
    assert len(batch) == 0 and remedy in batch.rejects[0].reason
    assert remedy in suggest_settings([json.dumps(record).encode()], FieldSettings(**NAMED), "ratings")


ORDER = {"userId": "u", "properties": {"products": [{"product_id": "a", "quantity": 2}, {"product_id": "b"}]}}


@pytest.mark.parametrize(
    ("records", "feedback", "left"),
    [
        (FLAT, "ratings", {("1", "8"): 4}),
        (HISTORIES["changed key"][0], "ratings", {("1", "8"): 1}),
        (HISTORIES["updates"][0], "implicit", {("1", "7"): 3}),
        ([ORDER], "implicit", {("u", "a"): 2, ("u", "b"): 1}),
        ([{"user_id": "u", "product_ids": ["a", "b"]}], "implicit", {("u", "a"): 1, ("u", "b"): 1}),
        ([{"userId": "u", "properties": '{"itemId": "a", "eventValue": 4.5}'}], "ratings", {("u", "a"): 4.5}),
        ([{"Customer ID": "u", "Stock Code": "a"}], "implicit", {("u", "a"): 1}),
    ],
)
def test_following_the_advice_reads_the_topic(records, feedback, left):
    advice = suggest_settings([json.dumps(record).encode() for record in records], FieldSettings(), feedback)
    verb, *assignments = shlex.split(advice)
    pairs = (word.removeprefix("STREAM_LFM_").split("=", 1) for word in assignments)
    assert verb == "Set"
    assert (
        table(decode(records, feedback, **{n.lower(): v for n, v in pairs}), feedback == "implicit") == left
    )


@pytest.mark.parametrize(
    "records", [FLAT, [change("c", None, row(4, 8)), CREATED, change("d", row(1), None)]]
)
def test_a_file_of_changes(tmp_path, records):
    with opened(saved(tmp_path, "\n".join(map(json.dumps, records)))) as file:
        assert table(file.whole()) == {("1", "8"): 4}
