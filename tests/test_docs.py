"""The manual's Python examples run, its commands exist, and its links lead somewhere."""

import os
import re
import shlex
import subprocess
import sys

import click
import pytest

from stream_lfm.cli.main import cli
from stream_lfm.local.redis_server import RedisServer
from tests.support.docs import ROOT, blocks
from tests.support.servers import started

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def pages_with(language):
    # The Spark page's examples need a cluster and a topic, so tests/spark runs them.
    pages = [
        page
        for page in PAGES
        if blocks(page.read_text(), language) and (page.name, language) != ("spark.md", "python")
    ]
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


@pages_with("python")
def test_python_examples_run(page, tmp_path):
    with started(RedisServer(tmp_path / "redis")) as server:
        program = [sys.executable, "-c", "\n".join(blocks(page.read_text(), "python"))]
        environment = {**os.environ, "STREAM_LFM_REDIS_URL": server.url}
        done = subprocess.run(program, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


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
