"""Columns of numbers, as people and spreadsheets write them."""

import re
import unicodedata
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from stream_lfm.events.values import NUMBER, Refusal, read_rating
from stream_lfm.files.table import Coded, Column, as_numpy, coded, read_each, take

_is_comma_decimal = re.compile(r"[+-]?[0-9]*,[0-9]+").fullmatch
_GROUPED = {
    ".": re.compile(r"[+-]?[1-9][0-9]{0,2}(,[0-9]{3})+(\.[0-9]*)?"),
    ",": re.compile(r"[+-]?[1-9][0-9]{0,2}(\.[0-9]{3})+(,[0-9]*)?"),
}


class Ambiguous(Exception):
    """A value that can be read in two ways, and that the rest of the file may settle."""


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


class RatingReader:
    """`4,5` is four and a half. `1,234` needs the rest of the column, or `--decimal`, to settle it."""

    def __init__(self, decimal: str | None) -> None:
        self.decimal = decimal

    def read(self, column: Column, faults: dict[int, Refusal]) -> NDArray[np.float64]:
        return read_numbers(column, self._read_one, faults, plain=self.decimal != ",")

    def _read_one(self, value: Any) -> float | None:
        if isinstance(value, str):
            value = unicodedata.normalize("NFKC", value).strip().replace("\u2212", "-")
            if self.decimal is None and (_is_comma_decimal(value) or _GROUPED["."].fullmatch(value)):
                raise Ambiguous("decimal")
            if self.decimal and _GROUPED[self.decimal].fullmatch(value):
                value = value.replace("," if self.decimal == "." else ".", "")
            if self.decimal == "," and _is_comma_decimal(value):
                value = value.replace(",", ".")
        return read_rating(value)


def decimal_mark(value: Any) -> str | None:
    """The decimal mark that a value proves, "?" if it needs one and proves none, else None."""
    if not isinstance(value, str):
        return None
    text = value.strip()
    marks = [mark for mark, grouped in _GROUPED.items() if grouped.fullmatch(text)]
    is_decimal = re.fullmatch(r"[+-]?[0-9]*([.,])[0-9]+", text)
    if is_decimal:
        return "?" if marks else is_decimal[1]
    return marks[0] if marks else None
