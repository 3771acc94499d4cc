"""Two more sums over the rows: for the sandwich estimate, and for marginal effects."""

from collections.abc import Iterator

import numpy as np

from fastsoftmax.data.dataset import Dataset
from fastsoftmax.kernels.drivers.blocks import Block
from fastsoftmax.kernels.drivers.predict import PROBABILITIES
from fastsoftmax.kernels.operands.layout import aligned_copy
from fastsoftmax.kernels.operands.rows import is_sparse
from fastsoftmax.support.arrays import Array

# The products of this many values stay in the cache.
_RUN_VALUES, _LEAST_RUN = 1 << 17, 256


def _runs(block: Block, parameters: Array, width: int) -> Iterator[tuple[Array, Array, Array, Array]]:
    """Row numbers; and with a column for each, the weights, centred features and a 1, and probabilities."""
    parameters = aligned_copy(parameters)
    features = block.layout.features
    step = max(_RUN_VALUES // width, _LEAST_RUN)
    for first in range(0, block.count, step):
        end = min(first + step, block.count)
        rows, x = block.row_numbers(np.arange(first, end)), np.ones((features + 1, end - first))
        x[:-1] = (values.toarray() if is_sparse(values := block.copied(rows)) else values).T
        if block.center is not None:
            x[:-1] -= block.center[:features, None]
        weights = np.ones(len(rows)) if block.targets.weights is None else block.targets.weights[rows]
        yield rows, weights, x, block.numbers(parameters, first, end, PROBABILITIES).T.copy()


def _outer(a: Array, b: Array) -> Array:
    return (a[:, None] * b).reshape(-1, a.shape[1])


def _block_scores(block: Block, parameters: Array, others: Array) -> tuple[Array]:
    size, soft = len(others) * (block.layout.features + 1), block.targets.soft.data
    total = np.zeros((size, size))
    for rows, weights, x, p in _runs(block, parameters, size):
        targets = block.targets.labels[rows] == others[:, None] if soft is None else soft[rows].T[others]
        scores = _outer(p[others] - targets, x := x * np.sqrt(weights))
        total += scores @ scores.T
        if soft is not None:  # a row of shares stands for its members, who differ among themselves
            total -= (means := _outer(targets, x)) @ means.T
            for c, shares in enumerate(targets):
                own = slice(c * len(x), (c + 1) * len(x))
                total[own, own] += (x * shares) @ x.T
    return (total,)


def score_products(data: Dataset, parameters: Array, others: Array) -> Array:
    """The mean outer product of the rows' gradients, over these classes' coefficients."""
    return data.total(_block_scores, parameters, others)[0] / data.total_weight


def _block_pairs(block: Block, parameters: Array, slopes: Array) -> tuple[Array]:
    first, second = np.triu_indices(block.layout.classes, 1)
    # The sum is taken with the probabilities or with their means of the slopes, whichever are fewer.
    early = len(slopes) < block.layout.classes
    sizes = min(slopes.shape), len(first), len(slopes)
    total = np.zeros(sizes)
    for _, weights, x, p in _runs(block, parameters, sizes[0] * min(sizes[1:]) + max(sizes[1:])):
        lead, pairs = (slopes @ p if early else p) * weights, p[first] * p[second]
        if len(pairs) <= len(x):
            total += (_outer(lead, pairs) @ x.T).reshape(sizes)
        else:
            total += (_outer(lead, x) @ pairs.T).reshape(len(lead), len(x), -1).swapaxes(1, 2)
    return (total if early else np.tensordot(slopes, total, 1),)


def marginal_effects(data: Dataset, parameters: Array, others: Array) -> tuple[Array, Array]:
    """The mean of ∂p / ∂x as (features, classes), and its gradient in the other classes' coefficients.

    With b the mean of a feature's weights w under p, the effect on class c is the sum over other classes m of
    p[c] p[m] (w[c] - w[m]). Its slope in m's score is p[c] p[m] (2 b - w[c] - w[m]).
    """
    weights, (features, classes, *_) = data.layout.weights(parameters), data.layout
    sums = data.total(_block_pairs, parameters, np.vstack([weights, np.ones(classes)]))[0] / data.total_weight
    first, second = np.triu_indices(classes, 1)
    moments = np.zeros((features + 1, classes, classes, features + 1))
    moments[:, first, second] = moments[:, second, first] = sums
    pairs, own, every = moments[-1], np.arange(features), np.arange(classes)
    effects = ((weights[:, :, None] - weights[:, None]) * pairs[..., -1]).sum(axis=2)
    gradient = 2 * moments[:-1] - (weights[:, :, None] + weights[:, None])[..., None] * pairs
    gradient[own, :, :, own] -= pairs[..., -1]
    gradient[:, every, every] = -gradient.sum(axis=2)
    return effects, gradient[:, :, others].reshape(features, classes, len(others) * (features + 1))
