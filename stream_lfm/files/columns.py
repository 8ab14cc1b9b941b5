"""Which column holds which field. Where the names do not say, the values must make sense."""

import re
import shlex
from collections.abc import Callable, Sequence
from typing import Any

from stream_lfm.errors import InputError, UsageError
from stream_lfm.events.mapping import RATING_NAMES, find_name, plain_name
from stream_lfm.events.types import EventTypes
from stream_lfm.events.values import MAX_ATTRIBUTES, MAX_NAME_LENGTH, NUMBER, YEAR_1971, is_blank, time_kind
from stream_lfm.files.options import FileOptions
from stream_lfm.settings.fields import MAPPED_FIELDS, FieldSettings

EVENT_FIELDS = ("user", "item", "rating", "timestamp")
CATALOGUE_FIELDS = ("item", "title", "tags", "available")
ATTRIBUTE = "attribute:"  # starts the field of a catalogue's extra column

_SKIP = ("", "-", "_")
_HIGHEST_RATING = 100  # of any usual scale
_MOST_TYPES = 30
_looks_like_time = re.compile(
    r"\d{8,}(\.\d*)?$|\d{1,4}[-/. ]\w{1,9}[-/. ]\d{2}|[A-Za-z]{3,9} \d{1,2},? \d{4}"
).match
_names_time = re.compile(r"\b(time|timestamp|datetime|ts|at|dt|epoch|when)\b").search
_names_other_time = re.compile(
    "release|birth|publish|upload|signup|regist|joined|expir|launch|deleted"
).search
_names_quantity = re.compile(r"\b(quantity|qty)\b").search
_names_weight = re.compile(
    r"\b(count|cnt|plays|clicks|views|times?|weight|value|hours|minutes|duration|playtime)\b"
).search
_is_fraction = re.compile(r"-?\d{1,3}\.\d*[1-9]\d*").fullmatch
_is_matrix_cell = re.compile(r"-?\d?\d?([.,]\d+)?|NA|NaN").fullmatch
_is_no_attribute = re.compile(r"|op|Unnamed: \d+|__index_level_\d__").fullmatch


