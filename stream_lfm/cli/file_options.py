"""The flags that say how to read a file, and opening one with a report of how it was read."""

import functools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_args

import click

from stream_lfm.cli.output import note
from stream_lfm.errors import InputError, UsageError
from stream_lfm.files.options import DateStyle, FileOptions
from stream_lfm.settings.fields import FieldSettings

if TYPE_CHECKING:
    from stream_lfm.events.batch import EventBatch
    from stream_lfm.events.types import GivenTypes
    from stream_lfm.files.reader import EventFile, Marks

_OPTIONS = [
    click.option(
        "--columns", metavar="FIELD=COLUMN,...", help="Columns of user, item, rating, timestamp and type."
    ),
    click.option("--encoding", metavar="NAME", help="Text encoding, if not UTF-8."),
    click.option("--separator", metavar="TEXT", help="What separates cells, if it is not found."),
    click.option("--header/--no-header", default=None, help="Whether the first row names the columns."),
    click.option("--dates", type=click.Choice(get_args(DateStyle)), help="How to read ambiguous dates."),
    click.option("--decimal", type=click.Choice([".", ","]), help="Decimal mark, where 1,234 is ambiguous."),
    click.option("--table", metavar="NAME", help="Which sheet of a workbook, or file of a zip archive."),
    click.option("--matrix", is_flag=True, help="Each row is a user, and each column an item."),
    click.option(
        "--bad-rows",
        metavar="FILE",
        help="Where to save bad rows.  [default: NAME.rejected.csv in this folder]",
    ),
]
_ITEM_OPTIONS = [
    click.option(
        "--items", metavar="FILE", help="Catalogue file: item ids with titles, tags and attributes."
    ),
    click.option(
        "--item-columns",
        metavar="FIELD=COLUMN,...",
        help="Columns of item, title, tags, available, attributes.",
    ),
]


@dataclass(frozen=True)
class Files:
    """What the file flags say. Opening a file reports on standard error and saves its bad rows."""

    options: FileOptions
    bad_rows: str | None = None
    items: str | None = None
    item_columns: str | None = None

    def open_ratings(
        self,
        path: str | Sequence[str],
        settings: FieldSettings,
        feedback: str,
        marks: "Marks | None" = None,
        event_types: "GivenTypes" = None,
    ) -> "EventFile":
        from stream_lfm.files.reader import EventFile

        paths = [path] if isinstance(path, str) else list(path)
        if [*paths, self.items].count("-") > 1:
            raise UsageError("only one file can come from standard input")
        if self.bad_rows and Path(self.bad_rows).resolve() in {
            Path(p).resolve() for p in (*paths, self.items) if p
        }:
            raise UsageError("--bad-rows would overwrite a file that is being read")
        file = EventFile(paths, settings, feedback, self.options, marks=marks, event_types=event_types)
        return _reported(file, self.bad_rows)

    def open_items(self, settings: FieldSettings, alone: bool = False) -> "EventFile":
        """The flags for a file's layout are the ratings file's, unless the catalogue comes `alone`."""
        from stream_lfm.files.reader import EventFile

        options = self.options.for_catalogue(self.item_columns)
        options = replace(self.options, columns=self.item_columns) if alone else options
        try:
            return _reported(EventFile(self.items, settings, "ratings", options, catalogue=True), None)
        except InputError as error:
            if alone or not re.search("--(separator|table|header|no-header)", str(error)):
                raise
            raise InputError(
                f"{error}\nFor that, load the catalogue alone: stream-lfm load --items FILE"
            ) from None


def file_options(*, items: bool = True) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Add the flags, which arrive as one `files: Files` argument. Put this nearest the function."""

    def decorate(function: Callable[..., None]) -> Callable[..., None]:
        @functools.wraps(function)
        def run(*arguments: Any, **given: Any) -> None:
            options = FileOptions(**{field.name: given.pop(field.name) for field in fields(FileOptions)})
            files = Files(options, *(given.pop(name, None) for name in ("bad_rows", "items", "item_columns")))
            function(*arguments, files=files, **given)

        for option in reversed([*(_ITEM_OPTIONS if items else ()), *_OPTIONS]):
            option(run)
        return run

    return decorate


def _reported(file: "EventFile", bad_rows: str | None) -> "EventFile":
    reading = file.reading
    note(f"Read {file.name}: {file.good_rows:,} rows; {reading['format']}")
    note("  " + ", ".join(f"{field}={name}" for field, name in reading["columns"].items()))
    if reading["attributes"]:
        note("  attributes: " + ", ".join(reading["attributes"]))
    for reason in reading["left_out"]:
        note(f"  left out where {reason}")
    if reading["unused"]:
        note("  not used: " + ", ".join(reading["unused"][:20]))
    if file.ignored_rows:
        note(f"  {file.ignored_rows:,} rows are of an ignored type")
    if len(file.bad_rows):
        stem = Path(file.name).name.removesuffix(".gz").replace(" ", "-")
        path = Path(bad_rows or f"{Path(stem).stem}.rejected.csv")
        try:
            file.bad_rows.save(path)
            note(f"Set aside {len(file.bad_rows):,} bad rows, saved in {path}")
        except OSError as error:
            if bad_rows:
                raise
            note(f"Set aside {len(file.bad_rows):,} bad rows, not saved ({error.strerror}); see --bad-rows")
        for line in file.bad_rows.describe():
            note(f"  {line}")
    return file


def counted(batches: Iterable["EventBatch"], advance: Callable[[float], None]) -> Iterator["EventBatch"]:
    """Move a progress bar as each batch is dealt with."""
    for batch in batches:
        yield batch
        advance(len(batch))
