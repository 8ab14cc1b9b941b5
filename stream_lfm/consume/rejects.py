"""Records that cannot be read: stopping when all fail, copying them to a topic, and trying them again."""

import logging
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from stream_lfm.consume.offsets import is_skipped, skip_ranges
from stream_lfm.errors import InputError
from stream_lfm.events.advice import suggest_settings
from stream_lfm.events.batch import Op, Reject
from stream_lfm.events.decoder import EventDecoder
from stream_lfm.kafka.publisher import Publisher
from stream_lfm.kafka.reader import Records
from stream_lfm.settings import Settings
from stream_lfm.store.rejects import StoredReject
from stream_lfm.store.sources import parse_source
from stream_lfm.store.store import Store
from stream_lfm.update.updater import Updater

log = logging.getLogger(__name__)

_SURE_AT = 1000  # failures, whatever comes after them
_SUSPICIOUS_AT = 5  # failures, if the topic holds nothing else
_SAMPLES, _SHOWN, _SHOWN_BYTES = 20, 3, 300
_DEAD_LETTER_SECONDS = 5.0
_DEAD_LETTER_BYTES = 900_000  # of key and value; a broker takes 1 MiB by default
_CHUNK = 50_000


class FirstRecords:
    """Counts the failures of a topic from which nothing has been accepted yet."""

    def __init__(self, settings: Settings, store: Store) -> None:
        self.failures = 0
        self._settings = settings
        self._store = store
        self._samples: list[tuple[int, Reject]] = []
        self._warned = False

    def add(self, partition: int, rejects: Sequence[Reject]) -> None:
        self.failures += len(rejects)
        self._samples += [(partition, reject) for reject in rejects[: _SAMPLES - len(self._samples)]]

    def judge(self, caught_up: bool, final: bool) -> None:
        """Raise once the failures cannot be strays. `final` says that no more records will be read."""
        if self.failures >= _SURE_AT or (caught_up and (final or self.failures >= _SUSPICIOUS_AT)):
            raise InputError(
                f"Stopped without advancing. {self._account()}\n"
                "To set such records aside and read on, pass --no-stop-if-unreadable."
            )
        if caught_up and not self._warned:
            self._warned = True
            log.warning("Waiting for a readable record. %s", self._account())

    def _account(self) -> str:
        lines = [
            f"Nothing in topic {self._settings.topic!r} could be read so far ({self.failures:,} failed):"
        ]
        for partition, reject in self._samples[:_SHOWN]:
            lines.append(f"  partition {partition}, offset {reject.position}: {reject.reason}")
            lines.append(f"    {reject.raw[:_SHOWN_BYTES].decode(errors='replace')!r}")
        raws = [reject.raw for _, reject in self._samples]
        advice = suggest_settings(raws, self._settings, self._store.feedback, self._store.event_types)
        return "\n".join([*lines, advice])


class DeadLetters:
    """At least once: a letter is acknowledged before the store moves past its record."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._publisher = Publisher(settings, _DEAD_LETTER_SECONDS, settings.dead_letter_topic)
        self._sent: dict[str, range] = {}  # so that retrying a batch through an outage repeats nothing

    def send(self, source: str, partition: int, records: Records, rejects: Sequence[Reject]) -> None:
        sent = self._sent.get(source, range(0))
        keys, values, headers = [], [], []
        for reject in rejects:
            if reject.position in sent:
                continue
            index = int(np.searchsorted(records.offsets, reject.position))
            key, value = records.keys[index], records.values[index]
            facts = {
                "kind": reject.kind,
                "reason": reject.reason,
                "namespace": self._settings.namespace,
                "topic": self._settings.topic,
                "partition": partition,
                "offset": reject.position,
                "timestamp": records.times[index] // 1000,
            }
            if len(key or b"") + len(value or b"") > _DEAD_LETTER_BYTES:
                key, value = key and key[:1000], value and value[: _DEAD_LETTER_BYTES - 1000]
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


class Replayed(NamedTuple):
    applied: int
    ignored: int  # skipped, of a type that is now ignored, or applied by an earlier, interrupted replay
    still_rejected: int


def replay_rejects(store: Store, settings: Settings, rejects: Sequence[StoredReject]) -> Replayed:
    """Apply and remove those that can now be read; the others stay."""
    decoder, updater = EventDecoder(settings, store.feedback, store.event_types), Updater(store, settings)
    skips = skip_ranges(store.sources.notes())
    whole = [reject for reject in rejects if not reject.truncated]
    applied = removed = 0
    for first in range(0, len(whole), _CHUNK):
        chunk = whole[first : first + _CHUNK]
        batch = decoder.decode([one.raw for one in chunk], range(len(chunk)), [one.time for one in chunk])
        failed, batch.rejects = {reject.position for reject in batch.rejects}, []
        # An id makes each count once, should this replay be interrupted or run twice at a time.
        first_rows = np.searchsorted(batch.position, batch.position)  # a record may hold several events
        for row, index in enumerate(batch.position.tolist()):
            one = chunk[index]
            batch.event_ids.setdefault(row, f"{one.source}:{one.position}:{one.time}:{row - first_rows[row]}")
        times = np.array([one.time if parse_source(one.source) else -1 for one in chunk], np.int64)
        skipped = is_skipped(times, skips)[batch.position] & (batch.op != Op.FORGET_USER)
        applied += updater.apply([batch.take(np.flatnonzero(~skipped))]).applied
        mended = [one for index, one in enumerate(chunk) if index not in failed]
        store.rejects.remove(mended)
        removed += len(mended)
    updater.flush()
    return Replayed(applied, removed - applied, len(rejects) - removed)
