"""How weights and bias lie in one flat, padded vector of parameters, as kernels and solvers hold them."""

from typing import Any, NamedTuple

import numpy as np
from numba.extending import register_jitable
from numpy.typing import DTypeLike, NDArray

from fastsoftmax.kernels.machine import policy
from fastsoftmax.kernels.machine.compiler import entry
from fastsoftmax.kernels.machine.pool import parallel, team_for
from fastsoftmax.kernels.machine.vectors import LINE_BYTES, ceil_div, minimum
from fastsoftmax.kernels.packing import Strided, copy_block

Array = NDArray[Any]
# A matrix is copied in squares of this side.
_PIECE = 128
_lanes_of = register_jitable(policy.lanes_of)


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

    def pack(self, weights: Array, bias: Array | None, dtype: np.dtype[Any]) -> Array:
        parameters = aligned_zeros(self.size, dtype)
        copy_matrix(weights.astype(dtype, copy=not weights.flags.aligned), self.weights(parameters))
        if bias is not None:
            self.bias(parameters)[:] = bias
        return parameters

    def unpack(self, parameters: Array) -> tuple[Array, Array]:
        weights = np.empty((self.features, self.classes), parameters.dtype)
        copy_matrix(self.weights(parameters), weights)
        return weights, self.bias(parameters).copy()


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
    """A vector that starts on a cache line, so that no load straddles two."""
    itemsize = np.dtype(dtype).itemsize
    padded = np.zeros(size + LINE_BYTES // itemsize, dtype)
    start = -padded.ctypes.data % LINE_BYTES // itemsize
    return padded[start : start + size]


def aligned_copy(vector: Array) -> Array:
    copy = aligned_zeros(len(vector), vector.dtype)
    copy[:] = vector
    return copy


@parallel
def _copy_piece(task: int, worker: int, source: Strided, target: Strided, rows: int, columns: int) -> None:
    across = ceil_div(columns, _PIECE)
    r, c = task // across * _PIECE, task % across * _PIECE
    copy_block(
        source.data + r * source.down + c * source.across, source.down, source.across,
        target.data + r * target.down + c * target.across, target.down, target.across,
        minimum(_PIECE, rows - r), minimum(_PIECE, columns - c),
    )  # fmt: skip


@entry
def _copy(team: int, source: Strided, target: Strided, rows: int, columns: int) -> None:
    _copy_piece(team, ceil_div(rows, _PIECE) * ceil_div(columns, _PIECE), source, target, rows, columns)


def copy_matrix(source: Array, target: Array) -> None:
    """target[:] = source, for aligned floats of one dtype and shape. It transposes faster than NumPy."""
    if source.size < 2048:
        target[:] = source
        return
    sides = [(each, *(step // each.itemsize for step in each.strides)) for each in (source, target)]
    _copy[source.dtype](team_for(2 * source.size * policy.MEMORY_WORK), *sides, *source.shape)
