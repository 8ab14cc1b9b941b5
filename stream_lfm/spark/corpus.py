"""All the ratings, held by the executors. The driver gets counts and bounded samples."""

from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pyspark import RDD

from stream_lfm.maths.solve import Floats
from stream_lfm.model.als import LatestEntries, latest_events, latest_places
from stream_lfm.model.params import Params
from stream_lfm.model.rows import Rows, offsets, take_rows
from stream_lfm.spark.alternation import SparkAlternation
from stream_lfm.spark.blocks import Block, merge, parts_of, read_block, stacked, turn_over
from stream_lfm.spark.cluster import SparkJobs, per_block
from stream_lfm.spark.plan import Plan
from stream_lfm.spark.tables import RowPlacement, requests_of
from stream_lfm.spark.target import Target
from stream_lfm.store.layout import Keys


class SparkCorpus:
    """A `model.als.Corpus`."""

    def __init__(self, cluster: SparkJobs, target: Target, plan: Plan, broadcast_bytes: int) -> None:
        self._cluster, self._broadcast_bytes = cluster, broadcast_bytes
        self._user_bounds, self._item_bounds = plan.users.bounds, plan.items.bounds
        item_keys, item_bounds = cluster.share(plan.items.keys), plan.items.bounds

        def read(share: tuple[int, Keys]) -> Block:
            with target.store() as store:
                return read_block(store, *share, item_keys.value)

        def gather(block: int, pieces: list[Block]) -> Block:
            return merge(item_bounds[block], item_bounds[block + 1], pieces)

        shares = ((first, plan.users.keys[first:stop]) for first, stop in pairwise(plan.users.bounds))
        self._users = cluster.cache(cluster.deal(shares).mapValues(read))
        turned = self._users.flatMap(lambda pair: turn_over(pair[1], item_bounds))
        self._items = cluster.cache(per_block(gather, cluster.deliver(turned)))

        self.counts, self.last_times = np.hstack(self._users.values().map(_census).collect())
        self.item_counts = np.hstack(self._items.values().map(_census).collect())[0]

    def users(self, numbers: NDArray[np.int64]) -> Rows:
        def histories(block: Block, places: NDArray[np.int64]) -> Rows:
            rows = take_rows(block.rows, places)
            return rows._replace(other=block.needs[rows.other])

        return stacked(self._ask(histories, numbers, self._user_bounds))

    def values(self, entries: NDArray[np.int64]) -> Floats:
        def values(block: Block, places: NDArray[np.int64]) -> Floats:
            held = block.rows.value
            return held[places[places < len(held)]]  # a block that was read again may be shorter

        bounds = offsets(self.counts)[self._user_bounds].tolist()
        return np.concatenate([np.zeros(0, np.float32), *self._ask(values, np.sort(entries), bounds)])

    def latest(self, count: int, until: int) -> LatestEntries:
        def latest(block: Block) -> LatestEntries:
            events = latest_events(block.rows, count, until)
            return events._replace(
                user=block.numbers[events.user].astype(np.int64), item=block.needs[events.item]
            )

        return self._users.values().map(latest).treeReduce(partial(_latest_of_both, count))

    def alternation(self, params: Params, item_rows: Floats) -> SparkAlternation:
        cluster = self._cluster

        def layout(blocks: RDD, bounds: list[int], other_blocks: RDD) -> RowPlacement:
            is_small = bounds[-1] * params.width * item_rows.itemsize <= self._broadcast_bytes
            requests = None if is_small else requests_of(cluster, other_blocks, bounds)
            return RowPlacement(blocks, cluster.cache(blocks.mapValues(Block.timeless)), bounds, requests)

        users = layout(self._users, self._user_bounds, self._items)
        items = layout(self._items, self._item_bounds, self._users)
        return SparkAlternation(cluster, users, items, params, item_rows, self.counts)

    def _ask(
        self, answer: Callable[[Block, NDArray[np.int64]], Any], wanted: NDArray[np.int64], bounds: list[int]
    ) -> list[Any]:
        """The answer of each user block that holds some of `wanted`, given their places in it."""
        places = {block: wanted[part] - bounds[block] for block, part in parts_of(wanted, bounds)}
        asked = self._users.filter(lambda pair: pair[0] in places)
        return asked.map(lambda pair: answer(pair[1], places[pair[0]])).collect()


def _census(block: Block) -> NDArray[np.int64]:
    """Each row's number of entries, and the time of its last one."""
    indptr, times = block.rows.indptr, block.rows.time
    last = times[indptr[1:] - 1] if len(times) else np.zeros_like(indptr[1:])
    return np.stack([np.diff(indptr), last])


def _latest_of_both(count: int, one: LatestEntries, other: LatestEntries) -> LatestEntries:
    both = LatestEntries._make(
        np.append(getattr(one, name), getattr(other, name)) for name in LatestEntries._fields
    )
    order = np.lexsort((both.place, both.user))
    kept = order[latest_places(both.time[order], count)]
    return LatestEntries._make(column[kept] for column in both)
