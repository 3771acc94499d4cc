"""The type of an array, and the search for its first faulty element."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


def first_true(mask: Array) -> int | None:
    """The flat index of the first element that is true, if there is one."""
    return int(np.argmax(mask)) if mask.any() else None
