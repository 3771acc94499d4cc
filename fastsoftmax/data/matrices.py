"""The kinds of X that users pass."""

import os
import sys
from typing import Any

import numpy as np

from fastsoftmax.data import sources
from fastsoftmax.data.batches import batches_of
from fastsoftmax.data.frames import is_frame, matrix_of
from fastsoftmax.data.lazy import is_dask
from fastsoftmax.kernels.api import checks
from fastsoftmax.kernels.operands.rows import is_sparse
from fastsoftmax.support.arrays import Array

# So few empty columns cost next to nothing.
_FEW_COLUMNS, _RUN_VALUES = 1024, 1 << 16


def open_rows(X: Any) -> Any:
    """X as a checked matrix in memory, or as a `Source` if it is read a block at a time."""
    if type(X) is not np.ndarray:
        library = type(X).__module__.partition(".")[0]
        if isinstance(X, sources.Source):
            return X
        if is_dask(X) and hasattr(X, "chunks"):
            from fastsoftmax.data.cluster import DaskRows

            return DaskRows(X)
        if library in ("h5py", "zarr") and hasattr(X, "dtype"):
            return sources.Sliced(X)
        if isinstance(X, np.memmap) and X.nbytes > sources.BLOCK_BYTES:
            return sources.Sliced(X)
        if isinstance(X, str | os.PathLike):
            raise TypeError(f"X is a path. Pass a list of shard files: [{os.fspath(X)!r}], if it is one.")
        if isinstance(X, list | tuple) and X and all(map(_is_shard, X)):
            return sources.Shards(X)
        if (batches := batches_of(X)) is not None:
            return batches.read(0, batches.shape[0]) if batches.is_one_piece else batches
        if is_frame(X):
            return matrix_of(X)
    return checks.features(X)


def _is_shard(item: object) -> bool:
    return (
        isinstance(item, str | os.PathLike)
        or is_sparse(item)
        or (isinstance(item, np.ndarray) and item.ndim == 2)
    )


def has_sparse_rows(X: Any) -> bool:
    """For what `open_rows` returns."""
    return X.sparse if isinstance(X, sources.Source) else type(X) is not np.ndarray


def stack(matrices: list[Any]) -> Any:
    """Checked matrices, one below another."""
    if len(matrices) == 1:
        return matrices[0]
    if not has_sparse_rows(matrices[0]):
        return np.concatenate(matrices)
    return checks.features(sys.modules["scipy.sparse"].vstack(matrices, format="csr"))


def size_in_bytes(X: Any) -> int:
    return X.data.nbytes + X.indices.nbytes if has_sparse_rows(X) else X.nbytes


def without_empty_columns(X: Any, least_share: float) -> tuple[Any, Array] | None:
    """Checked CSR rows on their used columns, and those columns' numbers. Only the indices are copied.

    None if too few are empty; or if a value is not finite, for its error must name the column.
    """
    (rows, features), count = X.shape, X.indptr[-1]
    if features * least_share < _FEW_COLUMNS:
        return None
    used, spans = np.zeros(features, bool), range(0, count, _RUN_VALUES)  # indexing makes a copy in int64
    for first in spans:
        used[X.indices[first : min(first + _RUN_VALUES, count)]] = True
    numbers = np.flatnonzero(used)
    if not 0 < len(numbers) <= (1 - least_share) * features or not np.isfinite(X.data[:count]).all():
        return None
    places, indices = np.empty(features, X.indices.dtype), np.empty(count, X.indices.dtype)
    places[numbers] = np.arange(len(numbers))
    for first in spans:
        indices[first : first + _RUN_VALUES] = places[X.indices[first : min(first + _RUN_VALUES, count)]]
    narrow = type(X)((rows, len(numbers)))
    narrow.data, narrow.indices, narrow.indptr = X.data[:count], indices, X.indptr
    return narrow, numbers
