"""What every format is turned into: chunks of cells, by field."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from stream_lfm.events.batch import Reject
from stream_lfm.events.values import Refusal


class Coded(NamedTuple):
    """A column as Python values, and each row's index among them. A value may be a Refusal."""

    values: list[Any]
    codes: NDArray[np.int32]


Column = Any  # a pyarrow array, or Coded


@dataclass
class Chunk:
    cells: dict[str, Column]
    lines: NDArray[np.int64]  # where each row is in the file, from 1
    raw: Callable[[int], bytes]
    broken: list[Reject] = field(default_factory=list)  # lines that gave no row


class Table(Protocol):
    unit: str  # what `Chunk.lines` counts
    names: list[str]
    columns: dict[str, int]  # field -> index into names

    @property
    def format(self) -> str: ...

    def chunks(self) -> Iterator[Chunk]: ...


def coded(column: Column) -> Coded:
    """Rules then run once for each distinct value, not for each row."""
    if isinstance(column, Coded):
        return column
    if pa.types.is_nested(column.type) or isinstance(column.type, pa.BaseExtensionType):
        return Coded(column.to_pylist(), np.arange(len(column), dtype=np.int32))
    if pa.types.is_null(column.type):
        return Coded([None], np.zeros(len(column), np.int32))
    encoded = column.dictionary_encode(null_encoding="encode")
    return Coded(encoded.dictionary.to_pylist(), as_numpy(encoded.indices, np.int32))


def take(column: Column, rows: NDArray[np.intp]) -> Column:
    if isinstance(column, Coded):
        return Coded(column.values, column.codes[rows])
    return column.take(pa.Array.from_buffers(pa.int64(), len(rows), [None, pa.py_buffer(rows)]))


def as_numpy(array: Column, dtype: type[Any]) -> NDArray[Any]:
    """A view of a fixed-width array's values. pyarrow's own `to_numpy` would import pandas."""
    if not len(array):
        return np.empty(0, dtype)
    return np.frombuffer(array.buffers()[1], dtype)[array.offset : array.offset + len(array)]


def from_python(values: list[Any]) -> Coded:
    kinds = set(map(type, values)) - {type(None)}
    if (len(kinds) > 1 and kinds != {int, float}) or not kinds <= {str, int, float}:
        return Coded(values, np.arange(len(values), dtype=np.int32))  # True == 1, and lists have no hash
    codes = {value: code for code, value in enumerate(dict.fromkeys(values))}
    return Coded(list(codes), np.fromiter(map(codes.__getitem__, values), np.int32, len(values)))


def read_each(
    column: Coded,
    read: Callable[[Any], Any],
    faults: dict[int, Refusal],
    rows: NDArray[np.bool_] | None = None,
) -> list[Any]:
    """`read` each distinct value. A refused one gives None, and a fault for each of `rows` that has it."""
    results: list[Any] = []
    refused = {}
    for code, value in enumerate(column.values):
        try:
            if isinstance(value, Refusal):
                raise value
            results.append(read(value))
        except Refusal as refusal:
            results.append(None)
            refused[code] = refusal.with_traceback(None)
    if refused:
        hit = np.isin(column.codes, list(refused))
        at = np.flatnonzero(hit if rows is None else hit & rows)
        for row, code in zip(at.tolist(), column.codes[at].tolist(), strict=True):
            faults.setdefault(row, refused[code])
    return results
