"""Moves the events of a merged user, the *source*, to their account, which may be on another shard.

A source's events are always written to the source's own shard, so that each position applies once. One
script then takes them from the histories into the source's log, and they are written from there to the
account, under event ids made from their content. Any step can therefore be repeated after a crash, and
the log is kept for a day in case the account's shard loses them.
"""

import time
from collections import Counter
from collections.abc import Iterable
from functools import cache
from typing import Any, NamedTuple

import msgspec
import numpy as np

from stream_lfm.events.batch import EventBatch, Op
from stream_lfm.store.event_types import StoredTypes
from stream_lfm.store.event_writer import EventWriter
from stream_lfm.store.feed import NO_KEYS
from stream_lfm.store.hashes import read_fields, scan, swap
from stream_lfm.store.histories import Histories
from stream_lfm.store.impressions import Impressions
from stream_lfm.store.keyed_events import KeyedEvents
from stream_lfm.store.layout import Keys, Layout, Shard, Side, distinct, fields_of, key_of, keys_from
from stream_lfm.store.markers import Markers
from stream_lfm.store.pairs import Mask, PairEditor, PairEvents
from stream_lfm.store.servers import Servers

_DAY = 86_400.0
_LOG_SECONDS = _DAY
_RESEND_SECONDS = 6 * _DAY  # safely within the next
_ID_SECONDS = 7 * _DAY


class UserMerge(NamedTuple):
    time: int
    account: str
    source: str


class _Moved(msgspec.Struct, array_like=True):
    """An event for an account."""

    user: str
    op: Op
    time: int
    item: str | None = None
    type: str | None = None
    value: float = 0.0
    id: str = ""
    moved_at: float = 0.0
    sent: bool = False

    @property
    def identity(self) -> tuple[int, bool, int]:
        """Its item, whether it is a delete, and its time, as a history holds them."""
        return key_of(self.item or ""), self.op is Op.DELETE, self.time


class Moves(NamedTuple):
    users: Keys
    items: Keys
    more: bool  # whether it has left further erasures or moves pending


_BySource = dict[int, list[UserMerge]]

_decode_merges = msgspec.msgpack.Decoder(list[UserMerge]).decode
_decode_log = msgspec.msgpack.Decoder(list[_Moved]).decode
_EMPTY = msgspec.msgpack.encode([])


