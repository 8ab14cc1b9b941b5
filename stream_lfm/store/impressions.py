"""The lists that each user was shown. They are kept apart from the histories, and never train the model.

A user's impressions are a sorted set by time, and each shard has a sorted set of the users who have any.
"""

import os
import struct
import time
from collections.abc import Iterator
from itertools import pairwise
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_lfm.events.batch import Op
from stream_lfm.settings.store import StoreSettings
from stream_lfm.store.hashes import scan
from stream_lfm.store.layout import Keys, Layout, Shard, fields_of, keys_from
from stream_lfm.store.servers import Call, Servers

if TYPE_CHECKING:
    from stream_lfm.store.keyed_events import KeyedEvents

MOST_PER_USER = 1_000
SINKING_IMPRESSIONS = 30  # the latest, which is all that a lookup reads
SINKING_HALF_LIFE = 3 * 86_400e6  # microseconds
FREE_SHOWINGS = 2.0
SINKING_FACTOR = 0.6  # for each further showing

_USERS = "shown"
_USERS_PER_READ = 200
_HOUR = 3_600_000_000
# Followed by the label and the items' keys. The random part keeps two equal impressions apart.
_HEADER = struct.Struct("<q4sH")
_NO_SINKING = np.empty(0, np.int64), np.empty(0)

Ints = NDArray[np.int64]


class Shown(NamedTuple):
    """Impressions, oldest first for each user. Number i holds the next sizes[i] of `items`."""

    times: Ints
    labels: list[bytes]
    sizes: Ints
    items: Keys


