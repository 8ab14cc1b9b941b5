import json
import zipfile
from datetime import datetime
from decimal import Decimal

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest

from stream_lfm.errors import InputError
from stream_lfm.events.batch import ItemDetails, Op
from stream_lfm.events.encoder import encode_batch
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
    "in a string": "\n".join(json.dumps({"data": json.dumps(record)}) for record in RECORDS),
    "wrapped": json.dumps({"ratings": RECORDS}, indent=1),
    "lists": json.dumps(pd.DataFrame(RECORDS).to_dict("list")),
    **{way: pd.DataFrame(RECORDS).to_json(orient=way) for way in ("columns", "index", "split", "table")},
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


def test_decimal_ids():
    ids = pa.array([Decimal(10**30), None], pa.decimal128(38, 0))
    ratings = pa.array([Decimal("4.5")] * 2, pa.decimal128(3, 1))
    assert read(pa.table({"user": ids, "item": ids, "rating": ratings}))[0] == [
        (str(10**30),) * 2 + (4.5, NOW)
    ]


def test_a_record_with_a_list_of_items(tmp_path):
    order = {"userId": "u", "properties": {"products": [{"sku": "a", "quantity": 2}, {"sku": "b"}]}}
    rows, _ = read(saved(tmp_path, f"{json.dumps(order)}\n" * 2), "implicit")
    assert rows == [("u", "a", 2, NOW), ("u", "b", 1, NOW)] * 2


def test_a_price_beside_set_item_in_json_lines(tmp_path):
    with opened(saved(tmp_path, '{"op": "set_item", "item": "a", "price": 2}\n' * 2)) as file:
        assert file.whole().details[0].attributes == {"price": 2}


def test_every_op_in_json_lines(tmp_path):
    events = [
        {"op": "impression", "user": "u", "items": ["a", "b"], "label": "home"},
        {"op": "merge_users", "user": "guest", "into": "u"},
        {"op": "set_item", "item": "a", "attributes": {"price": 2}},
        {"op": "delete_item", "item": "b"},
        {"user": "u", "item": "a", "type": "view"},
    ]
    with opened(saved(tmp_path, "\n".join(map(json.dumps, events))), "implicit") as file:
        assert file.good_rows == 5
        assert [json.loads(value) for value in encode_batch(file.whole())[1]] == [
            *events[:4],
            events[4] | {"rating": 1},
        ]


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_folders_lists_and_archives(tmp_path, suffix):
    folder = tmp_path / "out"
    folder.mkdir()
    parts = [folder / f"part-{number}.{suffix}" for number in (2, 10)]
    for part, record in zip(parts, RECORDS, strict=True):
        getattr(pd.DataFrame([record]), f"to_{suffix}")(part, index=False)
    for name, content in {"_SUCCESS": "", f".part-2.{suffix}.crc": "crc", "part-3.csv": ""}.items():
        saved(folder, content, name)
    assert read(folder) == read(parts) == (ROWS, [])
    with zipfile.ZipFile(tmp_path / "a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.write(parts[0], "data/first")
        archive.writestr("data/README.txt", "About")
    assert read(tmp_path / "a.zip") == (ROWS[:1], [])
    with zipfile.ZipFile(tmp_path / "a.zip", "a") as archive:
        archive.write(parts[1], "data/second")
    with pytest.raises(InputError, match="--table: data/first, data/second"):
        opened(tmp_path / "a.zip")
    assert read(tmp_path / "a.zip", table="second") == (ROWS[1:], [])


def test_a_partitioned_folder_gives_its_columns(tmp_path):
    table = pa.table(
        {"user": ["a", "b"], "item": [1, 2], "event": ["buy", "view"], "date": ["2024-01-02"] * 2}
    )
    pyarrow.parquet.write_to_dataset(table, tmp_path, ["date", "event"])
    with opened(tmp_path, "implicit") as file:
        batch = file.whole()
    assert (batch.type_names, batch.time.tolist()) == (["buy", "view"], [1_704_153_600_000_000] * 2)


def test_parts_name_their_faults(tmp_path):
    saved(tmp_path, "user,item,rating\na,b,1\na,c,1\n", "1.csv")
    saved(tmp_path, "rating,item,user\nx,b,a\n", "2.csv")
    assert read(tmp_path)[1] == [f"line 2: {tmp_path}/2.csv: rating must be a finite number, not 'x'"]
    saved(tmp_path, "b,a,3\n", "3.csv")
    with pytest.raises(InputError, match=r"3\.csv has other columns"):
        opened(tmp_path)


def test_a_workbook(tmp_path):
    book = openpyxl.Workbook()
    moment = datetime(2023, 11, 14, 22, 13, 20)
    for row in [
        ["Report"],
        ["user", "item", "rating", "date"],
        [17850, "007", 4.5, moment],
        [1, "a,b", 3, moment],
        [2**60, "a", 1, moment],
    ]:
        book.active.append(row)
    book.create_sheet("Empty")
    book.save(tmp_path / "a.xlsx")
    rows, bad = read(tmp_path / "a.xlsx")
    assert rows == [("17850", "007", 4.5, ROWS[0][3]), ("1", "a,b", 3, ROWS[0][3])]
    assert "line 5" in bad[0] and "rounded" in bad[0]
    book["Empty"].append(["a note"])
    book.save(tmp_path / "a.xlsx")
    with pytest.raises(InputError, match="--table: Sheet, Empty"):
        opened(tmp_path / "a.xlsx")
    assert read(tmp_path / "a.xlsx", table="Sheet")[0] == rows


def attributes(source, **options):
    with opened(source, catalogue=True, **options) as file:
        return [details.attributes for details in file.whole().details.values()], file.reading["left_out"]


def test_extra_columns_of_a_catalogue_are_attributes(tmp_path):
    path = saved(
        tmp_path, f"sku;name;price;code;region;text\na;Mug;9,5;007;de|at;{'x' * 1001}\nb;Tray;;12;de;ok\n"
    )
    assert attributes(path) == (
        [
            {"price": 9.5, "code": "007", "region": ("de", "at"), "text": None},
            {"price": None, "code": 12, "region": "de", "text": "ok"},
        ],
        ["attribute 'text' is longer than 1000 characters"],
    )
    assert attributes(path, columns="attributes=price")[0] == [{"price": 9.5}, {"price": None}]
    assert attributes(path, columns="attributes=")[0] == [None, None]
    typed = {"price": 2, "code": "12", "region": ["de"]}
    expected = [{"price": 2, "code": "12", "region": ("de",)}]
    assert attributes(pd.DataFrame([{"item": "a"} | typed]))[0] == expected
    assert attributes(saved(tmp_path, json.dumps({"item": "a", "attributes": typed})))[0] == expected


def test_the_customers_of_an_order_file_do_not_become_attributes(tmp_path):
    assert attributes(saved(tmp_path, "StockCode,Description,CustomerID,Country\n1,Mug,17850,UK\n"))[0] == [
        None
    ]


def test_a_list_that_holds_no_items_is_not_entered(tmp_path):
    record = {"user": "u", "item": "i", "rating": 4, "comments": [{"date": "2024-01-01"}] * 2, "skus": [1, 2]}
    assert read(saved(tmp_path, f"{json.dumps(record)}\n" * 2))[0] == [("u", "i", 4, NOW)] * 2
