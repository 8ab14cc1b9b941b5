"""Results go to standard output, notes and progress to standard error. Users' text is only ever text."""

import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from rich.text import Text

# Control characters, and those that reorder the text around them.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_PIPE_WIDTH = 10_000


def plain(text: str) -> str:
    """Spell out the characters that a terminal would obey."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def note(text: str) -> None:
    """Tell the user something that is not part of the result."""
    click.echo(plain(text), err=True)


def print_json(document: Any) -> None:
    """Print one line of JSON; dataclasses, msgspec structs and NumPy values are accepted."""
    import msgspec

    click.echo(msgspec.json.encode(document, enc_hook=lambda value: value.tolist()))


def print_table(columns: Sequence[str], rows: Iterable[Sequence[Any]], *, title: str | None = None) -> None:
    """Print rows under headings. Numbers are formatted and aligned right; None is blank."""
    from rich import box
    from rich.table import Table

    rows = list(rows)
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for index, column in enumerate(columns):
        numeric = any(_is_number(row[index]) for row in rows)
        table.add_column(_cell(column), justify="right" if numeric else "left", overflow="fold")
    for row in rows:
        table.add_row(*map(_cell, row))
    _print(table, title)


def print_fields(fields: Mapping[str, Any], *, title: str | None = None) -> None:
    """Print one name and value per line."""
    from rich.table import Table

    table = Table.grid(padding=(0, 2))
    table.add_column(style="dim")
    table.add_column(overflow="fold")
    for name, value in fields.items():
        table.add_row(_cell(name), _cell(value))
    _print(table, title)


@contextmanager
def progress(description: str, total: float | None = None) -> Iterator[Callable[[float], None]]:
    """Yield `advance(amount)`. The bar shows only when standard error is a terminal."""
    if not sys.stderr.isatty():
        yield lambda amount: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

    done = "{task.completed:,.0f}" if total is None else "{task.percentage:.0f}%"
    columns = TextColumn("{task.description}", markup=False), BarColumn(), TextColumn(done)
    console = Console(stderr=True)
    with Progress(
        *columns, TimeElapsedColumn(), console=console, transient=True, redirect_stdout=False
    ) as bar:
        task = bar.add_task(plain(description), total=total)
        yield lambda amount: bar.advance(task, amount)


def _print(table: Any, title: str | None) -> None:
    from rich.console import Console

    # Into a pipe, every row stays on one line.
    console = Console(width=None if sys.stdout.isatty() else _PIPE_WIDTH)
    if title:
        console.print(_cell(title), style="bold")
    console.print(table)


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def _cell(value: Any) -> "Text":
    from rich.text import Text

    if value is None:
        return Text()
    if isinstance(value, bool):
        return Text("yes" if value else "no")
    if _is_number(value):
        return Text(f"{value:,}" if isinstance(value, int) else f"{value:,.3f}")
    return Text(plain(", ".join(map(str, value)) if isinstance(value, list | tuple) else str(value)))
