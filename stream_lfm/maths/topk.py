"""Exact top-n by dot product."""

import numpy as np
from numba import boolean, float32, int8, int64
from numpy.typing import NDArray

from stream_lfm.maths import simd
from stream_lfm.maths.jit import kernel, reads, subroutine
from stream_lfm.maths.parallel import run_chunks, split_evenly
from stream_lfm.maths.problem import Floats, float_rows
from stream_lfm.maths.simd import LANES
from stream_lfm.maths.sketch import Sketch

__all__ = ["Sketch", "search", "top_n"]

Numbers = NDArray[np.int64]

_BLOCK = 512  # rows sifted against one value of the threshold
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
    boost: Floats | None = None,
    boost_weight: float = 1.0,
    keys: Numbers | None = None,
    sketch: Sketch | None = None,
) -> tuple[Numbers, Floats]:
    """The n best rows by `factors @ query + boost_weight * boost`, best first, and their scores.

    `factors` may be a column view. Rows not `allowed`, listed in `exclude`, or scoring NaN or minus
    infinity are left out. Ties go to the lower of `keys`, or else to the lower row number. An up-to-date
    `sketch` of the factors changes only the time taken.
    """
    factors = float_rows(factors)
    count, size = factors.shape
    if len(query) != size or any(len(given) < count for given in (allowed, boost, keys) if given is not None):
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
def _worse(score: float, row: int, rival_score: float, rival: int, keys: Numbers) -> bool:
    if score != rival_score:
        return score < rival_score
    return keys[row] > keys[rival] if len(keys) else row > rival


@subroutine
def _replace_worst(rows: Numbers, scores: Floats, size: int, row: int, score: float, keys: Numbers) -> None:
    """Put a row at the root of a heap that keeps its worst row there, and sift it down."""
    place = 0
    while 2 * place + 1 < size:
        child = 2 * place + 1
        if child + 1 < size and _worse(scores[child + 1], rows[child + 1], scores[child], rows[child], keys):
            child += 1
        if not _worse(scores[child], rows[child], score, row, keys):
            break
        rows[place], scores[place] = rows[child], scores[child]
        place = child
    rows[place], scores[place] = row, score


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
    uses=(simd,),
)
def _scan(
    factors: Floats,
    query: Floats,
    allowed: NDArray[np.bool_],
    excluded: Numbers,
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
    size, width = factors.shape[1], codes.shape[1]
    table, stride = simd.pointer_to(factors.ctypes.data), factors.strides[0] >> 2
    q = simd.pointer_to(query.ctypes.data)
    code_table = codes.ctypes.data
    squares = magnitudes = 0.0
    for j in range(size):
        squares += np.float64(query[j]) ** 2
        magnitudes += abs(query[j])
    reach = np.float32(np.sqrt(squares) * (1 + _ROUNDING))
    code_error = np.float32(magnitudes * (0.5 + 127 * _ROUNDING))

    # The heap starts full of placeholders that any row beats.
    for place in range(len(rows)):
        rows[place], scores[place] = start, -np.inf
    candidates = np.empty(_BLOCK, np.uint32)
    extras = np.empty(_BLOCK, np.float32)
    hopeful = np.empty(_BLOCK, np.bool_)
    found = 0
    for first in range(start, stop, _BLOCK):
        base, count = np.uint64(first), np.uint64(min(_BLOCK, stop - first))
        threshold = max(scores[0], _LOWEST)
        sketched = first + np.int64(count) <= len(norms)

        # First sieve, without branches: the mask, and |x.y| <= |x||y|.
        for i in range(count):
            extras[i] = boost_weight * boost[base + i] if len(boost) else np.float32(0)
        for i in range(count):
            hopeful[i] = allowed[base + i] if len(allowed) else True
        if sketched:
            for i in range(count):
                hopeful[i] &= norms[base + i] * reach + extras[i] >= threshold
        kept = np.uint64(0)
        for i in range(count):
            kept += np.uint64(hopeful[i])
        if not kept:
            continue
        kept = np.uint64(0)
        for i in range(count):
            candidates[kept] = i
            kept += np.uint64(hopeful[i])

        # Second sieve: the byte codes, with their largest possible error.
        if sketched:
            unsifted, kept = kept, np.uint64(0)
            for c in range(unsifted):
                i = candidates[c]
                offset = (first + i) * width
                products = simd.splat(0)
                for column in range(0, width, LANES):
                    part = simd.load_first(q, column, size - column)
                    products = simd.fma(simd.load_int8(code_table, offset + column), part, products)
                candidates[kept] = i
                kept += np.uint64(
                    (simd.total(products) + code_error) * steps[base + i] + extras[i] >= threshold
                )

        for c in range(kept):
            i = candidates[c]
            row = first + i
            score = simd.dot(simd.advance(table, row * stride), q, size) + extras[i]
            if (
                score >= threshold
                and _worse(scores[0], rows[0], score, row, keys)
                and not _contains(excluded, row)
            ):
                _replace_worst(rows, scores, len(rows), row, score, keys)
                threshold = max(scores[0], _LOWEST)
                found += 1

    for last in range(len(rows) - 1, 0, -1):
        row, score = rows[last], scores[last]
        rows[last], scores[last] = rows[0], scores[0]
        _replace_worst(rows, scores, last, row, score, keys)
    return min(found, len(rows))
