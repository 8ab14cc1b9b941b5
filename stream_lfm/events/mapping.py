"""Finding an event's fields in a record of someone else's shape: usual names, paths and Debezium."""

import re
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any

import msgspec

from stream_lfm.events.batch import OPS
from stream_lfm.events.types import UNTYPED, EventTypes, type_name
from stream_lfm.events.values import (
    DECIMAL_ADVICE,
    MAX_ATTRIBUTES,
    Refusal,
    is_blank,
    read_attribute,
    read_attribute_name,
    read_rating,
)
from stream_lfm.settings.fields import MAPPED_FIELDS, FieldSettings

Fields = Mapping[str, Any]

MAX_EVENTS_IN_RECORD = 1_000
TYPE_PATH = "event_type|event|type"


def _ids(nouns: str, others: str = "") -> str:
    """An explicit id outranks a bare noun, which may hold a display name."""
    words = nouns.split()
    return " ".join([*(word + "id" for word in words), others, *words])


# Best first.
_USUAL_NAMES = {
    "user": _ids("user customer visitor member reviewer", "uid username")
    + " "
    + _ids("client account profile session"),
    "item": _ids(
        "item movie product book article track song video film game",
        "iid parentasin asin sku isbn stockcode productcode itemcode",
    )
    + " "
    + _ids("anime business content artist"),
    "rating": "rating ratings score stars starrating overall bookrating userrating rate weight",
    "timestamp": "timestamp ts datetime eventtime unixreviewtime unixtimestamp unixtime timestampms ratedat "
    "createdat updatedat date time invoicedate orderdate reviewdate ratingdate eventdate tsms",
    "event_id": "eventid",
    "type": "eventtype event action type eventname actiontype feedbacktype interactiontype interaction "
    "behaviortype behaviourtype behavior behaviour",
    "title": "title movietitle booktitle name productname itemname description",
    "tags": "tags genres genre categories category",
    "available": "available instock",
}
# Further names for the rating, with each kind of feedback.
RATING_NAMES = {
    "ratings": ("eventvalue",),
    "implicit": ("count", "plays", "playcount", "quantity", "qty", "clicks", "views"),
}
_ROW_PREFIX = re.compile(r"(^|\|)\s*(payload\.)?(after|before)\.")
_NO_OLD_ROW = (
    "the change's old row has no user and item; in Postgres, run ALTER TABLE ... REPLICA IDENTITY FULL"
)
_SET_ITEM_FIELDS = {"op", "user", "item", "timestamp", "event_id", "title", "tags", "available", "attributes"}
_CHANGES = ("c", "u", "r", "d")  # Debezium's create, update, snapshot read and delete


def plain_name(name: str) -> str:
    """`User-ID`, `userId` and `user_id:token` are one name, and so are `Rating` and `Rating (1-5)`."""
    return re.sub(r"\(.*\)|:(token|float)(_seq)?$|[\W_]", "", name).lower()


def find_name(field: str, names: Sequence[str], also: Sequence[str] = ()) -> int | None:
    """Which of `names`, which may be dotted paths, most likely holds `field`."""
    steps = [[step for step in name.split(".") if step != "*"] for name in names]
    spellings = [{plain_name("".join(path[n:])) for n in (0, -1, -2)} for path in steps]
    for spelt, name in zip(spellings, names, strict=True):
        if listed := re.search(r"([^.]+)s\.\*(\.id)?$", name):  # products.*.id, or skus.*
            spelt.add(plain_name(listed[1] + (listed[2] or "")))
    for usual in (*_USUAL_NAMES[field].split(), *also):
        for index, spelt in enumerate(spellings):
            if usual in spelt:
                return index
    return None


def _opened(value: Any) -> Any:
    """The object or list that a string holds as JSON; any other value as it is."""
    if isinstance(value, str) and value.lstrip()[:1] in ("{", "["):
        with suppress(ValueError, RecursionError):
            return msgspec.json.decode(value)
    return value


def _is_list_of_ids(key: str) -> bool:
    return key.endswith("s") and key != "items" and find_name("item", [key[:-1]]) is not None


def usable_paths(documents: Sequence[Fields]) -> list[str]:
    """The paths that may hold a field, likeliest first. A list is entered only if it holds the items."""
    paths = list(dict.fromkeys(path for document in documents for path in _leaf_paths(document)))
    # In an envelope, `before` is the old row, and `source` describes the database.
    paths.sort(key=lambda path: not {"before", "source", "schema"}.isdisjoint(path.split(".")))
    single = [path for path in paths if "*" not in path]
    if find_name("item", single) is not None or (at := find_name("item", paths)) is None:
        return single
    return [
        path
        for path in paths
        if "*" not in path or (path.count("*") == 1 and path.split("*")[0] == paths[at].split("*")[0])
    ]


def _leaf_paths(document: Fields) -> Iterator[str]:
    """The path of each value that is not an object or a list of them, shallowest first."""
    pending = deque([("", document)])
    while pending:
        prefix, node = pending.popleft()
        for key, value in node.items():
            value = _opened(value)
            if isinstance(value, dict):
                pending.append((f"{prefix}{key}.", value))
            elif isinstance(value, list) and value and isinstance(value[0], dict):
                pending.append((f"{prefix}{key}.*.", value[0]))
            else:
                yield prefix + key + (".*" if isinstance(value, list) and _is_list_of_ids(key) else "")


