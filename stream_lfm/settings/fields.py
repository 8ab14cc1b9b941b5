"""How records map to events, and which values are acceptable."""

from dataclasses import dataclass

from stream_lfm.settings.option import option


@dataclass(frozen=True, kw_only=True)
class FieldSettings:
    rating_min: float | None = option(None, "Lowest acceptable rating.")
    rating_max: float | None = option(None, "Highest acceptable rating.")
