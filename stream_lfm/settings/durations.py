"""Lengths of time as people write them: `90`, `250ms`, `15m`, `1h30m`, `2 days`."""

import math
import re
from datetime import timedelta

from stream_lfm.errors import UsageError

_SPELLINGS = {
    604800.0: "w week weeks",
    86400.0: "d day days",
    3600.0: "h hr hrs hour hours",
    60.0: "m min mins minute minutes",
    1.0: "s sec secs second seconds",
    0.001: "ms",
}
_SECONDS = {unit: seconds for seconds, units in _SPELLINGS.items() for unit in units.split()}
_NUMBER = r"\d+(?:\.\d*)?|\.\d+"
_PART = re.compile(rf"({_NUMBER})\s*([a-z]+)\s*")
_LONGEST_TEXT = 64


def parse_duration(value: str | float | timedelta) -> float:
    """Return seconds. A bare number is seconds already."""
    if isinstance(value, timedelta):
        value = value.total_seconds()
    if isinstance(value, int | float) and not isinstance(value, bool) and 0 <= value < math.inf:
        return float(value)
    if isinstance(value, str) and len(value) <= _LONGEST_TEXT:
        text = value.strip().lower()
        if re.fullmatch(_NUMBER, text):
            return float(text)
        parts = _PART.findall(text)
        if parts and not _PART.sub("", text) and all(unit in _SECONDS for _, unit in parts):
            return sum(float(number) * _SECONDS[unit] for number, unit in parts)
    raise UsageError(f"{value!r:.80} is not a duration; write it like 90s, 15m, 1h30m or 7d")


def format_duration(seconds: float) -> str:
    """Write `seconds` in the largest unit that holds it exactly."""
    for unit in ("d", "h", "m"):
        if seconds and seconds % _SECONDS[unit] == 0:
            return f"{seconds / _SECONDS[unit]:.0f}{unit}"
    return f"{seconds:f}".rstrip("0").rstrip(".") + "s"
