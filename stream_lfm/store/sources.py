"""How far each source (a Kafka partition, a file) has been applied, and small notes about sources."""

from typing import NamedTuple

import msgspec

from stream_lfm.store.feed import visible_call
from stream_lfm.store.hashes import as_dict
from stream_lfm.store.layout import Layout
from stream_lfm.store.servers import Servers

NO_TOPIC_ID = "0"  # brokers before Kafka 2.8 give topics no id


class Source(NamedTuple):
    """A partition. The topic's id is part of the name, so a re-created topic never inherits positions."""

    topic: str
    topic_id: str
    partition: int

    def __str__(self) -> str:
        return note_name(self.topic, self.topic_id, str(self.partition))


def parse_source(name: str) -> Source | None:
    """The partition a source name stands for; None for a file or another writer."""
    match name.split(":"):
        case ["kafka", topic, topic_id, partition] if partition.isdecimal():
            return Source(topic, topic_id, int(partition))
    return None


def note_name(topic: str, topic_id: str, subject: str) -> str:
    return f"kafka:{topic}:{topic_id}:{subject}"


class Progress(NamedTuple):
    """The next position a source needs. Shards differ after a crash or a failover."""

    lowest: int  # resume here; a shard that has never seen the source counts as 0
    highest: int


class Sources:
    def __init__(self, servers: Servers, layout: Layout) -> None:
        self._servers = servers
        self._layout = layout

    def progress(self) -> dict[str, Progress]:
        shards = self._layout.shards
        recorded: dict[bytes, list[int]] = {}
        for reply in self._servers.run([shard.call("HGETALL", "positions") for shard in shards]):
            for source, position in as_dict(reply).items():
                recorded.setdefault(source, []).append(int(position))
        return {
            source.decode(): Progress(min(found) if len(found) == len(shards) else 0, max(found))
            for source, found in recorded.items()
        }

    def visible(self) -> dict[str, int]:
        """The position before which lookups on any server reflect each source."""
        control = self._layout.control
        reply = self._servers.one(control.call("HGETALL", "visible"))
        visible = {source.decode(): int(position) for source, position in as_dict(reply).items()}
        # A topic that has gained an id keeps its stored name, while publishers' receipts have the new one.
        unnamed = [one for one in map(parse_source, visible) if one and one.topic_id == NO_TOPIC_ID]
        if unnamed:
            names = [note_name(one.topic, NO_TOPIC_ID, "id") for one in unnamed]
            ids = self._servers.one(control.call("HMGET", "notes", *names))
            for source, gained in zip(unnamed, ids, strict=True):
                if gained:
                    visible[str(source._replace(topic_id=gained.decode()))] = visible[str(source)]
        return visible

    def advance(self, source: str, position: int) -> None:
        """Skip ahead on purpose: raise every shard that is behind `position` to it."""
        lowest = self.progress().get(source, Progress(0, 0)).lowest
        self._servers.run(
            [shard.script("move", ["positions"], source, position, "up") for shard in self._layout.shards]
        )
        if lowest < position:
            self._servers.one(visible_call(self._layout, {source: (lowest, position)}))

    def retreat(self, source: str, position: int) -> None:
        """Lower every shard that is beyond `position` to it: the source has new events there."""
        control = self._layout.control
        if stored := self._servers.one(control.call("HGET", "description", "floors")):
            offsets = msgspec.json.decode(stored)
            offsets[source] = [[min(at, position) for at in layer] for layer in offsets.get(source, [])]
            self._servers.one(control.call("HSET", "description", "floors", msgspec.json.encode(offsets)))
        calls = [
            shard.script("move", ["positions"], source, position, "down") for shard in self._layout.shards
        ]
        self._servers.run([*calls, control.script("move", ["visible"], source, position, "down")])

    def drop(self, source: str) -> None:
        calls = [shard.call("HDEL", "positions", source) for shard in self._layout.shards]
        self._servers.run([*calls, self._layout.control.call("HDEL", "visible", source)])

    def notes(self) -> dict[str, str]:
        reply = self._servers.one(self._layout.control.call("HGETALL", "notes"))
        return {name.decode(): text.decode() for name, text in as_dict(reply).items()}

    def note(self, name: str, text: str, *, replace: bool = True) -> None:
        """Keep a fact, like a topic's id, with the positions; backups have it."""
        self._servers.one(self._layout.control.call("HSET" if replace else "HSETNX", "notes", name, text))
