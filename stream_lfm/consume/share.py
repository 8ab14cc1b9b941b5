"""Which partitions this worker reads."""

import logging
import time
from collections.abc import Mapping

from stream_lfm.consume.gaps import Survey

log = logging.getLogger(__name__)


class Share:
    """The group's share, and any partition that nobody is working on.

    Two workers on one partition only waste work, so a worker reads them all until the group has dealt,
    and never waits for a dead member to time out.
    """

    def __init__(self, patience: float) -> None:
        self._patience = patience
        self._standing: dict[int, tuple[int, float]] = {}  # position, and since when with records waiting
        self._adopted: set[int] = set()

    def choose(self, dealt: frozenset[int] | None, survey: Survey, own: Mapping[int, int]) -> set[int]:
        """`own` holds this worker's positions; a store ahead of them shows another worker."""
        if dealt is None:
            return set(survey.layout.partitions)
        now = time.monotonic()
        for partition, progress in enumerate(survey.progress):
            position, since = self._standing.get(partition, (-1, now))
            if position != progress.lowest or position >= survey.ends[partition] or partition in own:
                self._standing[partition] = progress.lowest, now
            elif now - since > self._patience and partition not in dealt:
                log.warning("Reading partition %d too: the worker that has it is not advancing.", partition)
                self._adopted.add(partition)
            if partition in dealt or progress.lowest > own.get(partition, progress.lowest):
                self._adopted.discard(partition)
        return {*dealt, *self._adopted} & set(survey.layout.partitions)
