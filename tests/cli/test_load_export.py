import csv
import gzip
import io
import json
import re
import shlex
from collections import Counter
from dataclasses import replace

import numpy as np
import pyarrow.parquet
import pytest

from stream_lfm import Recommender
from stream_lfm.maintain.contents import current_ratings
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


def test_every_users_list_is_exported(run_cli, settings, tmp_path):
    rows = "".join(f"u{user},i{(user + step) % 12},{1 + step}\n" for user in range(30) for step in range(4))
    run_cli("load", "-", "--factors", "4", settings=settings, input=f"user,item,rating\n{rows}=a,i1,5\n")
    flags = ["--recommendations", "-n", "3", "--offset", "1", "--deny", "i5"]
    assert run_cli.json("export", "lists.parquet", *flags, settings=settings)["rows"] == 31 * 3
    table = pyarrow.parquet.read_table(tmp_path / "lists.parquet").to_pylist()
    with Recommender(settings) as lfm:
        for user in ("u0", "u29", "=a"):
            page = lfm.recommend(user, 3, offset=1, deny=["i5"])
            own = [(row["rank"], row["item"], row["source"]) for row in table if row["user"] == user]
            assert own == [(rank, found.item, page.source) for rank, found in enumerate(page, 2)]
    assert "need --recommendations" in run_cli("export", "a.csv", "-n", "3", settings=settings, code=2).stderr


@pytest.mark.parametrize("with_redis", [True, False])
def test_a_published_file_counts_once(run_cli, kafka_settings, tmp_path, with_redis):
    settings = replace(kafka_settings, feedback="implicit", data_dir=str(tmp_path / "data"))
    settings = settings if with_redis else replace(settings, redis_url=None)
    rows = [f"u{n},i{n},{1_700_000_000 + n}\n" for n in range(8)]

    def publish(some, *flags, **expected):
        return run_cli("publish", "-", "--json", *flags, settings=settings, input="".join(some), **expected)

    assert [json.loads(publish(rows[:n]).stdout)["published"] for n in (5, 5, 8)] == [5, 0, 3]
    assert "count twice" in publish(rows[::-1], code=1).stderr
    assert json.loads(publish(rows[::-1], "--again").stdout)["published"] == 8


def test_stored_types_apply_to_a_later_file_and_load_back(run_cli, settings, tmp_path):
    header, flags = "user,item,event,quantity,time\n", ["--no-retrain", "--factors", "4"]
    bought = "ann,mug,view,,1700000000\nann,mug,purchase,2,1700000001\nbob,mug,,3,1700000002\n"
    types = ["--feedback", "implicit", "--event-types", "view=1,purchase=5*quantity,return=-5*quantity"]
    run_cli("load", "-", *flags, *types, settings=settings, input=header + bought)
    run_cli("load", "-", *flags, settings=settings, input=header + "ann,mug,Return,1,1700000003\n")
    advice = run_cli("export", "a.csv", settings=settings).stderr.partition(" give ")[2].splitlines()[0]
    copy = replace(settings, namespace=settings.namespace + "-copy")
    run_cli("load", "a.csv", *flags, *shlex.split(advice), settings=copy)
    assert sorted(exported(run_cli, copy)) == [
        ["ann", "mug", "1", "1700000000", "view"],
        ["ann", "mug", "1", "1700000003", "return"],
        ["ann", "mug", "2", "1700000001", "purchase"],
        ["bob", "mug", "3", "1700000002", ""],
    ]
    with Store.open(copy) as store:
        assert sorted(value for batch in current_ratings(store) for value in batch.value) == [3, 1 + 10 - 5]


def test_a_catalogue_that_needs_a_flag_is_loaded_alone(run_cli, settings, tmp_path):
    (tmp_path / "items.txt").write_text("id~title\n1~Heat\n")
    refused = run_cli("load", "-", "--items", "items.txt", settings=settings, input=SMALL, code=1)
    assert "--separator" in refused.stderr and "load --items FILE" in refused.stderr
    assert (
        run_cli.json("load", "--items", "items.txt", "--separator", "~", settings=settings)["catalogue_rows"]
        == 1
    )
