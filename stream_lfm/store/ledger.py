"""Writes events, each exactly once."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_lfm.errors import GapError
from stream_lfm.events.batch import Reject
from stream_lfm.store.checked_ids import CheckedIds
from stream_lfm.store.layout import Layout, Side
from stream_lfm.store.servers import Servers, Started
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
        self._checked = CheckedIds()
        self.floors = floors

    def write(self, events: Events, writer: str) -> Written:
        return self.start_writing(events, writer)()

    def start_writing(self, events: Events, writer: str) -> Callable[[], Written]:
        """Send the events, and give the function that completes the write."""
        slices = [
            Slice(events, shard, len(self._layout.shards), self._checked) for shard in self._layout.shards
        ]
        for batch, span in enumerate(events.spans):
            for positions in self.floors.get(span.source, []) if span else []:
                for number, position in enumerate(positions):
                    for piece in slices if span and position > span.start else []:
                        piece.skip_before(batch, position, among=(number, len(positions)))
        return partial(self._complete, events, writer, *self._send(slices, writer))

    def _send(self, slices: list[Slice], writer: str) -> tuple[list[Slice], Started]:
        needed = [piece for piece in slices if piece.needed]
        return needed, self._servers.start(piece.call(writer, self._event_id_memory) for piece in needed)

    def _complete(self, events: Events, writer: str, slices: list[Slice], started: Started) -> Written:
        rows, rejects = [np.empty(0, np.intp)], []
        while slices:
            refused = []
            for piece, (verdict, *facts) in zip(slices, started.replies(), strict=True):
                if verdict == b"applied":
                    rows.append(piece.sent)
                    piece.note_accepted()
                    rejects += [reject for _, _, reject in piece.rejects]
                else:
                    _narrow(piece, events, verdict, facts)
                    refused.append(piece)
            slices, started = self._send(refused, writer)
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
