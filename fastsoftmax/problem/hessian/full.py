"""The mean loss's Hessian over every row and parameter: its product with a vector, and its diagonal."""

import numpy as np

from fastsoftmax.data.dataset import Dataset
from fastsoftmax.kernels.drivers.blocks import Block
from fastsoftmax.kernels.fitting.moments import Entries, run_moments
from fastsoftmax.kernels.operands.layout import aligned_copy, aligned_zeros
from fastsoftmax.kernels.operands.matrices import Order
from fastsoftmax.kernels.runtime.pool import team_for
from fastsoftmax.support.arrays import Array


def _block_product(
    block: Block, parameters: Array, step: Array, scale: float, cushion: float
) -> tuple[Array]:
    out = aligned_zeros(len(step), step.dtype)
    block.sums(aligned_copy(parameters), out, scale, step=aligned_copy(step), cushion=cushion)
    return (out,)


def hessian_product(data: Dataset, parameters: Array, step: Array, out: Array, cushion: float) -> None:
    """out = Hessian step, in one pass. The data must have a line of weights for each class."""
    assert not data.targets.sigmoid
    if data.in_memory:
        data.first_block().sums(parameters, out, 1 / data.total_weight, step=step, cushion=cushion)
    else:
        out[:] = data.total(_block_product, parameters, step, 1 / data.total_weight, cushion)[0]


def _block_diagonal(block: Block, parameters: Array, scale: float, cushion: float) -> tuple[Array]:
    parameters, out = aligned_copy(parameters), aligned_zeros(len(parameters), parameters.dtype)
    for first, end in block.score_spans(4 * block.row_work):
        numbers = block.row_numbers(np.arange(first, end))
        p = block.probabilities(parameters, first, end, cushion)
        curvatures = p * (1 - p)
        # Where p is nearly 1, the sum of the others has the digits that 1 - p has lost.
        likeliest = np.arange(len(p)), p.argmax(axis=1)
        peaks, p[likeliest] = p[likeliest], 0
        curvatures[likeliest] = peaks * p.sum(axis=1)
        curvatures *= scale * block.weights_of(numbers)[:, None]
        count, classes = p.shape
        entries = Entries(np.arange(count + 1) * classes, np.tile(np.arange(classes, dtype=np.int32), count))
        rows = block.in_order(Order(numbers, count, True))
        run_moments[out.dtype](team_for(count * block.row_work), rows, entries, curvatures, True, out)
    return (out,)


def hessian_diagonal(data: Dataset, parameters: Array, cushion: float) -> Array:
    """Laid out as parameters."""
    return aligned_copy(data.total(_block_diagonal, parameters, 1 / data.total_weight, cushion)[0])
