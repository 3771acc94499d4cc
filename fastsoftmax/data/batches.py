"""Rows that come in batches: a list of tensors, or an Arrow column of lists."""

import itertools
import sys
from typing import Any

import numpy as np

from fastsoftmax.data.lazy import computed
from fastsoftmax.data.sources import Batched
from fastsoftmax.kernels.api import checks
from fastsoftmax.kernels.api.foreign import as_array, is_tensor
from fastsoftmax.kernels.api.maps import refuse_short_file
from fastsoftmax.support.arrays import Array, first_true


def _is_tensor_list(value: Any) -> bool:
    return isinstance(value, list | tuple) and bool(value) and all(map(is_tensor, value))


def _is_list_column(value: Any) -> bool:
    arrow = sys.modules.get("pyarrow")
    if arrow is None or not isinstance(value, arrow.Array | arrow.ChunkedArray):
        return False
    return isinstance(value.type, arrow.ListType | arrow.LargeListType | arrow.FixedSizeListType)


def _matrix(chunk: Any, first_row: int, width: int) -> Array:
    """A view of a chunk of lists. A null among its numbers becomes NaN, in a copy."""
    lengths = chunk.value_lengths().fill_null(-1).to_numpy()
    row = first_true(lengths != width)
    if row is not None:
        found = "no list" if lengths[row] < 0 else f"{lengths[row]} features, but row 0 has {width}"
        raise ValueError(f"X's row {first_row + row} has {found}. Fill it in or drop it.")
    return chunk.flatten().to_numpy(zero_copy_only=False).reshape(len(chunk), width)


def batches_of(X: Any) -> Batched | None:
    """None if X is not of these kinds. A 1-D tensor is one row."""
    if _is_tensor_list(X):
        matrices = [np.atleast_2d(as_array(each)) for each in X]
    elif _is_list_column(X) and len(X):
        chunks, width = getattr(X, "chunks", [X]), len(X[0]) if X[0].is_valid else 0
        starts = itertools.accumulate(map(len, chunks), initial=0)
        matrices = [_matrix(chunk, start, width) for chunk, start in zip(chunks, starts, strict=False)]
    else:
        return None
    return Batched([checks.features(each, f"Batch {i} of X") for i, each in enumerate(matrices)])


def has_string_dtype(values: Any) -> bool:
    return getattr(getattr(values, "dtype", None), "kind", None) == "T"


def joined(values: Any) -> Any:
    """Labels in memory, in a form that NumPy and scikit-learn handle. Rows of targets stay as they are.

    Batches in a list of tensors become one array. StringDType becomes objects: scikit-learn refuses it, and
    NumPy's searchsorted misplaces its strings of over 15 bytes.
    """
    values = computed("y", values)
    if isinstance(values, np.ndarray):
        refuse_short_file("y", values)
        return values.astype(object) if has_string_dtype(values) else values
    if not _is_tensor_list(values) or (values[0].ndim == 1 and values[0].is_floating_point()):
        return values
    return np.concatenate([np.atleast_1d(checks.numbers("y", each)) for each in values])
