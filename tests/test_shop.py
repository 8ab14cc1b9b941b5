"""docs/shop.md, run on the real data where that is at hand, and else on a made-up shop."""

import csv
import gzip
import os
import random
import subprocess
import sys
from dataclasses import replace
from datetime import datetime, timedelta
from pathlib import Path

from stream_lfm.local.redis_server import RedisServer
from stream_lfm.settings.loading import PREFIX
from tests.support.docs import ROOT, blocks, run_shell
from tests.support.servers import started

FILE = "online-retail.csv.gz"
FAMILIES = {"TEACUP": 22690, "CAKESTAND": 22420, "DOORMAT": 48180, "LANTERN": 71050}


def write_made_up_orders(path):
    """Each customer keeps to one family of ten products. The page's customer buys lanterns."""
    rng, start = random.Random(0), datetime(2011, 1, 1)
    with gzip.open(path, "wt", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["StockCode", "Description", "Quantity", "InvoiceDate", "UnitPrice", "CustomerID"])
        for invoice in range(400):
            customer = 17751 + invoice % 100
            family = list(FAMILIES)[(customer + 1) % len(FAMILIES)]
            for number in rng.sample(range(10), 3):
                quantity, when = rng.choice([-1, *range(1, 20)]), start + timedelta(hours=6 * invoice)
                product = FAMILIES[family] + number, f"{family} DESIGN {number}"
                writer.writerow([*product, quantity, when, 1.25 + number, f"{customer}.0"])


def test_the_shop_page_runs(settings, tmp_path):
    if folder := os.environ.get(PREFIX + "TEST_DATA"):
        (tmp_path / FILE).symlink_to(Path(folder).absolute() / "online-retail" / FILE)
    else:
        write_made_up_orders(tmp_path / FILE)
    page = (ROOT / "docs" / "shop.md").read_text()
    with started(RedisServer(tmp_path / "redis")) as server:
        program = [sys.executable, "-c", "\n".join(blocks(page, "python"))]
        environment = {**os.environ, PREFIX + "REDIS_URL": server.url}
        done = subprocess.run(program, cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        run_shell("".join(blocks(page, "sh")), replace(settings, redis_url=server.url), tmp_path)
    mailed = [line.split()[0] for line in done.stdout.splitlines()]
    with (tmp_path / "lists.csv").open() as file:
        exported = [row["user"] for row in csv.DictReader(file)]
    assert [exported.count(user) for user in mailed] == [3] * 20
