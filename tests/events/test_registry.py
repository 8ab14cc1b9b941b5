import base64
import io
import json
import random
import threading
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, HTTPServer

import fastavro
import pytest

from stream_lfm.errors import UnavailableError
from tests.support.batches import RECORD_TIME, decode, rows_of


def record(name, **fields):
    return {"type": "record", "name": name, "fields": [{"name": n, "type": t} for n, t in fields.items()]}


MILLIS = {"type": "long", "logicalType": "timestamp-millis"}
RATING = record("Rating", user="long", item="string", rating=["null", "double"], timestamp=MILLIS)
PAGES = {
    "/schemas/ids/1": {"schema": json.dumps(RATING)},
    "/schemas/ids/2": {
        "schema": json.dumps(record("Change", after="Rating")),
        "references": [{"name": "Rating", "subject": "rating", "version": 1}],
    },
    "/subjects/rating/versions/1": {"schema": json.dumps(RATING)},
    "/schemas/ids/3": {"schema": "message A {}", "schemaType": "PROTOBUF"},
    "/schemas/ids/4": {"schema": json.dumps(record("Chain", next=["null", "Chain"]))},
    "/schemas/ids/5": {"schema": json.dumps(RATING).replace('"string"', '"string", "default": null')},
    "/schemas/ids/6": {
        "schemaType": "PROTOBUF",
        "schema": 'syntax = "proto3"; package shop; import "shop/line.proto"; message Other {} '
        "message Order { message Placed { string user = 1; repeated Line lines = 2; int64 timestamp = 3; } }",
        "references": [{"name": "shop/line.proto", "subject": "line", "version": 1}],
    },
    "/subjects/line/versions/1": {
        "schema": 'syntax = "proto3"; package shop; message Line { string sku = 1; int32 stars = 2; }'
    },
    "/schemas/ids/7": {
        "schemaType": "PROTOBUF",
        "schema": "message A {}",
        "references": [{"name": "../line.proto", "subject": "line", "version": 1}],
    },
}


class Registry(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        if self.headers["Authorization"] != "Basic " + base64.b64encode(b"me:secret").decode():
            status, body = 401, {"error_code": 401}
        elif self.server.failure:
            status, body = self.server.failure, {"error_code": self.server.failure}
        else:
            status, body = (200, PAGES[self.path]) if self.path in PAGES else (404, {"error_code": 40403})
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *arguments):
        pass


@pytest.fixture
def registry():
    with HTTPServer(("127.0.0.1", 0), Registry) as server:
        server.requests, server.failure = [], None
        server.url = f"http://me:secret@127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def framed(schema_id):
    datum = io.BytesIO()
    fields = {"user": 7, "item": "i", "rating": 4.5, "timestamp": datetime.fromtimestamp(1.7e9, UTC)}
    fastavro.schemaless_writer(datum, RATING, fields)
    return b"\0" + schema_id.to_bytes(4) + datum.getvalue()


ROW = ("7", "i", 4.5, 1_700_000_000_000_000)


def test_avro_beside_json(registry):
    records = [framed(1), framed(1)[:-3], framed(9), framed(9), framed(3), b"7,i,4.5,1700000000", framed(1)]
    batch = decode(records, schema_registry_url=registry.url)
    assert rows_of(batch) == [ROW] * 3
    assert [reject.position for reject in batch.rejects] == [1, 2, 3, 4]
    assert registry.requests == ["/schemas/ids/1", "/schemas/ids/9", "/schemas/ids/3"]


def test_schema_references_and_mapping(registry):
    paths = {f"{name}_field": f"after.{name}" for name in ("user", "item", "rating", "timestamp")}
    assert rows_of(decode([framed(2)], schema_registry_url=registry.url, **paths)) == [ROW]


@pytest.mark.parametrize("status", [403, 404, 500])
def test_a_failing_registry_rejects_nothing(registry, status):
    registry.failure = status
    with pytest.raises(UnavailableError, match=f"HTTP {status}") as error:
        decode([framed(1)], schema_registry_url=registry.url)
    assert "secret" not in str(error.value)


def test_a_stopped_registry_rejects_nothing(registry):
    registry.shutdown()
    registry.server_close()
    with pytest.raises(UnavailableError, match="does not answer"):
        decode([framed(1)], schema_registry_url=registry.url)


def test_damaged_and_endless_records(registry):
    rng = random.Random(1)
    records = [framed(1)[:5] + rng.randbytes(rng.randrange(30)) for _ in range(2000)]
    batch = decode([*records, b"\0\0\0\0\4" + b"\2" * 65_000 + b"\0"], schema_registry_url=registry.url)
    assert len(batch) + len(batch.rejects) == 2001


def test_json_in_the_framing_needs_no_registry():
    assert rows_of(decode([b'\0\0\0\0\7{"user":7,"item":"i","rating":4.5,"timestamp":1700000000}'])) == [ROW]


def test_a_schema_id_that_no_registry_has_is_not_asked_for(registry):
    batch = decode([framed(2**31), framed(1)], schema_registry_url=registry.url)
    assert (rows_of(batch), len(batch.rejects), registry.requests) == ([ROW], 1, ["/schemas/ids/1"])


def test_a_default_of_the_wrong_type(registry):
    assert rows_of(decode([framed(5)], schema_registry_url=registry.url)) == [ROW]


def test_protobuf(registry):
    placed = b"\4\2\0"  # two indexes: the second message, and the first within it
    body = b"\x0a\1u" + b"\x12\5\x0a\1a\x10\4" + b"\x12\3\x0a\1b"
    records = [
        b"\0\0\0\0\6" + placed + body,
        b"\0\0\0\0\6" + placed + body[:-1],
        b"\0\0\0\0\6\2\x10",
        b"\0\0\0\0\7\0",
    ]
    batch = decode(
        records, schema_registry_url=registry.url, item_field="lines.*.sku", rating_field="lines.*.stars"
    )
    assert rows_of(batch) == [("u", "a", 4, RECORD_TIME), ("u", "b", 0, RECORD_TIME)]
    assert [reject.position for reject in batch.rejects] == [1, 2, 3]
    assert "no relative path" in batch.rejects[2].reason
