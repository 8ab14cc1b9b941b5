"""The Spark plumbing of one training: one partition per block, and clearing up afterwards."""

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from pyspark import RDD, Broadcast, SparkContext, StorageLevel

Value = TypeVar("Value")


class SparkJobs:
    """Every RDD here holds pairs keyed by block number, with block b in partition b."""

    def __init__(self, context: SparkContext, blocks: int) -> None:
        self.context = context
        self.blocks = blocks
        self._cached: list[RDD] = []
        self._shared: list[Broadcast] = []

    def deal(self, values: Iterable[Any]) -> RDD:
        """One value for each block."""
        return self.deliver(self.context.parallelize(enumerate(values), self.blocks))

    def deliver(self, addressed: RDD) -> RDD:
        """Move each value to the partition of its block."""
        return addressed.partitionBy(self.blocks, int)

    def cache(self, rdd: RDD) -> RDD:
        self._cached.append(rdd.persist(StorageLevel.MEMORY_AND_DISK))
        return rdd

    def share(self, value: Value) -> Broadcast[Value]:
        self._shared.append(self.context.broadcast(value))
        return self._shared[-1]

    def destroy(self, shared: Broadcast) -> None:
        self._shared.remove(shared)
        shared.destroy()

    def close(self) -> None:
        for rdd in self._cached:
            rdd.unpersist()
        for shared in self._shared:
            shared.destroy()


def per_block(work: Callable[[int, list[Any]], Any], rdd: RDD, *more: RDD) -> RDD:
    """Map each block's number and its values, in the order of the RDDs, to one value. Nothing is shuffled."""
    for other in more:
        rdd = rdd.union(other)  # of RDDs partitioned alike, so partition by partition
    return rdd.mapPartitionsWithIndex(
        lambda block, pairs: [(block, work(block, [value for _, value in pairs]))], preservesPartitioning=True
    )