class Wanted:
    """The fields to look for in a file, and what `--columns` says about them."""

    def __init__(
        self, settings: FieldSettings, feedback: str, types: EventTypes, options: FileOptions, catalogue: bool
    ) -> None:
        self.settings, self.feedback, self.types, self.options = settings, feedback, types, options
        self.catalogue, self.implicit = catalogue, feedback == "implicit"
        self.flag = "--item-columns" if catalogue else "--columns"
        self.order = CATALOGUE_FIELDS if catalogue else EVENT_FIELDS
        self.keys = ("item",) if catalogue else ("user", "item")
        self.mapped = {name: getattr(settings, f"{name}_field") for name in (*MAPPED_FIELDS, "type")}
        self.named: dict[str, str] = {}
        self.places: dict[str, int] = {}
        self.guessed: set[str] = set()  # the fields that only their place identified
        parts = [part.strip() for part in options.columns.split(",")] if options.columns else []
        self.complete = bool(parts) and "=" not in "".join(parts)  # a list leaves nothing to look for
        fields = (*self.order, *(("attributes",) if catalogue else ("type", "op", "event_id")))
        if not self.complete:
            for part in parts:
                field, equals, name = (text.strip() for text in part.partition("="))
                if not equals or field.lower() not in fields:
                    raise UsageError(
                        f"{self.flag}: write {part!r} as FIELD=COLUMN, with one of {', '.join(fields)}"
                    )
                self.named[field.lower()] = name
        elif all(part.lower() in (*fields, *_SKIP) for part in parts):
            self.places = {part.lower(): at for at, part in enumerate(parts) if part not in _SKIP}
        elif len(parts) <= len(self.order):
            self.named = dict(zip(self.order, parts, strict=False))
        else:
            raise UsageError(f"{self.flag}: list at most 4 columns, for {','.join(self.order)}")
        self.attributes = self.named.pop("attributes", "" if self.complete else None)

    def looks_for(self, field: str) -> bool:
        return not self.complete and field not in self.named

    def is_header(self, cells: Sequence[str]) -> bool:
        """Whether these cells name the id columns."""
        found = self.usual(cells) | self.given(cells, numbers=False)
        return len(found) > 1 and all(key in found for key in self.keys)

    def given(self, names: Sequence[str], numbers: bool) -> dict[str, int]:
        given = {}
        for field, name in self.named.items():
            at = None if name in _SKIP or (name.isdecimal() and not numbers) else _index(name, names)
            if numbers and name.isdecimal() and name not in names and 0 < int(name) <= len(names):
                at = int(name) - 1
            if at is not None:
                given[field] = at
        return given

    def usual(self, names: Sequence[str]) -> dict[str, int]:
        fields: Sequence[str] = self.order if self.catalogue else (*self.order, "type")
        if self.implicit and not self.catalogue:  # a rating that is sent twice does no harm
            fields = (*fields, "event_id")
        also = {"rating": RATING_NAMES[self.feedback], "item": ("id",) if self.catalogue else ()}
        has_ops, found = "op" in names and not self.catalogue, {}
        for field in (*fields, *(CATALOGUE_FIELDS[1:] if has_ops else ())):
            path = self.mapped.get(field)
            at = _index(path, names) if path and path != field else None
            at = find_name(field, names, also.get(field, ())) if at is None else at
            if at is not None:
                found[field] = at
        if has_ops:
            found |= {name: at for at, name in enumerate(names) if name in ("op", "into", "items", "label")}
        clock, bare_id = _index("time", names), _index("id", names)
        if clock is not None and "timestamp" in found and plain_name(names[found["timestamp"]]) == "date":
            found["clock"] = clock
        if self.catalogue and bare_id is not None and not plain_name(names[found["item"]]).endswith("id"):
            found.setdefault("title", found["item"])  # in `id,movie` the movie is the title
            found["item"] = bare_id
        return found

    def listed(self, columns: dict[str, int]) -> str:
        """The flag that says what each of these columns is."""
        fields = {at: field for field, at in columns.items()}
        return f"{self.flag}=" + ",".join(fields.get(at, "-") for at in range(max(fields) + 1))


