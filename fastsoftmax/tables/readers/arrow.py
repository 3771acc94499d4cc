"""Between Arrow's arrays and ours. Its own conversions import pandas, which outlasts a small fit."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fastsoftmax.support.arrays import Array
from fastsoftmax.support.extras import require


def numbers(array: Any) -> Array:
    """Return a view of a numeric array that has no nulls."""
    return np.from_dlpack(array)


def integers(values: Array) -> Any:
    pa = require("pyarrow", "tables")
    return pa.Array.from_buffers(pa.int64(), len(values), [None, pa.py_buffer(values.astype(np.int64))])


def strings(texts: Sequence[str]) -> Any:
    pa, parts = require("pyarrow", "tables"), [text.encode() for text in texts]
    ends = np.cumsum([0, *map(len, parts)], dtype=np.int32)
    return pa.StringArray.from_buffers(len(parts), pa.py_buffer(ends), pa.py_buffer(b"".join(parts)))
