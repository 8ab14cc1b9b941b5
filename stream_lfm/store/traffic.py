"""Tells a large write whether lookups share its Redis, so that it keeps its scripts short for them.

Short scripts cost Redis twice as much per event, since a history is appended to once in each. Lookups write
nothing, but each sends a ZRANGE, which Redis counts whatever the namespace.
"""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_PROBE_SECONDS = 0.02
_MEMORY_SECONDS = 60.0


class LookupTraffic:
    def __init__(self, server_facts: Callable[[str, str], list[str]]) -> None:
        self._server_facts = server_facts
        self._seen_at = self._watched_at = -math.inf

    @contextmanager
    def watch(self) -> Iterator[bool]:
        """Gives whether there were lookups lately, and looks out for more during the block."""
        before = self._counts()
        if time.monotonic() - self._watched_at > _MEMORY_SECONDS:
            time.sleep(_PROBE_SECONDS)
            self._compare(before)
        yield time.monotonic() - self._seen_at < _MEMORY_SECONDS
        self._compare(before)

    def _counts(self) -> list[str]:
        return self._server_facts("commandstats", "cmdstat_zrange")

    def _compare(self, before: list[str]) -> None:
        after, self._watched_at = self._counts(), time.monotonic()
        # A server that does not count its commands may have lookups too.
        if after != before or not (after or self._server_facts("commandstats", "cmdstat_info")):
            self._seen_at = self._watched_at
