"""Finding an event's fields in a record of someone else's shape."""

from collections.abc import Mapping
from typing import Any

from stream_lfm.errors import UsageError
from stream_lfm.events.record import OPS
from stream_lfm.events.values import Refusal, read_rating, shown
from stream_lfm.settings.fields import MAPPED_FIELDS, FieldSettings


class Path:
    """A dotted path into a record. `after.id|before.id` takes the first that has a value."""

    def __init__(self, text: str) -> None:
        self._choices = [(choice.strip(), choice.strip().split(".")) for choice in text.split("|")]

    def find(self, document: Mapping[str, Any]) -> Any:
        for whole, steps in self._choices:
            value: Any = document
            for step in steps:
                if isinstance(value, dict):
                    value = value.get(step)
                elif isinstance(value, list) and step.isdecimal() and int(step) < len(value):
                    value = value[int(step)]
                else:
                    value = None
                    break
            if value is not None or (value := document.get(whole)) is not None:
                return value
        return None


class EventTypes:
    """What each event type stands for: some standard fields, or None to ignore the event."""

    def __init__(self, meanings: Mapping[str, object]) -> None:
        self._meanings = {name.casefold(): _meaning(name, str(text)) for name, text in meanings.items()}

    def fields(self, name: object) -> dict[str, Any] | None:
        key = str(name).strip().casefold() if isinstance(name, str | int) else ""
        for choice in (key, "*"):
            if choice in self._meanings:
                return self._meanings[choice]
        raise Refusal("unknown_type", f"event type {shown(name)} is not listed in event_types")


def _meaning(name: str, text: str) -> dict[str, Any] | None:
    text = text.strip().lower()
    if text == "ignore":
        return None
    if text in OPS:
        return {"op": text}
    try:
        return {"op": "rate", "rating": read_rating(text or "nothing")}
    except Refusal:
        raise UsageError(
            f"event_types: {name} must be a weight, ignore or one of {', '.join(OPS)}, not {text!r}"
        ) from None


class FieldMapping:
    def __init__(self, settings: FieldSettings) -> None:
        paths = {name: getattr(settings, f"{name}_field") for name in MAPPED_FIELDS}
        self._paths = {name: Path(text) for name, text in paths.items() if text != name}
        # Our own ops keep their meaning where they share a field with the producer's types.
        own_ops = {name: name for name in OPS} if settings.type_field == "op" else {}
        self._types = EventTypes(own_ops | settings.event_types)
        self._type_path = (
            Path(settings.type_field or "event_type|event|type") if settings.event_types else None
        )
        self.is_standard = not self._paths and not self._type_path

    def fields(self, document: dict[str, Any]) -> dict[str, Any] | None:
        """The record under standard names, or None if its type is ignored."""
        found = {
            name: value for name, path in self._paths.items() if (value := path.find(document)) is not None
        }
        event_type = self._type_path.find(document) if self._type_path else None
        if not found and event_type is None:
            return document  # a standard event, as `publish` and the HTTP API write
        fields = document | found
        if event_type is not None:
            meaning = self._types.fields(event_type)
            return None if meaning is None else fields | meaning
        if fields.get("op") in ("c", "u", "r", "d"):  # Debezium's create, update, snapshot read and delete
            fields["op"] = "delete" if fields["op"] == "d" else "rate"
        return fields
