import json
import random

import numpy as np
import pytest

from stream_lfm.errors import InputError
from stream_lfm.events.encoder import encode_batch
from tests.files.reading import read, saved
from tests.support.batches import decode, rows_of

SEEDS = [
    b'{"user":"u1","item":9,"rating":4.5,"timestamp":1700000000,"event_id":"e"}',
    b'{"op":"set_item","item":"i","title":"Heat","tags":["Crime"],"available":true}',
    b'{"op":"delete","user":"u","item":"i","timestamp":"2024-01-01T00:00:00Z"}',
    b'{"a":{"u":[1],"i":2},"type":"view"}',
    b'u1,"i,9",4.5,1700000000',
]
SPLICES = [
    b"[" * 5000,
    b"1e999",
    b"9" * 5000,
    b"\\ud800",
    b"\xff",
    b"\0",
    b"null",
    b"-",
    b'"',
    b",",
    b"\r",
    b"\\",
]
VALUES = [
    None,
    True,
    -1,
    0,
    2**70,
    1e308,
    0.5,
    "",
    " ",
    "x",
    "1e999",
    "0001-01-01T00:00+14:00",
    [],
    [[]],
    {},
    "delete",
]
MAPPED = {"user_field": "a.u.0", "item_field": "a.i", "event_types": {"view": "1", "x": "ignore"}}


def mutated(rng):
    data = bytearray(rng.choice(SEEDS))
    if data[:1] == b"{" and rng.random() < 0.5:
        document = json.loads(data)
        document[rng.choice([*document, "op", "rating"])] = rng.choice(VALUES)
        return json.dumps(document).encode()
    for _ in range(rng.randrange(3)):
        at = rng.randrange(len(data) + 1)
        data[at : at + rng.randrange(6)] = rng.choice([*SPLICES, rng.randbytes(2), b""])
    return bytes(data)


@pytest.mark.parametrize("feedback", ["ratings", "implicit"])
@pytest.mark.parametrize("settings", [{}, MAPPED])
def test_every_record_is_accepted_or_rejected_on_its_own(feedback, settings):
    rng = random.Random(6)
    values = [mutated(rng) for _ in range(4000)]
    batch = decode(values, feedback, **settings)
    placed = sorted(batch.position.tolist() + [reject.position for reject in batch.rejects])
    assert placed == [n for n, value in enumerate(values) if not (settings and b'"type": "x"' in value)]
    assert len(batch) > 500 and len(batch.rejects) > 500
    assert np.isfinite(batch.value).all() and (batch.time >= 0).all()
    assert all(len(reject.reason.encode()) < 300 for reject in batch.rejects)
    alone = [row for value in values[:600] for row in rows_of(decode([value], feedback, **settings))]
    assert alone == rows_of(batch)[: len(alone)]
    assert rows_of(decode(encode_batch(batch)[1], feedback, **settings)) == rows_of(batch)


SHAPES = [
    {
        "op": "u",
        "ts_ms": 1,
        "before": {"user_id": 1, "sku": 2, "qty": 1},
        "after": {"user_id": 1, "sku": 3, "qty": 2},
    },
    {"user_id": 1, "sku": 2, "score": 3, "type": "view", "__deleted": "true", "__op": "d"},
    {"user": "u", "lines": [{"sku": 1, "n": 2}, {"sku": 1}], "event_id": "e", "type": "view", "quantity": 2},
    {"op": "impression", "user": "u", "items": ["a", 1], "label": "x"},
    {"op": "merge_users", "user": "u", "into": "v"},
    {"op": "set_item", "item": "i", "attributes": {"a": 1, "b": ["c"]}},
]


def damaged(value, rng):
    if rng.random() < 0.08:
        return rng.choice(VALUES)
    if isinstance(value, dict):
        return {key: damaged(member, rng) for key, member in value.items()}
    return [damaged(member, rng) for member in value] if isinstance(value, list) else value


@pytest.mark.parametrize("feedback", ["ratings", "implicit"])
@pytest.mark.parametrize(
    "settings",
    [
        {"record_format": "debezium"},
        {"item_field": "lines.*.sku", "rating_field": "lines.*.n", "event_types": {"*": "2*quantity"}},
    ],
)
def test_damaged_records_of_every_shape_are_accepted_or_rejected_whole(feedback, settings):
    rng = random.Random(2)
    values = [json.dumps(damaged(rng.choice(SHAPES), rng)).encode() for _ in range(3000)]
    batch = decode(values, feedback, **settings)
    rejected = [reject.position for reject in batch.rejects]
    assert len(set(rejected)) == len(rejected) > 300 and len(batch) > 1000
    assert set(rejected).isdisjoint(batch.position.tolist())
    assert rows_of(decode(encode_batch(batch)[1], feedback, **settings)) == rows_of(batch)


def test_damaged_json_files_are_read_or_refused(tmp_path):
    rng, outcomes = random.Random(3), set()
    for _ in range(400):
        shapes = rng.sample(SHAPES, 2)
        lines = [json.dumps(damaged(rng.choice(shapes), rng)) for _ in range(rng.randrange(1, 4))]
        try:
            read(saved(tmp_path, "\n".join(lines)), "implicit", catalogue=rng.random() < 0.2)
            outcomes.add("read")
        except InputError:
            outcomes.add("refused")
    assert outcomes == {"read", "refused"}
