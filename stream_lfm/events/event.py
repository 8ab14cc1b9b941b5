"""The event that Python callers build."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Literal

import msgspec


class Event(msgspec.Struct, kw_only=True, omit_defaults=True, repr_omit_defaults=True):
    """One rating or implicit event, or another `op`. It is checked when it is ingested.

    `timestamp` is in epoch seconds, milliseconds or microseconds, or a date; unset means now.
    """

    op: Literal["rate", "delete", "forget_user", "set_item", "delete_item", "merge_users", "impression"] = (
        "rate"
    )
    user: str | int | None = None
    item: str | int | None = None
    rating: float | None = None
    timestamp: float | str | datetime | None = None
    event_id: str | int | None = None
    title: str | None = None
    tags: Sequence[str] | None = None
    available: bool | None = None
    type: str | None = None
    quantity: float | None = None
    attributes: Mapping[str, float | str | Sequence[str] | None] | None = None
    into: str | int | None = None
    items: Sequence[str | int] | None = None
    label: str | None = None
