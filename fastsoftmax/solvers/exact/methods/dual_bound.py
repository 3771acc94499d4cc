"""The lower bound on f* that dual ascent's residuals give. docs/exact.md derives it."""

import math
from collections.abc import Iterator

import numpy as np

from fastsoftmax.kernels.drivers.blocks import Block
from fastsoftmax.kernels.fitting.algebra import dot
from fastsoftmax.kernels.fitting.penalty import Penalty
from fastsoftmax.kernels.operands.layout import aligned_copy
from fastsoftmax.kernels.runtime.compiler import FLOAT64
from fastsoftmax.kernels.simd.dtypes import computable
from fastsoftmax.problem.objective import Figures
from fastsoftmax.problem.scaled_objective import ScaledObjective
from fastsoftmax.solvers.exact import plan
from fastsoftmax.solvers.exact.certificate import bias_step, bound_from
from fastsoftmax.support.arrays import Array

_RUN_VALUES = 1 << 17
# The sums over rows are each in doubt by this many roundings.
_ROUNDINGS = 2


def _runs_by_label(objective: ScaledObjective) -> Iterator[tuple[int, Array, Array]]:
    """A label, some of its rows, and their shares of the total weight."""
    block, classes = objective.data.first_block(), len(objective.shares)
    rows = block.row_numbers(np.arange(block.count))
    labels = block.targets.labels[rows]
    rows = rows[np.argsort(labels.astype(np.min_scalar_type(classes)), kind="stable")]
    for label, own in enumerate(np.split(rows, np.cumsum(np.bincount(labels)))):
        for first in range(0, len(own), step := max(_RUN_VALUES // classes, 1)):
            run = own[first : first + step]
            yield label, run, block.weights_of(run) / objective.data.total_weight


def _both_sides(block: Block, residuals: Array, rows: Array) -> Array:
    """Some rows' residuals, with a column for each class."""
    return residuals[rows] * np.array([-1, 1], residuals.dtype) if block.targets.sigmoid else residuals[rows]


def _exchanges(block: Block, own: Array, label: int, rows: Array) -> Array:
    """For the rows of one label, q of the label times q of each other class."""
    soft, smoothing = block.targets.soft.data, block.targets.smoothing
    q = own + smoothing / own.shape[1]
    if soft is None:
        q[:, label] += 1 - smoothing
    else:
        q += (1 - smoothing) * computable(soft[rows])
    q *= np.maximum(q[:, label, None], 0)
    q[:, label] = 0
    return q


def balance(objective: ScaledObjective, residuals: Array) -> Array:
    """Make each class's residuals sum to zero, as a free bias demands. Return their means, which show if so.

    Each row moves probability between its label and the other classes, as a small step of the bias would.
    """
    if not objective.fit_bias:
        return np.zeros(objective.layout.classes)
    block, classes = objective.data.first_block(), len(objective.shares)
    residuals[:, objective.absent] = 0
    lines, flows, excess = residuals.shape[1], np.zeros((classes, classes)), np.zeros(classes)
    for label, rows, shares in (runs := list(_runs_by_label(objective))):
        own = _both_sides(block, residuals, rows)
        excess += np.einsum("i,ic->c", shares, own)
        flows[label] += np.einsum("i,ic->c", shares, _exchanges(block, own, label, rows))
    step, _, move = bias_step(objective, flows + flows.T, excess)
    if move > plan.PROVING_MOVE:
        return excess[-lines:]
    excess.fill(0)
    for label, rows, shares in runs:
        own = _both_sides(block, residuals, rows)
        moves = _exchanges(block, own, label, rows) * (step - step[label]).astype(own.dtype)
        moves[:, label] = -moves.sum(axis=1)
        own += moves
        residuals[rows] = own[:, -lines:]
        excess += np.einsum("i,ic->c", shares, own)
    return excess[-lines:]


def _offset_term(objective: ScaledObjective, residuals: Array) -> float:
    block, total = objective.data.first_block(), 0.0
    if block.targets.offsets is not None:
        for label, rows, shares in _runs_by_label(objective):
            offsets = block.targets.offsets[rows]
            leads = offsets - offsets[:, label, None]
            total += float(np.einsum("i,ic,ic->", shares, _both_sides(block, residuals, rows), leads))
    return total


def dual_bound(
    objective: ScaledObjective,
    penalty: Penalty,
    parameters: Array,
    residuals: Array,
    excess: Array,
    slopes: Array,
) -> tuple[Figures, float]:
    """A point's figures and a bound on its f - f*. `excess` is from `balance`. It fills in the slopes."""
    layout, scale = objective.layout, 1 / objective.data.total_weight
    sums, entropy = objective.data.first_block().dual_sums(parameters, residuals, slopes, scale)
    figures = objective.figures(parameters, penalty, sums.loss * scale, sums.errors * scale)
    layout.bias(slopes)[:] = excess
    rounding, value = _ROUNDINGS * float(np.finfo(residuals.dtype).eps), figures.objective
    if not abs(excess).sum() <= rounding * value + plan.SLOPE_NOISE * len(excess) * math.sqrt(value):
        return figures, math.inf
    divergence = figures.loss - entropy * scale - _offset_term(objective, residuals) - dot(slopes, parameters)
    bound = bound_from(objective, penalty, value, parameters, aligned_copy(slopes), divergence)
    # Large terms of the scores that cancel leave more doubt than the objective's own rounding.
    terms = float((objective.spreads * objective.feature_dots(parameters, parameters)).sum(dtype=FLOAT64))
    return figures, bound + rounding * (value + math.sqrt(value * terms / objective.rows))