class ColumnFinder:
    """Finds the wanted fields in one table. `sample` gives the first values of a column."""

    def __init__(self, wanted: Wanted, names: Sequence[str], sample: Callable[[int], list[Any]]) -> None:
        self._wanted, self._names, self._sample = wanted, names, sample
        more = ", ..." if len(names) > 30 else ""
        self._listing = "the columns are " + ", ".join(name[:40] for name in names[:30]) + more

    def by_name(self) -> dict[str, int]:
        wanted = self._wanted
        found = wanted.usual(self._names)
        if places := wanted.places:
            is_named = found.keys() >= places.keys()
            return self._checked({field: found[field] for field in places} if is_named else places)
        types = self._sample(found["type"]) if "type" in found and not wanted.types else []
        if len(set(map(str, types))) > _MOST_TYPES and not wanted.mapped["type"]:
            del found["type"]
        columns = self._checked(self._overridden(found))
        return columns | (self._attributes(columns) if wanted.catalogue else self._plain_fields(columns))

    def by_place(self, first: int) -> dict[str, int]:
        """For a table with no names, whose own columns start at `first`."""
        wanted, width = self._wanted, len(self._names)
        places = dict(zip(wanted.order, range(first, min(width, first + 2)), strict=False))
        for at in range(first + 2, min(width, first + 4)):
            is_time = self._mostly(_looks_like_time, at)
            if not wanted.catalogue:
                is_time |= width - first == 4 and "rating" in places
                places.setdefault("timestamp" if is_time and "timestamp" not in places else "rating", at)
            elif at == first + 2 and not (is_time or self._mostly(lambda c: _is_number(c) or "://" in c, at)):
                places["tags"] = at
        columns = self._checked(wanted.places or self._overridden(places))
        for field, at in columns.items():
            if wanted.looks_for(field) and (cause := self._nonsense(field, at)):
                likely = self._likely_places(first) or columns
                how = "only if they were taken rightly, that is" if likely == columns else "perhaps"
                raise InputError(
                    f"there is no header, and {self._names[at]}, taken for the {field}, {cause}. "
                    f"Say what each column is; {how} {wanted.listed(likely)}"
                )
        wanted.guessed = set(filter(wanted.looks_for, columns))
        return columns | ({} if wanted.catalogue else self._plain_fields(columns))

    def _mostly(self, holds: Callable[[Any], object], at: int, share: float = 0.5) -> bool:
        filled = [cell for cell in self._sample(at) if not is_blank(cell)]
        return sum(bool(holds(cell)) for cell in filled) > share * len(filled)

    def _counts_rows(self, at: int) -> bool:
        cells = self._sample(at)
        first = int(len(cells) > 9 and cells[0] == "1")  # in a few rows, ids count from 1 by chance
        return len(cells) > 1 and cells == list(map(str, range(first, first + len(cells))))

    def _nonsense(self, field: str, at: int) -> str | None:
        wanted = self._wanted
        highest = max(wanted.settings.rating_max or 0, _HIGHEST_RATING)
        if field in ("user", "item", "title") and time_kind(self._sample(at)) == "date":
            return "holds dates"
        if field in ("user", "item") and self._mostly(_is_fraction, at, 0.2):
            return "holds fractions"
        if field == "user" and len(self._names) > 4 and self._counts_rows(at):
            return "counts the rows"
        if field == "title" and self._mostly(_is_number, at, 0.8):
            return "holds numbers"
        if field == "rating" and (not wanted.implicit or len(self._names) > 4 or self._counts_rows(0)):
            is_high = self._mostly(lambda cell: _is_number(cell) and float(cell) > highest, at, 0.2)
            return f"holds numbers above {highest:g}" if is_high else None
        if field == "timestamp" and not wanted.options.dates and not time_kind(self._sample(at)):
            in_1970 = self._mostly(lambda cell: _is_number(cell) and float(cell) < YEAR_1971, at)
            return "holds times in 1970" if in_1970 else None
        return None

    def _likely_places(self, first: int) -> dict[str, int] | None:
        free = list(range(first, len(self._names)))
        times = sorted((kind, -at) for at in free if (kind := time_kind(self._sample(at))))  # dates first
        if self._wanted.catalogue:
            texts = [at for at in free[1:] if not self._mostly(_is_number, at) and ("date", -at) not in times]
            return {"item": first, "title": texts[0]} if texts else None
        places = {"timestamp": -times[0][1]} if times else {}
        free = [at for at in free if at not in places.values()]
        free = free[len(free) > 3 - self._wanted.implicit and self._counts_rows(free[0]) :]
        places |= zip(
            ("user", "item"), (at for at in free if not self._mostly(_is_fraction, at, 0.2)), strict=False
        )
        rest = [at for at in free if at not in places.values()]
        field, holds = (
            ("type", re.compile("[A-Za-z_]+").fullmatch) if self._wanted.implicit else ("rating", _is_number)
        )
        places |= zip([field], (at for at in rest if self._mostly(holds, at)), strict=False)
        return places if "item" in places else None

    def _plain_fields(self, columns: dict[str, int]) -> dict[str, int]:
        """Unused columns that plainly hold the time or the weight. Where that is only likely, it asks."""
        wanted, found = self._wanted, {}
        words = [re.sub(r"(?<=[a-z])(?=[A-Z])|_", " ", name).lower() for name in self._names]
        unused = [at for at in range(len(words)) if at not in columns.values()]

        def may_be_time(at: int) -> bool:
            kind = None if _names_other_time(words[at]) else time_kind(self._sample(at))
            return kind == "date" or bool(
                kind and (wanted.guessed or _names_time(words[at]) or "date" in words[at])
            )

        def may_be_weight(at: int) -> bool:
            is_named = _names_quantity(words[at]) or _names_weight(words[at])
            return bool(is_named) and self._mostly(_is_number, at) and not time_kind(self._sample(at))

        searches = {"timestamp": ("times", may_be_time, _names_time)}
        if wanted.implicit and ("type" not in columns or wanted.types.use_quantity):
            searches["rating"] = ("weights", may_be_weight, _names_quantity)
        for field, (what, may_be, is_plain) in searches.items():
            likely = list(filter(may_be, unused)) if field not in columns and wanted.looks_for(field) else []
            if len(plain := [at for at in likely if is_plain(words[at])]) == 1:
                found[field] = unused.pop(unused.index(plain[0]))
            elif likely:
                name, given = self._names[(plain or likely)[0]], [f"{f}={c}" for f, c in wanted.named.items()]
                use, leave = (shlex.quote(",".join([*given, f"{field}={c}"])) for c in (name, ""))
                raise InputError(
                    f"{name!r} may hold the events' {what}. Use --columns {use} to read it, "
                    f"or --columns {leave} to leave it out"
                )
        return found

    def _attributes(self, columns: dict[str, int]) -> dict[str, int]:
        names, given = self._names, self._wanted.attributes
        if given is None and find_name("user", names) is None:  # an order's columns are not the item's
            unused = [at for at in range(len(names)) if at not in columns.values()]
            places = [at for at in unused if not _is_no_attribute(names[at])]
        else:
            places = [self._place(name.strip()) for name in (given or "").split("|") if name.strip()]
        if len(places) > MAX_ATTRIBUTES:
            raise InputError(
                f"an item may have {MAX_ATTRIBUTES} attributes. Name those to keep, as in "
                f"--item-columns 'attributes={names[places[0]]}|{names[places[1]]}'"
            )
        if len(columns) == 1 and not places:
            raise InputError(f"no title or tags were found; {self._listing}. Use --item-columns title=COLUMN")
        cleaned = {re.sub(r"^attributes\.|[=!<>\x00-\x1f]", "", names[at]).strip(): at for at in places}
        return {ATTRIBUTE + name[:MAX_NAME_LENGTH]: at for name, at in cleaned.items() if name}

    def _place(self, name: str) -> int:
        if (at := _index(name, self._names)) is None:
            raise InputError(f"{self._wanted.flag}: there is no column {name!r}; {self._listing}")
        return at

    def _overridden(self, found: dict[str, int]) -> dict[str, int]:
        wanted = self._wanted
        given = wanted.given(self._names, numbers=True)
        given |= {
            f: self._place(name) for f, name in wanted.named.items() if name not in _SKIP and f not in given
        }
        return {f: at for f, at in found.items() if wanted.looks_for(f) and at not in given.values()} | given

    def _checked(self, columns: dict[str, int]) -> dict[str, int]:
        wanted, width = self._wanted, len(self._names)
        if max(columns.values(), default=0) >= width:
            raise InputError(f"{wanted.flag} lists more columns than the {width} that were found")
        if missing := [key for key in wanted.keys if key not in columns]:
            advice = f"Use {wanted.flag} " + ",".join(f"{key}=COLUMN" for key in missing)
            cells = (cell for at in range(1, min(width, 30)) for cell in self._sample(at))
            if width > 3 and columns.keys() <= {"user"} and all(map(_is_matrix_cell, map(str, cells))):
                advice = "If each row is a user and each column an item, use --matrix"
            raise InputError(f"no {' or '.join(missing)} column was found; {self._listing}. {advice}")
        has_value = columns.keys() & {"rating", "op", *(["type"] if wanted.types else [])}
        if not (wanted.catalogue or wanted.implicit or has_value):
            raise InputError(
                f"no rating column was found; {self._listing}. Use --columns rating=COLUMN, "
                "or --feedback implicit for views and purchases"
            )
        return columns


def _is_number(cell: Any) -> bool:
    return bool(re.fullmatch(NUMBER, str(cell)))


def _index(name: str, names: Sequence[str]) -> int | None:
    if name in names:
        return names.index(name)
    plain = plain_name(name)
    return next((at for at, other in enumerate(names) if plain and plain_name(other) == plain), None)
