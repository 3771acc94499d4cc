"""X and sample weights, in every form that scikit-learn takes, and those that `train` takes in memory."""

from numbers import Real
from typing import Any

import numpy as np
from sklearn.utils.validation import validate_data

from fastsoftmax.data import frames
from fastsoftmax.data.batches import batches_of
from fastsoftmax.kernels.api import checks
from fastsoftmax.kernels.api.foreign import as_array, is_tensor
from fastsoftmax.kernels.operands.rows import is_sparse
from fastsoftmax.kernels.simd.dtypes import BFLOAT16

# X keeps its dtype and order. The kernels find NaN and infinity as they read, which saves a pass.
_AS_GIVEN = {"accept_sparse": True, "dtype": "numeric", "ensure_all_finite": False}


def is_plain(X: Any) -> bool:
    """scikit-learn's checks take longer than a small fit, and would find nothing in such a matrix."""
    return (type(X) is np.ndarray or is_sparse(X)) and X.dtype.kind in "fiub" and X.ndim == 2 and all(X.shape)


def _unwrapped(X: Any) -> Any:
    """As an array, whatever scikit-learn would refuse or copy."""
    if (batches := batches_of(X)) is not None:
        return batches.read(0, batches.shape[0])
    if not (is_tensor(X) or type(X) in (np.ndarray, np.memmap, list, tuple)):
        return X
    X = as_array(X)
    return X.astype(np.float64) if X.dtype.kind in "SU" else X


def validated(estimator: Any, X: Any, y: Any = "no_validation", *, reset: bool) -> tuple[Any, Any]:
    """X and y after `validate_data`, which also records or compares the features."""
    X = _unwrapped(X)
    # scikit-learn can check the shape of bfloat16 on its bits.
    bits = type(X) is np.ndarray and X.dtype == BFLOAT16
    with frames.converting(X):
        checked = validate_data(estimator, X.view(np.uint16) if bits else X, y, reset=reset, **_AS_GIVEN)
        matrix, y = checked if isinstance(checked, tuple) else (checked, None)
        return checks.features(X if bits else matrix), y


def weights_for(sample_weight: Any, rows: int) -> Any:
    """One number stands for every row's weight."""
    return np.full(rows, float(sample_weight)) if isinstance(sample_weight, Real) else sample_weight
