"""What a benchmark reports: our time beside a peer's, from the same run."""

import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np


class Comparison(NamedTuple):
    work: str
    our_seconds: float
    peer: str
    peer_seconds: float
    note: str = ""
    sound: bool = True  # whether our result is at least as good as the peer's

    @property
    def ratio(self) -> float:
        """How many times as fast as the peer we are."""
        return self.peer_seconds / self.our_seconds

    def __str__(self) -> str:
        times = f"{self.our_seconds * 1e3:.3g} ms, {self.peer} {self.peer_seconds * 1e3:.4g} ms"
        return f"{self.work}: {times}, {self.ratio:.1f}x. {self.note}"


def timed(work: Callable, *arguments):
    """The seconds that a call takes, and its result."""
    start = time.perf_counter()
    result = work(*arguments)
    return time.perf_counter() - start, result


def median_seconds(lookup: Callable[[str], object], user_count: int) -> float:
    """Of as many calls as fit 0.3 s, each for a random user, after one that does not count."""
    times = []
    for user in np.random.default_rng(0).integers(user_count, size=500).astype(str).tolist():
        times.append(timed(lookup, user)[0])
        if sum(times[1:]) > 0.3:
            break
    return float(np.median(times[1:]))
