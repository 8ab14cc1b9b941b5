"""Which column holds which field. Where the names do not say, the values must make sense."""

import re
import shlex
from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import date
from typing import Any

import numpy as np

from stream_lfm.errors import InputError, UsageError
from stream_lfm.events import values
from stream_lfm.events.mapping import RATING_NAMES, FieldMapping, find_name, plain_name
from stream_lfm.events.rules import microseconds
from stream_lfm.events.types import EventTypes
from stream_lfm.files.options import FileOptions
from stream_lfm.settings.fields import MAPPED_FIELDS, FieldSettings

EVENT_FIELDS = ("user", "item", "rating", "timestamp")
CATALOGUE_FIELDS = ("item", "title", "tags", "available")
STANDARD_FIELDS = (
    *EVENT_FIELDS,
    *CATALOGUE_FIELDS[1:],
    "op",
    "event_id",
    "type",
    "quantity",
    "attributes",
    "into",
    "items",
    "label",
)
ATTRIBUTE = "attribute:"  # starts the field of a catalogue's extra column
YEAR_1971 = 365 * 86400

_SKIP = ("", "-", "_")
_HIGHEST_RATING = 100  # of any usual scale
_MOST_TYPES = 30
_looks_like_date = re.compile(r"\d{1,4}[-/. ]\w{1,9}[-/. ]\d{2}|[A-Za-z]{3,9} \d{1,2},? \d{4}").match
_TIME_WORDS = {"time", "timestamp", "date", "datetime", "ts", "at", "dt", "epoch", "when", "day", "column"}
_WEIGHT_WORDS = {
    "count",
    "cnt",
    "plays",
    "clicks",
    "views",
    "times",
    "frequency",
    "weight",
    "value",
    "hours",
    "minutes",
}
_WEIGHT_WORDS |= {"duration", "playtime", "quantity", "qty"}
_is_not_the_events = re.compile("release|birth|publish|signup|regist|joined|expir|launch|deleted").search

Sample = Callable[[int], list[Any]]  # the first values of a column


