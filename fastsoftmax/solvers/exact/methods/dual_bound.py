"""The lower bound on f* that dual ascent's residuals give. docs/exact.md derives it."""

import math

import numpy as np

from fastsoftmax.kernels.drivers.blocks import Block
from fastsoftmax.kernels.fitting.algebra import dot
from fastsoftmax.kernels.fitting.balancing import LabelRuns, run_balance
from fastsoftmax.kernels.fitting.penalty import Penalty
from fastsoftmax.kernels.operands.layout import aligned_copy
from fastsoftmax.kernels.runtime import costs
from fastsoftmax.kernels.runtime.compiler import FLOAT64
from fastsoftmax.kernels.runtime.pool import team_for
from fastsoftmax.problem.objective import Figures
from fastsoftmax.problem.scaled_objective import ScaledObjective
from fastsoftmax.solvers.exact import plan
from fastsoftmax.solvers.exact.certificate import bias_step, bound_from
from fastsoftmax.solvers.exact.methods.dual_rows import SweptRows
from fastsoftmax.support.arrays import Array

_RUN_VALUES = 1 << 17
# Balancing takes this much work for each residual, and for each row as much as for so many more.
_VALUE_WORK, _ROW_VALUES = 4 * costs.MEMORY_WORK, 8
# The sums over rows are each in doubt by this many roundings.
_ROUNDINGS = 2


def _runs_by_label(block: Block, classes: int) -> tuple[Array, Array]:
    """The rows that count, in order of their labels; and where short runs of one label start, and end."""
    rows = block.row_numbers(np.arange(block.count))
    labels = block.targets.labels[rows]
    ends = np.cumsum(np.bincount(labels))
    cuts = np.arange(0, block.count, max(_RUN_VALUES // classes, 1))
    return rows[np.argsort(labels.astype(np.min_scalar_type(classes)), kind="stable")], np.union1d(cuts, ends)


def balance(objective: ScaledObjective, residuals: Array) -> Array:
    """Make each class's residuals sum to zero, as a free bias demands. Return their means, which show if so.

    Each row moves probability between its label and the other classes, as a small step of the bias would.
    """
    if not objective.fit_bias:
        return np.zeros(objective.layout.classes)
    block, classes, total = objective.data.first_block(), len(objective.shares), objective.data.total_weight
    residuals[:, objective.absent] = 0
    rows, starts = _runs_by_label(block, classes)
    count, work = len(starts) - 1, len(rows) * (classes + _ROW_VALUES) * _VALUE_WORK
    runs = LabelRuns(classes, rows, starts, np.zeros((count, classes)), np.zeros((count, classes)))

    def excess_after(step: Array | None) -> Array:
        runs.excess.fill(0)
        for first, end in costs.spans(count, work / count):
            run_balance[residuals.dtype](team_for(work), block.targets, residuals, step, runs, first, end)
        return runs.excess.sum(axis=0) / total

    excess, flows = excess_after(None), np.zeros((classes, classes))
    for label, own in zip(block.targets.labels[rows[starts[:-1]]], runs.flows, strict=True):
        flows[label] += own / total
    step, _, move = bias_step(objective, flows + flows.T, excess)
    if move <= plan.PROVING_MOVE:
        excess = excess_after(np.ascontiguousarray(step, FLOAT64))
    return excess[-objective.layout.classes :]


def _offset_term(objective: ScaledObjective, residuals: Array) -> float:
    """The mean of residuals · offsets. The label's offset is taken from all, so that nothing cancels."""
    block, total = objective.data.first_block(), 0.0
    targets, length = block.targets, max(_RUN_VALUES // len(objective.shares), 1)
    if targets.offsets is None:
        return 0.0
    for first in range(0, block.count, length):
        rows = block.row_numbers(np.arange(first, min(first + length, block.count)))
        leads = targets.offsets[rows] - targets.offsets[rows, targets.labels[rows], None]
        own = residuals[rows] * [-1, 1] if targets.sigmoid else residuals[rows]
        total += float(np.einsum("i,ic,ic->", block.weights_of(rows), own, leads))
    return total / objective.data.total_weight


def dual_bound(
    objective: ScaledObjective,
    penalty: Penalty,
    parameters: Array,
    swept: SweptRows,
    residuals: Array,
    slopes: Array,
) -> tuple[Figures, float]:
    """A point's figures and a bound on its f - f*. It balances the residuals, and fills in their slopes."""
    layout, scale = objective.layout, 1 / objective.data.total_weight
    excess = balance(swept.objective, residuals)
    sums, entropy = objective.data.first_block().dual_sums(parameters, residuals, swept.places, slopes, scale)
    figures = objective.figures(parameters, penalty, sums.loss * scale, sums.errors * scale)
    layout.bias(slopes)[:] = excess
    rounding, value = _ROUNDINGS * float(np.finfo(residuals.dtype).eps), figures.objective
    if not abs(excess).sum() <= rounding * value + plan.SLOPE_NOISE * len(excess) * math.sqrt(value):
        return figures, math.inf
    divergence = (
        figures.loss - entropy * scale - _offset_term(swept.objective, residuals) - dot(slopes, parameters)
    )
    bound = bound_from(objective, penalty, value, parameters, aligned_copy(slopes), divergence)
    # Large terms of the scores that cancel leave more doubt than the objective's own rounding.
    terms = float((objective.spreads * objective.feature_dots(parameters, parameters)).sum(dtype=FLOAT64))
    return figures, bound + rounding * (value + math.sqrt(value * terms / objective.rows))