class _Each(list[Any]):
    """What a path with `*` finds: one value for each member of a list."""


class FieldPath:
    """A dotted path into a record. `a|b` takes the first that has a value, and `*` every member of a list."""

    def __init__(self, text: str) -> None:
        self._choices = [(choice.strip(), choice.strip().split(".")) for choice in text.split("|")]

    def find(self, document: Fields) -> Any:
        for whole, steps in self._choices:
            if (value := _follow(document, steps)) is not None or (value := document.get(whole)) is not None:
                return value
        return None


def _follow(value: Any, steps: list[str]) -> Any:
    for at, step in enumerate(steps):
        if not isinstance(value, dict):
            value = _opened(value)
        if isinstance(value, dict):
            value = value.get(step)
        elif isinstance(value, list) and step == "*":
            return _Each(_follow(member, steps[at + 1 :]) for member in value) or None
        elif isinstance(value, list) and step.isdecimal() and int(step) < len(value):
            value = value[int(step)]
        else:
            return None
    return value


def spread(fields: dict[str, Any]) -> list[dict[str, Any]]:
    """One event for each member of the lists that paths with `*` found."""
    lists = {name: value for name, value in fields.items() if type(value) is _Each}
    if not lists:
        return [fields]
    if len(set(map(len, lists.values()))) > 1:
        raise Refusal("malformed", f"the lists of {' and '.join(lists)} differ in length", fields.get("user"))
    if len(next(iter(lists.values()))) > MAX_EVENTS_IN_RECORD:
        raise Refusal(
            "too_large", f"a record may list at most {MAX_EVENTS_IN_RECORD:,} events", fields.get("user")
        )
    events = [fields | dict(zip(lists, values, strict=True)) for values in zip(*lists.values(), strict=True)]
    if not is_blank(event_id := fields.get("event_id")) and "event_id" not in lists:
        items = [str(event.get("item")) for event in events]
        for at, item in enumerate(items):
            if items.index(item) < at:  # a second line for one item is no re-sent event
                events[at]["event_id"] = f"{event_id}#{at}"
    return events


def with_attributes(event: Fields) -> Fields:
    """A `set_item` with its other fields among its attributes. One that cannot be an attribute is ignored."""
    given = {} if event.get("attributes") is None else event["attributes"]
    if not isinstance(given, Mapping):
        return event
    extra: dict[str, Any] = {}
    for name, value in event.items():
        if name not in _SET_ITEM_FIELDS and value is not None and len(extra) + len(given) < MAX_ATTRIBUTES:
            with suppress(Refusal):
                extra[read_attribute_name(name)] = read_attribute(name, value)
    return {**event, "attributes": {**extra, **given}}


def _payload(document: Fields) -> Fields:
    """Kafka Connect's JSON may wrap a record, to put its schema beside it."""
    return payload if isinstance(payload := document.get("payload"), dict) else document


def debezium_change(document: Fields) -> tuple[Any, Any, Any, Any] | None:
    """A change event's op, rows before and after, and time; None for any other record."""
    change = _payload(document)
    if "op" in change and ("after" in change or "before" in change):
        return change["op"], _opened(change.get("before")), _opened(change.get("after")), change.get("ts_ms")
    if "__deleted" in change or "__op" in change:  # flattened by ExtractNewRecordState
        when = change.get("__ts_ms") or change.get("__source_ts_ms")
        if change.get("__op") == "d" or change.get("__deleted") in (True, "true"):
            return "d", change, None, when
        return change.get("__op") or "r", None, change, when
    return None


@lru_cache(maxsize=256)
def _usual_columns(columns: tuple[str, ...], feedback: str) -> dict[str, str]:
    found = {
        field: find_name(field, columns, RATING_NAMES[feedback] if field == "rating" else ())
        for field in ("user", "item", "rating")
    }
    return {field: columns[at] for field, at in found.items() if at is not None}


