"""Text in CSV cells: making it safe for a spreadsheet, and getting ids back as they were meant."""

import re
from typing import Any

from stream_lfm.events.values import Refusal

_MISSING = frozenset({"", "NULL", "null", "\\N", "NaN", "nan", "NA", "N/A", "n/a", "#N/A", "None", "<NA>"})
_is_whole_float = re.compile(r"-?[0-9]+\.0+").fullmatch
_is_rounded = re.compile(r"[0-9]([.,][0-9]+)?E\+[0-9]{2}").fullmatch
_is_at_risk = re.compile(
    r"^(?!-[0-9]+\Z)[=+\-@\s\ufeff\uff1d\uff0b\uff0d\uff20]|\s\Z|[\t\r\n]|^'.*'\Z"
).search
_ESCAPES = {"\\": "\\\\", "\t": "\\t", "\r": "\\r", "\n": "\\n"}
_UNESCAPES = {escaped: character for character, escaped in _ESCAPES.items()}


def protect(text: str) -> str:
    """Wrap in apostrophes what a spreadsheet would run, or what `IdCleaner` would change."""
    if _is_at_risk(text) or _is_whole_float(text) or _is_rounded(text) or (text and text in _MISSING):
        return "'" + text.translate(str.maketrans(_ESCAPES)) + "'"
    return text


def csv_cell(text: str) -> str:
    """Protected, and quoted if it has a comma, or the semicolon that some spreadsheets split at."""
    text = protect(text)
    return '"' + text.replace('"', '""') + '"' if re.search('[",;]', text) else text


def _unprotect(cell: str) -> str:
    text = re.sub(r"\\[\\trn]", lambda match: _UNESCAPES[match[0]], cell[1:-1])
    return text if protect(text) == cell else cell


class IdCleaner:
    """Undoes what tools do to a column of ids. The column's first values settle what it is."""

    def __init__(self, field: str, heading: str, exported: bool) -> None:
        self._field = field
        self._not_ids = _MISSING | {heading, "\ufeff" + heading}
        self._exported = exported
        self._settled = self._numeric = self.saved_as_floats = False

    def clean(self, cells: list[str]) -> list[Any]:
        """Each cell's id, or a Refusal."""
        ids: list[Any] = list(map(str.strip, cells))
        if not self._settled and (present := [text for text in ids if text not in self._not_ids]):
            self.saved_as_floats = all(map(_is_whole_float, present))
            self._numeric = self.saved_as_floats or all(map(str.isdecimal, present))
            self._settled = True
        if "".join(ids).isdecimal():
            return ids
        for at, text in enumerate(ids):
            if text[:1] == "\ufeff":  # where two files were joined
                ids[at] = text[1:]
            elif self._numeric and text in _MISSING:
                ids[at] = ""
            elif self.saved_as_floats and _is_whole_float(text):
                ids[at] = text.partition(".")[0]
            elif "E+" in text and _is_rounded(text):
                reason = f"{self._field} {text} was rounded by a spreadsheet; save that column as text"
                ids[at] = Refusal("bad_id", reason)
            elif self._exported and text[:1] == "'":
                ids[at] = _unprotect(text)
        return ids
