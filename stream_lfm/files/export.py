"""What every written file needs: only its owner can read it, and a spreadsheet runs none of its text."""

import gzip
import re
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from stream_lfm.errors import UsageError

MISSING = frozenset({"", "NULL", "null", "\\N", "NaN", "nan", "NA", "N/A", "n/a", "#N/A", "None", "<NA>"})
is_whole_float = re.compile(r"-?[0-9]+\.0+").fullmatch
is_rounded = re.compile(r"[0-9]([.,][0-9]+)?E\+[0-9]{2}").fullmatch
_is_at_risk = re.compile(
    r"^(?!-[0-9]+\Z)[=+\-@\s\ufeff\uff1d\uff0b\uff0d\uff20]|\s\Z|[\t\r\n]|^'.*'\Z"
).search
_ESCAPES = {"\\": "\\\\", "\t": "\\t", "\r": "\\r", "\n": "\\n"}
_UNESCAPES = {escaped: character for character, escaped in _ESCAPES.items()}


def protect(text: str) -> str:
    """Wrap in apostrophes what a spreadsheet would run, or what `IdCleaner` would change."""
    if _is_at_risk(text) or is_whole_float(text) or is_rounded(text) or (text and text in MISSING):
        return "'" + text.translate(str.maketrans(_ESCAPES)) + "'"
    return text


def csv_cell(text: str) -> str:
    """Protected, and quoted if it has a comma, or the semicolon that some spreadsheets split at."""
    text = protect(text)
    return '"' + text.replace('"', '""') + '"' if re.search('[",;]', text) else text


def unprotect(cell: str) -> str:
    text = re.sub(r"\\[\\trn]", lambda match: _UNESCAPES[match[0]], cell[1:-1])
    return text if protect(text) == cell else cell


@contextmanager
def private_file(target: str) -> Iterator[Any]:
    """A binary file that only its owner can read. It appears whole, or an earlier one stays as it was.

    `-` is standard output, and a name that ends in .gz is compressed.
    """
    if target == "-":
        yield sys.stdout.buffer
        return
    path = Path(target).expanduser()
    if path.exists() and not path.is_file():  # a pipe or a device must not be replaced
        with path.open("wb") as stream:
            yield stream
        return
    path = path.resolve()
    if not path.parent.is_dir():
        raise UsageError(f"{target}: there is no folder {path.parent}")
    descriptor, name = tempfile.mkstemp(".partial", f".{path.name}.", path.parent)
    partial = Path(name)
    try:
        with ExitStack() as held:
            file: Any = held.enter_context(open(descriptor, "wb"))
            if target.lower().endswith(".gz"):
                file = held.enter_context(gzip.GzipFile(path.stem, "wb", compresslevel=4, fileobj=file))
            yield file
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
