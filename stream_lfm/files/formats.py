"""Opens a source as a table, going by its content and not by its name."""

import csv
import os
import re
import shutil
import sys
import tempfile
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import IO, Any
from urllib.parse import unquote

import msgspec
import numpy as np
import pyarrow as pa

from stream_lfm.errors import InputError
from stream_lfm.files.columns import ColumnFinder, Wanted
from stream_lfm.files.delimited import DelimitedTable, find_layout, matrix_rows
from stream_lfm.files.options import FileOptions
from stream_lfm.files.table import Chunk, Coded, Column, Table, from_python
from stream_lfm.files.text import JsonTable, Text, is_json

_CHUNK_ROWS = 500_000
_SAMPLE_ROWS = 300
_MAX_EXPANSION = 250  # of an archive that unpacks to more than 100 MB
_PACKERS = {b"\x28\xb5\x2f\xfd": "zstd", b"\xfd7zX": "xz", b"BZh9": "bzip2"}
_is_no_table = re.compile(r"(^|/)([._]|readme|licen[cs]e)|\.rejected\.csv$|/$", re.IGNORECASE).search


def source_paths(source: Any) -> list[str]:
    """The path or paths that were given; none for a data frame."""
    listed = source if isinstance(source, list | tuple) else [source]
    return list(map(os.fsdecode, listed)) if all(isinstance(s, str | os.PathLike) for s in listed) else []


def source_name(source: Any) -> str:
    first, *more = source_paths(source) or ["data frame"]
    return ("standard input" if first == "-" else first) + (f" and {len(more):,} more" if more else "")


def open_table(source: Any, wanted: Wanted, held: ExitStack) -> Table:
    if not (paths := source_paths(source)):
        return FrameTable(source, wanted)
    files = [file for path in paths for file in _files(path)]
    parts = {}
    for name, partition in files:
        try:
            if table := _open_file(_rereadable(name, held), wanted, held, partition):
                parts[name] = table
        except (OSError, InputError) as error:
            cause = getattr(error, "strerror", None) or error
            raise InputError(f"{cause}" if [name] == paths else f"{name}: {cause}") from None
    if not parts:
        raise InputError("it is empty")
    return PartsTable(parts) if len(files) > 1 else next(iter(parts.values()))


def _files(path: str) -> list[tuple[str, dict[str, str]]]:
    """A folder's files in numeric order, each with the columns that folders like day=1 give it."""
    folder = Path(path).expanduser()
    if path == "-" or not folder.is_dir():
        return [(path, {})]
    if (folder / "_delta_log").exists():
        raise InputError("a Delta table's folder keeps deleted rows; write the table as Parquet first")
    names = [str(file.relative_to(folder)) for file in folder.rglob("*") if file.is_file()]
    names.sort(key=lambda name: re.sub(r"\d+", lambda digits: digits[0].zfill(20), name))
    return [
        (str(folder / name), {key: unquote(text) for key, text in re.findall("([^/=]+)=([^/]*)/", name)})
        for name in names
        if not _is_no_table(name)
    ]


def _open_file(path: Path, wanted: Wanted, held: ExitStack, partition: dict[str, str]) -> Table | None:
    options = wanted.options
    magic = _magic(path)
    if magic == b"PK\x03\x04":
        path = _unzipped(path, options, held)
        magic = _magic(path)
    if magic == b"PAR1":
        return ParquetTable(path, wanted, partition)
    if magic in _PACKERS:
        raise InputError(f"pipe this through `{_PACKERS[magic]} -dc`, and give - as the file")
    if magic in (b"PK\x03\x04", b"\xd0\xcf\x11\xe0"):
        path, options = _as_csv(_sheet_rows(path, options), options, held)
    if options.matrix:
        path, options = _as_csv(matrix_rows(Text(path, options.encoding), options), options, held)
    text = Text(path, options.encoding)
    sample = text.sample()
    if not any(map(str.strip, sample)):
        return None
    if is_json(sample):
        return JsonTable(text, sample, wanted)
    return DelimitedTable(text, find_layout(sample, wanted, options))


