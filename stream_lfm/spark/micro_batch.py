"""Brings a micro-batch to the driver in offset order, a bounded piece at a time."""

from collections.abc import Generator, Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from pyspark.sql import DataFrame
from pyspark.sql import functions as sql

from stream_lfm.errors import InputError, UsageError
from stream_lfm.kafka.reader import Records

_NEEDED = ("topic", "partition", "offset", "value", "timestamp")
_ORDER = ("topic", "partition", "offset")


class Run(NamedTuple):
    """Rows of one partition. Whether the offsets between them hold anything is not known yet."""

    topic: str
    partition: int
    records: Records
    skipped: NDArray[np.bool_]  # rows that the job has read and does not want applied


def pieces(frame: DataFrame, rows_per_piece: int) -> Generator[list[Run], None, None]:
    frame = _columns(frame).persist()
    try:
        count = frame.count()
        if count > rows_per_piece:
            yield from map(_runs, _ordered_tables(frame, -(-count // rows_per_piece)))
        elif count:
            yield _runs(frame.toArrow())
    finally:
        frame.unpersist()


def _columns(frame: DataFrame) -> DataFrame:
    names = {name.lower() for name in frame.columns}
    if missing := [name for name in _NEEDED if name not in names]:
        raise UsageError(
            f"the micro-batch lacks {', '.join(missing)}: keep the source's columns {', '.join(_NEEDED)}"
        )
    key, skip = (sql.col(name) if name in names else sql.lit(None) for name in ("key", "skip"))
    return frame.select(
        "topic",
        sql.col("partition").cast("long"),
        sql.col("offset").cast("long"),
        key.cast("binary").alias("key"),
        sql.col("value").cast("binary"),
        sql.coalesce(sql.unix_micros(sql.col("timestamp").cast("timestamp")), sql.lit(-1)).alias("time"),
        sql.coalesce(skip.cast("boolean"), sql.lit(False)).alias("skip"),
    ).toDF(*_ORDER, "key", "value", "time", "skip")


def _ordered_tables(frame: DataFrame, count: int) -> Iterator[pa.Table]:
    def pack(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        # Self-contained, so that executors need pyarrow only.
        import pyarrow

        if held := list(batches):
            stream = pyarrow.BufferOutputStream()
            with pyarrow.ipc.new_stream(stream, held[0].schema) as writer:
                writer.write_table(pyarrow.Table.from_batches(held))
            yield pyarrow.record_batch({"table": [stream.getvalue().to_pybytes()]})

    packed = frame.repartitionByRange(count, *_ORDER).mapInArrow(pack, "table binary")
    for row in packed.toLocalIterator(prefetchPartitions=True):
        yield pa.ipc.open_stream(row.table).read_all()


def _runs(table: pa.Table) -> list[Run]:
    for name in _ORDER:
        if table[name].null_count:
            raise InputError(f"a row of the micro-batch has no {name}, so it cannot be counted exactly once")
    table = table.sort_by([(name, "ascending") for name in _ORDER])
    topics = pc.dictionary_encode(table["topic"].combine_chunks()).indices.to_numpy()
    turns = np.flatnonzero(np.diff(topics) | np.diff(table["partition"].to_numpy())) + 1
    return [_run(table[start:stop]) for start, stop in pairwise([0, *turns.tolist(), len(table)])]


def _run(rows: pa.Table) -> Run:
    topic, partition = rows["topic"][0].as_py(), rows["partition"][0].as_py()
    offsets = rows["offset"].to_numpy()
    if len(repeated := offsets[1:][np.diff(offsets) == 0]):
        raise InputError(
            f"topic {topic!r}, partition {partition}: the micro-batch has offset {repeated[0]} twice; "
            "give the sink one row per Kafka record"
        )
    start, end = int(offsets[0]), int(offsets[-1]) + 1
    keys, values = rows["key"].to_pylist(), rows["value"].to_pylist()
    epochs = np.full(len(offsets), -1)  # Spark's source does not give them
    records = Records(start, end, offsets, epochs, rows["time"].to_numpy(), keys, values)
    return Run(topic, partition, records, rows["skip"].to_numpy())
