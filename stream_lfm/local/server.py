"""One server per folder, shared by every process that asks for it and stopped when the last one leaves.

Three locks in the folder do this. `gate.lock` lets one process at a time arrive or leave. Each user
holds `users.lock` shared; the keeper stops the server once it can take that lock. The keeper and the
server hold `running.lock` while they live.
"""

import fcntl
import os
import signal
import subprocess
import sys
import time
from abc import ABC, abstractmethod
from contextlib import suppress
from pathlib import Path
from typing import IO, Self

from stream_lfm.errors import UnavailableError
from stream_lfm.local import keeper
from stream_lfm.local.address import Address
from stream_lfm.local.locks import exclusive, try_lock

_START_SECONDS = 600
_POLL_SECONDS = 0.005


class Server(ABC):
    name: str
    ready_line: str

    def __init__(self, folder: Path) -> None:
        self.folder = folder.absolute()
        self.log_file = self.folder / "server.log"
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        # The folder holds the data and the password.
        self.folder.chmod(0o700)
        self._gate = self.folder / "gate.lock"
        self._address_file = self.folder / "address.json"
        with exclusive(self._gate):
            self._address = Address.load(self._address_file)
        self._use: IO[str] | None = None
        self._keeper: subprocess.Popen[bytes] | None = None

    @abstractmethod
    def _prepare(self) -> list[str]:
        """Write the configuration and return the command to run in the folder."""

    def _before_last_stop(self) -> None:  # noqa: B027
        """Tidy up while the server still answers."""

    @property
    def port(self) -> int:
        return self._address.port

    @property
    def pid(self) -> int:
        return int((self.folder / "pid").read_text())

    @property
    def running(self) -> bool:
        with (self.folder / "running.lock").open("a") as file:
            return not try_lock(file, fcntl.LOCK_SH)

    def start(self) -> Self:
        """Use the folder's server, launching it if it is not running. Returns once it answers."""
        self._arrive(launch=True)
        return self

    def join(self) -> bool:
        """Use the folder's server only if it is running, and tell whether it is."""
        return self._arrive(launch=False)

    def stop(self) -> None:
        """Stop using the server. Its last user returns once it has exited."""
        if self._use is None:
            return
        with exclusive(self._gate), self._use as use:
            self._use = None
            if not try_lock(use, fcntl.LOCK_EX):
                # Others are using it, or its keeper is stopping it, which this waits for.
                fcntl.flock(use, fcntl.LOCK_SH)
            elif self.running:
                self._before_last_stop()
                fcntl.flock(use, fcntl.LOCK_UN)
                # Its keeper does the same, unless that was killed.
                self._end(signal.SIGTERM)
            fcntl.flock(use, fcntl.LOCK_UN)

    def kill(self) -> None:
        """End the server as a crash would. `start` brings it back with the same address and data."""
        self._end(signal.SIGKILL)

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *exception: object) -> None:
        self.stop()

    def _arrive(self, launch: bool) -> bool:
        try:
            with exclusive(self._gate):
                self._use = self._use or (self.folder / "users.lock").open("a")
                fcntl.flock(self._use, fcntl.LOCK_SH)
                self._address = Address.load(self._address_file)
                if not self.running:
                    if not launch:
                        return False
                    self._launch()
                self._wait_until_ready()
                return True
        except BaseException:
            self.stop()
            raise

    def _launch(self) -> None:
        self._address = self._address.moved_if_taken(self._address_file)
        command = self._prepare()
        (self.folder / "pid").unlink(missing_ok=True)
        with (self.folder / "running.lock").open("a") as running, self.log_file.open("w") as log:
            fcntl.flock(running, fcntl.LOCK_EX)
            # In its own session, so that Ctrl-C reaches its users first and they can finish their writes.
            self._keeper = subprocess.Popen(
                [sys.executable, "-I", "-S", keeper.__file__, str(running.fileno()), *command],
                cwd=self.folder,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=[running.fileno()],
                start_new_session=True,
            )

    def _wait_until_ready(self) -> None:
        deadline = time.monotonic() + _START_SECONDS
        with self.log_file.open(errors="replace") as file:
            log = ""
            while self.ready_line not in (log := log + file.read()):
                if not self.running or time.monotonic() > deadline:
                    ending = "\n".join((log + file.read()).strip().splitlines()[-8:])
                    raise UnavailableError(
                        f"the local {self.name} did not start; {self.log_file} ends:\n{ending}"
                    )
                time.sleep(_POLL_SECONDS)

    def _end(self, number: signal.Signals) -> None:
        # No pid yet means the keeper has only just started; it will stop the server itself.
        with suppress(ProcessLookupError, FileNotFoundError, ValueError):
            if self.running:
                os.kill(self.pid, number)
        while self.running:
            time.sleep(_POLL_SECONDS)
        if self._keeper:
            self._keeper.wait()
