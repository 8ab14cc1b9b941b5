"""Which column holds which field."""

from collections.abc import Sequence

from stream_lfm.errors import InputError, UsageError
from stream_lfm.events import names as usual
from stream_lfm.settings.fields import MAPPED_FIELDS, FieldSettings

EVENT_FIELDS = ("user", "item", "rating", "timestamp")
CATALOGUE_FIELDS = ("item", "title", "tags", "available")
_SKIP = ("", "-", "_")


class Wanted:
    """The fields to look for in a file, and what `--columns` says about them."""

    def __init__(self, settings: FieldSettings, feedback: str, columns: str | None, catalogue: bool) -> None:
        self.catalogue = catalogue
        self.is_given = bool(columns)
        self.implicit = feedback == "implicit"
        self.flag = "--item-columns" if catalogue else "--columns"
        self.order = CATALOGUE_FIELDS if catalogue else EVENT_FIELDS
        self.keys = ("item",) if catalogue else ("user", "item")
        self._typed = bool(settings.event_types) and not catalogue
        self._fields = CATALOGUE_FIELDS if catalogue else (*EVENT_FIELDS, "type", "op", "event_id")
        self._mapped = {name: getattr(settings, f"{name}_field") for name in (*MAPPED_FIELDS, "type")}
        self._named: dict[str, str] = {}
        self._places: dict[str, int] = {}
        self._complete = bool(columns) and "=" not in str(columns)  # a list leaves nothing to look for
        if columns:
            self._parse([part.strip() for part in columns.split(",")])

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

    def by_name(self, names: Sequence[str], records: bool = False) -> dict[str, int]:
        """`records` is for JSON, where `event_id` has its standard meaning."""
        found = self._usual(names)
        if records and "event_id" in names and not self.catalogue:
            found.setdefault("event_id", names.index("event_id"))
        if self._places:
            by_name = all(field in found for field in self._places)
            return self._checked({f: found[f] for f in self._places} if by_name else self._places, names)
        return self._checked(self._overridden(found, names), names)

    def by_place(self, usual_places: dict[str, int], names: Sequence[str]) -> dict[str, int]:
        return self._checked(self._places or self._overridden(usual_places, names), names)

    def _overridden(self, found: dict[str, int], names: Sequence[str]) -> dict[str, int]:
        given = self._given(names, numbers=True)
        for field, name in self._named.items():
            if name not in _SKIP and field not in given:
                raise InputError(f"{self.flag}: there is no column {name!r}; {_listing(names)}")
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
        if self._typed:
            fields.append("type")
        if "op" in names and not self.catalogue:
            fields += ["op", *CATALOGUE_FIELDS[1:]]
        also = {"rating": usual.COUNTS if self.implicit else (), "item": ("id",) if self.catalogue else ()}
        found = {}
        for field in fields:
            path = self._mapped.get(field)
            at = _index(path, names) if path and path != field else None
            at = usual.find(field, names, also.get(field, ())) if at is None else at
            if at is not None:
                found[field] = at
        if "timestamp" in found and usual.plain(names[found["timestamp"]]) == "date":
            clock = _index("time", names)
            if clock is not None:
                found["clock"] = clock
        if self.catalogue and "item" in found and not usual.plain(names[found["item"]]).endswith("id"):
            bare_id = _index("id", names)
            if bare_id is not None:  # in `id,movie` the movie is the title
                found.setdefault("title", found["item"])
                found["item"] = bare_id
        return found

    def _checked(self, columns: dict[str, int], names: Sequence[str]) -> dict[str, int]:
        if max(columns.values(), default=0) >= len(names):
            raise InputError(f"{self.flag} lists more columns than the {len(names)} that were found")
        if missing := [key for key in self.keys if key not in columns]:
            example = ",".join(f"{key}=COLUMN" for key in missing)
            raise InputError(
                f"no {' or '.join(missing)} column was found; {_listing(names)}. Use {self.flag} {example}"
            )
        if self.catalogue and len(columns) == 1:
            raise InputError(f"no title or tags were found; {_listing(names)}. Use {self.flag} title=COLUMN")
        if not (self.catalogue or self.implicit or columns.keys() & {"rating", "type", "op"}):
            raise InputError(
                f"no rating column was found; {_listing(names)}. Use --columns rating=COLUMN, "
                "or --feedback implicit for views and purchases"
            )
        if "type" in columns and not self._typed:
            raise UsageError("a type column needs --event-types, such as view=1,purchase=5")
        return columns


def _index(name: str, names: Sequence[str]) -> int | None:
    if name in names:
        return names.index(name)
    plain = usual.plain(name)
    return next((at for at, other in enumerate(names) if plain and usual.plain(other) == plain), None)


def _listing(names: Sequence[str]) -> str:
    return (
        "the columns are "
        + ", ".join(name[:40] for name in names[:30])
        + (", ..." if len(names) > 30 else "")
    )
