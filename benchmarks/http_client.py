"""A load generator that costs far less than the server it measures."""

import asyncio
import re
from itertools import count, cycle
from time import perf_counter
from typing import NamedTuple, Self

_LENGTH = re.compile(rb"content-length: (\d+)", re.IGNORECASE)


class Result(NamedTuple):
    seconds: float
    latencies: list[float]
    errors: int


class Client:
    def __init__(self, port: int, connections: int) -> None:
        self._port, self._size = port, connections
        self._idle: asyncio.Queue[tuple[asyncio.StreamReader, asyncio.StreamWriter]] = asyncio.Queue()

    async def __aenter__(self) -> Self:
        for _ in range(self._size):
            self._idle.put_nowait(await asyncio.open_connection("127.0.0.1", self._port))
        return self

    async def __aexit__(self, *exception: object) -> None:
        while not self._idle.empty():
            self._idle.get_nowait()[1].close()

    async def flat_out(self, paths: list[str], seconds: float) -> Result:
        """Each connection asks again as soon as it has its answer."""
        start, remaining, answers = perf_counter(), cycle(paths), []

        async def keep_asking() -> None:
            while (now := perf_counter()) < start + seconds:
                answers.append(await self._get(next(remaining), now))

        await asyncio.gather(*(keep_asking() for _ in range(self._size)))
        return _result(start, answers)

    async def steadily(self, paths: list[str], rate: float, until: asyncio.Task) -> Result:
        """Latency counts from when a request was due, so a stall cannot hide by slowing the client."""
        start, requests = perf_counter(), []
        for path, due in zip(cycle(paths), count(start, 1 / rate)):
            while (early := due - perf_counter()) > 0:
                await asyncio.sleep(max(early, 0.001))
            requests.append(asyncio.create_task(self._get(path, due)))
            if until.done():
                break
        await until
        return _result(start, [await request for request in requests])

    async def _get(self, path: str, due: float) -> tuple[float, bool]:
        reader, writer = connection = await self._idle.get()
        writer.write(b"GET %b HTTP/1.1\r\nHost: localhost\r\n\r\n" % path.encode())
        head = await reader.readuntil(b"\r\n\r\n")
        await reader.readexactly(int(_LENGTH.search(head)[1]))
        self._idle.put_nowait(connection)
        return perf_counter() - due, not head.startswith(b"HTTP/1.1 200")


def _result(start: float, answers: list[tuple[float, bool]]) -> Result:
    latencies, failures = zip(*answers, strict=True)
    return Result(perf_counter() - start, list(latencies), sum(failures))
