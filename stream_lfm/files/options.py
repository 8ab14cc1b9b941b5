"""What a user can say about a file where it does not speak for itself."""

from dataclasses import dataclass
from typing import Literal

DateStyle = Literal["day-first", "month-first", "serial", "epoch"]

SERIAL_DAYS = (25_569, 60_000)  # 1970 to 2064, counted as spreadsheets count days


@dataclass(frozen=True, kw_only=True)
class FileOptions:
    columns: str | None = None
    encoding: str | None = None
    separator: str | None = None
    header: bool | None = None
    dates: DateStyle | None = None
    decimal: Literal[".", ","] | None = None
    table: str | None = None  # which sheet of a workbook, or file of a zip archive
    matrix: bool = False  # a row for each user, and a column for each item

    def for_catalogue(self, columns: str | None) -> "FileOptions":
        return FileOptions(columns=columns, encoding=self.encoding, decimal=self.decimal)
