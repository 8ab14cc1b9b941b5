"""How one setting is declared."""

from dataclasses import field
from typing import Any


def option(
    default: Any,
    help: str,
    *,
    minimum: float | None = None,
    maximum: float | None = None,
    duration: bool = False,
    secret: bool = False,
) -> Any:
    """Declare a setting. A `duration` is held in seconds and may be written as `15m`."""
    metadata = {"help": help, "minimum": minimum, "maximum": maximum, "duration": duration, "secret": secret}
    if isinstance(default, dict):
        return field(default_factory=default.copy, repr=not secret, metadata=metadata)
    return field(default=default, repr=not secret, metadata=metadata)
