"""Turn what a user wrote for one setting into a checked value of its declared type."""

import json
import math
import os
from collections.abc import Mapping
from dataclasses import Field
from numbers import Integral, Real
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin

from stream_lfm.settings.durations import parse_duration

_TRUTH = dict.fromkeys(("true", "yes", "on", "1"), True) | dict.fromkeys(("false", "no", "off", "0"), False)


def alternatives(annotation: Any) -> list[Any]:
    """The types a setting may have when it is set."""
    kinds = get_args(annotation) if get_origin(annotation) in (Union, UnionType) else (annotation,)
    return [kind for kind in kinds if kind is not NoneType]


def checked_value(field: Field, annotation: Any, raw: Any) -> Any:
    """Raise ValueError with what was expected, never with the value, which may be a secret."""
    value = _duration(raw) if field.metadata["duration"] else _convert(annotation, raw)
    minimum, maximum = field.metadata["minimum"], field.metadata["maximum"]
    if minimum is not None and value < minimum:
        raise ValueError(f"at least {minimum}")
    if maximum is not None and value > maximum:
        raise ValueError(f"at most {maximum}")
    return value


def _convert(annotation: Any, raw: Any) -> Any:
    expected = []
    for kind in alternatives(annotation):
        try:
            return _convert_to(kind, raw)
        except ValueError as error:
            expected.append(str(error))
    raise ValueError(" or ".join(expected))


def _convert_to(kind: Any, raw: Any) -> Any:
    origin, arguments = get_origin(kind), get_args(kind)
    if origin is Literal:
        return _choice(arguments, raw)
    if origin in (tuple, list):
        return origin(_convert(arguments[0], member) for member in _members(raw))
    if origin is dict:
        return {str(key): _convert(arguments[1], value) for key, value in _pairs(raw).items()}
    return {bool: _truth, int: _whole_number, float: _number, str: _text, Any: lambda value: value}[kind](raw)


def _duration(raw: Any) -> float:
    try:
        return parse_duration(raw)
    except ValueError:
        raise ValueError("a duration such as 90s, 15m, 1h30m or 7d") from None


def _choice(choices: tuple[str, ...], raw: Any) -> str:
    for choice in choices:
        if choice.lower() == str(raw).strip().lower():
            return choice
    raise ValueError("one of " + ", ".join(choices))


def _truth(raw: Any) -> bool:
    if (truth := _TRUTH.get(str(raw).strip().lower())) is None:
        raise ValueError("true or false")
    return truth


def _whole_number(raw: Any) -> int:
    try:
        if isinstance(raw, str | Integral) and not isinstance(raw, bool):
            return int(raw)
    except ValueError:
        pass
    raise ValueError("a whole number")


def _number(raw: Any) -> float:
    try:
        if isinstance(raw, str | Real) and not isinstance(raw, bool) and math.isfinite(float(raw)):
            return float(raw)
    except (ValueError, OverflowError):
        pass
    raise ValueError("a number")


def _text(raw: Any) -> str:
    if not isinstance(raw, str | os.PathLike):
        raise ValueError("text (in quotes, in a TOML file)")
    return os.fspath(raw)


def _members(raw: Any) -> list[Any]:
    if isinstance(raw, str):
        if not raw.lstrip().startswith("["):
            return [member.strip() for member in raw.split(",") if member.strip()]
        raw = _json(raw)
    if not isinstance(raw, list | tuple):
        raise ValueError("a list, or values separated by commas")
    return list(raw)


def _pairs(raw: Any) -> Mapping[Any, Any]:
    if isinstance(raw, str):
        if raw.lstrip().startswith("{"):
            raw = _json(raw)
        elif all("=" in pair for pair in _members(raw)):
            pairs = (pair.split("=", 1) for pair in _members(raw))
            raw = {name.strip(): value.strip() for name, value in pairs}
    if not isinstance(raw, Mapping):
        raise ValueError("a table, or name=value pairs separated by commas")
    return raw


def _json(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError:
        raise ValueError("valid JSON when it starts with a bracket") from None
