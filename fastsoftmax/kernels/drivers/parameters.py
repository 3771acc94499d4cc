"""Weights and bias into a vector of parameters, and out again."""

from typing import Any

import numpy as np

from fastsoftmax.kernels.micro.packing import copy_block
from fastsoftmax.kernels.operands.layout import Layout, aligned_zeros
from fastsoftmax.kernels.operands.matrices import Strided
from fastsoftmax.kernels.runtime import costs
from fastsoftmax.kernels.runtime.compiler import entry
from fastsoftmax.kernels.runtime.pool import parallel, team_for
from fastsoftmax.kernels.simd.vectors import ceil_div, minimum
from fastsoftmax.support.arrays import Array

# A matrix is copied in squares of this side.
_PIECE = 128


@parallel
def _copy_piece(task: int, worker: int, source: Strided, target: Strided, rows: int, columns: int) -> None:
    across = ceil_div(columns, _PIECE)
    r, c = task // across * _PIECE, task % across * _PIECE
    copy_block(
        source.data + r * source.down + c * source.across,
        source.down,
        source.across,
        target.data + r * target.down + c * target.across,
        target.down,
        target.across,
        minimum(_PIECE, rows - r),
        minimum(_PIECE, columns - c),
    )


@entry
def _copy(team: int, source: Strided, target: Strided, rows: int, columns: int) -> None:
    _copy_piece(team, ceil_div(rows, _PIECE) * ceil_div(columns, _PIECE), source, target, rows, columns)


def _copy_matrix(source: Array, target: Array) -> None:
    """target[:] = source, for aligned floats of one dtype and shape. It transposes faster than NumPy."""
    if source.size < 2048:
        target[:] = source
        return
    sides = [(each, *(step // each.itemsize for step in each.strides)) for each in (source, target)]
    _copy[source.dtype](team_for(2 * source.size * costs.MEMORY_WORK), *sides, *source.shape)


def pack(layout: Layout, weights: Array, bias: Array | None, dtype: np.dtype[Any]) -> Array:
    parameters = aligned_zeros(layout.size, dtype)
    if weights.strides[int(layout.sparse)] == weights.itemsize != dtype.itemsize:  # converted on the way
        layout.weights(parameters)[:] = weights
    else:
        _copy_matrix(weights.astype(dtype, copy=not weights.flags.aligned), layout.weights(parameters))
    if bias is not None:
        layout.bias(parameters)[:] = bias
    return parameters


def unpack(layout: Layout, parameters: Array) -> tuple[Array, Array]:
    weights = np.empty((layout.features, layout.classes), parameters.dtype)
    _copy_matrix(layout.weights(parameters), weights)
    return weights, layout.bias(parameters).copy()
