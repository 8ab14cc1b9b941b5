"""Run `stream-lfm` as users do: in its own process."""

import json
import os
import subprocess
import sys
from dataclasses import fields

from stream_lfm.settings import Settings
from stream_lfm.settings.loading import PREFIX

PROGRAM = [sys.executable, "-m", "stream_lfm"]


def variables(settings):
    """The STREAM_LFM_* variables that give these settings."""
    defaults = Settings()
    return {
        PREFIX + field.name.upper(): value if isinstance(value, str) else json.dumps(value)
        for field in fields(settings)
        if (value := getattr(settings, field.name)) != getattr(defaults, field.name)
    }


class Cli:
    """Calls run in `folder`. With no `settings` they use a local Redis of their own, inside it."""

    def __init__(self, folder):
        self.folder = folder
        self._started = []

    def __call__(self, *arguments, settings=None, env=None, input=None, code=0):
        """Run to the end and check the exit code, unless `code` is None."""
        done = subprocess.run(
            **self._call(arguments, settings, env), input=input or "", capture_output=True, timeout=240
        )
        assert "Traceback" not in done.stderr, done.stderr
        assert code is None or done.returncode == code, f"exit {done.returncode}\n{done.stderr}"
        return done

    def json(self, *arguments, **options):
        return json.loads(self(*arguments, "--json", **options).stdout)

    def start(self, *arguments, settings=None, env=None, **popen):
        """Run in the background; whatever still runs when the test ends is killed."""
        process = subprocess.Popen(
            **self._call(arguments, settings, env), **{"stdout": subprocess.PIPE, **popen}
        )
        self._started.append(process)
        return process

    def close(self):
        for process in self._started:
            with process:
                process.kill()

    def _call(self, arguments, settings, env):
        environment = {**os.environ, PREFIX + "DATA_DIR": str(self.folder / "data-dir")}
        environment |= (variables(settings) if settings else {}) | (env or {})
        return {
            "args": [*PROGRAM, *map(str, arguments)],
            "env": environment,
            "cwd": self.folder,
            "text": True,
        }
