import csv
import gzip
import io
import json
import re
from collections import Counter
from dataclasses import replace

import numpy as np
import pyarrow.parquet
import pytest

from stream_lfm.store.store import Store
from tests.support.waiting import wait_until

SMALL = "user,item,rating,timestamp\nann,=cmd,4.5,1700000000.5\nbob,007,2,1700000001\nbob,x,great,1\n"


def as_set(rows):
    return {(user, item, float(rating), float(timestamp)) for user, item, rating, timestamp in rows}


def exported(run_cli, settings):
    return list(csv.reader(io.StringIO(run_cli("export", "-", settings=settings).stdout)))[1:]


def test_standard_input_to_exports(run_cli, settings, tmp_path):
    done = run_cli("load", "-", "--factors", "4", settings=settings, input=SMALL)
    assert "user=user, item=item" in done.stderr and "line 4: rating must be" in done.stderr
    assert "bob,x,great,1" in (tmp_path / "standard-input.rejected.csv").read_text()
    assert as_set(exported(run_cli, settings)) == {
        ("ann", "'=cmd'", 4.5, 1700000000.5),
        ("bob", "007", 2, 1700000001),
    }
    assert run_cli.json("export", "f.parquet", "--factors", settings=settings)["rows"] == 4
    factors = pyarrow.parquet.read_table(tmp_path / "f.parquet").to_pydict()
    assert set(zip(factors["side"], factors["id"], strict=True)) == {
        ("user", "ann"),
        ("user", "bob"),
        ("item", "=cmd"),
        ("item", "007"),
    }
    assert list(factors)[2:] == [
        *(f"ranking_{n}" for n in range(4)),
        *(f"rating_{n}" for n in range(3)),
        "bias",
    ]
    bias = dict(zip(factors["id"], factors["bias"], strict=True))
    assert bias["ann"] + bias["=cmd"] > bias["bob"] + bias["007"]


def test_load_shows_each_iteration_beside_its_json(run_cli, settings):
    done = run_cli("load", "-", "--iterations", "2", "--json", settings=settings, input=SMALL)
    assert re.findall(r"iteration +(\d) +rating +loss [\d.]+ +RMSE [\d.]+", done.stderr) == ["1", "2"]
    assert json.loads(done.stdout)["generation"] == 1


def test_a_refused_file_writes_nothing(run_cli, settings, tmp_path):
    (tmp_path / "good.csv").write_text(SMALL)
    (tmp_path / "bad.csv").write_text(SMALL + "a,b,c,d\n" * 5)
    assert "6 of 8 rows are bad" in run_cli("load", "bad.csv", settings=settings, code=1).stderr
    assert (
        "absent.csv" in run_cli("load", "good.csv", "--items", "absent.csv", settings=settings, code=1).stderr
    )
    with Store.open(settings, create=False) as store:
        assert not store.exists


def test_a_killed_load_is_finished_by_the_next(run_cli, settings, tmp_path):
    settings = replace(settings, feedback="implicit")
    rng = np.random.default_rng(0)
    pairs = [(f"u{user}", f"i{item}") for user, item in rng.integers(0, 40, (250_000, 2)).tolist()]
    (tmp_path / "views.csv").write_text(
        "user,item,page\n" + "".join(f"{u},{i},{'x' * 200}\n" for u, i in pairs)
    )
    process = run_cli.start("load", "views.csv", settings=settings)
    with Store.open(settings, create=False) as store:
        wait_until(store.sources.progress)
    process.kill()
    process.wait()
    assert run_cli.json("load", "views.csv", "--no-retrain", settings=settings)["already_loaded"] > 0
    rows = exported(run_cli, settings)
    assert {(user, item): float(count) for user, item, count, _ in rows} == Counter(pairs)
    assert len({row[3] for row in rows}) == 1


@pytest.mark.parametrize(
    ("folder", "suffix", "counts"),
    [
        ("ml-latest-small", "csv", [100_836, 610, 9_724, 9_742]),
        ("movietweetings-100k", "dat", [100_000, 16_554, 10_506, 10_506]),
    ],
)
def test_real_ratings_come_back_as_they_went_in(run_cli, settings, real_data, folder, suffix, counts):
    ratings, movies = (real_data / folder / f"{name}.{suffix}" for name in ("ratings", "movies"))
    result = run_cli.json("load", ratings, "--items", movies, "--no-retrain", settings=settings)
    assert [result[key] for key in ("ratings", "users", "items", "catalogue_rows", "rejected")] == [
        *counts,
        0,
    ]
    lines = ratings.read_text().replace("::", ",").splitlines()[-counts[0] :]
    assert as_set(exported(run_cli, settings)) == as_set(line.split(",") for line in lines)


def test_online_retail(run_cli, settings, real_data):
    path = real_data / "online-retail" / "online-retail.csv.gz"
    result = run_cli.json("load", path, "--feedback", "implicit", "--no-retrain", settings=settings)
    assert (result["loaded"], result["rejected"], result["users"]) == (406_829, 135_080, 4_372)
    totals = Counter()
    with gzip.open(path, "rt") as file:
        for row in csv.DictReader(file):
            if row["CustomerID"]:
                totals[row["CustomerID"].removesuffix(".0"), row["StockCode"]] += int(row["Quantity"])
    assert {(user, item): float(total) for user, item, total, _ in exported(run_cli, settings)} == dict(
        totals
    )
