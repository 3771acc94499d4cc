"""Arrow's arrays as NumPy's. Arrow's own `to_numpy` imports pandas, which takes longer than a small fit."""

from typing import Any

import numpy as np

from fastsoftmax.support.arrays import Array


def numbers(array: Any) -> Array:
    """Return a view of a numeric array that has no nulls."""
    return np.from_dlpack(array)
