"""X as the kernels see it."""

import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fastsoftmax.kernels.operands.layout import Layout
from fastsoftmax.kernels.operands.matrices import Order, StoredMatrix, stored_matrix
from fastsoftmax.kernels.runtime.compiler import Bytes, Floats
from fastsoftmax.kernels.simd.dtypes import computable
from fastsoftmax.support.arrays import Array, first_true

_SCAN_ELEMENTS = 1 << 20


class Rows(NamedTuple):
    values: StoredMatrix  # the dense matrix, or a CSR matrix's stored values as one column
    columns: Bytes  # CSR's indices and indptr; null if dense
    starts: Bytes
    wide_indices: bool
    order: Order
    center: Floats  # taken from each stored value of its column; padded to the layout's pitch, or null
    layout: Layout


def rows_of(X: Any, layout: Layout, order: Order, center: Array | None = None) -> Rows:
    """Describe a checked dense or CSR matrix. Nothing is copied."""
    if layout.sparse:
        wide = X.indices.dtype == np.int64
        return Rows(stored_matrix(X.data[:, None]), X.indices, X.indptr, wide, order, center, layout)
    return Rows(stored_matrix(X), None, None, False, order, center, layout)


def is_sparse(X: object) -> bool:
    if type(X) is np.ndarray:
        return False
    sparse = sys.modules.get("scipy.sparse")  # slow to import, and whoever has such a matrix has done so
    return sparse is not None and bool(sparse.issparse(X))


class NonFiniteError(ValueError):
    """Its arguments are what was found, the row, and the column."""

    def __str__(self) -> str:
        return "X has {} in row {}, column {}. Fill it in or drop the row.".format(*self.args)

    def naming(self, names: Sequence[str] | None) -> "NonFiniteError":
        found, row, column = self.args
        return (
            NonFiniteError(found, row, f"{column} ({names[column]!r})")
            if names and type(column) is int
            else self
        )


def refuse_non_finite(X: Any, rows: Array | None, origin: int | Array) -> None:
    """Raise if one of the given rows holds NaN or infinity. It is slow: call it on suspicion.

    `origin` is the number to report for the first row, or for each.
    """
    count = X.shape[0] if rows is None else len(rows)
    step = max(1, _SCAN_ELEMENTS * X.shape[0] // max(X.size, 1))
    for first in range(0, count, step):
        chosen = np.arange(first, min(first + step, count)) if rows is None else rows[first : first + step]
        block = X[chosen].tocoo() if is_sparse(X) else computable(X[chosen])
        values = block.data if is_sparse(X) else block.ravel()
        i = first_true(~np.isfinite(values))
        if i is not None:
            row, column = (block.row[i], block.col[i]) if is_sparse(X) else divmod(i, X.shape[1])
            number = origin + chosen[row] if isinstance(origin, int) else origin[chosen[row]]
            found = "NaN" if np.isnan(values[i]) else "infinity"
            raise NonFiniteError(found, int(number), int(column))
