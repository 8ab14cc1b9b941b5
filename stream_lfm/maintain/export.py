"""Writes ratings, factors and lists as CSV or Parquet, a piece at a time."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from stream_lfm.errors import UsageError
from stream_lfm.events.batch import EventBatch
from stream_lfm.events.values import COMPACT_DAYS
from stream_lfm.files.export import csv_cell, private_file
from stream_lfm.files.options import SERIAL_DAYS

_TEXT = pa.string()
_TIME = pa.timestamp("us", "UTC")
_RATINGS = pa.schema({"user": _TEXT, "item": _TEXT, "rating": pa.float64(), "timestamp": _TIME})
_LISTS = pa.schema({"user": _TEXT, "rank": pa.int32(), "item": _TEXT, "score": pa.float64(), "source": _TEXT})
_ROW_GROUP = 500_000
_LISTS_PER_PIECE = 2_000

Factors = tuple[str, list[str], NDArray[np.float32]]  # "user" or "item", the ids, and their rows


def is_parquet(target: str) -> bool:
    suffixes = "".join(Path(target).suffixes).lower()
    if suffixes.endswith((".parquet", ".pq")):
        return True
    if not suffixes or suffixes.endswith((".csv", ".csv.gz")):
        return False
    raise UsageError(f"{target}: the name must end in .csv, .csv.gz or .parquet, or be - for standard output")


def write_ratings(target: str, batches: Iterable[EventBatch], types: bool = False) -> int:
    """Write `user,item,rating,timestamp`, with `types` also `type`, and return the number of rows."""
    parquet = is_parquet(target)
    schema = _RATINGS.append(pa.field("type", _TEXT)) if types else _RATINGS

    def columns(batch: EventBatch) -> list[Any]:
        return [
            _ids(batch.user_ids, parquet).take(batch.user),
            _ids(batch.item_ids, parquet).take(batch.item),
            pa.array(batch.value),
            pa.array(batch.time, _TIME) if parquet else _epoch_seconds(batch.time),
            *([_ids(["", *batch.type_names], parquet).take(batch.type + 1)] if types else []),
        ]

    return _write(target, schema, map(columns, batches))


def write_lists(
    target: str, pages: Iterable[Any], first_rank: int, on_progress: Callable[[int], object]
) -> int:
    """Write a row for each item of each user's page, and return the number of rows."""
    parquet, remaining = is_parquet(target), iter(pages)

    def texts(values: list[str]) -> Any:
        coded = pa.array(values, _TEXT).dictionary_encode()
        return _ids(coded.dictionary.to_pylist(), parquet).take(coded.indices)

    def pieces() -> Iterator[list[Any]]:
        while some := list(islice(remaining, _LISTS_PER_PIECE)):
            on_progress(len(some))
            owner = np.repeat(np.arange(len(some)), [len(page) for page in some])
            yield [
                texts([page.user for page in some]).take(owner),
                pa.array(np.arange(len(owner)) - owner.searchsorted(owner) + first_rank, pa.int32()),
                texts([found.item for page in some for found in page]),
                pa.array([found.score for page in some for found in page], pa.float64()),
                texts([page.source for page in some]).take(owner),
            ]

    return _write(target, _LISTS, pieces())


def write_factors(target: str, columns: Mapping[str, int], pieces: Iterable[Factors]) -> int:
    """Write `side,id` and the named `columns` of each row, and return the number of rows."""
    parquet = is_parquet(target)
    schema = pa.schema({"side": _TEXT, "id": _TEXT} | dict.fromkeys(columns, pa.float32()))
    return _write(
        target,
        schema,
        (
            [
                pa.repeat(side, len(ids)),
                _ids(ids, parquet),
                *(pa.array(rows[:, at]) for at in columns.values()),
            ]
            for side, ids, rows in pieces
        ),
    )


def _ids(ids: list[str], parquet: bool) -> Any:
    return pa.array(ids if parquet else [text if text.isdecimal() else csv_cell(text) for text in ids], _TEXT)


def _epoch_seconds(micro: NDArray[np.int64]) -> Any:
    seconds, fraction = np.divmod(micro, 1_000_000)
    text = pa.array(seconds).cast(_TEXT)
    if fraction.any():
        digits = pc.utf8_lpad(pa.array(fraction).cast(_TEXT), 6, "0")
        text = pc.if_else(fraction > 0, pc.binary_join_element_wise(text, digits, "."), text)
    for low, high in (SERIAL_DAYS, COMPACT_DAYS):  # as numbers, these would pass for dates
        if (date_like := (seconds >= low) & (seconds < high)).any():
            text = pc.if_else(date_like, pa.array(micro, _TIME).cast(_TEXT), text)
    return text


def _write(target: str, schema: Any, pieces: Iterable[list[Any]]) -> int:
    write = _write_parquet if is_parquet(target) else _write_csv
    with private_file(target) as file:
        return write(file, schema, pieces)


def _write_csv(file: IO[bytes], schema: Any, pieces: Iterable[list[Any]]) -> int:
    file.write(",".join(schema.names).encode() + b"\n")
    count = 0
    for columns in pieces:
        if len(columns[0]):
            lines = pc.binary_join_element_wise(*(column.cast(_TEXT) for column in columns), ",")
            file.write(pc.binary_join(pa.ListArray.from_arrays([0, len(lines)], lines), "\n")[0].as_buffer())
            file.write(b"\n")
            count += len(lines)
    return count


def _write_parquet(file: IO[bytes], schema: Any, pieces: Iterable[list[Any]]) -> int:
    import pyarrow.parquet

    count, written, held = 0, 0, []
    with pyarrow.parquet.ParquetWriter(file, schema) as writer:
        for columns in pieces:
            held.append(pa.record_batch(columns, schema=schema))
            count += len(columns[0])
            if count - written >= _ROW_GROUP:
                writer.write_table(pa.Table.from_batches(held))
                written, held = count, []
        if held:
            writer.write_table(pa.Table.from_batches(held))
    return count
