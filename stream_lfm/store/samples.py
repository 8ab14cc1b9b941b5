"""What each consumer did in the last hour, left for dashboards in other processes."""

import msgspec

from stream_lfm.store.layout import Layout
from stream_lfm.store.servers import Servers

SECONDS_KEPT = 3600
_MOST_KEPT = 20_000


class Sample(msgspec.Struct, array_like=True):
    """One worker's work since its previous sample, and where it stood."""

    worker: str
    time: float
    events: int = 0
    rejects: int = 0
    predictions: int = 0
    squared_error: float = 0.0
    delays: dict[int, int] = {}  # events by delay bucket
    lag_events: float | None = None
    lag_seconds: float | None = None
    problem: str | None = None  # why it is not consuming
    stopped: bool = False


_decode = msgspec.msgpack.Decoder(Sample).decode


class Samples:
    def __init__(self, servers: Servers, layout: Layout) -> None:
        self._servers = servers
        self._control = layout.control

    def add(self, sample: Sample) -> None:
        """A sorted set, so a sample that is sent twice is held once."""
        call = self._control.call
        self._servers.run(
            [
                call("ZADD", "samples", sample.time, msgspec.msgpack.encode(sample)),
                call("ZREMRANGEBYSCORE", "samples", "-inf", sample.time - SECONDS_KEPT),
                call("ZREMRANGEBYRANK", "samples", 0, -_MOST_KEPT - 1),
                call("EXPIRE", "samples", SECONDS_KEPT),
            ]
        )

    def since(self, time: float) -> list[Sample]:
        """Oldest first."""
        return list(
            map(_decode, self._servers.one(self._control.call("ZRANGEBYSCORE", "samples", time, "+inf")))
        )
