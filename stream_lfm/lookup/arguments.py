"""Reads a lookup's arguments, and states their limits."""

import math
import re
from collections.abc import Iterable, Mapping
from datetime import timedelta
from functools import lru_cache
from itertools import islice
from numbers import Integral, Real
from typing import Any, Literal, NamedTuple, TypedDict

from stream_lfm.errors import UsageError
from stream_lfm.events import values
from stream_lfm.events.values import (
    MAX_ID_LENGTH,
    MAX_RATING,
    MAX_TAG_LENGTH,
    MAX_TAGS,
    NUMBER,
    Refusal,
    shown,
)
from stream_lfm.lookup.catalog import COMPARISONS, Condition
from stream_lfm.settings.durations import parse_duration
from stream_lfm.store.layout import Keys, keys_of

MAX_N = 10_000
MAX_OFFSET = 1_000_000
MAX_LIST = 100_000  # ids in `allow`, `deny`, or the items to predict
MAX_USERS = 10_000  # in one `recommend_many`
MAX_BASKET = 1_000  # items in a context, or to find similar ones to
MAX_PEERS = 200
MAX_REASONS = 20  # for each item of a list
MAX_N_WITH_REASONS = 100
MAX_RULES = 32  # in `where`, and in `boost`
MAX_PINS = 100
MAX_PROCESSES = 256
MAX_BOOST = 1e6  # and its inverse is the least
DEFAULT_PEERS = 20

Id = str | int
Ids = Id | Iterable[Id]
Tags = str | Iterable[str]
Context = Ids | Mapping[Any, float | None]
Duration = str | float | timedelta
Boosts = Mapping[str, float] | str | Iterable[str]  # as text, each is "rule:factor"
Order = Literal["score", "predicted_rating"]

_RULE = re.compile(r"([^=!<>]+)(!=|<=|>=|==?|<|>)([^=<>].*)", re.DOTALL)
_MAX_RULE_LENGTH = 1_100  # an attribute's longest name and text


class Filters(TypedDict, total=False):
    """The keywords that every list of items takes."""

    offset: int
    allow: Ids | None
    deny: Ids | None
    tags: Tags | None
    all_tags: Tags | None
    exclude_tags: Tags | None
    where: str | Iterable[str] | None


class ListOptions(Filters, total=False):
    """The keywords of lists that the model scores."""

    include_seen: bool
    seen_types: Tags | None
    order: Order
    boost: Boosts | None
    pin: Ids | None
    diversity: float


class Rule(NamedTuple):
    """One comparison of `where` or `boost`."""

    condition: Condition
    negated: bool


def read_id(value: object, name: str) -> str:
    try:
        text = values.read_id(value, name)
    except Refusal as refusal:
        raise UsageError(refusal.reason) from None
    if fault := values.id_fault(text, name):
        raise UsageError(fault.reason)
    return text


def read_ids(given: Ids, name: str, limit: int) -> list[str]:
    """One id stands for a list of one."""
    listed = _listed(given, name, limit)
    if all(type(value) is str for value in listed) and values.all_good_ids(listed):
        return listed
    return [read_id(value, f"{name}[{place}]") for place, value in enumerate(listed)]


def id_keys(ids: Iterable[str]) -> Keys:
    return keys_of([text.encode() for text in ids])


def read_count(value: object, name: str, low: int, high: int) -> int:
    if isinstance(value, int | Integral) and not isinstance(value, bool) and low <= int(value) <= high:
        return int(value)
    raise UsageError(f"{name} must be a whole number from {low} to {high:,}, not {shown(value)}")


def read_number(value: object, name: str, low: float, high: float) -> float:
    if isinstance(value, float | int | Real) and not isinstance(value, bool) and low <= value <= high:  # type: ignore[operator]
        return float(value)
    raise UsageError(f"{name} must be a number from {low:g} to {high:g}, not {shown(value)}")


def read_rules(given: str | Iterable[str], name: str) -> list[Rule]:
    return [_read_rule(str(text), name) for text in _listed(given, name, MAX_RULES)]


def read_boosts(given: Boosts) -> list[tuple[Rule, float]]:
    boosts = []
    for entry in _listed(given, "boost", MAX_RULES):
        if isinstance(given, Mapping):
            text, factor = entry, given[entry]
        else:
            text, _, digits = str(entry).rpartition(":")
            if (factor := _number_in(digits)) is None or not text:
                raise UsageError(f"boost: {shown(entry)} needs a rule and a factor, as in 'brand=acme:2'")
        rule = _read_rule(str(text), "boost")
        boosts.append((rule, read_number(factor, f"the boost of {shown(text)}", 1 / MAX_BOOST, MAX_BOOST)))
    return boosts


def read_tags(given: Tags, name: str) -> list[str]:
    tags = _listed(given, name, MAX_TAGS)
    for tag in tags:
        if not isinstance(tag, str) or len(tag) > MAX_TAG_LENGTH:
            raise UsageError(f"{name} must be text of at most {MAX_TAG_LENGTH} characters, not {shown(tag)}")
    return tags


def read_context(given: Context | None) -> dict[str, float | None]:
    """Each item's rating; None where it is only known to be liked."""
    if given is None:
        return {}
    items = read_ids(given, "context", MAX_BASKET)
    if not isinstance(given, Mapping):
        return dict.fromkeys(items)
    return {item: _read_rating(rating, item) for item, rating in zip(items, given.values(), strict=True)}


def read_window(given: Duration) -> float:
    try:
        seconds = parse_duration(given)
    except UsageError as error:
        raise UsageError(f"window: {error}") from None
    if not seconds:
        raise UsageError("window must be longer than 0")
    return seconds


def read_search(text: object) -> str:
    if not isinstance(text, str) or len(text) > MAX_ID_LENGTH:
        raise UsageError(f"the text to search for must be text of at most {MAX_ID_LENGTH} characters")
    return text.encode(errors="replace").decode().strip()


@lru_cache(1024)
def _read_rule(text: str, name: str) -> Rule:
    match = len(text) <= _MAX_RULE_LENGTH and _RULE.fullmatch(text.strip())
    if not match:
        raise UsageError(
            f"{name}: {shown(text)} is not a comparison such as 'price<20' or 'brand=acme'; "
            "the operators are =, !=, <, <=, > and >="
        )
    attribute, comparison, value = (part.strip().casefold() for part in match.groups())
    number = _number_in(value)
    if comparison in COMPARISONS and number is None:
        raise UsageError(f"{name}: {comparison} needs a number, but {shown(text)} has {shown(value)}")
    condition = Condition(attribute, comparison if comparison in COMPARISONS else "=", value, number)
    return Rule(condition, comparison == "!=")


def _number_in(text: str) -> float | None:
    return float(text) if re.fullmatch(NUMBER, text.strip()) and math.isfinite(float(text)) else None


def _read_rating(value: object, item: str) -> float | None:
    try:
        rating = values.read_rating(value)
    except Refusal as refusal:
        raise UsageError(f"context item {shown(item)}: {refusal.reason}") from None
    if rating is not None and abs(rating) > MAX_RATING:
        raise UsageError(f"context item {shown(item)}: rating must lie within ±{MAX_RATING:g}")
    return rating


def _listed(given: object, name: str, limit: int) -> list[Any]:
    if isinstance(given, str | bytes) or not isinstance(given, Iterable):
        return [given]
    listed = list(islice(given, limit + 1))
    if len(listed) > limit:
        raise UsageError(f"{name} may hold at most {limit:,} entries")
    return listed
