"""Arrow's arrays as NumPy's. Arrow's own `to_numpy` imports pandas, which takes longer than a small fit."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def numbers(array: Any) -> NDArray[Any]:
    """Return a view of a numeric array that has no nulls."""
    return np.from_dlpack(array)


def labels(values: list[Any], encoded: Any) -> NDArray[Any]:
    """Return a dictionary-encoded column that has no nulls, with `values` as its dictionary."""
    return np.array(values)[numbers(encoded.indices)]
