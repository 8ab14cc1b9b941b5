"""Solved rows, and the counts that are saved with them."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_lfm.store.hashes import ROWS_PER_CALL, read_fields, scan_shards
from stream_lfm.store.layout import Keys, Layout, Side, fields_of, keys_from
from stream_lfm.store.servers import Call, Servers

_ROWS_PER_SAVE = 10_000  # held twice more until Redis has answered


class FactorRows(NamedTuple):
    """A row that is not stored reads as zeros throughout; one whose ratings are all gone has count 0."""

    keys: Keys
    versions: NDArray[np.int64]  # of the history each was solved from
    counts: NDArray[np.int64]
    vectors: NDArray[np.float32]

    def take(self, places: NDArray[Any]) -> "FactorRows":
        return FactorRows(self.keys[places], self.versions[places], self.counts[places], self.vectors[places])


class Stamps(NamedTuple):
    keys: Keys
    versions: NDArray[np.int64]
    counts: NDArray[np.int64]


def _stored(width: int) -> list[tuple[Any, ...]]:
    return [("version", "<i8"), ("count", "<i8"), ("vector", "<f4", (width,))]


def _parse(keys: Keys, values: list[Any], width: int) -> FactorRows:
    dtype = np.dtype(_stored(width))
    size = dtype.itemsize
    absent = bytes(size)
    rows = np.frombuffer(
        b"".join([value if value and len(value) == size else absent for value in values]), dtype
    )
    return FactorRows(keys, rows["version"], rows["count"], rows["vector"])


class Factors:
    def __init__(self, servers: Servers, layout: Layout) -> None:
        self._servers = servers
        self._layout = layout

    def read(self, generation: str, side: Side, keys: Keys, width: int) -> FactorRows:
        return _parse(keys, read_fields(self._servers, self._layout, _name(generation, side), keys), width)

    def scan(self, generation: str, side: Side, width: int) -> Iterator[FactorRows]:
        """Every stored row, in pieces. While rows are being added or removed, one may come twice."""
        for keys, values in scan_shards(self._servers, self._layout, _name(generation, side)):
            yield _parse(keys, values, width)

    def counts(self, side: Side, keys: Keys) -> NDArray[np.int64]:
        """How many ratings each row had when it was last solved."""
        return _parse(keys, read_fields(self._servers, self._layout, _name(None, side), keys), 0).counts

    def stamps(self, generation: str | None, side: Side) -> Stamps:
        """The version and count of every row of a generation, or of the counts alone; in key order."""
        packed = []
        for shard in self._layout.shards:
            cursor = None
            while cursor != b"0":
                cursor, piece = self._servers.one(
                    shard.script("stamps", [_name(generation, side)], cursor or 0, ROWS_PER_CALL)
                )
                packed.append(piece)
        table = np.frombuffer(b"".join(packed), "<i8").reshape(-1, 3)
        return Stamps(*table[np.unique(table[:, 0], return_index=True)[1]].T.copy())

    def save(
        self, generation: str, side: Side, rows: FactorRows, latest: NDArray[np.int64] | int = 0
    ) -> None:
        latest = np.broadcast_to(latest, len(rows.keys))
        for start in range(0, len(rows.keys), _ROWS_PER_SAVE):
            places = np.arange(start, min(start + _ROWS_PER_SAVE, len(rows.keys)))
            self._servers.run(self.save_calls(generation, side, rows.take(places), latest[places]))

    def save_calls(
        self,
        generation: str,
        side: Side,
        rows: FactorRows,
        latest: NDArray[np.int64] | int = 0,
        *,
        force: bool = False,
    ) -> Iterator[Call]:
        """`latest` is each user's last event time. `force` also replaces rows of a higher version."""
        packed = np.empty(
            len(rows.keys), [("key", "<i8"), ("latest", "<i8"), *_stored(rows.vectors.shape[1])]
        )
        packed["latest"] = latest
        packed["key"], packed["version"], packed["count"], packed["vector"] = rows
        names = _name(None, side), _name(generation, side)
        keys = ["state", *names, "generations", "active", "names:user"]
        arguments = side.value, generation, int(force), packed.itemsize
        return (
            shard.script("save", keys, *arguments, packed[places[at : at + ROWS_PER_CALL]].tobytes())
            for shard, places in self._layout.split(rows.keys)
            for at in range(0, len(places), ROWS_PER_CALL)
        )

    def discard(self, generation: str, side: Side, keys: Keys) -> None:
        name = _name(generation, side)
        self._servers.run(
            [shard.call("HDEL", name, *fields_of(keys[places])) for shard, places in self._layout.split(keys)]
        )

    def active_users(self, since: int, limit: int | None = None) -> tuple[Keys, NDArray[np.int64]]:
        """Users whose latest rating is at or after an event time, with that time; most recent first."""
        calls = [
            shard.call(
                "ZRANGE", "active", "+inf", since, "BYSCORE", "REV", "LIMIT", 0, limit or -1, "WITHSCORES"
            )
            for shard in self._layout.shards
        ]
        flat = [value for reply in self._servers.run(calls) for value in reply]
        keys, times = keys_from(flat[::2]), np.array(list(map(float, flat[1::2])), np.int64)
        order = np.lexsort((keys, -times))[:limit]
        return keys[order], times[order]


def _name(generation: str | None, side: Side) -> str:
    return f"counts:{side.value}" if generation is None else f"factors:{generation}:{side.value}"
