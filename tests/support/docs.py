"""The manual's examples, and a shell in which they run as a reader would type them."""

import os
import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

from stream_lfm.local.address import free_port
from tests.support.cli import variables

ROOT = Path(__file__).parents[2]

# A reader leaves these running in another terminal. Each answers /readyz once it works.
_SERVERS = r"up|serve|consume(?!.*--drain)|retrain.*--every"
_IN_BACKGROUND = """stop
STREAM_LFM_METRICS_PORT=8000 {command} & running=$!
for _ in $(seq 900); do
  curl -fs -m 5 127.0.0.1:8000/readyz >/dev/null && break; kill -0 $running; sleep 0.2
done"""
_PRELUDE = """stop() { [ -z "$running" ] || { kill $running; wait $running; }; running=; }
trap stop EXIT
"""


def blocks(text, language):
    """The fenced examples in one language."""
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.MULTILINE | re.DOTALL)


def run_shell(script, settings, folder):
    """Run commands with these settings in the environment, and a free port in place of the usual ones."""
    port = free_port()
    script = re.sub(
        rf"(?m)^(stream-lfm (?:{_SERVERS})[^#\n]*).*$",
        lambda line: _IN_BACKGROUND.format(command=line[1]),
        script.replace("\\\n", " "),
    )
    script = re.sub(r"(?m)^(.*)# exits 1$", r"{ \1 && exit 9; } || [ $? = 1 ]", script)
    script = re.sub(r"\b(8000|9100)\b", str(port), script)
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = (
        os.environ
        | variables(replace(settings, shutdown_delay=0.0))
        | {"PATH": path, "STREAM_LFM_PORT": str(port)}
    )
    done = subprocess.run(
        ["bash", "-ec", _PRELUDE + script], cwd=folder, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0 and "Traceback" not in done.stderr, done.stderr
    return done
