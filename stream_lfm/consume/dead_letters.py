"""Copies of the records that are set aside, in a topic of their own."""

from collections.abc import Sequence

import numpy as np

from stream_lfm.events.batch import Reject
from stream_lfm.kafka.publisher import Publisher
from stream_lfm.kafka.records import Records
from stream_lfm.settings import Settings

_TIMEOUT_SECONDS = 5.0
_MAX_BYTES = 900_000  # of key and value; a broker takes 1 MiB by default


class DeadLetters:
    """At least once: a letter is acknowledged before the store moves past its record."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._publisher = Publisher(settings, _TIMEOUT_SECONDS, settings.dead_letter_topic)
        self._sent: dict[str, range] = {}  # so that retrying a batch through an outage repeats nothing

    def send(self, source: str, partition: int, records: Records, rejects: Sequence[Reject]) -> None:
        sent = self._sent.get(source, range(0))
        keys, values, headers = [], [], []
        for reject in rejects:
            if reject.position in sent:
                continue
            index = int(np.searchsorted(records.offsets, reject.position))
            key, value = records.key(index), records.values[index]
            facts = {
                "kind": reject.kind,
                "reason": reject.reason,
                "namespace": self._settings.namespace,
                "topic": self._settings.topic,
                "partition": partition,
                "offset": reject.position,
                "timestamp": records.times[index] // 1000,
            }
            if len(key or b"") + len(value or b"") > _MAX_BYTES:
                key, value = key and key[:1000], value and value[: _MAX_BYTES - 1000]
                facts["truncated"] = "true"
            keys.append(key)
            values.append(value)
            headers.append(
                [(f"stream-lfm.{name}", str(fact).encode(errors="replace")) for name, fact in facts.items()]
            )
        if keys:
            self._publisher.send(keys, values, headers)
            self._sent[source] = range(records.start, records.end)

    def close(self) -> None:
        self._publisher.close()
