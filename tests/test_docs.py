"""The manual's examples run, its commands exist, and its links lead somewhere."""

import gzip
import os
import random
import re
import shlex
import subprocess
import sys
from dataclasses import replace

import click
import pytest

from stream_lfm.cli.main import cli
from stream_lfm.events.decoder import EventDecoder
from stream_lfm.local.redis_server import RedisServer
from stream_lfm.settings import Settings
from stream_lfm.settings.loading import load_settings
from tests.support.docs import ROOT, blocks, run_shell
from tests.support.servers import started

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# Lines that need a tool or a server of the reader's own.
ELSEWHERE = r"(make|pip|psql|python -m benchmarks|export STREAM_LFM_(KAFKA_SERVERS|REDIS_URL))\b"


def pages_with(language, but=()):
    pages = [page for page in PAGES if blocks(page.read_text(), language) and page.name not in but]
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


@pages_with("python", but=["spark.md", "shop.md"])  # tests/spark and test_shop.py run those
def test_python_examples_run(page, tmp_path):
    with started(RedisServer(tmp_path / "redis")) as server:
        program = [sys.executable, "-c", "\n".join(blocks(page.read_text(), "python"))]
        environment = {**os.environ, "STREAM_LFM_REDIS_URL": server.url}
        done = subprocess.run(program, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pages_with("toml")
def test_config_examples_load(page, tmp_path):
    for block in blocks(page.read_text(), "toml"):
        (tmp_path / "lfm.toml").write_text(block)
        assert load_settings(tmp_path / "lfm.toml") != Settings()


@pytest.mark.parametrize("page", ["README.md", "docs/events.md"])
def test_example_events_are_accepted(page):
    records = "".join(blocks((ROOT / page).read_text(), "json")).encode().splitlines()
    batch = EventDecoder(Settings(), "implicit").decode(records, range(len(records)), [0] * len(records))
    assert not batch.rejects and len(batch) >= len(records) > 0


# These are run by test_own_data.py, test_shop.py, deploy/, spark/ and the benchmarks.
@pages_with("sh", but=["own-data.md", "shop.md", "deployment.md", "spark.md", "performance.md"])
def test_shell_examples_run(page, kafka_settings, tmp_path):
    write_example_files(tmp_path)
    script = "".join(blocks(page.read_text(), "sh"))
    script = re.sub(rf"(?m)^{ELSEWHERE}.*$", "", script)
    with started(RedisServer(tmp_path / "redis")) as server:
        settings = replace(kafka_settings, redis_url=server.url, namespace="default")
        run_shell(script, settings, tmp_path)


def write_example_files(folder):
    rng = random.Random(0)
    pairs = [(user, item) for user in range(1, 61) for item in rng.sample(range(1, 41), 10)]
    for name, start in (("history.csv", 1_600_000_000), ("ratings.csv", 1_700_000_000)):
        rows = [f"u{u},i{i},{rng.randint(1, 5)},{start + rng.randrange(10**6)}\n" for u, i in pairs]
        (folder / name).write_text("user,item,rating,timestamp\n" + "".join(rows))
    films = "".join(f"i{item},Film {item},Drama|Crime\n" for item in range(1, 41))
    (folder / "movies.csv").write_text("item,title,genres\n" + films)
    orders = "".join(f"u{u},i{i},{1_700_000_000 + at}\n" for at, (u, i) in enumerate(pairs))
    (folder / "orders.csv.gz").write_bytes(gzip.compress(f"user,item,timestamp\n{orders}".encode()))


@pages_with("sh")
def test_commands_and_flags_exist(page):
    script = "\n".join(blocks(page.read_text(), "sh")).replace("\\\n", " ")
    for line in re.findall(r"^stream-lfm (\w.*)", script, re.MULTILINE):
        name, *words = shlex.split(line, comments=True)
        command = cli.get_command(click.Context(cli), name)
        assert command, line
        known = {flag for parameter in command.params for flag in parameter.opts + parameter.secondary_opts}
        assert {word.partition("=")[0] for word in words if word.startswith("--")} <= known | {"--help"}, line


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]
