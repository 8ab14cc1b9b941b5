"""What a worker has done, how far behind it is, and how long until retention overtakes it."""

import logging
import math
import time
from collections import deque
from collections.abc import Mapping, Sequence

from stream_lfm.events.batch import Reject
from stream_lfm.kafka.reader import Records
from stream_lfm.kafka.topic import LogEnd, Topic, TopicMetadata
from stream_lfm.telemetry.recorder import ConsumerRecorder

log = logging.getLogger(__name__)

_REPORT_SECONDS = 60.0
_CONFIG_SECONDS = 10.0
_RATE_SAMPLES = 30  # one at each reading of the configuration, so five minutes


class Tally:
    """Counts since the worker started."""

    def __init__(self) -> None:
        self.applied = 0
        self.rejected = 0
        self.before_start = 0  # left to the loaded history by --start-at, or copied from an earlier topic
        self.skipped = 0  # by --skip
        self._quiet_until = 0.0

    def add(self, applied: int, rejects: Sequence[Reject], before_start: int, skipped: int) -> None:
        self.applied += applied
        self.rejected += len(rejects)
        self.before_start += before_start
        self.skipped += skipped
        if rejects and time.monotonic() >= self._quiet_until:
            self._quiet_until = time.monotonic() + _REPORT_SECONDS
            log.warning(
                "%d set aside so far (see `stream-lfm rejects`); the latest: %s",
                self.rejected,
                rejects[-1].reason,
            )


class LagGauges:
    def __init__(self, recorder: ConsumerRecorder, topic: Topic) -> None:
        self._recorder = recorder
        self._topic = topic
        self._current_at: dict[int, float] = {}  # everything Kafka had by then is applied
        self._retention_seconds = math.inf
        self._capacities: dict[int, float] = {}  # how many records retention.bytes keeps
        self._earlier_ends: deque[tuple[float, Mapping[int, LogEnd]]] = deque(maxlen=_RATE_SAMPLES)

    def applied(self, partition: int, records: Records) -> None:
        if len(records.times) and records.times[-1] >= 0:
            self._current_at[partition] = records.times[-1] / 1e6

    def report(
        self,
        metadata: TopicMetadata,
        positions: Mapping[int, int],
        firsts: Mapping[int, int],
        ends: Mapping[int, LogEnd],
    ) -> None:
        """`positions` are those of this worker's partitions."""
        now = time.time()
        if not self._earlier_ends or now - self._earlier_ends[-1][0] >= _CONFIG_SECONDS:
            self._read_retention(metadata, firsts, ends)
            self._earlier_ends.append((now, ends))
        lags = {p: max(ends[p].offset - position, 0) for p, position in positions.items() if p in ends}
        for partition, lag in lags.items():
            if not lag or partition not in self._current_at:
                self._current_at[partition] = now
        seconds = max([0.0, *(now - self._current_at[partition] for partition in lags)])
        by_size = (self._seconds_until_full(p, lag, ends[p].offset, now) for p, lag in lags.items())
        headroom = min([self._retention_seconds - seconds, *by_size])
        self._recorder.lag(
            sum(lags.values()),
            seconds,
            min((positions[partition] - firsts[partition] for partition in lags), default=None),
            headroom if headroom < math.inf else None,
        )

    def _read_retention(
        self, metadata: TopicMetadata, firsts: Mapping[int, int], ends: Mapping[int, LogEnd]
    ) -> None:
        config = self._topic.config()
        if "delete" not in config.get("cleanup.policy", ""):
            config = {}
        milliseconds, limit = (int(config.get(name) or -1) for name in ("retention.ms", "retention.bytes"))
        self._retention_seconds = milliseconds / 1000 if milliseconds >= 0 else math.inf
        sizes = self._topic.sizes(metadata) if limit >= 0 else {}
        # Where its size may not be read, a partition that has dropped records counts as full.
        self._capacities = {
            partition: (end.offset - firsts[partition]) * (limit / size if size else 1)
            for partition, end in ends.items()
            if (size := sizes.get(partition)) or (size is None and limit >= 0 and firsts[partition])
        }

    def _seconds_until_full(self, partition: int, lag: int, end: int, now: float) -> float:
        """Until unread records alone would fill retention.bytes, at the recent rate of writing."""
        room = self._capacities.get(partition, math.inf) - lag
        then, earlier = self._earlier_ends[0]
        written = end - earlier[partition].offset if partition in earlier else 0
        if room < 0:
            return 0.0
        return room / written * (now - then) if written > 0 and now > then else math.inf
