"""Sends a list of commands to the servers that hold their keys, in one round trip."""

import hashlib
import os
import re
import threading
import time
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from importlib.resources import files
from itertools import tee
from typing import Any, TypeVar

import hiredis
from redis import ConnectionPool, exceptions
from redis.crc import REDIS_CLUSTER_HASH_SLOTS

from stream_lfm.errors import StoreFullError, StreamLfmError, UnavailableError
from stream_lfm.store.topology import Cluster, address_of, discover

Command = tuple[Any, ...]
Call = tuple[int, Command]  # hash slot, command

T = TypeVar("T")
_Steps = Generator[None, None, T]  # pauses between sending and reading the replies

_MOVING = (exceptions.AskError, exceptions.TryAgainError, exceptions.ReadOnlyError)
_LOST = (exceptions.ConnectionError, exceptions.SlotNotCoveredError, *_MOVING)
_DOWN = (
    exceptions.TimeoutError,
    exceptions.ClusterError,
    exceptions.RedisClusterException,
    exceptions.InvalidResponse,
    *_LOST,
)
_PASSING_REFUSALS = ("BUSY ", "MISCONF", "NOREPLICAS")
_SEND_AT_ONCE_BYTES = 4096
_RETRY_PAUSES = (0.0, 0.05, 0.2)

_sources: dict[str, bytes] = {}


@cache
def _script_digest(name: str) -> str:
    folder = files(__package__) / "scripts"
    shebang, _, body = (folder / f"{name}.lua").read_bytes().partition(b"\n")
    body = re.sub(
        rb"(?m)^--include (\w+)$", lambda line: (folder / f"{line[1].decode()}.lua").read_bytes(), body
    )
    source = b"\n".join([shebang, (folder / "prelude.lua").read_bytes(), body])
    digest = hashlib.sha1(source, usedforsecurity=False).hexdigest()
    _sources[digest] = source
    return digest


def script(name: str, keys: Sequence[bytes], *arguments: Any) -> Command:
    """The command that runs scripts/<name>.lua. A line `--include other` stands for scripts/other.lua."""
    return ("EVALSHA", _script_digest(name), len(keys), *keys, *arguments)


def section(values: Sequence[Any]) -> Command:
    """A list argument, as the scripts' `section()` reads it."""
    return (len(values), *values)


