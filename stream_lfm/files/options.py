"""What a user can say about a file where it does not speak for itself."""

from dataclasses import dataclass
from typing import Literal

DateStyle = Literal["day-first", "month-first", "serial", "epoch"]


@dataclass(frozen=True, kw_only=True)
class FileOptions:
    columns: str | None = None
    encoding: str | None = None
    separator: str | None = None
    header: bool | None = None
    dates: DateStyle | None = None
    decimal: Literal[".", ","] | None = None
