"""The names under which the store keeps each partition's position."""

from typing import NamedTuple


class Source(NamedTuple):
    """A partition. The topic's id is part of the name, so a re-created topic never inherits positions."""

    topic: str
    topic_id: str
    partition: int

    def __str__(self) -> str:
        return f"kafka:{self.topic}:{self.topic_id}:{self.partition}"


def parse_source(name: str) -> Source | None:
    """The partition a source name stands for; None for a file or another writer."""
    match name.split(":"):
        case ["kafka", topic, topic_id, partition] if partition.isdecimal():
            return Source(topic, topic_id, int(partition))
    return None
