"""Tells offsets that hold no event from records that a job has missed, by asking Kafka."""

from contextlib import closing
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from stream_lfm.consume.course import Course
from stream_lfm.errors import GapError, InputError, UnavailableError
from stream_lfm.kafka.reader import Reader
from stream_lfm.kafka.records import Records
from stream_lfm.settings import Settings

_READ_SECONDS = 30.0


def continued(settings: Settings, course: Course, partition: int, records: Records) -> Records:
    """The records, spanning from where the store stands. Raises unless nothing is missing in between."""
    where = f"topic {settings.topic!r}, partition {partition}"
    if partition not in course.positions:
        raise InputError(f"{where} does not exist at {settings.kafka_servers}: is the job reading elsewhere?")
    start, committed = course.positions[partition], course.survey.ends[partition]
    if records.end > committed:
        raise _uncommitted(where, records.end - 1)
    offsets = records.offsets[records.offsets >= start]
    if not len(offsets):
        return records
    # A closing transaction marker is looked at too, or the store would stay one behind for ever.
    stop = committed if committed == records.end + 1 else records.end
    if len(offsets) == stop - start:
        return replace(records, start=start)

    with closing(Reader(settings, course.survey.layout)) as reader:
        unbroken = int(np.count_nonzero(offsets == np.arange(start, start + len(offsets))))
        reader.seek(course.survey.layout, {partition: start + max(unbroken - 1, 0)})
        while reader.positions[partition] < stop:
            held = _next_records(reader, partition, where)
            removed = [
                hole for hole in held.removed if hole.start < records.end and not _fills(offsets, hole)
            ]
            course.refuse_holes(partition, replace(held, removed=removed))
            missed = np.setdiff1d(held.offsets, offsets, assume_unique=True)
            if len(missed) and missed[0] < records.end:
                raise _gap(where, int(missed[0]), int(offsets[offsets > missed[0]][0]))
            if stop > records.end and (
                records.end in missed or any(records.end in hole for hole in held.removed)
            ):
                stop = records.end
            extra = np.setdiff1d(offsets[(offsets >= held.start) & (offsets < held.end)], held.offsets)
            if aborted := [at for at in extra.tolist() if not any(at in hole for hole in held.removed)]:
                raise _uncommitted(where, aborted[0])
    return replace(records, start=start, end=stop)


def _fills(offsets: NDArray[np.int64], hole: range) -> bool:
    """Whether the job read all of these offsets before compaction removed them."""
    first, last = np.searchsorted(offsets, [hole.start, hole.stop])
    return bool(last - first == len(hole))


def _next_records(reader: Reader, partition: int, where: str) -> Records:
    if found := reader.read(_READ_SECONDS):
        return found[partition]
    raise UnavailableError(f"Kafka sent nothing from {where} for {_READ_SECONDS:.0f} s")


def _gap(where: str, first: int, resumed: int) -> GapError:
    return GapError(
        f"{where}: the store needs offset {first}, but the micro-batch goes on at {resumed}. If the job "
        "filters rows, keep them and mark them in a boolean column `skip`. Otherwise run "
        "`stream-lfm consume --drain` to close the gap, then restart the job."
    )


def _uncommitted(where: str, offset: int) -> InputError:
    return InputError(
        f"{where}: Kafka has no committed record at offset {offset}. Read the topic with the option "
        "kafka.isolation.level=read_committed."
    )
