"""Spreads kernels that release the GIL over the cores.

numba's own `parallel=True` is no use here: its default threading layer aborts the process when two
Python threads enter it at once, as the consumer, a retrain and HTTP lookups do.
"""

import functools
import itertools
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import numba
import numpy as np
from numpy.typing import NDArray

Result = TypeVar("Result")

THREADS: int = vars(numba.config)["NUMBA_NUM_THREADS"]  # by default, the cores this process may run on

# A chunk repays waking a thread, yet is short enough that the threads finish together.
_SMALLEST_CHUNK_NS = 250_000
_MOST_CHUNKS = 32 * THREADS


@functools.cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(THREADS, thread_name_prefix="stream-lfm-maths")


os.register_at_fork(after_in_child=_pool.cache_clear)


def split_rows(indptr: NDArray[np.int64], entry_ns: float, row_ns: float) -> list[int]:
    """Bounds that cut CSR rows into chunks of about equal time; one chunk if the job is small."""
    count = len(indptr) - 1
    total_ns = (indptr.item(-1) - indptr.item(0)) * entry_ns + count * row_ns
    chunks = min(int(total_ns / _SMALLEST_CHUNK_NS), _MOST_CHUNKS)
    if chunks < 2 or count < 2:
        return [0, count]
    elapsed_ns = (indptr - indptr[0]) * entry_ns + np.arange(count + 1) * row_ns
    cuts = np.searchsorted(elapsed_ns, np.arange(1, chunks) * (total_ns / chunks))
    return sorted({0, count, *np.minimum(cuts, count).tolist()})


def split_evenly(count: int, row_ns: float) -> list[int]:
    """Bounds that give each thread as many rows; one chunk if the job is small."""
    chunks = max(1, min(int(count * row_ns / _SMALLEST_CHUNK_NS), THREADS))
    return [count * chunk // chunks for chunk in range(chunks + 1)]


def run_chunks(work: Callable[[int, int], Result], bounds: Sequence[int]) -> list[Result]:
    """Call `work(start, stop)` for each pair of neighbouring bounds; the results come in order."""
    count = len(bounds) - 1
    if count == 1:
        return [work(bounds[0], bounds[1])]
    results: list[Any] = [None] * count
    tickets = itertools.count()

    def drain() -> None:
        while (chunk := next(tickets)) < count:
            results[chunk] = work(bounds[chunk], bounds[chunk + 1])

    # The caller works too, so a live update never waits behind a retrain that fills the pool.
    helpers = [_pool().submit(drain) for _ in range(min(THREADS, count) - 1)]
    drain()
    for helper in helpers:
        if not helper.cancel():
            helper.result()
    return results
