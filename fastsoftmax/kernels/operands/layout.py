"""How weights and bias lie in one flat, padded vector of parameters, as kernels and solvers hold them."""

from typing import NamedTuple

import numpy as np
from numba.extending import register_jitable
from numpy.typing import DTypeLike

from fastsoftmax.kernels.runtime import cpu
from fastsoftmax.kernels.runtime.cpu import LINE_BYTES
from fastsoftmax.support.arrays import Array

# Aligning a vector of up to this many elements takes longer than it saves.
_SHORT = 128

_lanes_of = register_jitable(cpu.lanes_of)


class Layout(NamedTuple):
    """Weights come first: a line for each class if X is dense, for each feature if it is sparse.

    The bias follows. All padding is zero.
    """

    features: int
    classes: int
    sparse: bool
    pitch: int  # elements from one line to the next
    bias_start: int
    size: int

    def weights(self, parameters: Array) -> Array:
        """A (features, classes) view."""
        lines, used = (self.features, self.classes) if self.sparse else (self.classes, self.features)
        matrix = parameters[: lines * self.pitch].reshape(lines, self.pitch)[:, :used]
        return matrix if self.sparse else matrix.T

    def bias(self, parameters: Array) -> Array:
        return parameters[self.bias_start : self.bias_start + self.classes]


@register_jitable
def lay_out(features: int, classes: int, sparse: bool, itemsize: int) -> Layout:
    line = LINE_BYTES // itemsize
    lines, used = (features, classes) if sparse else (classes, features)
    width = _lanes_of(itemsize)
    pitch = -(-used // width) * width
    if sparse and 4 * pitch > 5 * used:  # sparse kernels can mask instead, and their weights are large
        pitch = used
    if not sparse and pitch % (8 * line) == 0:  # or the lines would crowd into a few cache sets
        pitch += line
    bias_start = -(-lines * pitch // line) * line
    return Layout(features, classes, sparse, pitch, bias_start, bias_start + -(-classes // line) * line)


def aligned_zeros(size: int, dtype: DTypeLike) -> Array:
    """A vector that starts on a cache line, so that no load straddles two. A short one need not."""
    if size <= _SHORT:
        return np.zeros(size, dtype)
    itemsize = np.dtype(dtype).itemsize
    padded = np.zeros(size + LINE_BYTES // itemsize, dtype)
    start = -padded.__array_interface__["data"][0] % LINE_BYTES // itemsize
    return padded[start : start + size]


def aligned_copy(vector: Array) -> Array:
    copy = aligned_zeros(len(vector), vector.dtype)
    copy[:] = vector
    return copy


def padded(by_feature: Array, dtype: DTypeLike) -> Array:
    """With zeros up to any layout's pitch."""
    vector = aligned_zeros(len(by_feature) + 32, dtype)
    vector[: len(by_feature)] = by_feature
    return vector
