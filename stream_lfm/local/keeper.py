"""Run one server until nobody holds its `users.lock`, however those holders ended.

Started as a script in the server's folder: keeper.py RUNNING_FD COMMAND...
"""

import fcntl
import os
import signal
import subprocess
import sys
import threading
import time

STOP_SECONDS = 30


def keep(running: int, command: list[str]) -> None:
    server = subprocess.Popen(command, pass_fds=[running])
    with open("pid", "w") as file:
        file.write(str(server.pid))
    signal.signal(signal.SIGTERM, lambda *_: server.terminate())
    threading.Thread(target=_stop_when_unused, args=[server], daemon=True).start()
    server.wait()
    # Before users.lock goes at exit, so that the next user sees the server as stopped.
    os.close(running)


def _stop_when_unused(server: subprocess.Popen[bytes]) -> None:
    fcntl.flock(os.open("users.lock", os.O_RDONLY), fcntl.LOCK_EX)
    server.terminate()
    server.send_signal(signal.SIGCONT)
    time.sleep(STOP_SECONDS)
    server.kill()


if __name__ == "__main__":
    keep(int(sys.argv[1]), sys.argv[2:])