class Wanted:
    """The fields to look for in a file, and what `--columns` says about them."""

    def __init__(
        self, settings: FieldSettings, feedback: str, types: EventTypes, options: FileOptions, catalogue: bool
    ) -> None:
        self.catalogue, self.types, self.implicit = catalogue, types, feedback == "implicit"
        self.flag = "--item-columns" if catalogue else "--columns"
        self.order = CATALOGUE_FIELDS if catalogue else EVENT_FIELDS
        self.keys = ("item",) if catalogue else ("user", "item")
        self._settings, self._feedback, self._dates = settings, feedback, options.dates
        self._fields = (
            (*CATALOGUE_FIELDS, "attributes") if catalogue else (*EVENT_FIELDS, "type", "op", "event_id")
        )
        self._mapped = {name: getattr(settings, f"{name}_field") for name in (*MAPPED_FIELDS, "type")}
        self._named: dict[str, str] = {}
        self._places: dict[str, int] = {}
        self._complete = bool(options.columns) and "=" not in str(
            options.columns
        )  # a list leaves nothing to look for
        if options.columns:
            self._parse([part.strip() for part in options.columns.split(",")])
        self._attributes = self._named.pop("attributes", "" if self._complete else None)

    @property
    def paths(self) -> list[str]:
        """The names that were given, which in JSON may be any path."""
        return [
            path
            for path in (*self._named.values(), *self._mapped.values())
            if path and re.search("[.|]", path)
        ]

    def looks_for(self, field: str) -> bool:
        is_used = field != "quantity" or (self.implicit and bool(self.types) and "rating" not in self._named)
        return is_used and not self._complete and field not in self._named

    def reads_ids(self, table_format: str) -> bool:
        """Whether format 1 had this table's event ids in its digest."""
        return "JSON" in table_format or "event_id" in self._named or "event_id" in self._places

    def debezium(self) -> FieldMapping:
        given = {f"{field}_field": name for field, name in self._named.items() if name and field != "op"}
        return FieldMapping(
            replace(self._settings, record_format="debezium", **given), self._feedback, self.types
        )  # type: ignore[arg-type]

    def _parse(self, parts: list[str]) -> None:
        if not self._complete:
            for part in parts:
                field, equals, name = (text.strip() for text in part.partition("="))
                if not equals or field.lower() not in self._fields:
                    raise UsageError(
                        f"{self.flag}: write {part!r} as FIELD=COLUMN, with one of {', '.join(self._fields)}"
                    )
                self._named[field.lower()] = name
        elif all(part.lower() in (*self._fields, *_SKIP) for part in parts):
            self._places = {part.lower(): at for at, part in enumerate(parts) if part not in _SKIP}
        elif len(parts) <= len(self.order):
            self._named = dict(zip(self.order, parts, strict=False))
        else:
            raise UsageError(
                f"{self.flag}: list at most {len(self.order)} columns, for {','.join(self.order)}"
            )

    def is_header(self, cells: Sequence[str]) -> bool:
        """Whether these cells name the id columns."""
        found = self._usual(cells) | self._given(cells, numbers=False)
        return len(found) > 1 and all(key in found for key in self.keys)

    def by_name(self, names: Sequence[str], sample: Sample) -> dict[str, int]:
        found = self._usual(names)
        if self._places:
            by_name = all(field in found for field in self._places)
            return self._checked(
                {f: found[f] for f in self._places} if by_name else self._places, names, sample
            )
        if (
            "type" in found
            and not self.types
            and not self._mapped["type"]
            and not _are_types(sample(found["type"]))
        ):
            del found["type"]
        columns = self._checked(self._overridden(found, names), names, sample)
        return columns | (
            self._extra_columns(columns, names)
            if self.catalogue
            else self._plain_fields(columns, names, sample)
        )

    def by_place(self, names: Sequence[str], sample: Sample, first: int) -> tuple[dict[str, int], set[str]]:
        """The columns of a table with no names, and the fields among them that were guessed."""
        places = dict(
            zip(self.order[:3] if self.catalogue else self.keys, range(first, len(names)), strict=False)
        )
        if self.catalogue:
            if "tags" in places and _mostly(
                lambda cell: _looks_like_date(cell) or _is_number(cell) or "://" in cell,
                sample(places["tags"]),
            ):
                del places["tags"]
        else:
            for at in range(first + 2, min(len(names), first + 4)):
                is_time = _mostly(
                    lambda cell: _looks_like_date(cell) or re.fullmatch(r"\d{8,}(\.\d*)?", cell), sample(at)
                )
                is_fourth = len(names) - first == 4 and "rating" in places
                places.setdefault(
                    "timestamp" if "timestamp" not in places and (is_time or is_fourth) else "rating", at
                )
        columns = self._checked(self._places or self._overridden(places, names), names, sample)
        guessed = set() if self._complete else columns.keys() - self._named.keys()
        for field in sorted(guessed, key=columns.__getitem__):
            if cause := self._nonsense(field, sample(columns[field]), _is_index(sample(0)) and not first):
                raise self.doubt(field, cause, names, columns, self._likely_places(len(names), sample, first))
        return columns | ({} if self.catalogue else self._plain_fields(columns, names, sample)), guessed

    def doubt(
        self,
        field: str,
        cause: str,
        names: Sequence[str],
        columns: dict[str, int],
        likely: dict[str, int] | None = None,
    ) -> InputError:
        def listed(places: dict[str, int]) -> str:
            fields = {at: field for field, at in places.items()}
            return f"{self.flag}=" + ",".join(fields.get(at, "-") for at in range(max(fields) + 1))

        differs = likely and likely != columns and likely.keys() >= set(self.keys)
        example = (
            f"as in {listed(likely)}"
            if likely and differs
            else f"in the file's order; as read, that is {listed(columns)}"
        )
        return InputError(
            f"there is no header, and {names[columns[field]]}, taken for the {field}, {cause}. "
            f"Say what each column is, {example}"
        )

    def _nonsense(self, field: str, cells: list[str], has_index: bool) -> str | None:
        numbers = [float(cell) for cell in cells if _is_number(cell)]
        if field in ("user", "item", "title") and _mostly(lambda cell: _time_kind([cell]) == "date", cells):
            return "holds dates"
        if field in ("user", "item") and _mostly(lambda cell: re.fullmatch(r"\d\.[1-9]", cell), cells, 0.2):
            return "holds fractions"
        if field == "title" and _mostly(_is_number, cells, 0.8):
            return "holds numbers"
        highest = max(self._settings.rating_max or 0, _HIGHEST_RATING)
        if (
            field == "rating"
            and (has_index or not self.implicit)
            and _mostly(lambda n: n > highest, numbers, 0.2)
        ):
            return f"holds {max(numbers):g}"
        if (
            field == "timestamp"
            and not self._dates
            and len(numbers) > len(cells) / 2
            and _time_kind(numbers) is None
        ):
            return "holds times in 1970" if _mostly(lambda n: n < YEAR_1971, numbers) else None
        return None

    def _likely_places(self, width: int, sample: Sample, first: int) -> dict[str, int]:
        free = list(range(first, width))
        if self.catalogue:
            texts = [
                at for at in free[1:] if not _mostly(_is_number, sample(at)) and not _time_kind(sample(at))
            ]
            return dict(zip(self.order, [first, *texts[:1]], strict=False))
        times = sorted(
            (at for at in reversed(free) if _time_kind(sample(at))),
            key=lambda at: _time_kind(sample(at)) != "date",
        )
        free = [at for at in free if at not in times[:1]]
        free = free[len(free) > 2 + (not self.implicit) and _is_index(sample(free[0])) :]
        fields = self.order[: 2 if self.implicit else 3]
        return dict(zip(fields, free, strict=False)) | ({"timestamp": times[0]} if times else {})

    def _plain_fields(self, columns: dict[str, int], names: Sequence[str], sample: Sample) -> dict[str, int]:
        """Unused columns that plainly hold the time or the weight. Where that is only likely, it asks."""
        unused = {at: _words(name) for at, name in enumerate(names) if at not in columns.values()}
        found = {}
        if self.looks_for("timestamp") and "timestamp" not in columns:
            kinds = {at: _time_kind(sample(at)) for at in unused if not _is_not_the_events(names[at].lower())}
            times = [
                at for at, kind in kinds.items() if kind == "date" or (kind and unused[at] & _TIME_WORDS)
            ]
            if len(times) == 1 and unused[times[0]] & _TIME_WORDS - {"column"}:
                found["timestamp"] = times[0]
            elif times:
                raise self._question("timestamp", "the events' times", names[times[0]])
        uses_weight = self.implicit and ("type" not in columns or self.types.use_quantity)
        if self.looks_for("rating") and "rating" not in columns and uses_weight:
            weights = [
                at
                for at, words in unused.items()
                if words & _WEIGHT_WORDS and _mostly(_is_number, sample(at))
            ]
            if len(quantities := [at for at in weights if unused[at] & {"quantity", "qty"}]) == 1:
                found["rating"] = quantities[0]
            elif weights:
                raise self._question("rating", "the events' weights", names[weights[0]])
        return found

    def _question(self, field: str, what: str, name: str) -> InputError:
        given = "".join(f"{other}={column}," for other, column in self._named.items())
        column = name.removeprefix("column ")
        use, leave = (shlex.quote(f"{given}{field}={text}") for text in (column, ""))
        return InputError(
            f"{name!r} may hold {what}. Use it with --columns {use}, or leave it out with --columns {leave}"
        )

    def _extra_columns(self, columns: dict[str, int], names: Sequence[str]) -> dict[str, int]:
        """A catalogue's attributes. In a table of orders, the other columns do not describe the item."""
        if self._attributes is not None:
            given = [name.strip() for name in self._attributes.split("|") if name.strip()]
            places = [self._place(name, names) for name in given]
        elif find_name("user", names) is None:
            places = [
                at
                for at, name in enumerate(names)
                if at not in columns.values()
                and not re.fullmatch(r"|op|Unnamed: \d+|__index_level_\d__|.*\*.*", name)
            ]
        else:
            places = []
        if len(places) > values.MAX_ATTRIBUTES:
            raise InputError(
                f"an item may have {values.MAX_ATTRIBUTES} attributes. Name those to keep, as in "
                f"--item-columns 'attributes={names[places[0]]}|{names[places[1]]}'"
            )
        if len(columns) == 1 and not places:
            raise InputError(f"no title or tags were found; {_listing(names)}. Use {self.flag} title=COLUMN")
        cleaned = {
            at: re.sub(r"^attributes\.|[=!<>\x00-\x1f]", "", names[at]).strip()[: values.MAX_NAME_LENGTH]
            for at in places
        }
        return {ATTRIBUTE + name: at for at, name in cleaned.items() if name}

    def _place(self, name: str, names: Sequence[str]) -> int:
        if (at := _index(name, names)) is None:
            raise InputError(f"{self.flag}: there is no column {name!r}; {_listing(names)}")
        return at

    def _overridden(self, found: dict[str, int], names: Sequence[str]) -> dict[str, int]:
        given = self._given(names, numbers=True)
        for field, name in self._named.items():
            if name not in _SKIP and field not in given:
                self._place(name, names)
        if self._complete:
            return given
        return {f: at for f, at in found.items() if f not in self._named and at not in given.values()} | given

    def _given(self, names: Sequence[str], numbers: bool) -> dict[str, int]:
        given = {}
        for field, name in self._named.items():
            if name in _SKIP:
                continue
            if numbers and name.isdecimal() and name not in names and 0 < int(name) <= len(names):
                given[field] = int(name) - 1
            elif (at := _index(name, names)) is not None and (numbers or not name.isdecimal()):
                given[field] = at
        return given

    def _usual(self, names: Sequence[str]) -> dict[str, int]:
        fields = list(self.order)
        if not self.catalogue:
            fields += ["type", "event_id", *(("op", *CATALOGUE_FIELDS[1:]) if "op" in names else ())]
        also = {"rating": RATING_NAMES[self._feedback], "item": ("id",) if self.catalogue else ()}
        found = {}
        for field in fields:
            path = self._mapped.get(field)
            at = _index(path, names) if path and path != field else None
            at = find_name(field, names, also.get(field, ())) if at is None else at
            if at is not None:
                found[field] = at
        if "op" in found:
            found |= {field: names.index(field) for field in ("into", "items", "label") if field in names}
        if "timestamp" in found and plain_name(names[found["timestamp"]]) == "date":
            clock = _index("time", names)
            if clock is not None:
                found["clock"] = clock
        if self.catalogue and "item" in found and not plain_name(names[found["item"]]).endswith("id"):
            bare_id = _index("id", names)
            if bare_id is not None:  # in `id,movie` the movie is the title
                found.setdefault("title", found["item"])
                found["item"] = bare_id
        return found

    def _checked(self, columns: dict[str, int], names: Sequence[str], sample: Sample) -> dict[str, int]:
        if max(columns.values(), default=0) >= len(names):
            raise InputError(f"{self.flag} lists more columns than the {len(names)} that were found")
        if missing := [key for key in self.keys if key not in columns]:
            advice = f"Use {self.flag} " + ",".join(f"{key}=COLUMN" for key in missing)
            if len(names) > 3 and columns.keys() <= {"user"} and not self.catalogue:
                cells = [cell for at in range(1, min(len(names), 30)) for cell in sample(at)]
                if _mostly(
                    lambda cell: _is_number(cell) and abs(float(cell)) <= _HIGHEST_RATING, cells, 0.95
                ):
                    advice = "If each row is a user and each column an item, use --matrix"
            raise InputError(f"no {' or '.join(missing)} column was found; {_listing(names)}. {advice}")
        if not (
            self.catalogue
            or self.implicit
            or columns.keys() & {"rating", "op"}
            or ("type" in columns and self.types)
        ):
            raise InputError(
                f"no rating column was found; {_listing(names)}. Use --columns rating=COLUMN, "
                "or --feedback implicit for views and purchases"
            )
        return columns