class FieldMapping:
    """Turns a record into events under the standard names."""

    def __init__(self, settings: FieldSettings, feedback: str, types: EventTypes) -> None:
        paths = {name: getattr(settings, f"{name}_field") for name in MAPPED_FIELDS}
        paths = {name: text for name, text in paths.items() if text != name}
        if settings.type_field:
            paths["type"] = settings.type_field
        self._feedback, self._types = feedback, types
        self._paths = {name: FieldPath(text) for name, text in paths.items()}
        self._row_paths = {name: FieldPath(_ROW_PREFIX.sub(r"\1", text)) for name, text in paths.items()}
        self._usual_type = FieldPath(TYPE_PATH if types else "type")
        self._type_in_op = settings.type_field == "op"
        self._rating_path = paths.get("rating")
        self._has_lists = any("*" in text for text in paths.values())
        self._takes_rows = settings.record_format == "debezium"
        # Paths into `after` name the format as surely as the setting does.
        self.is_debezium = self._takes_rows or bool(_ROW_PREFIX.match(settings.user_field))
        self.is_standard = not paths and not self.is_debezium

    def standard(self, document: Fields) -> Fields:
        """An event whose fields have the standard names, but for its type."""
        if document.get("op") == "set_item":
            return with_attributes(document)
        return {**document, "type": self._usual_type.find(document)} if self._types else document

    def events(self, document: dict[str, Any]) -> Sequence[Fields]:
        """The events that a record holds: none, one or several."""
        # A flattened delete would pass for a rating, so its mark counts in any format.
        if self.is_debezium or "__deleted" in (payload := _payload(document)) or "__op" in payload:
            if document.keys() <= {"schema", "payload"} and document.get("payload") is None:  # a tombstone
                return []
            if change := debezium_change(document):
                return self._changed(document, *change)
            if self._takes_rows and "user" not in document and "item" not in document:
                return self._changed(document, "r", None, _payload(document), None)
        found = {
            name: value for name, path in self._paths.items() if (value := path.find(document)) is not None
        }
        if not found or (document.get("op") == "impression" and "user" in document):
            return [self.standard(document)]  # as `publish` and the HTTP API write it
        fields, op = document | found, document.get("op")
        if "type" not in self._paths:
            fields["type"] = self._usual_type.find(document)
        elif self._type_in_op:  # our own ops keep their meaning beside the producer's types
            is_own = isinstance(op, str) and op in OPS and op not in self._types.setting
            fields["type" if is_own else "op"] = None
        elif "type" not in found and "user" not in document:
            fields["type"] = None
        if op in _CHANGES and fields.get("op"):
            fields["op"] = "delete" if op == "d" else "rate"
        return spread(fields) if self._has_lists else [fields]

    def _changed(self, record: dict[str, Any], op: Any, before: Any, after: Any, when: Any) -> list[Fields]:
        """The events that keep the store equal to a table, as one of its rows changes."""
        if op == "m":  # a message in the database's log, which changes no row
            return []
        if op not in _CHANGES:
            raise Refusal(
                "unknown_op", "a Debezium op must be c, u, r or d; a truncated table needs a new namespace"
            )
        old, new = self._row(record, before), self._row(record, after)
        ids = (old.get("user"), old.get("item"))
        # Postgres fills the columns outside the replica identity with null, zeros or "".
        if any(map(is_blank, ids)) or not (old.get("rating") or any(str(text).strip("0-") for text in ids)):
            old = {}
        removal = {"op": "delete", "user": old.get("user"), "item": old.get("item"), "timestamp": when}
        if op == "d":
            if not old:
                raise Refusal("missing_field", _NO_OLD_ROW, ids[0] or None)
            return [removal]
        try:
            rating = read_rating(new.get("rating"))
        except Refusal as refusal:
            reason = refusal.reason.removesuffix(f"; {DECIMAL_ADVICE}")
            raise Refusal(refusal.kind, f"{reason}; {DECIMAL_ADVICE}", new.get("user")) from None
        if is_blank(new.get("timestamp")):
            new["timestamp"] = when
        pair = {"user": new.get("user"), "item": new.get("item")}
        moved = [removal] if old and ids != tuple(pair.values()) else []
        if self._feedback != "implicit":
            cleared = rating is None and not moved and old.get("rating") is not None and not self._types
            return [removal] if cleared else [*moved, new]
        if rating is not None and self._is_counter(after, new):
            return [*moved, removal | pair | {"timestamp": new["timestamp"]}, new]
        if op != "u" or moved or (old and old.get("type") != new.get("type")):
            return [*moved, new]
        if rating is None or not self._types.read(new.get("type"))[1].uses_quantity:
            return []  # the event was counted when its row was made
        if not old:
            raise Refusal("missing_field", _NO_OLD_ROW, new.get("user"))
        more = rating - (read_rating(old.get("rating")) or 0.0)
        return [new | {"rating": more, "event_id": None}] if more else []

    def _row(self, record: dict[str, Any], row: Any) -> dict[str, Any]:
        if not isinstance(row, dict):
            return {}
        usual, whole = _usual_columns(tuple(row), self._feedback), record | row
        fields = {name: row.get(usual.get(name, name)) for name in MAPPED_FIELDS}
        fields["type"] = self._usual_type.find(row)
        fields |= {
            name: value for name, path in self._row_paths.items() if (value := path.find(whole)) is not None
        }
        if type_name(fields["type"]) in _CHANGES:  # the change's own op is no type of event
            fields["type"] = None if self._types.get(type_name(fields["type"])) == UNTYPED else fields["type"]
        return fields

    def _is_counter(self, row: dict[str, Any], fields: dict[str, Any]) -> bool:
        """Whether a row holds its pair's whole total, where an order line or a logged event holds a part."""
        column = self._rating_path or _usual_columns(tuple(row), self._feedback).get("rating", "")
        is_line = re.search("quantity|qty", column, re.IGNORECASE)
        return not is_line and is_blank(fields["type"]) and is_blank(fields["event_id"])