class UserMerges:
    def __init__(
        self,
        servers: Servers,
        layout: Layout,
        histories: Histories,
        editor: PairEditor,
        writer: EventWriter,
        markers: Markers,
        types: StoredTypes,
        impressions: Impressions,
    ) -> None:
        self._servers = servers
        self._layout = layout
        self._histories = histories
        self._editor = editor
        self._writer = writer
        self._markers = markers
        self._types = types
        self._impressions = impressions

    def move(self, shard: Shard, sources: Keys) -> Moves | None:
        """Move these users' events. None means that another process got in the way: try again."""
        merges, _, chained = self._in_force(sources)
        pairs = {(key_of(merge.account), source) for source, its in merges.items() for merge in its}
        # Before reading the markers, so that a forget either shows there or finds these.
        self._servers.run(
            self._layout.home(account).call("ZADD", "merged:into", 0, _member(account, source))
            for account, source in pairs
        )
        forgotten = self._markers.forgotten(np.array([account for account, _ in pairs], np.int64))
        ended = {
            merge: marker.covers
            for its in merges.values()
            for merge in its
            if (marker := forgotten.get(key_of(merge.account))) and marker.covers >= merge.time
        }
        sources = np.array(sorted(source for source, its in merges.items() if its), np.int64)
        self._types.reload()
        items = [NO_KEYS]
        for events in self._editor.scan(Side.USER, shard, sources):
            items.append(events.item)
            for users, some in self._editor.split(shard, events):
                if not self._take(shard, users, some, merges, ended):
                    return None
        self._editor.remove_empty_users(shard, sources)
        accounts, sent_items = self._send_logs(shard, self._read("moved", sources), resend_since=np.inf)
        for source in sources.tolist():
            if merges[source][-1] not in ended:
                self._impressions.move(source, key_of(merges[source][-1].account))
        for merge, covers in ended.items():
            self._end(shard, merge, covers)
        return Moves(
            np.append(sources, accounts), np.concatenate([*items, sent_items]), chained or bool(ended)
        )

    def follow_forgets(self, shard: Shard, users: Keys, covers: list[int], direct: list[bool]) -> Moves:
        """Pass forgets on to the users' sources, and the `direct` ones to their accounts."""
        members = self._servers.run(
            shard.call("ZRANGEBYLEX", "merged:into", b"[" + field, b"[" + field + b"\xff" * 8)
            for field in fields_of(users)
        )
        sources = keys_from([member[8:] for found in members for member in found])
        self._set_pending(sources)
        merges, void, _ = self._in_force(users)
        logs, forgotten = self._read("moved", users), self._markers.forgotten(users)
        forgets, gone, changes = [], [], {}
        for user, until, is_direct in zip(users.tolist(), covers, direct, strict=True):
            if unused := [merge for merge in void.get(user, []) if merge.time <= until]:
                self._unlink(shard, unused)
            current = [merge.account for merge in merges.get(user, []) if merge.time <= until][-1:]
            if is_direct and current and user in forgotten:
                forgets.append((_Moved(current[0], Op.FORGET_USER, until), forgotten[user]))
            if is_direct and (log := _decode_log(logs.get(user, _EMPTY))):
                gone += [one for one in log if one.time <= until and one.user not in current]
                changes[_field(user)] = logs[user], _encode([one for one in log if one.time > until])
        batch = _batch([forget for forget, _ in forgets])
        for row, (_, marker) in enumerate(forgets):
            batch.arrival[row], batch.timed[row] = marker.arrival, marker.arrived_before < marker.arrival
        self._send(batch)
        accounts, items = self._take_back(gone)
        swap(self._servers, shard, "moved", changes)
        return Moves(accounts, items, bool(len(sources) or forgets))

    def resend(self) -> None:
        """Write the logs to the accounts again, for a shard that has lost writes."""
        for shard in self._layout.shards:
            for piece in scan(self._servers, shard, "moved"):
                sources = keys_from(list(piece))
                logs = dict(zip(sources.tolist(), piece.values(), strict=True))
                self._send_logs(shard, logs, resend_since=time.time() - _RESEND_SECONDS)
                self._set_pending(sources)

    def expire(self, shard: Shard, horizon: int) -> None:
        """Drop old log entries, and the merges from before the retention's horizon."""
        oldest = time.time() - _LOG_SECONDS
        for piece in scan(self._servers, shard, "moved"):
            changes = {
                field: (
                    log,
                    _encode([one for one in _decode_log(log) if not one.sent or one.moved_at > oldest]),
                )
                for field, log in piece.items()
            }
            swap(self._servers, shard, "moved", changes)
        for piece in scan(self._servers, shard, "merged") if horizon else ():
            for stored in piece.values():
                if old := [merge for merge in _decode_merges(stored) if merge.time < horizon]:
                    self._unlink(shard, old)

    def _read(self, name: str, users: Keys) -> dict[int, bytes]:
        stored = read_fields(self._servers, self._layout, name, users)
        return {key: value for key, value in zip(users.tolist(), stored, strict=True) if value}

    def _in_force(self, sources: Keys) -> tuple[_BySource, _BySource, bool]:
        """Each source's merges, oldest first; its void ones; and whether any account is a source too.

        A merge that would close a circle of earlier ones is void.
        """
        stored = {key: _decode_merges(value) for key, value in self._read("merged", sources).items()}
        accounts = np.array([key_of(merge.account) for its in stored.values() for merge in its], np.int64)
        chained = self._read("merged", accounts)

        @cache
        def merges_of(user: str) -> list[UserMerge]:
            return _decode_merges(self._read("merged", np.array([key := key_of(user)])).get(key, _EMPTY))

        def is_void(merge: UserMerge) -> bool:
            reached = [merge.account]
            for user in reached if key_of(merge.account) in chained else ():
                reached += [
                    one.account for one in merges_of(user) if one < merge and one.account not in reached
                ]
            return merge.source in reached

        void = {key: list(filter(is_void, its)) for key, its in stored.items()}
        in_force = {key: [one for one in its if one not in void[key]] for key, its in stored.items()}
        return in_force, void, bool(chained)

    def _take(
        self,
        shard: Shard,
        users: Keys,
        items: Keys,
        merges: _BySource,
        ended: dict[UserMerge, int],
    ) -> bool:
        """Move these pairs' events into the logs. Each goes by the last merge before it, or the first."""
        view, old_logs = self._editor.view(shard, users, items), self._read("moved", users)
        ids = self._histories.item_names(shard, items)
        names = {key: name for key, name in zip(items.tolist(), ids, strict=True) if name}
        logs = {user: _decode_log(old_logs.get(user, _EMPTY)) for user in users.tolist()}
        alike = Counter((one.item, one.id.rpartition(":")[0]) for log in logs.values() for one in log)
        stays, now = np.zeros(len(view.events.user), np.bool_), time.time()
        rows = zip(*(column.tolist() for column in view.events), strict=True)
        for row, (user, item, deleted, when, code, value) in enumerate(rows):
            merge = next((one for one in reversed(merges[user]) if one.time <= when), merges[user][0])
            if merge in ended or item not in names:
                stays[row] = True
                continue
            op, kind, value = (Op.DELETE, None, 0.0) if deleted else (Op.RATE, self._types.names[code], value)
            content = f"{user}:{op:d}:{when}:{kind}:{value}"
            alike[names[item], content] += 1
            event_id = f"{content}:{alike[names[item], content]}"
            logs[user].append(_Moved(merge.account, op, when, names[item], kind, value, event_id, now))
        return bool(stays.all()) or view.replace(
            view.events.take(stays),
            "move",
            old_logs=[old_logs.get(user, b"") for user in logs],
            new_logs=[msgspec.msgpack.encode(log) for log in logs.values()],
        )

    def _take_back(self, events: list[_Moved]) -> tuple[Keys, Keys]:
        """Remove moved events from accounts that are not being forgotten. Returns the users and items."""
        if not events:
            return NO_KEYS, NO_KEYS
        unwanted = {(key_of(one.user), *one.identity) for one in events}
        users, items = (distinct(np.array([one[column] for one in unwanted])) for column in (0, 1))

        def is_unwanted(stored: PairEvents) -> Mask:
            found = np.isin(stored.user, users) & np.isin(stored.item, items)
            rows = zip(*(column[found].tolist() for column in stored[:4]), strict=True)
            found[found] = [row in unwanted for row in rows]
            return found

        for shard, places in self._layout.split(users):
            self._editor.purge(Side.USER, shard, users[places], is_unwanted)
            self._editor.purge(Side.ITEM, shard, items, is_unwanted)
            self._editor.remove_empty_users(shard, users[places])
        moved_on = []
        for account, stored in self._read("moved", users).items():  # of an account that is itself merged
            log = _decode_log(stored)
            theirs = [one for one in log if (account, *one.identity) in unwanted]
            change = stored, _encode([one for one in log if one not in theirs])
            swap(self._servers, self._layout.home(account), "moved", {_field(account): change})
            moved_on += theirs
        return np.append(users, self._take_back(moved_on)[0]), items

    def _send_logs(self, shard: Shard, logs: dict[int, bytes], resend_since: float) -> tuple[Keys, Keys]:
        due, changes = [], {}
        for source, stored in logs.items():
            log = _decode_log(stored)
            due += [one for one in log if not one.sent or one.moved_at > resend_since]
            changes[_field(source)] = (
                stored,
                _encode([msgspec.structs.replace(one, sent=True) for one in log]),
            )
        touched = self._send(_batch(due))
        swap(self._servers, shard, "moved", changes)
        return touched

    def _send(self, batch: EventBatch, follow_merges: bool = True) -> tuple[Keys, Keys]:
        """Returns the users and items. The caller's dirty flag covers them."""
        events = KeyedEvents([batch])
        self._writer.write(events, "", id_memory=_ID_SECONDS, follow_merges=follow_merges)
        return events.user.distinct_keys, events.item.distinct_keys

    def _end(self, shard: Shard, merge: UserMerge, covers: int) -> None:
        """The account is forgotten, so forget the source too, and that the two were linked."""
        self._send(_batch([_Moved(merge.source, Op.FORGET_USER, covers)]), follow_merges=False)
        source = key_of(merge.source)
        while stored := self._read("moved", np.array([source])).get(source):
            kept = [one for one in _decode_log(stored) if one.user != merge.account or one.time > covers]
            if swap(self._servers, shard, "moved", {_field(source): (stored, _encode(kept))}):
                break
        self._unlink(shard, [merge])

    def _unlink(self, shard: Shard, merges: list[UserMerge]) -> None:
        """Remove some of one source's merges."""
        source, kept = key_of(merges[0].source), []
        while stored := self._read("merged", np.array([source])).get(source):
            kept = [merge for merge in _decode_merges(stored) if merge not in merges]
            if swap(self._servers, shard, "merged", {_field(source): (stored, _encode(kept))}):
                break
        for account in map(key_of, {one.account for one in merges} - {one.account for one in kept}):
            self._servers.one(
                self._layout.home(account).call("ZREM", "merged:into", _member(account, source))
            )

    def _set_pending(self, sources: Keys) -> None:
        self._servers.run(
            self._layout.home(source).call("HSET", "moving", _field(source), time.time_ns())
            for source in sources.tolist()
        )


def _field(key: int) -> bytes:
    return key.to_bytes(8, "little")


def _member(account: int, source: int) -> bytes:
    return _field(account) + _field(source)


def _encode(values: list[Any]) -> bytes:
    """An empty list removes its field."""
    return msgspec.msgpack.encode(values) if values else b""


def _batch(events: list[_Moved]) -> EventBatch:
    def numbered(names: Iterable[str | None]) -> tuple[list[str], Any]:
        numbers: dict[str, int] = {}
        column = [-1 if name is None else numbers.setdefault(name, len(numbers)) for name in names]
        return list(numbers), np.array(column, np.int32)

    user_ids, user = numbered(one.user for one in events)
    item_ids, item = numbered(one.item for one in events)
    type_names, types = numbered(one.type for one in events)
    times = np.array([one.time for one in events], np.int64)
    return EventBatch(
        user_ids,
        item_ids,
        np.array([one.op for one in events], np.int8),
        user,
        item,
        np.array([one.value for one in events], np.float64),
        times,
        np.arange(len(events)),
        event_ids={row: one.id for row, one in enumerate(events) if one.id},
        type_names=type_names,
        type=types.astype(np.int16),
        arrival=times.copy(),
    )
