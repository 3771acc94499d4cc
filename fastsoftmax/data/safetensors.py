"""The tensors of a .safetensors file, mapped and not loaded.

The file is 8 bytes that give the length of a JSON header, that header, and the tensors' little-endian bytes.
"""

import json
import math
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fastsoftmax.kernels.simd.dtypes import BFLOAT16
from fastsoftmax.support.arrays import Array

SUFFIX = ".safetensors"
_MOST_HEADER_BYTES = 100_000_000  # the format's own limit
_DTYPES = {"BF16": BFLOAT16, "BOOL": np.dtype(bool)} | {
    f"{kind}{8 * size}": np.dtype(f"<{kind.lower()}{size}")
    for kind, sizes in {"F": (2, 4, 8), "I": (1, 2, 4, 8), "U": (1, 2, 4, 8)}.items()
    for size in sizes
}
_FEATURE_NAMES, _LABEL_NAMES = ("X", "x", "X_train", "x_train"), ("y", "y_train", "labels", "label")


class _Tensor(NamedTuple):
    dtype: str
    shape: tuple[int, ...]
    first: int  # bytes from the start of the file
    end: int


def is_safetensors(start: bytes) -> bool:
    """By a file's first nine bytes."""
    return start[4:9] == b"\0\0\0\0{"


def _tensor(entry: Mapping[str, Any], start: int, size: int) -> _Tensor:
    dtype, shape, (first, end) = str(entry["dtype"]), tuple(entry["shape"]), entry["data_offsets"]
    if not all(type(each) is int and 0 <= each <= size for each in (*shape, first, end, size - start - end)):
        raise ValueError("a tensor lies outside the file")
    if dtype in _DTYPES and math.prod(shape) * _DTYPES[dtype].itemsize != end - first:
        raise ValueError("a tensor's shape does not match its bytes")
    return _Tensor(dtype, shape, start + first, start + end)


class TensorFile:
    def __init__(self, path: Path) -> None:
        self._path, size = path, path.stat().st_size
        with path.open("rb") as file:
            length = int.from_bytes(file.read(8), "little")
            try:
                if length > min(size - 8, _MOST_HEADER_BYTES):
                    raise ValueError("its header is longer than it can be")
                header = json.loads(file.read(length))
                header.pop("__metadata__", None)
                self._tensors = {name: _tensor(entry, 8 + length, size) for name, entry in header.items()}
            except (ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
                raise ValueError(
                    f"{path} is truncated, damaged or not a {SUFFIX} file ({error}). Save it again."
                ) from None

    def _map(self, name: str) -> Array:
        dtype, shape, first, _ = self._tensors[name]
        if dtype not in _DTYPES:
            raise ValueError(
                f"{self._path} has {name[:40]!r} as {dtype[:40]!r}. Save it as BF16, F16 or F32."
            )
        if not math.prod(shape):
            return np.empty(shape, _DTYPES[dtype])
        return np.memmap(self._path, _DTYPES[dtype], "r", first, shape)

    def _choose(self, what: str, names: tuple[str, ...], fits: Callable[[_Tensor], bool]) -> Array:
        """The tensor with the first of these names, or else the only one that fits."""
        found = [name for name in names if name in self._tensors][:1]
        found = found or [name for name, tensor in self._tensors.items() if fits(tensor)]
        if len(found) != 1:
            tensors = [f"{name[:40]!r} {each.shape}" for name, each in self._tensors.items()][:10]
            raise ValueError(
                f"{self._path} has {', '.join(tensors) or 'no tensors'}, so it is not clear which holds the "
                f"{what}. Save them under the name {names[0]}."
            )
        return self._map(found[0])

    def features(self) -> Array:
        return self._choose("features", _FEATURE_NAMES, lambda tensor: len(tensor.shape) > 1)

    def has_labels(self) -> bool:
        """By name alone, for a lone vector beside the features could as well be row numbers."""
        return not self._tensors.keys().isdisjoint(_LABEL_NAMES)

    def labels(self) -> Array:
        return self._choose("labels", _LABEL_NAMES, lambda _: len(self._tensors) == 1)
