"""Writes events, each exactly once."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_lfm.errors import GapError
from stream_lfm.events.batch import EventBatch, Reject
from stream_lfm.store.layout import Layout, Side
from stream_lfm.store.servers import Servers
from stream_lfm.store.slices import Events, Slice

# For each source, the positions of the shards of a restored backup, where those were not level.
Floors = dict[str, list[list[int]]]


class Written(NamedTuple):
    rows: NDArray[np.intp]  # the events that were new to the store
    rejects: list[Reject]  # likewise


class Ledger:
    def __init__(self, servers: Servers, layout: Layout, event_id_memory: float, floors: Floors) -> None:
        self._servers = servers
        self._layout = layout
        self._event_id_memory = event_id_memory
        self.floors = floors

    def prepare(self, batches: Sequence[EventBatch]) -> Events:
        """At most one batch per source. Writing the result again, after any error, adds nothing twice."""
        return Events(batches, len(self._layout.shards))

    def write(self, events: Events, writer: str) -> Written:
        slices = [Slice(events, shard, len(self._layout.shards)) for shard in self._layout.shards]
        for batch, span in enumerate(events.spans):
            for positions in self.floors.get(span.source, []) if span else []:
                for number, position in enumerate(positions):
                    for piece in slices if span and position > span.start else []:
                        piece.skip_before(batch, position, among=(number, len(positions)))
        rows, rejects = [np.empty(0, np.intp)], []
        while slices := [piece for piece in slices if piece.needed]:
            replies = self._servers.run(piece.call(writer, self._event_id_memory) for piece in slices)
            refused = []
            for piece, (verdict, *facts) in zip(slices, replies, strict=True):
                if verdict == b"applied":
                    rows.append(piece.sent)
                    rejects += [reject for _, _, reject in piece.rejects]
                else:
                    _narrow(piece, events, verdict, facts)
                    refused.append(piece)
            slices = refused
        return Written(np.concatenate(rows), rejects)


def _narrow(piece: Slice, events: Events, verdict: bytes, facts: list[Any]) -> None:
    if verdict == b"repeats":
        piece.skip_repeats(facts[0])
    elif verdict == b"forgotten":
        piece.learn_markers(facts[0])
    elif verdict == b"collision":
        piece.reject_collision(Side(facts[0].decode()), facts[1])
    else:
        for (batch, start), stored in zip(list(piece.starts.items()), facts[0], strict=True):
            span, position = events.spans[batch], int(stored or 0)
            assert span is not None
            if position < start:
                raise GapError(
                    f"{span.source}: shard {piece.shard.number} has applied up to {position}, "
                    f"but the batch starts at {start}"
                )
            piece.skip_before(batch, position)
            piece.starts[batch] = position
            if position >= span.end:
                del piece.starts[batch]
