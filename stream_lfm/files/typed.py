"""Tables whose columns already have types: Parquet files and data frames."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from stream_lfm.errors import InputError
from stream_lfm.files.columns import Wanted
from stream_lfm.files.table import Chunk, Coded, Column, from_python

_CHUNK_ROWS = 500_000


class ParquetTable:
    format, unit = "Parquet", "row"

    def __init__(self, path: Path, wanted: Wanted) -> None:
        self._path = path
        try:
            with self._open() as file:
                self.names = _flat(pa.Table.from_batches([], file.schema_arrow)).column_names
        except (pa.ArrowException, OSError) as error:
            raise InputError(f"the Parquet file is damaged or cut short: {error}") from None
        self.columns = wanted.by_name(self.names)

    def chunks(self) -> Iterator[Chunk]:
        names = {field: self.names[index] for field, index in self.columns.items()}
        start = 0
        try:
            with self._open() as file:
                for batch in file.iter_batches(
                    _CHUNK_ROWS, columns=list(set(names.values())), use_threads=False
                ):
                    table = _flat(pa.Table.from_batches([batch]))
                    yield _chunk(
                        {field: _plain(table[name]) for field, name in names.items()}, start, len(table)
                    )
                    start += len(table)
        except (pa.ArrowException, OSError) as error:
            raise InputError(f"the Parquet file cannot be read after row {start:,}: {error}") from None

    def _open(self) -> Any:
        import pyarrow.parquet

        return pyarrow.parquet.ParquetFile(self._path, buffer_size=1 << 20, pre_buffer=False)


class FrameTable:
    """A pandas or Polars frame, a pyarrow table, or a dict of columns."""

    format, unit = "data frame", "row"

    def __init__(self, frame: Any, wanted: Wanted) -> None:
        if isinstance(frame, pa.Table | pa.RecordBatch):
            keys = frame.column_names
        elif isinstance(frame, dict) or hasattr(frame, "columns"):
            keys = list(frame if isinstance(frame, dict) else frame.columns)
        else:
            raise InputError(f"expected a path or a data frame, not {type(frame).__name__}")
        self.names = list(map(str, keys))
        self.columns = wanted.by_name(self.names)
        for index in self.columns.values():
            if self.names.count(self.names[index]) > 1:
                raise InputError(f"two columns are named {self.names[index]!r}")
        self._cells = {field: _from_series(frame[keys[index]]) for field, index in self.columns.items()}
        if len(set(map(len, self._cells.values()))) > 1:
            raise InputError("the columns differ in length")

    def chunks(self) -> Iterator[Chunk]:
        total = len(self._cells["item"])
        for start in range(0, total, _CHUNK_ROWS):
            parts = {field: column[start : start + _CHUNK_ROWS] for field, column in self._cells.items()}
            cells = {
                f: from_python(part) if isinstance(part, list) else _plain(part) for f, part in parts.items()
            }
            yield _chunk(cells, start, min(_CHUNK_ROWS, total - start))


def _from_series(series: Any) -> Any:
    if isinstance(series, pa.Array | pa.ChunkedArray):
        return series
    if hasattr(series, "to_arrow"):
        return series.to_arrow()
    if str(getattr(series, "dtype", "object")) == "object":  # pyarrow would read True among numbers as 1
        gaps = series.isna() if hasattr(series, "isna") else [isinstance(v, float) and v != v for v in series]
        return [None if gap else value for value, gap in zip(series, gaps, strict=True)]
    try:
        return pa.array(series, from_pandas=True)
    except (pa.ArrowException, UnicodeError):
        return list(series)


def _flat(table: Any) -> Any:
    while any(pa.types.is_struct(kind) for kind in table.schema.types):
        table = table.flatten()
    return table


def _plain(column: Column) -> Column:
    """One array, of a type that the readers of fields know."""
    if isinstance(column, pa.ChunkedArray):
        column = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    if pa.types.is_binary(column.type) or pa.types.is_string_view(column.type):
        try:
            column = column.cast(pa.string())
        except pa.ArrowInvalid:
            raise InputError("a column holds bytes that are not UTF-8 text") from None
    return column


def _chunk(cells: dict[str, Column], start: int, count: int) -> Chunk:
    def raw(row: int) -> bytes:
        return msgspec.json.encode({field: _cell_text(column, row) for field, column in cells.items()})

    return Chunk(cells, np.arange(start + 1, start + count + 1), raw)


def _cell_text(column: Column, row: int) -> str:
    value = column.values[column.codes[row]] if isinstance(column, Coded) else column[row]
    try:
        return str(value).encode(errors="replace").decode()
    except OverflowError:  # a date beyond Python's range
        return str(value.value)
