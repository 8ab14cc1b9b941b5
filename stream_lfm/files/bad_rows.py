"""Counts the rows that were set aside, and keeps them until they are saved."""

import shutil
import tempfile
from collections import Counter
from functools import lru_cache
from pathlib import Path

from stream_lfm.events.batch import Reject
from stream_lfm.files.cells import csv_cell

_EXAMPLES_OF_A_KIND = 3
_reason_cell = lru_cache(maxsize=256)(csv_cell)


class BadRows:
    def __init__(self, unit: str) -> None:
        self.unit = unit
        self.kinds: Counter[str] = Counter()
        self.examples: list[Reject] = []
        self._spool = tempfile.SpooledTemporaryFile(1 << 20)  # noqa: SIM115
        self._spool.write(f"{unit},reason,text\n".encode())

    def __len__(self) -> int:
        return self.kinds.total()

    def add(self, rejects: list[Reject]) -> None:
        """Each position is a place in the file, in `unit`s."""
        for reject in sorted(rejects):
            self.kinds[reject.kind] += 1
            if self.kinds[reject.kind] <= _EXAMPLES_OF_A_KIND:
                self.examples.append(reject)
            row = f"{reject.position},{_reason_cell(reject.reason)},{csv_cell(reject.raw.decode())}\n"
            self._spool.write(row.encode())

    def describe(self) -> list[str]:
        lines = [f"{self.unit} {reject.position}: {reject.reason}" for reject in self.examples]
        if more := len(self) - len(lines):
            counts = ", ".join(
                f"{count:,} {kind.replace('_', ' ')}" for kind, count in self.kinds.most_common()
            )
            lines.append(f"and {more:,} more (in all: {counts})")
        return lines

    def save(self, path: Path) -> None:
        self._spool.seek(0)
        with path.open("wb") as file:
            shutil.copyfileobj(self._spool, file)

    def close(self) -> None:
        self._spool.close()
