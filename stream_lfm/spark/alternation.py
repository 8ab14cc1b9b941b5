"""ALS with one Spark job for each half-iteration."""

import copy
import operator
from functools import partial, reduce
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from pyspark import RDD

from stream_lfm.maths.loss import Fit
from stream_lfm.maths.solve import Floats
from stream_lfm.model.als import whole_fit
from stream_lfm.model.fold_in import Core, HeadName, Heads, TrainingSide, entry_weights, heads_of
from stream_lfm.model.params import COUNT, Params
from stream_lfm.model.trending import summarise_items
from stream_lfm.spark.blocks import Block
from stream_lfm.spark.cluster import SparkJobs
from stream_lfm.spark.tables import RowPlacement, Table, table_of, with_rows


class _Half(NamedTuple):
    """What a task needs to know of a half-iteration."""

    params: Params
    heads: Heads
    rough: bool
    cut: int | None
    of_items: bool
    other: Core


class _Totals(NamedTuple):
    """By head. Those of blocks add up."""

    cores: dict[HeadName, Core]
    sums: dict[HeadName, NDArray[np.float64]]  # see `TrainingSide.entry_sums`; items only


class BlockFactors(NamedTuple):
    """One side's current rows."""

    layout: RowPlacement
    table: Table
    totals: _Totals
    held: Table = None  # what to let go of once the rows are replaced


class SparkAlternation:
    """A `model.als.Alternating`."""

    def __init__(
        self,
        cluster: SparkJobs,
        users: RowPlacement,
        items: RowPlacement,
        params: Params,
        item_rows: Floats,
        counts: NDArray[np.int64],
    ) -> None:
        self._cluster = cluster
        self._entry_count = int(counts.sum())
        self._cut: int | None = None
        start = table_of(cluster, items, item_rows)
        self.users = BlockFactors(users, None, _Totals({}, {}))
        self.items = BlockFactors(items, start, _Totals(_cores(params, item_rows), {}), start)

    @property
    def user_core(self) -> Core:
        return self.users.totals.cores["ranking"]

    def solve_users(self, params: Params, heads: Heads, rough: bool = False) -> None:
        half = _Half(params, heads, rough, self._cut, False, self.items.totals.cores["ranking"])
        self.users = self._solve(half, self.users, self.items)

    def solve_items(self, params: Params, heads: Heads, rough: bool = False) -> None:
        half = _Half(params, heads, rough, self._cut, True, self.user_core)
        self.items = self._solve(half, self.items, self.users)

    def fit(self, params: Params, head: HeadName) -> Fit:
        users, items = (side.totals.cores[head] for side in (self.users, self.items))
        loss, squared_error = self.items.totals.sums[head].tolist()
        return whole_fit(params, head, (loss, squared_error), self._entry_count, users, items)

    def without_later(self, cut: int) -> Self:
        clone = copy.copy(self)
        clone.users, clone.items = self.users._replace(held=None), self.items._replace(held=None)
        clone._cut = cut
        return clone

    def summarised_items(self, params: Params) -> Floats:
        work, items, users = partial(_summarise_block, params), self.items, self.users
        blocks = with_rows(
            self._cluster, work, items.layout.blocks, items.table, params.width, users.layout, users.table
        )
        return np.concatenate(blocks.values().collect())

    def _solve(self, half: _Half, own: BlockFactors, other: BlockFactors) -> BlockFactors:
        cluster, work = self._cluster, partial(_solve_block, half)
        is_timed = half.cut is not None or half.params.half_life or half.params.max_age
        blocks = own.layout.blocks if is_timed else own.layout.timeless
        solved = with_rows(cluster, work, blocks, own.table, half.params.width, other.layout, other.table)
        if own.layout.requests is None:
            rows, totals = zip(*solved.values().collect(), strict=True)
            table = held = table_of(cluster, own.layout, np.concatenate(rows))
            total = reduce(_added, totals)
        else:
            held = cluster.cache(solved)
            table = solved.mapValues(lambda result: result[0])
            total = solved.map(lambda pair: pair[1][1]).treeReduce(_added)
        self._release(own.held)
        return BlockFactors(own.layout, table, total, held)

    def _release(self, held: Table) -> None:
        if isinstance(held, RDD):
            held.unpersist()
        # Joined rows that are lost are computed again from every broadcast before them, so those stay.
        # Not even `unpersist` will do: an executor may go on naming the file that it has deleted.
        elif held is not None and all(side.layout.requests is None for side in (self.users, self.items)):
            self._cluster.destroy(held)


def _solve_block(half: _Half, block: Block, rows: Floats, others: Floats) -> tuple[Floats, _Totals]:
    params = half.params
    if half.of_items:
        side = TrainingSide.of_items(params, block.rows, others[:, COUNT])
    else:
        side = TrainingSide.of_users(params, block.rows, others[:, COUNT])
        rows[:, COUNT] = np.diff(block.rows.indptr)
    side = side.without_later(half.cut)
    side.solve(params, half.heads, others, half.other, rows, half.rough)
    measured = half.heads if half.of_items and half.cut is None else ()
    sums = {head: np.array(side.entry_sums(params, head, rows, others)) for head in measured}
    return rows, _Totals(_cores(params, rows), sums)


def _summarise_block(params: Params, block: Block, rows: Floats, users: Floats) -> Floats:
    weights = entry_weights(params, block.rows.value, block.rows.time)
    summarise_items(params, block.rows, weights, users[:, COUNT], rows)
    return rows


def _cores(params: Params, rows: Floats) -> dict[HeadName, Core]:
    return {head: Core.of(params, rows, head) for head in heads_of(params)}


def _added(one: _Totals, other: _Totals) -> _Totals:
    cores = {head: Core(*map(operator.add, core, other.cores[head])) for head, core in one.cores.items()}
    return _Totals(cores, {head: sums + other.sums[head] for head, sums in one.sums.items()})
