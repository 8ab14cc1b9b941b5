"""A user's scipy matrix, checked and laid out for the solvers."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_lfm.errors import InputError
from stream_lfm.maths.solve import Floats


class SparseRows(NamedTuple):
    """Row r holds the entries indptr[r]:indptr[r + 1]."""

    indptr: NDArray[np.int64]
    other: NDArray[np.int32]
    values: Floats


def entries_of(matrix: Any) -> tuple[SparseRows, SparseRows]:
    """The stored entries by row and by column. Repeated pairs add up, as everywhere in scipy."""
    from scipy import sparse  # slow to import, and lookups never need it

    if not sparse.issparse(matrix) or matrix.ndim != 2:
        raise InputError(f"expected a scipy sparse matrix of users by items, not {type(matrix).__name__}")
    with np.errstate(over="ignore"):
        by_user = sparse.csr_array(matrix, dtype=np.float32)
    if not by_user.has_canonical_format:
        by_user = by_user.copy()
        by_user.sum_duplicates()
    if not by_user.nnz:
        raise InputError("the matrix has no entries")
    if not (finite := np.isfinite(by_user.data)).all():
        entry = int(finite.argmin())
        row = np.searchsorted(by_user.indptr, entry, side="right") - 1
        raise InputError(f"the entry at row {row}, column {by_user.indices[entry]} is not a finite float32")
    return _entries(by_user), _entries(by_user.tocsc())


def _entries(compressed: Any) -> SparseRows:
    return SparseRows(
        compressed.indptr.astype(np.int64), np.asarray(compressed.indices, np.int32), compressed.data
    )
