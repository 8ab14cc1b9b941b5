"""What each event type means: the `event_types` setting, parsed."""

import re
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from stream_lfm.errors import UsageError
from stream_lfm.events.batch import OPS, Op
from stream_lfm.events.values import MAX_NAME_LENGTH, MAX_RATING, NUMBER, Refusal, shown

_WEIGHT = re.compile(rf"(?P<weight>{NUMBER})(?P<quantity>\s*\*\s*quantity)?")
_find_negative = re.compile(
    r"remov|return|refund|cancel|delet|dislike|skip|hide|thumbs?.?down|not.?interested"
    r"|(\b|_)un(like|follow|subscribe|fav|save|star|watch)"
).search


class EventType(NamedTuple):
    op: Op | None  # None: the event is ignored
    weight: float = 0.0
    uses_quantity: bool = False

    def value(self, quantity: Any) -> Any:
        return self.weight * quantity if self.uses_quantity else self.weight


UNTYPED = EventType(Op.RATE, 1.0, uses_quantity=True)


def type_name(value: object) -> str:
    """Names are compared and stored in this form."""
    return str(value).strip().casefold()


def is_negative(name: str) -> bool:
    """Whether a type's name says that counting it as interest would be wrong."""
    return bool(_find_negative(name))


def example_types(names: Iterable[str]) -> str:
    """A setting for these types that a user can start from."""
    plain = [name for name in names if not re.search("[,=]", name)][:20]
    return ",".join([*(f"{name}={-1 if is_negative(name) else 1}" for name in plain), "*=1"])


class EventTypes:
    """`*` stands for every unlisted type. With none listed, every type counts as an untyped event."""

    def __init__(self, setting: Mapping[str, object]) -> None:
        self.setting = {type_name(name): str(meaning).strip().lower() for name, meaning in setting.items()}
        self._types = {name: _parse(name, meaning) for name, meaning in self.setting.items()}
        self._other = self._types.get("*") if setting else UNTYPED

    @classmethod
    def of(cls, stored: "GivenTypes", setting: Mapping[str, object]) -> "EventTypes":
        """A namespace's types where they are known, and otherwise the setting's."""
        return stored if isinstance(stored, EventTypes) else cls(setting if stored is None else stored)

    @property
    def use_quantity(self) -> bool:
        """Whether any event's quantity can matter."""
        return not self or any(meaning.uses_quantity for meaning in self._types.values())

    def __bool__(self) -> bool:
        return bool(self._types)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, EventTypes) and self._types == other._types

    def __hash__(self) -> int:
        return hash(frozenset(self._types.items()))

    def get(self, name: str) -> EventType | None:
        """The meaning of a name in `type_name`'s form; None if it is not listed."""
        return self._types.get(name, self._other)

    def weight(self, name: str) -> float | None:
        """What one of this type counts; None if it is unlisted or stands for another op."""
        meaning = self.get(name)
        return meaning.weight if meaning and meaning.op in (Op.RATE, None) else None

    def read(self, value: object) -> tuple[str | None, EventType]:
        """The name and meaning of an event's `type` field. The name is None for an untyped event."""
        name = type_name(value) if isinstance(value, str | int) else None
        if value is None or name == "":
            return None, UNTYPED
        if name is None or len(name) > MAX_NAME_LENGTH or not name.isprintable():
            if self._other:  # a `type` field of the producer's own, which is no name
                return "*" if self else None, self._other
        elif meaning := self.get(name):
            return name, meaning
        raise Refusal("unknown_type", f"event type {shown(value)} is not listed in event_types")


GivenTypes = EventTypes | Mapping[str, object] | None


def _parse(name: str, text: str) -> EventType:
    if not 0 < len(name) <= MAX_NAME_LENGTH:
        raise UsageError(
            f"event_types: a name must have 1 to {MAX_NAME_LENGTH} characters, not {shown(name)}"
        )
    if text in ("rate", "quantity"):
        return UNTYPED
    if text == "ignore" or text in OPS:
        return EventType(OPS.get(text))
    match = _WEIGHT.fullmatch(text)
    if not match or abs(float(match["weight"])) > MAX_RATING:
        raise UsageError(
            f"event_types: {name} must be a weight such as 5 or 5*quantity, ignore "
            f"or one of {', '.join(OPS)}, not {text!r}"
        )
    return EventType(Op.RATE, float(match["weight"]), bool(match["quantity"]))
