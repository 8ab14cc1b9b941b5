"""The users active in a window of event time, and who among them is nearest to whom."""

import threading
import time
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_lfm.lookup.view import View
from stream_lfm.maths.solve import Floats
from stream_lfm.maths.topk import top_n
from stream_lfm.model.similarity import taste_vectors
from stream_lfm.store.layout import Keys, Side

_ROWS_PER_READ = 10_000
_CROWDS_KEPT = 4
_ALWAYS_FRESH = 1_000  # users; a larger crowd is reused for a second per _USERS_PER_SECOND of them
_USERS_PER_SECOND = 5_000


class Crowd(NamedTuple):
    since: int  # where the window starts, in microseconds of event time
    keys: Keys  # most recently active first
    counts: NDArray[np.int64]  # each user's number of ratings
    vectors: Floats

    @classmethod
    def gather(cls, view: View, since: int, limit: int | None) -> "Crowd":
        table, factors = view.table, view.store.factors
        keys, _ = factors.active_users(since, limit)
        counts, vectors = [], []
        for piece in np.split(keys, range(_ROWS_PER_READ, len(keys), _ROWS_PER_READ)):
            rows = factors.read(view.generation_id or "", Side.USER, piece, table.params.width)
            counts.append(rows.counts.copy())
            vectors.append(taste_vectors(table, rows.vectors))
        return cls(since, keys, np.concatenate(counts), np.concatenate(vectors))

    def nearest(
        self, users: Keys, vectors: Floats, n: int, eligible: NDArray[np.bool_]
    ) -> Iterator[tuple[NDArray[np.int64], Floats]]:
        """For each of a block of users, the places of their n nearest others and their nearness."""
        # BLAS pays for a block, but for one user waking its threads costs more than the product.
        block = (
            vectors @ self.vectors.T
            if len(users) > 1
            else np.einsum("ij,j->i", self.vectors, vectors[0])[None]
        )
        for user, nearness in zip(users.tolist(), block, strict=True):
            places = top_n(nearness, n + 1, eligible, keys=self.keys)
            places = places[self.keys[places] != user][:n]
            yield places, np.clip(nearness[places], -1, 1)


class _Kept(NamedTuple):
    crowd: Crowd
    state: tuple[bytes, int]  # the feed's position and the store's event count when it was gathered
    until: float


class Crowds:
    """Keeps recent crowds, so that gathering a large one is not paid by every lookup. Thread-safe."""

    def __init__(self) -> None:
        self._kept: dict[tuple[str | None, float | None, int | None], _Kept] = {}
        self._lock = threading.Lock()

    def get(self, view: View, window: float | None, limit: int | None) -> Crowd:
        """The latest `limit` users of the window that ends at the store's latest event; None is all time."""
        name, position = (view.generation_id, window, limit), view.position
        totals = view.store.totals()
        end = min(totals.clock or 0, time.time() * 1e6)  # one event dated ahead must not empty every window
        since = 0 if window is None else int(max(end - window * 1e6, 0))
        state = position, totals.events
        kept = self._kept.get(name)
        if kept and (kept.state == state or time.monotonic() < kept.until):
            return kept.crowd._replace(since=since)
        crowd = Crowd.gather(view, since, limit)
        size = len(crowd.keys)
        lifetime = min(size / _USERS_PER_SECOND, (window or np.inf) / 10) if size > _ALWAYS_FRESH else 0
        with self._lock:
            others = [pair for pair in self._kept.items() if pair[0] != name and pair[0][0] == name[0]]
            self._kept = dict(
                [*others[1 - _CROWDS_KEPT :], (name, _Kept(crowd, state, time.monotonic() + lifetime))]
            )
        return crowd
