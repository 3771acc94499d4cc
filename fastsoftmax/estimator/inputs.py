"""X and sample weights, in every form that scikit-learn takes, and those that `train` takes."""

import os
import sys
from numbers import Real
from typing import Any

import numpy as np
from sklearn.utils.validation import check_X_y, column_or_1d, validate_data

from fastsoftmax.data import frames, safetensors, sources
from fastsoftmax.data.batches import batches_of, joined
from fastsoftmax.data.labels import as_labels
from fastsoftmax.data.lazy import computed
from fastsoftmax.data.matrices import open_rows, size_in_bytes, stack
from fastsoftmax.kernels.api import checks
from fastsoftmax.kernels.api.foreign import as_array, is_tensor
from fastsoftmax.kernels.operands.rows import is_sparse
from fastsoftmax.kernels.simd.dtypes import BFLOAT16

# X keeps its dtype and order. The kernels find NaN and infinity as they read, which saves a pass.
_AS_GIVEN = {"accept_sparse": True, "dtype": "numeric", "ensure_all_finite": False}


def is_plain(X: Any) -> bool:
    """scikit-learn's checks take longer than a small fit, and would find nothing in such a matrix."""
    return (type(X) is np.ndarray or is_sparse(X)) and X.dtype.kind in "fiub" and X.ndim == 2 and all(X.shape)


def _is_in_pieces(X: Any) -> bool:
    """Whether X is a Dask array or a list of shards, of which scikit-learn knows neither."""
    if isinstance(X, list | tuple) and X and not is_tensor(X[0]):
        if isinstance(X[0], str):  # more often a text that nothing has turned into features
            return X[0].endswith((".npy", ".npz", safetensors.SUFFIX))
        return isinstance(X[0], os.PathLike) or getattr(X[0], "ndim", None) == 2
    return isinstance(X, sources.Source) or (hasattr(X, "dask") and hasattr(X, "chunks"))


def opened_for_labels(X: Any) -> Any:
    """If X is in pieces, a source that refuses to give its rows in another order than they have now."""
    if _is_in_pieces(X) and isinstance(X := open_rows(X), sources.Source):
        X.fix_order()
    return X


def _joined_if_small(source: sources.Source) -> Any:
    """The rows in memory if they fit in one block, which spares a fit from computing them on every pass."""
    blocks, size = [], 0
    for span in source.spans():
        blocks.append(source.read(*span))
        size += size_in_bytes(blocks[-1])
        if size > sources.BLOCK_BYTES:
            return source
    return stack(blocks)


def _unwrapped(X: Any) -> Any:
    """As an array, whatever scikit-learn would refuse or copy."""
    X = computed("X", X)
    if frames.is_frame(X) and frames.is_arrow(X):  # scikit-learn reads a table's names, but not a batch's
        return sys.modules["pyarrow"].table(X)
    if (batches := batches_of(X)) is not None:
        return batches.read(0, batches.shape[0])
    if not (is_tensor(X) or type(X) in (np.ndarray, np.memmap, list, tuple)):
        return X
    X = as_array(X)
    return X.astype(np.float64) if X.dtype.kind in "SU" else X


def validated_for_fit(estimator: Any, X: Any, y: Any, *, reset: bool) -> tuple[Any, Any]:
    """X as a checked matrix or a source, and y as an array."""
    X = opened_for_labels(X)
    if not isinstance(X, sources.Source):
        return validated(estimator, X, joined(y), reset=reset)
    if not X.shape[0]:
        raise ValueError("X has no rows to train on.")
    labels = column_or_1d(as_labels(y, X.shape[0]))
    return _joined_if_small(validated(estimator, X, reset=reset)[0]), labels


def validated(estimator: Any, X: Any, y: Any = "no_validation", *, reset: bool) -> tuple[Any, Any]:
    """X and y after `validate_data`, which also records or compares the features."""
    if _is_in_pieces(X) and isinstance(X := open_rows(X), sources.Source):
        return validate_data(estimator, X, reset=reset, skip_check_array=True), y
    X = _unwrapped(X)
    if frames.has_sparse_columns(X):  # scikit-learn makes them dense if any other column is
        validate_data(estimator, X, reset=reset, skip_check_array=True)
        X = frames.matrix_of(X)
        return X, None if isinstance(y, str) else check_X_y(X, y, **_AS_GIVEN)[1]
    # scikit-learn can check the shape of bfloat16 on its bits.
    bits = type(X) is np.ndarray and X.dtype == BFLOAT16
    with frames.converting(X):
        checked = validate_data(estimator, X.view(np.uint16) if bits else X, y, reset=reset, **_AS_GIVEN)
        matrix, y = checked if isinstance(checked, tuple) else (checked, None)
        return checks.features(X if bits else matrix), y


def weights_for(sample_weight: Any, rows: int) -> Any:
    """One number stands for every row's weight."""
    return np.full(rows, float(sample_weight)) if isinstance(sample_weight, Real) else sample_weight
