"""Install the project as a user would, outside the checkout, and run the main job."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.tools import conda_tool

ROOT = Path(__file__).parents[1]

pytestmark = [pytest.mark.package, pytest.mark.timeout(1200)]


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def uv(*arguments):
    return run(sys.executable, "-m", "uv", *arguments)


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    uv("build", ROOT, "--out-dir", folder)  # the wheel is built from the source archive
    return {"wheel": next(folder.glob("*.whl")), "git": f"git+{ROOT.as_uri()}"}


@pytest.mark.parametrize("source", ["wheel", "git"])
@pytest.mark.parametrize("version", ["3.11", "3.13"])
def test_the_demo_runs_and_writes_nothing_into_the_installation(sources, source, version, tmp_path):
    venv = tmp_path / "venv"
    uv("venv", "--python", conda_tool("python", f"python={version}"), venv)
    # The wheel gets the pinned versions, the git URL the newest that pyproject.toml allows.
    pins = ["-c", ROOT / "requirements.lock"] if source == "wheel" else []
    uv("pip", "install", "--python", venv, *pins, sources[source])
    [package] = venv.glob("lib/*/site-packages/stream_lfm")
    assert (package / "py.typed").exists()
    assert list(package.parent.glob("stream_lfm-*.dist-info/licenses/LICENSE"))

    kernels = tmp_path / "kernels"
    environment = {**os.environ, "NUMBA_CACHE_DIR": str(kernels)}
    demo = [venv / "bin" / "stream-lfm", "demo", "--seconds", "3", "--json"]
    report = json.loads(run(*demo, cwd=tmp_path, env=environment))
    assert report["through"] == "kafka" and report["played"] > 0
    assert len({str(step["recommendations"]) for step in report["steps"]}) > 2
    assert list(kernels.rglob("*.nbc")) and not list(package.rglob("*.nbc"))
