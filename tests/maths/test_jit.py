import os
import subprocess
import sys
from pathlib import Path

import pytest

from stream_lfm.maths import simd

LOOKUP = """
import logging, sys
import numpy as np
logging.basicConfig(level="INFO", stream=sys.stdout, format="%(message)s")
from stream_lfm.maths.solve import gram_of
print(gram_of(np.full((2, 1), 3, np.float32)), "scipy.linalg" in sys.modules)
"""


def python(*arguments, **environment):
    done = subprocess.run(
        [sys.executable, *arguments],
        env=os.environ | environment,
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout.splitlines()


def test_compilation_is_announced_once_and_then_cached(tmp_path):
    announcement, result = python("-c", LOOKUP, NUMBA_CACHE_DIR=str(tmp_path))
    assert announcement.startswith("Compiling")
    assert result.startswith("[[18.]]")
    assert python("-c", LOOKUP, NUMBA_CACHE_DIR=str(tmp_path)) == ["[[18.]] False"]


def test_works_with_no_folder_to_cache_in(tmp_path):
    (tmp_path / "file").touch()
    only_this_folder = {"NUMBA_CACHE_LOCATOR_CLASSES": "UserProvidedCacheLocator"}
    lines = python("-c", LOOKUP, NUMBA_CACHE_DIR=str(tmp_path / "file" / "cache"), **only_this_folder)
    assert "NUMBA_CACHE_DIR" in lines[0]
    assert lines[-1].startswith("[[18.]]")


@pytest.mark.parametrize(
    ("lanes", "cpu", "features"),
    [(8, "haswell", "+avx,+avx2,+fma"), (4, "generic", "")],
    ids=["avx2", "generic"],
)
def test_kernels_on_processors_with_narrower_vectors(lanes, cpu, features):
    if lanes >= simd.LANES:
        pytest.skip("this processor's vectors are no wider")
    tests = [str(Path(__file__).with_name(name)) for name in ("test_solve.py", "test_topk.py")]
    python(
        "-m",
        "pytest",
        "-q",
        "-p",
        "no:cacheprovider",
        *tests,
        NUMBA_CPU_NAME=cpu,
        NUMBA_CPU_FEATURES=features,
    )
