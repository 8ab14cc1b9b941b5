"""What every format is turned into: chunks of cells, by field; and reading a column of them at once."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from stream_lfm.events.batch import Reject
from stream_lfm.events.values import NUMBER, Refusal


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
    untyped: bool = False  # every cell is text, as in CSV
    part: str | None = None  # which of several files it is from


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


def is_text(column: Column) -> bool:
    return not isinstance(column, Coded) and column.type in (pa.string(), pa.large_string())


def valid_or_nan(floats: Column) -> NDArray[np.float64]:
    values = as_numpy(floats, np.float64)
    if floats.null_count:
        return np.where(as_numpy(floats.is_valid().cast(pa.int8()), np.bool_), values, np.nan)
    return values


def read_numbers(
    column: Column, read: Callable[[Any], float | None], faults: dict[int, Refusal], plain: bool = True
) -> NDArray[np.float64]:
    """Plain finite numbers are converted in bulk, and `read` takes the other values. Missing is NaN."""
    if isinstance(column, Coded):
        if plain and set(map(type, column.values)) <= {int, float}:
            try:
                numbers = np.array(column.values, np.float64)
                if np.isfinite(numbers).all():
                    return numbers[column.codes]
            except OverflowError:
                pass
    elif plain and (converted := _plain_numbers(column)) is not None:
        return fill_in(converted, column, read, faults)
    column = coded(column)
    return np.array(read_each(column, read, faults), np.float64)[column.codes]


def fill_in(
    numbers: NDArray[np.float64],
    column: Column,
    read: Callable[[Any], float | None],
    faults: dict[int, Refusal],
) -> NDArray[np.float64]:
    """`read` the rows of a column for which a bulk conversion gave no finite number."""
    others = np.flatnonzero(~np.isfinite(numbers))
    if len(others):
        their_faults: dict[int, Refusal] = {}
        numbers = numbers.copy()
        numbers[others] = read_numbers(take(column, others), read, their_faults, plain=False)
        for row, fault in their_faults.items():
            faults.setdefault(int(others[row]), fault)
    return numbers


def _plain_numbers(column: Column) -> NDArray[np.float64] | None:
    if column.type == pa.float32():
        column = column.cast(pa.string())  # 4.1 stays 4.1, not 4.099999904
    if is_text(column):
        try:
            column.slice(0, 1000).cast(pa.float64())  # a failing cast is slow, so try a few first
            return valid_or_nan(column.cast(pa.float64()))
        except pa.ArrowInvalid:
            found = pc.extract_regex(column, rf"^\s*(?P<number>{NUMBER})\s*$")
            return valid_or_nan(found.flatten()[0].cast(pa.float64()))
    if pa.types.is_integer(column.type) or pa.types.is_floating(column.type):
        return valid_or_nan(column.cast(pa.float64(), safe=False))
    return None
