"""Requests to brokers: the one module that uses kafka-python's network layer."""

import socket
import ssl
import time
from collections.abc import Collection
from contextlib import suppress
from typing import Any

from kafka import errors
from kafka.future import Future
from kafka.net.connection import KafkaConnection
from kafka.net.inet import create_connection
from kafka.net.selector import NetworkSelector
from kafka.net.transport import KafkaSSLTransport, KafkaTCPTransport

from stream_lfm.kafka.config import Address, bootstrap_addresses, client_options
from stream_lfm.settings.kafka import KafkaSettings

_READ_BYTES = 2**16
_SOCKET_OPTIONS = [(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1), (socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)]


class _Transport(KafkaTCPTransport):
    def _sock_recv(self) -> tuple[bytes, Exception | None]:
        """The library's own reads 4 KiB at a time, and drops a broker's last words before it hangs up."""
        pieces, error = [], errors.KafkaConnectionError("the broker hung up")
        try:
            while piece := self._sock.recv(_READ_BYTES):
                pieces.append(piece)
        except (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError):
            error = None
        except OSError as cause:
            error = errors.KafkaConnectionError(cause)
        return b"".join(pieces), None if pieces else error


class _TlsTransport(_Transport, KafkaSSLTransport):
    async def handshake_by(self, deadline: float) -> None:
        """The library's own handshake would wait for a frozen broker forever."""
        while True:
            try:
                return self._sock.do_handshake()
            except ssl.SSLWantReadError:
                await self._net.wait_read(self._sock, deadline)
            except ssl.SSLWantWriteError:
                await self._net.wait_write(self._sock, deadline)


class Brokers:
    """Connections driven by the calling thread, so that no reply waits for a thread switch.

    Not thread-safe. Errors are kafka-python's, and only a stale connection is retried.
    """

    def __init__(self, settings: KafkaSettings, timeout: float) -> None:
        self.timeout = timeout
        self._candidates = bootstrap_addresses(settings)
        self._options = client_options(settings) | {"receive_message_max_bytes": 2**28}
        self._loop = NetworkSelector()
        self._connections: dict[Address, KafkaConnection] = {}

    def learn(self, addresses: Collection[Address]) -> None:
        """Remember more brokers to ask when the bootstrap servers are down."""
        self._candidates += [address for address in addresses if address not in self._candidates]

    def start(self, address: Address, request: Any) -> Future:
        """Send a request; its future is settled during `wait`, within the timeout."""
        return self._loop.call_soon_with_future(self._exchange, address, request)

    def wait(self, futures: Collection[Future], seconds: float) -> None:
        """Run until one of the futures is settled, or the time is up."""
        deadline = time.monotonic() + seconds
        while not any(future.is_done for future in futures):
            left = deadline - time.monotonic()
            self._loop.poll(timeout_ms=max(left, 0) * 1000)
            if left <= 0:
                return

    def result(self, future: Future) -> Any:
        while not future.is_done:
            self.wait([future], self.timeout)
        if future.failed():
            raise future.exception
        return future.value

    def ask(self, address: Address, request: Any) -> Any:
        return self.result(self.start(address, request))

    def ask_any(self, request: Any) -> Any:
        """Ask the first broker that answers."""
        for _ in self._candidates[1:]:
            try:
                return self.ask(self._candidates[0], request)
            except (errors.RetriableError, OSError):
                self._candidates.append(self._candidates.pop(0))
        return self.ask(self._candidates[0], request)

    def close(self) -> None:
        for connection in self._connections.values():
            connection.close(errors.Cancelled())
        self._loop.close()

    async def _exchange(self, address: Address, request: Any) -> Any:
        connection = self._connections.get(address)
        if connection is not None and not connection.closed:
            # The broker may have hung up while nobody was looking. Every request we make is safe to repeat.
            with suppress(errors.KafkaConnectionError):
                return await self._send(connection, request)
        deadline = time.monotonic() + self.timeout
        sock = await create_connection(self._loop, *address, _SOCKET_OPTIONS, timeout_at=deadline)
        try:
            connection = self._connections[address] = await self._greet(sock, address[0], deadline)
            return await self._send(connection, request)
        except ssl.SSLCertVerificationError:
            raise
        except (errors.KafkaConnectionError, OSError) as error:
            raise ConnectionError(
                "it hung up at once; it is starting or stopping, or expects other settings "
                "for TLS, client certificate or login"
            ) from error

    async def _send(self, connection: KafkaConnection, request: Any) -> Any:
        while "throttle" in connection.paused and not connection.closed:  # a quota, not an outage
            await self._loop.sleep(0.05)
        return await connection.send_request(request, request_timeout_ms=self.timeout * 1000)

    async def _greet(self, sock: socket.socket, host: str, deadline: float) -> KafkaConnection:
        if context := self._options["ssl_context"]:
            transport = _TlsTransport(self._loop, sock, host=host, ssl_context=context)
            try:
                await transport.handshake_by(deadline)
            except Exception:
                transport.close()
                raise
        else:
            transport = _Transport(self._loop, sock, host=host)
        connection = KafkaConnection(self._loop, node_id=host, **self._options)
        connection.connection_made(transport)
        await connection.initialize(timeout_at=deadline)
        return await connection
