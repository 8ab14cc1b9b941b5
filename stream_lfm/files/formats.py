"""Opens a source as a table, going by its content and not by its name."""

import os
import shutil
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import IO, Any

from stream_lfm.errors import InputError
from stream_lfm.files.columns import Wanted
from stream_lfm.files.delimited import DelimitedTable
from stream_lfm.files.json_records import JsonTable, is_json
from stream_lfm.files.layout import find_layout
from stream_lfm.files.options import FileOptions
from stream_lfm.files.table import Table
from stream_lfm.files.text import Text
from stream_lfm.files.typed import FrameTable, ParquetTable

_UNSUPPORTED = {
    b"PK\x03\x04": "this is a workbook or a zip archive; save the sheet as CSV, or unpack it",
    b"\xd0\xcf\x11\xe0": "this is a workbook; save the sheet as CSV",
    b"\x28\xb5\x2f\xfd": "only gzip is unpacked; pipe this through `zstd -dc` and give - as the file",
    b"\xfd7zX": "only gzip is unpacked; pipe this through `xz -dc` and give - as the file",
    b"BZh9": "only gzip is unpacked; pipe this through `bzip2 -dc` and give - as the file",
}


def source_name(source: Any) -> str:
    if not isinstance(source, str | os.PathLike):
        return "data frame"
    return "standard input" if source == "-" else os.fsdecode(source)


def open_table(source: Any, wanted: Wanted, options: FileOptions, held: ExitStack) -> Table:
    if not isinstance(source, str | os.PathLike):
        return FrameTable(source, wanted)
    try:
        path = _rereadable(source, held)
        with path.open("rb") as file:
            magic = file.read(4)
    except OSError as error:
        raise InputError(error.strerror or str(error)) from None
    if magic == b"PAR1":
        return ParquetTable(path, wanted)
    if magic in _UNSUPPORTED:
        raise InputError(_UNSUPPORTED[magic])
    text = Text(path, options.encoding)
    sample = text.sample()
    if not any(map(str.strip, sample)):
        raise InputError("it is empty")
    if is_json(sample):
        return JsonTable(text, sample, wanted)
    return DelimitedTable(text, find_layout(sample, wanted, options))


def _rereadable(source: str | os.PathLike[str], held: ExitStack) -> Path:
    """A file is read more than once, so a pipe is first copied to disk."""
    path = Path(source).expanduser()
    if source != "-" and path.is_file():
        return path
    stream: IO[bytes] = sys.stdin.buffer if source == "-" else held.enter_context(path.open("rb"))
    copy = Path(held.enter_context(tempfile.TemporaryDirectory(prefix="stream-lfm-"))) / "input"
    with copy.open("wb") as file:
        shutil.copyfileobj(stream, file)
    return copy
