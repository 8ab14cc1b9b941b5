"""The shell commands of docs/own-data.md, on small files shaped like the data sets that it names."""

import gzip
import json
import random
import re
from dataclasses import replace

import pytest

from tests.support.docs import ROOT, blocks, run_shell

PAGE = (ROOT / "docs" / "own-data.md").read_text()


def section(title):
    return PAGE.partition(f"## {title}\n")[2].partition("\n## ")[0]


@pytest.fixture
def walk(kafka_settings, tmp_path):
    def run(text):
        script = "".join(blocks(text, "sh")).replace("orders", kafka_settings.topic)
        return run_shell(script, replace(kafka_settings, redis_url=None, namespace="default"), tmp_path)

    return run


def test_from_a_file_to_the_dashboard(walk, tmp_path):
    rng, films = random.Random(0), range(1408090, 1408130)
    pairs = [(user, film) for user in range(60) for film in rng.sample(films, 10)]
    lines = [
        f"{user}::{film}::{rng.randint(0, 10)}::{1_370_000_000 + rng.randrange(10**6)}\n"
        for user, film in pairs
    ]
    (tmp_path / "ratings.dat").write_text("".join(lines))
    (tmp_path / "movies.dat").write_text("".join(f"{film}::Film {film}::Drama|Crime\n" for film in films))
    text = section("From a file to the dashboard")

    done = walk(text)

    assert blocks(text, "text")[0].replace("100,000", "600") in done.stderr
    assert "Items for 42 (personal" in done.stdout
    assert "nDCG" in (tmp_path / "report.html").read_text()
    answer = json.loads(done.stdout[done.stdout.rindex('{"items"') :])
    assert answer["source"] == "personal"
    assert [found["title"][:4] for found in answer["items"]] == ["Film"] * 3


def test_from_a_topic_to_recommendations(walk, tmp_path):
    rng = random.Random(0)
    customers = [f"{number}.0" for number in range(17840, 17860)] + [""]
    lines = ["InvoiceNo,StockCode,Description,Quantity,InvoiceDate,UnitPrice,CustomerID,Country"]
    for invoice, customer in enumerate(customers):
        for code in rng.sample(range(40), 8):
            lines.append(
                f"{invoice},{code}A,MUG {code},6,2010-12-01 08:{invoice:02}:00,2.5,{customer},France"
            )
    (tmp_path / "online-retail.csv.gz").write_bytes(gzip.compress("\n".join(lines).encode()))
    text = section("From your topic to recommendations")

    done = walk(text)

    assert blocks(text, "text")[0] in done.stderr
    assert re.search(r"applied +160\s+rejected +8\s", done.stdout)
    assert "MUG" in done.stdout.partition("Items for 17850 (personal")[2]
