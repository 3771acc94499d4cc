"""The mean loss's Hessian over every row and parameter: its product with a vector, and its diagonal."""

from typing import Any

import numpy as np

from fastsoftmax.data.dataset import Dataset
from fastsoftmax.kernels.drivers.blocks import Block
from fastsoftmax.kernels.drivers.multiply import product
from fastsoftmax.kernels.operands.layout import aligned_copy, aligned_zeros
from fastsoftmax.kernels.operands.rows import is_sparse
from fastsoftmax.problem.hessian.curvatures import Place, other_roots, runs
from fastsoftmax.support.arrays import Array


def _block_product(
    block: Block, parameters: Array, step: Array, scale: float, cushion: float
) -> tuple[Array]:
    out = aligned_zeros(len(step), step.dtype)
    block.sums(aligned_copy(parameters), out, scale, step=aligned_copy(step), cushion=cushion)
    return (out,)


def hessian_product(data: Dataset, parameters: Array, step: Array, out: Array, cushion: float) -> None:
    """out = Hessian step, in one pass."""
    if data.in_memory:
        data.first_block().sums(parameters, out, 1 / data.total_weight, step=step, cushion=cushion)
    else:
        out[:] = data.total(_block_product, parameters, step, 1 / data.total_weight, cushion)[0]


def times(a: Any, b: Any) -> Array:
    """The product of dense or sparse matrices, with the same bits at any thread count."""
    if not is_sparse(a):
        return product(a, b)
    return (a @ b).toarray() if is_sparse(b) else a @ b


def _block_moments(block: Block, place: Place) -> tuple[Array, Array]:
    layout, (sums, squares) = block.layout, np.zeros((2, block.layout.size))
    for run in runs(block, place, 2 * block.row_work, copied=True):
        X, curvatures = (
            block.centred(run.numbers),
            np.ascontiguousarray((run.lines * other_roots(run.lines)).T),
        )
        for moment, powers in ((sums, X), (squares, X * X)):
            layout.weights(moment)[:] += times(powers.T, curvatures)
            layout.bias(moment)[:] += curvatures.sum(axis=0)
    return sums, squares


def hessian_moments(data: Dataset, parameters: Array, cushion: float) -> tuple[Array, ...]:
    """Each class's line for its own bias, and the diagonal: sums of curvature times x and x². In float64."""
    return tuple(
        map(aligned_copy, data.total(_block_moments, Place(parameters, 1 / data.total_weight, cushion)))
    )


def _block_curvatures(block: Block, parameters: Array, scale: float) -> tuple[Array]:
    out = aligned_zeros(len(parameters), parameters.dtype)
    block.curvature_sums(aligned_copy(parameters), out, scale)
    return (out,)


def curvature_sums(data: Dataset, parameters: Array) -> Array:
    """The first of those alone, in one ordinary pass and in any dtype."""
    return aligned_copy(data.total(_block_curvatures, parameters, 1 / data.total_weight)[0])