class Impressions:
    def __init__(self, servers: Servers, layout: Layout, settings: StoreSettings) -> None:
        self._servers = servers
        self._layout = layout
        self._settings = settings

    @property
    def _memory(self) -> int:
        return int(self._settings.impression_memory * 1e6)

    def script_part(
        self, shard: Shard, events: "KeyedEvents", rows: NDArray[np.intp], times: Ints
    ) -> tuple[list[bytes], list[Any]]:
        """The keys and arguments with which the apply script stores the impressions among these rows."""
        ops, batch = events.op[rows], events.whole
        if ops.max(initial=Op.RATE) == Op.RATE:
            return [], []
        # A forget without a timestamp also covers impressions that were stamped ahead, which `erase` misses.
        wanted = (ops == Op.IMPRESSION) | (ops == Op.FORGET_USER) & ~batch.timed[rows]
        rows, times = rows[wanted], times[wanted]
        if not len(rows):
            return [], []
        users, items, now = events.user.key[rows], events.item.key[rows], _now()
        records = np.column_stack([events.batch[rows], events.position[rows], users])
        starts = np.flatnonzero(np.diff(records, axis=0).any(axis=1)) + 1
        keys = [shard.key(_USERS)]
        arguments: list[Any] = [max(self._memory // 1000, 1), MOST_PER_USER]
        for start, end in pairwise([0, *starts.tolist(), len(rows)]):
            user, when, member = users[start].tobytes(), int(times[start]), b""
            if events.op[rows[start]] == Op.IMPRESSION:
                label = batch.labels.get(int(rows[start]), "").encode()
                member = _HEADER.pack(when, os.urandom(4), len(label)) + label + items[start:end].tobytes()
            latest = min(when, now)  # a wrong clock must expire nothing
            keys.append(shard.key(_name(user)))
            arguments += user, member, when, latest, latest - self._memory
        return keys, arguments

    def erase(self, shard: Shard, users: Keys, until: Ints) -> None:
        """Remove each user's impressions up to their time."""
        self._servers.run(
            shard.script("impressions_erase", [_USERS, _name(user)], user, when)
            for user, when in zip(fields_of(users), until.tolist(), strict=True)
        )

    def move(self, source: int, into: int) -> None:
        """Give one user's impressions to another. Repeating it, after any failure, adds none twice."""
        old, new = fields_of(np.array([source, into], np.int64))
        home, target, run = self._layout.home(source), self._layout.home(into), self._servers.run
        members, lifetime = run([home.call("ZRANGE", _name(old), 0, -1), home.call("PTTL", _name(old))])
        if not members or source == into:
            return
        times, lifetime = _decode(members).times.tolist(), max(lifetime, 1)
        scored = [part for pair in zip(times, members, strict=True) for part in pair]
        additions = {_name(new): scored, _USERS: ["GT", min(times[-1], _now()), new]}
        for name, arguments in additions.items():
            prolonged = [target.call("PEXPIRE", name, lifetime, rule) for rule in ("NX", "GT")]
            run([target.call("ZADD", name, *arguments), *prolonged])
        run([target.call("ZREMRANGEBYRANK", _name(new), 0, -MOST_PER_USER - 1)])
        self.erase(home, np.array([source]), np.array(times[-1:]))

    def latest(self, user: int) -> Call:
        """The call whose reply `sinking` takes."""
        name = _name(user.to_bytes(8, "little"))
        return self._layout.home(user).call("ZRANGE", name, -SINKING_IMPRESSIONS, -1)

    def users(self, most: int | None = None) -> tuple[Keys, float]:
        """The users with impressions, or an even sample of about `most`, and their share of all."""
        shards, found = self._layout.shards, set[bytes]()
        for number, shard in enumerate(shards, 1):
            for piece in scan(self._servers, shard, _USERS, "ZSCAN"):  # in the order of a hash
                found.update(piece)
                if most and len(found) >= most * number / len(shards):
                    break
        total = sum(self._servers.run(shard.call("ZCARD", _USERS) for shard in shards))
        return keys_from(sorted(found)), len(found) / total if most and most <= len(found) < total else 1.0

    def read(self, users: Keys) -> Iterator[tuple[Keys, Ints, Shown]]:
        """In pieces: some users of one shard, how many impressions each has, and those."""
        newest = self._servers.run(
            s.call("ZRANGE", _USERS, -1, -1, "WITHSCORES") for s in self._layout.shards
        )
        since = max((int(float(reply[1])) for reply in newest if reply), default=0) - self._memory
        for shard, places in self._layout.split(users):
            for keys in np.array_split(users[places], -(-len(places) // _USERS_PER_READ)):
                replies = self._servers.run(
                    shard.call("ZRANGEBYSCORE", _name(user), since + 1, "+inf") for user in fields_of(keys)
                )
                counts = np.array(list(map(len, replies)), np.int64)
                yield keys, counts, _decode([member for reply in replies for member in reply])


def sinking(reply: list[bytes], had: Keys, had_times: Ints) -> tuple[Keys, NDArray[np.float64]]:
    """The items that a user keeps ignoring, and the multiplier of each one's score.

    `had` are the items of the user's history. A showing before the latest event on its item was not ignored.
    """
    if len(reply) <= FREE_SHOWINGS:
        return _NO_SINKING
    shown = _decode(reply)
    items, places = np.unique(shown.items, return_inverse=True)
    used_at, found = np.full(len(items), np.iinfo(np.int64).min), np.searchsorted(items, had) % len(items)
    known = items[found] == had
    used_at[found[known]] = had_times[known]
    times = shown.times.repeat(shown.sizes)
    ages = (_now() // _HOUR * _HOUR - times).clip(min=0)  # by whole hours, so that pages keep one order
    excess = (
        np.bincount(places, (times > used_at[places]) * 0.5 ** (ages / SINKING_HALF_LIFE)) - FREE_SHOWINGS
    )
    return items[excess > 0], SINKING_FACTOR ** excess[excess > 0]


def _decode(members: list[bytes]) -> Shown:
    times, labels, items = [], [], []
    for member in members:
        when, _, size = _HEADER.unpack_from(member)
        times.append(when)
        labels.append(member[_HEADER.size : _HEADER.size + size])
        items.append(member[_HEADER.size + size :])
    sizes = np.array([len(keys) // 8 for keys in items], np.int64)
    return Shown(np.array(times, np.int64), labels, sizes, keys_from(items))


def _name(user: bytes) -> str:
    return f"{_USERS}:{user.hex()}"


def _now() -> int:
    return time.time_ns() // 1000
