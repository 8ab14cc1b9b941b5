"""What consumers measure, left for other processes: samples of the last hour, and a week's hit counts."""

from collections.abc import Iterable
from typing import NamedTuple

import msgspec

from stream_lfm.store.hashes import as_dict
from stream_lfm.store.layout import Layout
from stream_lfm.store.servers import Servers

SECONDS_KEPT = 3600
DAYS_OF_HITS = 7
HOUR, _DAY = 3600, 86_400
_MOST_KEPT = 20_000


class Hits(NamedTuple):
    """Sampled events, and how many had their item in the user's top ten and in trending's."""

    lists: int = 0
    hits: int = 0
    trending_hits: int = 0

    @classmethod
    def total(cls, parts: Iterable["Hits"]) -> "Hits":
        return cls(*map(sum, zip(*parts, strict=True)))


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
    ranked: Hits = Hits()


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

    def add_hits(self, time: float, hits: Hits) -> None:
        """Counts that are sent twice after a lost connection hardly move the rates."""
        name, hour = f"hits:{int(time // _DAY)}", int(time // HOUR)
        call = self._control.call
        counts = [call("HINCRBY", name, f"{hour}:{field}", count) for field, count in hits._asdict().items()]
        self._servers.run([*counts, call("EXPIRE", name, (DAYS_OF_HITS + 1) * _DAY)])

    def hourly_hits(self, now: float) -> dict[int, Hits]:
        """By the start of each hour that has any, oldest first."""
        days = range(int(now // _DAY) - DAYS_OF_HITS, int(now // _DAY) + 1)
        replies = self._servers.run(self._control.call("HGETALL", f"hits:{day}") for day in days)
        counts = {field.decode(): int(count) for reply in replies for field, count in as_dict(reply).items()}
        hours = range(int(now // HOUR) - 24 * DAYS_OF_HITS + 1, int(now // HOUR) + 1)
        found = {hour * HOUR: Hits(*(counts.get(f"{hour}:{f}", 0) for f in Hits._fields)) for hour in hours}
        return {start: hits for start, hits in found.items() if hits.lists}
