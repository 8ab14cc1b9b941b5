"""Sends a list of commands to the servers that hold their keys, in one round trip."""

import hashlib
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache
from importlib.resources import files
from typing import Any

import hiredis
from redis import exceptions

from stream_lfm.errors import StoreFullError, StreamLfmError, UnavailableError
from stream_lfm.store.topology import address_of, discover

Command = tuple[Any, ...]
Call = tuple[int, Command]  # hash slot, command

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
_RETRY_PAUSES = (0.0, 0.05, 0.2)

_sources: dict[str, bytes] = {}


@cache
def _script_digest(name: str) -> str:
    folder = files(__package__) / "scripts"
    shebang, _, body = (folder / f"{name}.lua").read_bytes().partition(b"\n")
    source = b"\n".join([shebang, (folder / "prelude.lua").read_bytes(), body])
    digest = hashlib.sha1(source, usedforsecurity=False).hexdigest()
    _sources[digest] = source
    return digest


def script(name: str, keys: Sequence[bytes], *arguments: Any) -> Command:
    """The command that runs scripts/<name>.lua."""
    return ("EVALSHA", _script_digest(name), len(keys), *keys, *arguments)


def section(values: Sequence[Any]) -> Command:
    """A list argument, as the scripts' `section()` reads it."""
    return (len(values), *values)


class Servers:
    """Thread-safe. A lost connection makes it send commands again, so every write must be idempotent."""

    def __init__(self, url: str, timeout: float) -> None:
        self._url = url
        with self._explained():
            self._topology = discover(url, timeout)

    def close(self) -> None:
        self._topology.close()

    def one(self, call: Call) -> Any:
        return self.run([call])[0]

    def run(self, calls: Sequence[Call]) -> list[Any]:
        """The raw RESP2 reply to each call. Calls may run in any order."""
        with self._explained():
            for pause in _RETRY_PAUSES:
                try:
                    return self._attempt(calls)
                except exceptions.TimeoutError:
                    self._topology.rediscover()
                    raise
                except (*_LOST, exceptions.ClusterDownError):
                    time.sleep(pause)
                    self._topology.rediscover()
            return self._attempt(calls)

    def _attempt(self, calls: Sequence[Call]) -> list[Any]:
        replies = self._exchange(calls)
        if unknown := [at for at, reply in enumerate(replies) if type(reply) is exceptions.NoScriptError]:
            in_full = [
                (calls[at][0], ("EVAL", _sources[calls[at][1][1]], *calls[at][1][2:])) for at in unknown
            ]
            for at, reply in zip(unknown, self._exchange(in_full), strict=True):
                replies[at] = reply
        for reply in replies:
            if isinstance(reply, Exception):
                raise reply
        return replies

    def _exchange(self, calls: Sequence[Call]) -> list[Any]:
        places: dict[Any, list[int]] = {}
        for at, (slot, _) in enumerate(calls):
            places.setdefault(self._topology.pool(slot), []).append(at)
        replies: list[Any] = [None] * len(calls)
        with ExitStack() as stack:
            connections = [stack.enter_context(_borrowed(pool)) for pool in places]
            for connection, group in zip(connections, places.values(), strict=True):
                # redis-py's packer checks every argument in Python, which costs more than Redis takes.
                packed = b"".join([hiredis.pack_command(calls[at][1]) for at in group])
                connection.send_packed_command([packed], check_health=False)
            for connection, group in zip(connections, places.values(), strict=True):
                for at in group:
                    try:
                        replies[at] = connection.read_response()
                    except exceptions.ResponseError as error:
                        replies[at] = error
        return replies

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (exceptions.RedisError, exceptions.RedisClusterException) as error:
            where = f"Redis at {address_of(self._url)}"
            if isinstance(error, exceptions.OutOfMemoryError):
                raise StoreFullError(f"{where} is full: raise its maxmemory or free some") from error
            if isinstance(error, exceptions.AuthenticationError):
                raise StreamLfmError(f"{where} refused the user name or password in redis_url") from error
            if isinstance(error, _DOWN) or str(error).startswith(_PASSING_REFUSALS):
                raise UnavailableError(f"{where} is unavailable: {error}") from error
            raise StreamLfmError(f"{where} refused a command: {error}") from error


@contextmanager
def _borrowed(pool: Any) -> Iterator[Any]:
    connection = pool.get_connection()
    try:
        yield connection
    except BaseException:
        connection.disconnect()  # unread replies would answer the next borrower
        raise
    finally:
        pool.release(connection)
