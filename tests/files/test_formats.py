import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest

from stream_lfm.errors import InputError
from stream_lfm.events.batch import ItemDetails, Op
from stream_lfm.files import text
from tests.files.reading import NOW, opened, read, saved

RECORDS = [
    {"user_id": 2**53 + 1, "product": "007", "score": 4.1, "ts": 1_700_000_000},
    {"user_id": 2, "product": "电影", "score": 3, "ts": 1_700_000_001},
]
ROWS = [(str(2**53 + 1), "007", 4.1, 1_700_000_000_000_000), ("2", "电影", 3, 1_700_000_001_000_000)]
JSON_FORMS = {
    "lines": "\n\n".join(map(json.dumps, RECORDS)),
    "lines with commas": ",\r\n".join(map(json.dumps, RECORDS)),
    "array": json.dumps(RECORDS),
    "indented array": "\ufeff" + json.dumps(RECORDS, indent=2),
    "indented objects": "\n".join(json.dumps(record, indent=2) for record in RECORDS),
    "nested": "\n".join(json.dumps({"payload": {"after": record}}) for record in RECORDS),
    "numbers as text": json.dumps([{k: str(v) for k, v in record.items()} for record in RECORDS]),
}


@pytest.mark.parametrize("block", [7, 1 << 20])
@pytest.mark.parametrize("form", JSON_FORMS)
def test_json(tmp_path, monkeypatch, form, block):
    monkeypatch.setattr(text, "BLOCK_BYTES", block)
    assert read(saved(tmp_path, JSON_FORMS[form])) == (ROWS, [])


def test_json_lines_keep_the_rules_of_events(tmp_path):
    bad = [
        '{"user":true,"item":1}',
        '{"user":1,"item":1,"rating":true}',
        '{"user":1,"item":1,"rating":NaN}',
        "[" * 9999,
    ]
    rows, described = read(saved(tmp_path, '{"user":1,"item":1}\n' * 4 + "\n".join(bad)), "implicit")
    assert rows == [("1", "1", 1, NOW)] * 4
    assert [line.split(":")[0] for line in described] == ["line 5", "line 6", "line 7", "line 8"]


def test_a_late_delete_is_not_read_as_a_view(tmp_path):
    late = [
        {"op": "delete", "user": "u", "item": "i", "event_id": 7},
        {"op": "forget_user", "user": "u"},
        {"op": "set_item", "item": "i", "title": "Heat", "available": False},
    ]
    content = "\n".join(map(json.dumps, [{"user": "u", "item": "i"}] * 3000 + late))
    with opened(saved(tmp_path, content), "implicit") as file:
        batch = file.whole()
    assert batch.op[-4:].tolist() == list(Op)[:4]
    assert (batch.event_ids, batch.details) == ({3000: "7"}, {3002: ItemDetails("Heat", None, False)})


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (json.dumps(RECORDS)[:-1], "cut short"),
        (json.dumps(RECORDS, indent=1)[:-20], "record 2 is not valid JSON"),
    ],
)
def test_a_cut_array_is_refused(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        opened(saved(tmp_path, content))


def frame():
    return pd.DataFrame(RECORDS)


FRAMES = {
    "pandas": frame,
    "arrow": lambda: pa.Table.from_pylist(RECORDS),
    "dict": lambda: frame().to_dict("list"),
    "objects": lambda: frame().astype(object),
    "compact types": lambda: frame().astype({"product": "category", "score": "float32", "user_id": "Int64"}),
    "dates": lambda: frame().assign(ts=lambda f: pd.to_datetime(f.ts, unit="s")),
    "zoned dates": lambda: frame().assign(
        ts=lambda f: pd.to_datetime(f.ts, unit="s", utc=True).dt.tz_convert("Asia/Tokyo")
    ),
}


@pytest.mark.parametrize("kind", FRAMES)
def test_frames_and_parquet(tmp_path, kind):
    assert read(FRAMES[kind]()) == (ROWS, [])
    pyarrow.parquet.write_table(pa.table(FRAMES[kind]()), tmp_path / "data", row_group_size=1)
    assert read(tmp_path / "data") == (ROWS, [])


def test_gaps_in_a_frame():
    users = pd.DataFrame({"user": [17850.0, np.nan, 1, 2, 3], "item": "a", "rating": [1, 1, np.inf, 2, 3]})
    rows, bad = read(users)
    assert [row[0] for row in rows] == ["17850", "2", "3"]
    assert bad == ["row 2: user is missing", "row 3: rating must be a finite number, not inf"]


def test_damaged_parquet(tmp_path):
    with pytest.raises(InputError, match="damaged"):
        opened(saved(tmp_path, b"PAR1 and no more"))


def test_missing_and_absurd_dates():
    gaps = pd.DataFrame(
        {"user": "u", "item": "i", "rating": 1, "date": pd.Series([pd.NaT, pd.NA], dtype=object)}
    )
    assert read(gaps) == ([("u", "i", 1, NOW)] * 2, [])
    far = pa.table({"user": [1], "item": [1], "rating": [1], "ts": pa.array([2**62], pa.timestamp("s"))})
    with pytest.raises(InputError, match="in the future"):
        opened(far)
