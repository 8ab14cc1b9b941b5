"""Exact top-n by dot product."""

import numpy as np
from numba import boolean, float32, int8, int64
from numpy.typing import NDArray

from stream_lfm.maths import groups, heap, simd
from stream_lfm.maths.groups import GROUP
from stream_lfm.maths.heap import Numbers
from stream_lfm.maths.jit import kernel, reads, subroutine
from stream_lfm.maths.parallel import run_chunks, split_evenly
from stream_lfm.maths.problem import Floats, float_rows
from stream_lfm.maths.simd import CACHE_LINE_FLOATS, LANES, advance
from stream_lfm.maths.sketch import Sketch

__all__ = ["Sketch", "search", "top_n"]

_BLOCK = 256  # rows sifted against one value of the threshold
_CACHED_FLOATS = 500_000  # a table this small is read from cache, and byte codes save nothing
_ROUNDING = np.float32(1e-4)  # far above the relative error of a float32 dot product of 256 terms
_LOWEST = np.finfo(np.float32).min
_NO_NUMBERS, _NO_FLOATS, _NO_MASK = np.empty(0, np.int64), np.empty(0, np.float32), np.empty(0, np.bool_)
_NO_SKETCH = Sketch(1)


def search(
    factors: Floats,
    query: Floats,
    n: int,
    *,
    allowed: NDArray[np.bool_] | None = None,
    exclude: NDArray[np.integer] | None = None,
    lift: Floats | None = None,
    lift_weight: float = 1.0,
    boost: Floats | None = None,
    boost_weight: float = 1.0,
    keys: Numbers | None = None,
    sketch: Sketch | None = None,
) -> tuple[Numbers, Floats]:
    """The n best rows and their scores, best first.

    A score is `(1 + lift_weight * lift) * (factors @ query) + boost_weight * boost`; the first bracket must
    not be negative. `factors` may be a column view. Rows not `allowed`, listed in `exclude`, or scoring NaN
    or minus infinity are left out. Ties go to the lower of `keys`, or else to the lower row number. An
    up-to-date `sketch` of the factors changes only the time taken.
    """
    factors = float_rows(factors)
    count, size = factors.shape
    if len(query) != size or any(
        len(given) < count for given in (allowed, lift, boost, keys) if given is not None
    ):
        raise ValueError(f"the query must have {size} factors, and the per-row arrays {count} values")
    if sketch is not None and sketch.codes.shape[1] != -(-size // LANES) * LANES:
        raise ValueError(f"the sketch is not of {size} factors")
    n = min(n, count)
    if n <= 0:
        return _NO_NUMBERS, _NO_FLOATS
    sketch = sketch or _NO_SKETCH
    problem = (
        factors,
        np.ascontiguousarray(query, np.float32),
        _NO_MASK if allowed is None else np.ascontiguousarray(allowed, np.bool_),
        _NO_NUMBERS if exclude is None else np.sort(np.asarray(exclude, np.int64)),
        _NO_FLOATS if lift is None else np.ascontiguousarray(lift, np.float32),
        float(lift_weight),
        _NO_FLOATS if boost is None else np.ascontiguousarray(boost, np.float32),
        float(boost_weight),
        _NO_NUMBERS if keys is None else np.ascontiguousarray(keys, np.int64),
        sketch.norms,
        sketch.steps,
        sketch.codes,
    )

    def scan(start: int, stop: int) -> tuple[Numbers, Floats]:
        rows, scores = np.empty(n, np.int64), np.empty(n, np.float32)
        found = _scan(*problem, rows, scores, start, stop)
        return rows[:found], scores[:found]

    parts = run_chunks(scan, split_evenly(count, row_ns=1 + size / 32))
    if len(parts) == 1:
        return parts[0]
    rows, scores = (np.concatenate(column) for column in zip(*parts, strict=True))
    best = np.lexsort((rows if keys is None else keys[rows], -scores))[:n]
    return rows[best], scores[best]


def top_n(
    scores: Floats,
    n: int,
    allowed: NDArray[np.bool_] | None = None,
    *,
    exclude: NDArray[np.integer] | None = None,
    keys: Numbers | None = None,
) -> Numbers:
    """The rows of the n highest scores, as `search` would order them."""
    no_factors = np.empty((len(scores), 0), np.float32)
    return search(no_factors, _NO_FLOATS, n, allowed=allowed, exclude=exclude, boost=scores, keys=keys)[0]


@subroutine
def _contains(ordered: Numbers, value: int) -> bool:
    low, high = 0, len(ordered)
    while low < high:
        middle = (low + high) >> 1
        low, high = (middle + 1, high) if ordered[middle] < value else (low, middle)
    return low < len(ordered) and ordered[low] == value


@kernel(
    (
        *(reads(float32, 2, "A"), reads(float32), reads(boolean), reads(int64), reads(float32), float32),
        *(reads(float32), float32),
        *(
            reads(int64),
            reads(float32),
            reads(float32),
            reads(int8, 2),
            int64[::1],
            float32[::1],
            int64,
            int64,
        ),
    ),
    uses=(simd, groups, heap),
)
def _scan(
    factors: Floats,
    query: Floats,
    allowed: NDArray[np.bool_],
    excluded: Numbers,
    lift: Floats,
    lift_weight: float,
    boost: Floats,
    boost_weight: float,
    keys: Numbers,
    norms: Floats,
    steps: Floats,
    codes: NDArray[np.int8],
    rows: Numbers,
    scores: Floats,
    start: int,
    stop: int,
) -> int:
    """Fill `rows` and `scores` with the best of start:stop, in order, and return how many there are."""
    size = factors.shape[1]
    width = (size + LANES - 1) & -LANES
    table, stride = simd.pointer_to(factors.ctypes.data), factors.strides[0] >> 2
    code_table, code_stride = simd.pointer_to(codes.ctypes.data), width >> 2
    room = _BLOCK + LANES
    scratch = np.empty(width + 4 * room + CACHE_LINE_FLOATS, np.float32)
    q = simd.aligned_pointer_to(scratch.ctypes.data)
    extras, products, shortlist = advance(q, width), advance(q, width + room), advance(q, width + 2 * room)
    gains = advance(q, width + 3 * room)
    candidates = simd.as_int32(shortlist)
    hopeful = np.empty(_BLOCK, np.bool_)

    squares = magnitudes = 0.0
    for j in range(width):
        q[j] = query[j] if j < size else np.float32(0)
        squares += np.float64(q[j]) ** 2
        magnitudes += abs(q[j])
    reach = np.float32(np.sqrt(squares) * (1 + _ROUNDING))
    code_error = np.float32(magnitudes * (0.5 + 127 * _ROUNDING))

    for place in range(len(rows)):  # placeholders that any row beats
        rows[place], scores[place] = start, -np.inf
    found = 0
    for first in range(start, stop, _BLOCK):
        count, threshold = min(_BLOCK, stop - first), max(scores[0], _LOWEST)
        sketched = first + count <= len(norms)

        # First sieve: the mask, and |x.y| <= |x||y|. The loops are kept apart so that each vectorises.
        for i in range(count):
            extras[i] = boost_weight * boost[np.uint64(first + i)] if len(boost) else np.float32(0)
        for i in range(count):
            gains[i] = np.float32(1) + (
                lift_weight * lift[np.uint64(first + i)] if len(lift) else np.float32(0)
            )
        for i in range(count):
            hopeful[i] = allowed[np.uint64(first + i)] if len(allowed) else True
        if sketched:
            for i in range(count):
                hopeful[i] &= norms[np.uint64(first + i)] * reach * gains[i] + extras[i] >= threshold
        kept = 0
        for i in range(count):
            kept += hopeful[i]
        if kept == count:
            for i in range(count):
                candidates[i] = i
        elif kept:
            kept = 0
            for i in range(count):
                candidates[kept] = i
                kept += hopeful[i]

        # Second sieve: the byte codes, allowing for their largest possible error.
        if kept and sketched and len(factors) * size > _CACHED_FLOATS:
            simd.store(shortlist, kept, simd.splat(0))  # fills the last group with row 0
            for c in range(0, kept, GROUP):
                group = groups.rows_at(
                    advance(code_table, first * code_stride), code_stride, advance(shortlist, c)
                )
                simd.store(products, c, groups.int8_dots(group, q, width))
                if kept > _BLOCK // 2:  # the next block will be needed too; keep memory busy meanwhile
                    for line in range(0, GROUP * code_stride, CACHE_LINE_FLOATS):
                        simd.prefetch(code_table, (first + _BLOCK + c) * code_stride + line)
            unsifted, kept = kept, 0
            for c in range(unsifted):
                i = candidates[c]
                if (products[c] + code_error) * steps[np.uint64(first + i)] * gains[i] + extras[
                    i
                ] >= threshold:
                    candidates[kept] = i
                    kept += 1

        simd.store(shortlist, kept, simd.splat(0))
        for c in range(0, kept, GROUP):
            group = groups.rows_at(advance(table, first * stride), stride, advance(shortlist, c))
            simd.store(products, c, groups.dots(group, q, size) if size else simd.splat(0))
        for c in range(kept):
            i = candidates[c]
            row, score = first + i, products[c] * gains[i] + extras[i]
            if (
                score >= threshold
                and heap.worse(scores[0], rows[0], score, row, keys)
                and not _contains(excluded, row)
            ):
                heap.replace_worst(rows, scores, len(rows), row, score, keys)
                threshold = max(scores[0], _LOWEST)
                found += 1

    heap.sort_best_first(rows, scores, keys)
    simd.keep_alive(scratch)
    return min(found, len(rows))