def _mostly(holds: Callable[[Any], object], cells: Sequence[Any], share: float = 0.5) -> bool:
    filled = [cell for cell in cells if not values.is_blank(cell)]
    return sum(bool(holds(cell)) for cell in filled) > share * len(filled)


def _is_number(cell: Any) -> bool:
    return bool(re.fullmatch(values.NUMBER, str(cell)))


def _is_index(cells: list[str]) -> bool:
    return len(cells) > 1 and any(cells == list(map(str, range(n, n + len(cells)))) for n in (0, 1))


def _are_types(cells: list[Any]) -> bool:
    return len(set(map(str, cells))) <= _MOST_TYPES


def _words(name: str) -> set[str]:
    return set(re.findall("[a-z]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower()))


def _time_kind(cells: list[Any]) -> str | None:
    """Whether most cells are each a "date", or a "number" that is a time between 1990 and 2040."""
    if _mostly(lambda cell: isinstance(cell, date) or (not _is_number(cell) and _is_date(cell)), cells):
        return "date"
    numbers = np.array([values.bare_number(cell) for cell in cells if not values.is_blank(cell)], np.float64)
    years = 1970 + microseconds(values.compact_dates(numbers)) / (YEAR_1971 * 1e6)
    return "number" if ((years > 1990) & (years < 2040)).sum() > len(numbers) / 2 else None


def _is_date(cell: Any) -> bool:
    try:
        return bool(values.date_order(cell)) or (
            values.bare_number(cell) is None and bool(values.read_timestamp(cell))
        )
    except values.Refusal:
        return False


def _index(name: str, names: Sequence[str]) -> int | None:
    if name in names:
        return names.index(name)
    plain = plain_name(name)
    return next((at for at, other in enumerate(names) if plain and plain_name(other) == plain), None)


def _listing(names: Sequence[str]) -> str:
    return (
        "the columns are "
        + ", ".join(name[:40] for name in names[:30])
        + (", ..." if len(names) > 30 else "")
    )
