import csv

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from stream_lfm.errors import UnavailableError, UsageError
from stream_lfm.maintain.export import write_ratings
from tests.files.reading import opened, read, saved
from tests.support.batches import decode, rows_of

AWKWARD = [
    "=1+1",
    "@a",
    "-5",
    "-a",
    "+1",
    "'=a'",
    "'a'",
    "'",
    " a ",
    "a\r\nb",
    "\t=a",
    "\\n\n",
    "1.0",
    "NULL",
    "007",
]
AWKWARD += ['"', "a,b", "a;=b", "1.23457E+15", "user", "item", "\ufeffa", "a\u00a0", "{a}", "a::b"]
ids = st.sampled_from(AWKWARD) | st.text("a1.0'\"=-, \\\n", min_size=1).filter(str.strip)
times = st.sampled_from([0, 45_000, 45_000.5, 20_240_131]) | st.integers(0, 17 * 10**14).map(
    lambda us: us / 1e6
)
events = st.fixed_dictionaries(
    {"user": ids, "item": ids, "rating": st.floats(-1e15, 1e15), "timestamp": times}
)


@pytest.mark.parametrize("name", ["out.csv", "out.csv.gz", "out.parquet"])
@settings(max_examples=80, deadline=None, derandomize=True, database=None)
@given(records=st.lists(events, max_size=4))
@example(
    records=[
        {"user": str(at), "item": "i", "rating": 1, "timestamp": at} for at in (0, 45_000, 45_001, 45_002)
    ]
)
@example(records=[{"user": text, "item": text, "rating": 0.1} for text in AWKWARD])
def test_exports_load_back_exactly(tmp_path_factory, name, records):
    path = tmp_path_factory.mktemp("export") / name
    batch = decode(records)
    assert write_ratings(str(path), [batch, decode([])]) == len(records)
    assert read(path) == (rows_of(batch), [])


def test_no_cell_is_a_formula(tmp_path):
    path = tmp_path / "out.csv"
    write_ratings(str(path), [decode([{"user": text, "item": "i", "rating": -1} for text in AWKWARD])])
    with path.open(newline="") as file:
        users = [row["user"] for row in csv.DictReader(file)]
    assert [user for user in users if user[0] in "=+-@\t\r "] == ["-5"]


def test_a_failed_export_leaves_the_earlier_file(tmp_path):
    def failing():
        yield decode([b"u,i,1"])
        raise UnavailableError

    path = tmp_path / "out.csv"
    path.write_text("earlier")
    with pytest.raises(UnavailableError):
        write_ratings(str(path), failing())
    assert [file.read_text() for file in tmp_path.iterdir()] == ["earlier"]


def test_the_suffix_must_say_the_format(tmp_path):
    with pytest.raises(UsageError, match="must end in"):
        write_ratings(str(tmp_path / "out.xlsx"), [])


@pytest.mark.parametrize("name", ["out.csv", "out.parquet"])
def test_types_load_back(tmp_path, name):
    records = [
        {"user": "u", "item": "i", "type": text, "rating": 2} for text in ("view", None, "=buy", "1.0", "na")
    ]
    batch = decode(records, "implicit")
    write_ratings(str(tmp_path / name), [batch], types=True)
    with opened(tmp_path / name, "implicit") as file:
        back = file.whole()
    assert (rows_of(back), back.type_names, back.type.tolist()) == (
        rows_of(batch),
        batch.type_names,
        [0, -1, 1, 2, 3],
    )


def test_only_the_owner_can_read_an_export_or_bad_rows(tmp_path):
    path = saved(tmp_path, "user,item,rating\na,b,1\na,b,x\n", "out.csv")
    path.chmod(0o644)
    with opened(path) as file:
        file.bad_rows.save(tmp_path / "bad.csv")
        write_ratings(str(path), [file.whole()])
    assert [file.stat().st_mode & 0o777 for file in tmp_path.iterdir()] == [0o600] * 2
