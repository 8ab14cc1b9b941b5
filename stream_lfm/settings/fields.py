"""How records map to events, and which values are acceptable."""

from dataclasses import dataclass
from typing import Literal

from stream_lfm.errors import UsageError
from stream_lfm.settings.option import option

MAPPED_FIELDS = ("user", "item", "rating", "timestamp", "event_id")


@dataclass(frozen=True, kw_only=True)
class FieldSettings:
    rating_min: float | None = option(None, "Lowest acceptable rating.")
    rating_max: float | None = option(None, "Highest acceptable rating.")
    max_future: float = option(
        86400.0, "How far ahead of the clock a timestamp may be.", duration=True, minimum=0
    )
    record_format: Literal["events", "debezium"] = option(
        "events", "Whether records are events, or a table's changes."
    )
    user_field: str = option("user", "Path of the user id in a record, such as visitor.id.")
    item_field: str = option("item", "Path of the item id in a record; lines.*.sku reads a list.")
    rating_field: str = option("rating", "Path of the rating or weight in a record.")
    timestamp_field: str = option("timestamp", "Path of the timestamp in a record.")
    event_id_field: str = option("event_id", "Path of the event id in a record.")
    type_field: str | None = option(None, "Path of the event type; unset means event_type, event or type.")
    event_types: dict[str, str | float] = option(  # noqa: RUF009
        {},
        "Each event type's weight (5, or 5*quantity), op or ignore; the namespace keeps them.",
    )
    schema_registry_url: str | None = option(
        None,
        "Schema Registry of an Avro or Protobuf topic, with user:password@ if it needs them.",
        secret=True,
    )

    def check(self) -> None:
        if self.rating_min is not None and self.rating_max is not None and self.rating_min > self.rating_max:
            raise UsageError(f"rating_min ({self.rating_min:g}) is above rating_max ({self.rating_max:g})")
        for name in MAPPED_FIELDS:
            path = getattr(self, f"{name}_field")
            if any(choice.count("*") > 1 for choice in path.split("|")):
                raise UsageError(f"{name}_field may have only one *")
            if path != name and path in MAPPED_FIELDS:
                raise UsageError(f"{name}_field cannot be {path!r}: standard events would be misread")