def _magic(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(4)


def _temporary(held: ExitStack) -> Path:
    return Path(held.enter_context(tempfile.TemporaryDirectory(prefix="stream-lfm-"))) / "input"


def _copied(stream: IO[bytes], held: ExitStack) -> Path:
    with (copy := _temporary(held)).open("wb") as file:
        shutil.copyfileobj(stream, file)
    return copy


def _rereadable(source: str, held: ExitStack) -> Path:
    """A file is read more than once, so a pipe is first copied to disk."""
    path = Path(source).expanduser()
    if source != "-" and path.is_file():
        return path
    return _copied(sys.stdin.buffer if source == "-" else held.enter_context(path.open("rb")), held)


def _chosen(names: list[str], options: FileOptions, wanted: str) -> str:
    found = [name for name in names if options.table in (None, name, name.rpartition("/")[2])]
    if len(found) != 1:
        listing = ", ".join(names[:20])
        raise InputError(f"name one of its {wanted} with --table: {listing}" if names else "it is empty")
    return found[0]


def _unzipped(path: Path, options: FileOptions, held: ExitStack) -> Path:
    """An archive's one table. A workbook is an archive too, and stays as it is."""
    try:
        with zipfile.ZipFile(path) as archive:
            size = sum(member.file_size for member in archive.infolist())
            if size > max(100_000_000, _MAX_EXPANSION * path.stat().st_size):
                raise InputError(f"it would unpack to {size:,} bytes; if that is right, unpack it first")
            if {"[Content_Types].xml", "mimetype"} & set(archive.namelist()):
                return path
            names = [name for name in archive.namelist() if not _is_no_table(name)]
            with archive.open(_chosen(names, options, "files")) as member:
                return _copied(member, held)
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise InputError(f"the zip archive or workbook cannot be unpacked: {error}") from None


def _sheet_rows(path: Path, options: FileOptions) -> Iterator[list[Any]]:
    import python_calamine

    try:
        with path.open("rb") as file:
            book = python_calamine.CalamineWorkbook.from_filelike(file)
        sheets = {name: book.get_sheet_by_name(name, load_merged_cells=False) for name in book.sheet_names}
    except python_calamine.CalamineError as error:
        raise InputError(f"the workbook cannot be read ({error}); save the sheet as CSV") from None
    filled = [name for name in sheets if sheets[name].height]
    for row in sheets[_chosen(filled, options, "sheets")].iter_rows():
        # A workbook keeps 15 digits of a number, so a longer id is written as the rounded one that it is.
        yield [f"{cell:.15G}" if isinstance(cell, float) else cell for cell in row]


def _as_csv(rows: Iterable[list[Any]], options: FileOptions, held: ExitStack) -> tuple[Path, FileOptions]:
    with (path := _temporary(held)).open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows(rows)
    return path, replace(options, separator=",", encoding=None)


class PartsTable:
    """Several files as one table."""

    def __init__(self, parts: dict[str, Table]) -> None:
        self._parts = parts
        name, first = next(iter(parts.items()))
        self.unit, self.names, self.columns = first.unit, first.names, first.columns
        self.format = f"{len(parts):,} files, the first {first.format}"
        fields = {field: first.names[at] for field, at in first.columns.items()}
        for other, part in parts.items():  # a JSON record need not have every field
            own = {field: part.names[at] for field, at in part.columns.items()}
            if own != fields and not isinstance(part, JsonTable):
                raise InputError(f"{other} has other columns than {name}; load them one at a time")

    def chunks(self) -> Iterator[Chunk]:
        return (replace(chunk, part=name) for name, part in self._parts.items() for chunk in part.chunks())


class ParquetTable:
    format, unit = "Parquet", "row"

    def __init__(self, path: Path, wanted: Wanted, partition: dict[str, str]) -> None:
        self._path, self._partition = path, partition
        try:
            with self._open() as file:
                self.names = self._flat(pa.Table.from_batches([], file.schema_arrow)).column_names
                self.columns = ColumnFinder(wanted, self.names, lambda at: self._sample(file, at)).by_name()
        except (pa.ArrowException, OSError) as error:
            raise InputError(f"the Parquet file is damaged or cut short: {error}") from None

    def _sample(self, file: Any, at: int) -> list[Any]:
        name = self.names[at]
        batch = next(file.iter_batches(_SAMPLE_ROWS, columns=[name], use_threads=False), None)
        return _sample(self._flat(pa.Table.from_batches([batch]))[name]) if batch is not None else []

    def _flat(self, table: Any) -> Any:
        while any(pa.types.is_struct(kind) for kind in table.schema.types):
            table = table.flatten()
        for name in self._partition.keys() - set(table.column_names):
            table = table.append_column(name, pa.repeat(self._partition[name], len(table)))
        return table

    def chunks(self) -> Iterator[Chunk]:
        names = {field: self.names[index] for field, index in self.columns.items()}
        used, start = list(set(names.values())), 0
        try:
            with self._open() as file:
                for batch in file.iter_batches(_CHUNK_ROWS, columns=used, use_threads=False):
                    table = self._flat(pa.Table.from_batches([batch]))
                    yield _chunk({field: table[name] for field, name in names.items()}, start, len(table))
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
        finder = ColumnFinder(wanted, self.names, lambda at: _sample(_from_series(frame[keys[at]])))
        self.columns = finder.by_name()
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
            yield _chunk(parts, start, min(_CHUNK_ROWS, total - start))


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


def _sample(column: Any) -> list[Any]:
    try:
        return column[:_SAMPLE_ROWS] if isinstance(column, list) else column[:_SAMPLE_ROWS].to_pylist()
    except (OverflowError, ValueError):  # a date beyond Python's range
        return []


def _plain(column: Column) -> Column:
    """One array, of a type that the readers of fields know."""
    if isinstance(column, pa.ChunkedArray):
        column = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    is_whole = pa.types.is_decimal(column.type) and not column.type.scale  # as warehouses write ids
    if pa.types.is_binary(column.type) or pa.types.is_string_view(column.type) or is_whole:
        try:
            column = column.cast(pa.string())
        except pa.ArrowInvalid:
            raise InputError("a column holds bytes that are not UTF-8 text") from None
    return column


def _chunk(parts: dict[str, Any], start: int, count: int) -> Chunk:
    cells = {f: from_python(part) if isinstance(part, list) else _plain(part) for f, part in parts.items()}

    def raw(row: int) -> bytes:
        return msgspec.json.encode({field: _cell_text(column, row) for field, column in cells.items()})

    return Chunk(cells, np.arange(start + 1, start + count + 1), raw)


def _cell_text(column: Column, row: int) -> str:
    value = column.values[column.codes[row]] if isinstance(column, Coded) else column[row]
    try:
        return str(value).encode(errors="replace").decode()
    except OverflowError:  # a date beyond Python's range
        return str(value.value)
