"""The shell commands of docs/own-data.md, on small files shaped like the data sets that it names."""

import gzip
import json
import os
import random
import re
import subprocess
import sys
from pathlib import Path

import pytest

from stream_lfm.local.address import free_port
from tests.support.docs import ROOT, blocks

PAGE = (ROOT / "docs" / "own-data.md").read_text()
# The reader leaves `up` running in one terminal, and goes on in another.
UP = """stream-lfm up & up=$!
trap 'kill $up; wait $up' EXIT
curl -fs --retry 90 --retry-delay 1 --retry-all-errors 127.0.0.1:8000/readyz; echo"""


def section(title):
    return PAGE.partition(f"## {title}\n")[2].partition("\n## ")[0]


@pytest.fixture
def walk(kafka_settings, tmp_path):
    def run(text):
        port = free_port()
        script = re.sub(r"(?m)^stream-lfm up$", UP, "".join(blocks(text, "sh")))
        script = re.sub(r"(?m)^(.*)# exits 1$", r"{ \1 && exit 9; } || [ $? = 1 ]", script)
        script = script.replace(":8000", f":{port}").replace("orders", kafka_settings.topic)
        environment = os.environ | {
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "STREAM_LFM_DATA_DIR": kafka_settings.data_dir,
            "STREAM_LFM_KAFKA_SERVERS": kafka_settings.kafka_servers,
            "STREAM_LFM_TOPIC": kafka_settings.topic,
            "STREAM_LFM_PORT": str(port),
        }
        done = subprocess.run(
            ["bash", "-ec", script], cwd=tmp_path, env=environment, capture_output=True, text=True
        )
        assert done.returncode == 0 and "Traceback" not in done.stderr, done.stderr
        return done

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
