"""Writes that their sender need not wait for yet."""

from collections.abc import Iterable

from stream_lfm.store.servers import Call, Servers, Started


class Outbox:
    """One list of calls at a time, so they keep their order. Leaving its `with` block waits for the last."""

    def __init__(self, servers: Servers) -> None:
        self._servers = servers
        self._started: Started | None = None

    def __enter__(self) -> None:
        pass

    def __exit__(self, failure: type[BaseException] | None, *details: object) -> None:
        if failure:
            self._started = None  # a later wait might send it again, after the recovery from this failure
        self.wait()

    def send(self, calls: Iterable[Call]) -> None:
        self.wait()
        self._started = self._servers.start(calls)

    def wait(self) -> None:
        started, self._started = self._started, None
        if started:
            started.replies()
