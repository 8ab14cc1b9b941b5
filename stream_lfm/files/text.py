"""A file's text in blocks of bounded size, with every line end as a line feed."""

import codecs
import gzip
import io
import zlib
from collections.abc import Iterator
from pathlib import Path

from stream_lfm.errors import InputError, UsageError

BLOCK_BYTES = 16 << 20
MAX_LINE_LENGTH = 16 << 20
_SAMPLE_BYTES = 256 << 10


class Text:
    def __init__(self, path: Path, encoding: str | None) -> None:
        self._path = path
        self._encoding = encoding or "utf-8"
        try:
            "".encode(self._encoding)
        except LookupError:
            raise UsageError(f"--encoding: {encoding!r} is unknown; try cp1252, utf-16 or gb18030") from None

    def sample(self) -> list[str]:
        """The first lines. The last is cut short only if it is the only one."""
        pieces = self.pieces(_SAMPLE_BYTES)
        text = next(pieces, "")
        if text.count("\0") > len(text) // 4:
            raise InputError("this is not UTF-8 text; name its encoding, as in --encoding utf-16-le")
        lines = text.split("\n")
        return lines[:-1] if len(lines) > 1 and next(pieces, "") else lines

    def pieces(self, size: int | None = None) -> Iterator[str]:
        """The text, cut anywhere."""
        decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder(self._encoding)(), translate=True)
        line, first = 1, True
        for data in self._bytes(size or BLOCK_BYTES):
            try:
                text = decoder.decode(data, final=not data)
            except UnicodeError as error:
                line += data.count(b"\n", 0, getattr(error, "start", 0))
                raise InputError(
                    f"line {line} is not {self._encoding} text; name the file's encoding, "
                    "as in --encoding cp1252 (Excel's CSV), utf-16 (its Unicode text) or latin-1"
                ) from None
            line += text.count("\n")
            if text:
                yield text.removeprefix("\ufeff") if first else text
                first = False

    def blocks(self, skip: int = 0) -> Iterator[str]:
        """The text after `skip` lines, in whole lines; every block ends with a line feed."""
        rest = ""
        for piece in self.pieces():
            if skip:
                *skipped, piece = piece.split("\n", skip)
                skip -= len(skipped)
                piece = "" if skip else piece
            end = piece.rfind("\n") + 1
            if end:
                yield rest + piece[:end]
                rest = ""
            rest += piece[end:]
            if len(rest) > MAX_LINE_LENGTH:
                raise InputError(f"a line is longer than {MAX_LINE_LENGTH:,} characters")
        if rest:
            yield rest + "\n"

    def _bytes(self, size: int) -> Iterator[bytes]:
        with self._path.open("rb") as file:
            stream = gzip.GzipFile(fileobj=file) if file.peek(2)[:2] == b"\x1f\x8b" else file
            try:
                while data := stream.read(size):
                    yield data
            except (EOFError, zlib.error, gzip.BadGzipFile) as error:
                raise InputError(f"the gzip data is damaged or cut short: {error}") from None
        yield b""
