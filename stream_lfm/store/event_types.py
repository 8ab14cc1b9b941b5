"""The namespace's `event_types`, and the code under which records hold each type.

Records keep a type and a quantity, and weights are applied on reading. So a new weight covers all history.
"""

from collections.abc import Iterable

import msgspec

from stream_lfm.errors import UsageError
from stream_lfm.events.batch import Op
from stream_lfm.events.types import EventTypes, type_name
from stream_lfm.store.hashes import swap
from stream_lfm.store.layout import MOST_TYPES, Layout
from stream_lfm.store.merge import MergeRule
from stream_lfm.store.servers import Servers

FIELD = b"types"  # of the description

_MOST_UNLISTED = 32  # codes that names sent by producers may take, so that a later table finds room


class _TypesField(msgspec.Struct):
    setting: dict[str, str] = {}
    # In the order of their codes, from 1. A type that leaves the table keeps its last weight.
    weights: dict[str, float] = {}


class StoredTypes:
    def __init__(self, servers: Servers, layout: Layout, implicit: bool) -> None:
        self._servers = servers
        self._control = layout.control
        self._implicit = implicit
        self._packed: bytes | None = None
        self.take(b"")

    def take(self, packed: bytes) -> None:
        """Use the description's field as it was just read."""
        if packed == self._packed:
            return
        stored = msgspec.json.decode(packed or b"{}", type=_TypesField)
        self.table = EventTypes(stored.setting)
        self.rule = MergeRule(self._implicit, [1.0, *stored.weights.values()])
        self.names: list[str | None] = [None, *stored.weights]
        self._packed, self._weights = packed, stored.weights

    def reload(self) -> None:
        self.take(self._servers.one(self._control.call("HGET", "description", FIELD)) or b"")

    def replace(self, table: EventTypes) -> None:
        while True:
            listed = [name for name in table.setting if self._implicit and _counts(table, name)]
            weights = dict.fromkeys(self._weights, 0.0) | dict.fromkeys(listed, 0.0)
            if len(weights) >= MOST_TYPES:
                raise UsageError(
                    f"event_types: a namespace holds at most {MOST_TYPES - 1} types with a weight"
                )
            if self._save(table, {name: self._weight(table, name) for name in weights}):
                return

    def codes(self, names: list[str]) -> list[int]:
        """Each name's code. A name for which there is no room counts as `*`, or else as untyped."""
        while new := [name for name in names if name not in self._weights][: self._room()]:
            self._save(self.table, self._weights | {name: self._weight(self.table, name) for name in new})
        codes = {name: code for code, name in enumerate(self.names)}
        return [codes.get(name) or codes.get("*", 0) for name in names]

    def mask(self, names: Iterable[str]) -> int:
        """The bits of these types in `Entries.types`. A type that no event has had has none."""
        wanted = set(map(type_name, names))
        if not wanted <= self._weights.keys():
            self.reload()
        return sum(1 << code for code, name in enumerate(self.names) if name in wanted)

    def names_of(self, mask: int) -> list[str]:
        return [name for code, name in enumerate(self.names) if name and mask >> code & 1]

    def _room(self) -> int:
        unlisted = len(self._weights.keys() - self.table.setting.keys())
        return max(0, min(_MOST_UNLISTED - unlisted, MOST_TYPES - len(self.names)))

    def _weight(self, table: EventTypes, name: str) -> float:
        meaning = table.get(name)
        return meaning.weight if meaning else self._weights.get(name, 1.0)

    def _save(self, table: EventTypes, weights: dict[str, float]) -> bool:
        """Returns whether nobody else changed the types first."""
        change = self._packed or b"", msgspec.json.encode(_TypesField(table.setting, weights))
        saved = swap(self._servers, self._control, "description", {FIELD: change})
        self.reload()
        return saved


def _counts(table: EventTypes, name: str) -> bool:
    meaning = table.get(name)
    return meaning is not None and meaning.op is Op.RATE
