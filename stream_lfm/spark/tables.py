"""One side's factor rows, and how they reach the tasks: broadcast when small, else joined by blocks."""

import gc
from collections.abc import Callable
from functools import cache
from itertools import pairwise
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from pyspark import RDD, Broadcast

from stream_lfm.maths.solve import Floats, aligned_zeros
from stream_lfm.spark.blocks import Block, Numbers, parts_of
from stream_lfm.spark.cluster import SparkJobs, per_block

Table: TypeAlias = Broadcast | RDD | None  # all rows, or each block's, or zeros


class RowPlacement(NamedTuple):
    """One side on the cluster."""

    blocks: RDD
    timeless: RDD  # the same blocks, for solves that need no times
    bounds: list[int]
    requests: RDD | None  # for a side too large to broadcast: which of its rows the other's blocks need


class _Request(NamedTuple):
    sender: int
    numbers: Numbers


class _RowBlock(NamedTuple):
    numbers: Numbers | None  # None for a block's own rows
    rows: Floats


def requests_of(cluster: SparkJobs, blocks: RDD, other_bounds: list[int]) -> RDD:
    def ask(pair: tuple[int, Block]) -> list[tuple[int, _Request]]:
        sender, block = pair
        return [(at, _Request(sender, block.needs[part])) for at, part in parts_of(block.needs, other_bounds)]

    # mapValues changes the serialisation to that of other RDDs once, rather than in every union.
    return cluster.cache(cluster.deliver(blocks.flatMap(ask)).mapValues(lambda request: request))


def table_of(cluster: SparkJobs, side: RowPlacement, rows: Floats) -> Table:
    """Rows that the driver has."""
    if side.requests is None:
        return cluster.share(rows)
    return cluster.deal(rows[start:stop] for start, stop in pairwise(side.bounds))


def with_rows(
    cluster: SparkJobs,
    work: Callable[[Block, Floats, Floats], Any],
    blocks: RDD,
    own: Table,
    width: int,
    other_side: RowPlacement | None = None,
    other: Table = None,
) -> RDD:
    """Map each block, a copy of its own rows, and the other side's rows that it needs."""
    mail = []
    if isinstance(own, RDD):
        # Through the shuffle too, or each iteration would lengthen the lineage that tasks carry.
        mail.append(own.map(lambda pair: (pair[0], _RowBlock(None, pair[1]))))
    if other_side and isinstance(other, RDD):
        mail.append(_answers(other_side, other))
    shared_own, shared_other = (table if isinstance(table, Broadcast) else None for table in (own, other))
    needs_others = other is not None

    def run(_: int, values: list[Any]) -> Any:
        _spare_collections()
        (block,) = (value for value in values if isinstance(value, Block))
        rows = aligned_zeros(len(block.numbers), width)
        others = aligned_zeros(len(block.needs) if needs_others else 0, width)
        if shared_own:
            shared_own.value.take(block.numbers, axis=0, out=rows, mode="clip")
        if shared_other:
            shared_other.value.take(block.needs, axis=0, out=others, mode="clip")
        for parcel in (value for value in values if isinstance(value, _RowBlock)):
            if parcel.numbers is None:
                rows[:] = parcel.rows
            else:
                # A block that was read again may need other rows than it asked for; they stay zeros.
                places = np.searchsorted(block.needs, parcel.numbers)
                wanted = np.searchsorted(block.needs, parcel.numbers, "right") > places
                others[places[wanted]] = parcel.rows[wanted]
        return work(block, rows, others)

    return per_block(run, blocks, *([cluster.deliver(cluster.context.union(mail))] if mail else []))


@cache
def _spare_collections() -> None:
    """A worker collects garbage after every task, and walking the libraries' objects rivals a solve."""
    gc.collect()
    gc.freeze()


def _answers(side: RowPlacement, table: RDD) -> RDD:
    assert side.requests is not None
    bounds = side.bounds

    def answer(block: int, values: list[Any]) -> list[tuple[int, _RowBlock]]:
        (rows,) = (value for value in values if isinstance(value, np.ndarray))
        requests = (value for value in values if isinstance(value, _Request))
        return [(sender, _RowBlock(numbers, rows[numbers - bounds[block]])) for sender, numbers in requests]

    return per_block(answer, table, side.requests).flatMap(lambda pair: pair[1])
