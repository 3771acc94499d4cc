"""X as the kernels see it."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastsoftmax.kernels.layout import Layout
from fastsoftmax.kernels.machine.compiler import Bytes, Floats
from fastsoftmax.kernels.packing import Order, Source, source_of


class Rows(NamedTuple):
    values: Source  # the dense matrix, or a CSR matrix's stored values as one column
    columns: Bytes  # CSR's indices and indptr; null if dense
    starts: Bytes
    wide_indices: bool
    order: Order
    center: Floats  # taken from each stored value of its column; padded to the layout's pitch, or null
    layout: Layout


def rows_of(X: Any, layout: Layout, order: Order, center: NDArray[Any] | None = None) -> Rows:
    """Describe a checked dense or CSR matrix. Nothing is copied."""
    if layout.sparse:
        wide = X.indices.dtype == np.int64
        return Rows(source_of(X.data[:, None]), X.indices, X.indptr, wide, order, center, layout)
    return Rows(source_of(X), None, None, False, order, center, layout)