class Servers:
    """Thread-safe. A lost connection makes it send commands again, so every write must be idempotent."""

    def __init__(self, url: str, timeout: float) -> None:
        self.address = address_of(url)  # safe to show
        # One line to each server stays out of its pool, whose bookkeeping costs as much as a round trip.
        self._spares: dict[ConnectionPool, _Line] = {}
        self._thread = threading.local()
        with self._explained():
            self._topology = discover(url, timeout)
        self.is_cluster = isinstance(self._topology, Cluster)

    def close(self) -> None:
        self._release_spares()
        self._topology.close()

    def primary_slots(self) -> list[int]:
        """One hash slot of each primary."""
        with self._explained():
            return list(
                {self._topology.pool(slot): slot for slot in range(REDIS_CLUSTER_HASH_SLOTS)}.values()
            )

    def one(self, call: Call) -> Any:
        return self.run([call])[0]

    def run(self, calls: Iterable[Call]) -> list[Any]:
        """The raw RESP2 reply to each call. Calls may run in any order.

        Given a generator, Redis starts on the first calls while later ones are being made.
        """
        return Started(self._converse(calls)).replies()

    def run_in_turn(self, calls: Iterable[Call]) -> list[Any]:
        """`run`, sending each call only once the last is answered.

        Redis replies only after running all that has arrived, so another client would wait for two.
        """
        replies: list[Any] = []
        last = None
        for call in calls:
            replies += last.replies() if last else []
            last = self.start([call])
        return replies + (last.replies() if last else [])

    def start(self, calls: Iterable[Call]) -> "Started":
        """Send the calls and return, so that Redis works while the caller does."""
        if (shared := getattr(self._thread, "shared", None)) is None:
            return Started(self._converse(calls))
        held, replies = shared
        first = len(held)
        held += calls
        return Started(_part_of(replies, slice(first, len(held))))

    @contextmanager
    def one_round_trip(self) -> Iterator[None]:
        """Hold back the calls that this thread `start`s in the block, and run them together at its end."""
        held: list[Call] = []
        replies: list[Any] = []
        self._thread.shared = held, replies
        try:
            yield
        finally:
            self._thread.shared = None
        replies += self.run(held)

    def _converse(self, calls: Iterable[Call]) -> _Steps[list[Any]]:
        *retried, last = tee(calls, len(_RETRY_PAUSES) + 1)
        with self._explained():
            for pause, attempt in zip(_RETRY_PAUSES, retried, strict=True):
                try:
                    return (yield from self._attempt(attempt))
                except exceptions.TimeoutError:
                    self._rediscover()
                    raise
                except (*_LOST, exceptions.ClusterDownError):
                    time.sleep(pause)
                    self._rediscover()
            return (yield from self._attempt(last))

    def _attempt(self, calls: Iterable[Call]) -> _Steps[list[Any]]:
        sent, replies = yield from self._exchange(calls)
        if failed := [at for at, reply in enumerate(replies) if isinstance(reply, Exception)]:
            for at in failed:
                if not isinstance(replies[at], exceptions.NoScriptError):
                    raise replies[at]
            in_full = [
                (slot, ("EVAL", _sources[rest[1]], *rest[2:])) for slot, rest in map(sent.__getitem__, failed)
            ]
            for at, reply in zip(failed, (yield from self._attempt(in_full)), strict=True):
                replies[at] = reply
        return replies

    def _exchange(self, calls: Iterable[Call]) -> _Steps[tuple[list[Call], list[Any]]]:
        lines: dict[ConnectionPool, _Line] = {}
        sent, order = [], []
        try:
            for call in calls:
                pool = self._topology.pool(call[0])
                line = lines.get(pool) or lines.setdefault(pool, self._borrow(pool))
                line.send(call[1])
                sent.append(call)
                order.append(line)
            for line in lines.values():
                line.flush()
            yield
            replies = [line.reply() for line in order]
        except BaseException:
            for pool, line in lines.items():
                line.connection.disconnect()  # unread replies would answer the next borrower
                pool.release(line.connection)
            raise
        for pool, line in lines.items():
            if self._spares.setdefault(pool, line) is not line:
                pool.release(line.connection)
        return sent, replies

    def _borrow(self, pool: ConnectionPool) -> "_Line":
        spare = self._spares.pop(pool, None)
        # After a fork the spare is the parent's socket.
        return spare if spare and spare.connection.pid == os.getpid() else _Line(pool)

    def _release_spares(self) -> None:
        for pool in list(self._spares):
            if spare := self._spares.pop(pool, None):
                pool.release(spare.connection)

    def _rediscover(self) -> None:
        self._release_spares()
        self._topology.rediscover()

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (exceptions.RedisError, exceptions.RedisClusterException) as error:
            where = f"Redis at {self.address}"
            if isinstance(error, exceptions.OutOfMemoryError):
                raise StoreFullError(f"{where} is full: raise its maxmemory or free some") from error
            if isinstance(error, exceptions.AuthenticationError):
                raise StreamLfmError(f"{where} refused the user name or password in redis_url") from error
            if isinstance(error, _DOWN) or str(error).startswith(_PASSING_REFUSALS):
                raise UnavailableError(f"{where} is unavailable: {error}") from error
            raise StreamLfmError(f"{where} refused a command: {error}") from error


def _part_of(replies: list[Any], part: slice) -> _Steps[list[Any]]:
    yield
    return replies[part]


class Started:
    """Calls that have been sent. If it is dropped unread, they may or may not have run."""

    def __init__(self, steps: _Steps[list[Any]]) -> None:
        self._steps = steps
        next(steps)

    def replies(self) -> list[Any]:
        """To be called once."""
        try:
            while True:
                next(self._steps)
        except StopIteration as finished:
            return finished.value


class _Line:
    """A borrowed connection, with the commands that are not yet worth a system call."""

    def __init__(self, pool: ConnectionPool) -> None:
        self.connection: Any = pool.get_connection()
        self._unsent: list[bytes] = []

    def send(self, command: Command) -> None:
        # redis-py's packer checks every argument in Python, which costs more than Redis takes.
        self._unsent.append(hiredis.pack_command(command))
        if len(self._unsent[-1]) >= _SEND_AT_ONCE_BYTES:
            self.flush()

    def flush(self) -> None:
        if self._unsent:
            self.connection.send_packed_command([b"".join(self._unsent)], check_health=False)
            self._unsent.clear()

    def reply(self) -> Any:
        try:
            return self.connection.read_response()
        except exceptions.ResponseError as error:
            return error


class PendingWrites:
    """One list of calls at a time, so they keep their order. Leaving its `with` block waits for the last."""

    def __init__(self, servers: Servers) -> None:
        self._servers = servers
        self._started: Started | None = None
        self._held: list[Call] = []

    def __enter__(self) -> None:
        pass

    def __exit__(self, failure: type[BaseException] | None, *details: object) -> None:
        if failure:
            # A later wait might send them again, after the recovery from this failure.
            self._started, self._held = None, []
        self.wait()

    def send(self, calls: Iterable[Call]) -> None:
        self.wait()
        self._started = self._servers.start(calls)

    def hold(self, calls: Iterable[Call]) -> None:
        """For calls too small to be worth a round trip of their own: they go with the next wait."""
        self._held += calls

    def wait(self) -> None:
        started, held, self._started, self._held = self._started, self._held, None, []
        if started:
            started.replies()
        if held:
            self._servers.run(held)
