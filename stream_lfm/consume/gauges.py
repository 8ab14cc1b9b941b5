"""How far behind a worker is, in records and in time."""

import time
from collections.abc import Mapping, Sequence

from stream_lfm.kafka.records import Records
from stream_lfm.telemetry.recorder import ConsumerRecorder


class Gauges:
    def __init__(self, recorder: ConsumerRecorder, topic_config: Mapping[str, str]) -> None:
        self._recorder = recorder
        self._current_at: dict[int, float] = {}  # everything Kafka had by then is applied
        expires = "delete" in topic_config.get("cleanup.policy", "")
        self._retention = int(topic_config.get("retention.ms", -1)) / 1000 if expires else -1.0

    def applied(self, partition: int, records: Records) -> None:
        if len(records.times) and records.times[-1] >= 0:
            self._current_at[partition] = records.times[-1] / 1e6

    def report(self, positions: Mapping[int, int], firsts: Sequence[int], ends: Sequence[int]) -> None:
        now = time.time()
        for partition, position in positions.items():
            if position >= ends[partition] or partition not in self._current_at:
                self._current_at[partition] = now
        seconds = max([0.0, *(now - self._current_at[partition] for partition in positions)])
        self._recorder.lag(
            sum(max(ends[partition] - position, 0) for partition, position in positions.items()),
            seconds,
            min((position - firsts[partition] for partition, position in positions.items()), default=None),
            self._retention - seconds if self._retention >= 0 else None,
        )
