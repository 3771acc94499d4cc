"""A sigmoid's quadratic model on some sparse columns, with the bias always at its own minimum.

Its state is the weights, and `moves`: how far they have moved each row's score, times the row's depth, which is
the root of its curvature.
"""

from typing import NamedTuple

from fastsoftmax.kernels.descent.matrix_lasso import Lasso
from fastsoftmax.kernels.descent.sites import Fitting
from fastsoftmax.kernels.runtime.compiler import Floats, Indices, Labels, inlined, outlined, serial
from fastsoftmax.kernels.runtime.pointers import as_indices, as_labels, null
from fastsoftmax.kernels.runtime.pool import ALONE, parallel
from fastsoftmax.kernels.simd.vectors import allocate, ceil_div, fma, magnitude, maximum, minimum
from fastsoftmax.kernels.solver.algebra import run_combine

TASK_COLUMNS = 16

_combine = run_combine.function


class Transposed(NamedTuple):
    """A sparse matrix by columns, with no row twice in one."""

    starts: Indices
    positions: Labels
    values: Floats


class ColumnModel(NamedTuple):
    """Each line has a number for each listed weight."""

    count: int
    X: Transposed  # of the listed columns, times the rows' depths
    lasso: Lasso  # whose slopes stay those at the origins
    origins: Floats
    previous: Floats  # the weights after the sweep before
    couplings: Floats  # with the bias
    curvatures: Floats
    ridges: Floats
    compliance: float  # the inverse of the bias's curvature, or 0 if there is no bias


@outlined
def add_column(X: Transposed, a: int, factor: float, moves: Floats) -> None:
    for e in range(X.starts[a], X.starts[a + 1]):
        place = moves + X.positions[e]
        place[0] = fma(X.values[e], factor, place[0])


@outlined
def _dot_column(X: Transposed, a: int, moves: Floats) -> float:
    first, end, even, odd = X.starts[a], X.starts[a + 1], 0.0, 0.0
    for pair in range((end - first) >> 1):
        e = first + 2 * pair
        even = fma(X.values[e], moves[X.positions[e]], even)
        odd = fma(X.values[e + 1], moves[X.positions[e + 1]], odd)
    return even + odd + (X.values[end - 1] * moves[X.positions[end - 1]] if (end - first) & 1 else 0.0)


@inlined
def bias_move(model: ColumnModel) -> float:
    slope = model.lasso.slopes[model.count] if model.compliance else 0.0
    for a in range(model.count):
        slope = fma(model.couplings[a], model.lasso.values[a] - model.origins[a], slope)
    return -slope * model.compliance


@serial
def model_value(model: ColumnModel, moves: Floats, pitch: int, l1: float) -> float:
    """But for a constant. `pitch` is the moves' padded length."""
    value = _combine(ALONE, pitch, null(moves), 0.5, moves, 0.0, null(moves), moves)
    for a in range(model.count):
        step = model.lasso.values[a] - model.origins[a]
        value += step * (model.lasso.slopes[a] + step * model.ridges[a] / 2)
        value += l1 * (magnitude(model.lasso.values[a]) - magnitude(model.origins[a]))
    return value - bias_move(model) ** 2 / (2 * model.compliance) if model.compliance else value


@inlined
def slope_of(model: ColumnModel, a: int, bias: float, moves: Floats) -> float:
    slope = model.lasso.slopes[a] + _dot_column(model.X, a, moves) + model.couplings[a] * bias
    return slope + model.ridges[a] * (model.lasso.values[a] - model.origins[a])


@parallel
def _copy_columns(
    task: int, worker: int, model: ColumnModel, X: Transposed, columns: Indices, depths: Floats, l2: float,
    damping: float, jitter: float,
) -> None:  # fmt: skip
    for a in range(task * TASK_COLUMNS, minimum(task * TASK_COLUMNS + TASK_COLUMNS, model.count)):
        squares, coupling, reach, shift = 0.0, 0.0, 0.0, X.starts[columns[a]] - model.X.starts[a]
        for e in range(model.X.starts[a], model.X.starts[a + 1]):
            position, value = X.positions[e + shift], X.values[e + shift]
            reach, value = maximum(magnitude(value), reach), value * depths[position]
            model.X.positions[e], model.X.values[e] = position, value
            squares, coupling = fma(value, value, squares), fma(value, depths[position], coupling)
        model.couplings[a], model.ridges[a] = coupling, l2 + damping * reach
        model.curvatures[a] = squares * (1 + jitter) - coupling**2 * model.compliance + model.ridges[a]
        model.origins[a] = model.previous[a] = model.lasso.values[a]


@serial
def column_model(
    team: int, fitting: Fitting, X: Transposed, columns: Indices, lasso: Lasso, depths: Floats, compliance: float,
    damping: float, jitter: float,
) -> ColumnModel:  # fmt: skip
    """Each weight is damped in proportion to its column's largest value. Release `origins` when done."""
    count, stored = lasso.length - fitting.fit_bias, 0
    for a in range(count):
        stored += X.starts[columns[a] + 1] - X.starts[columns[a]]
    lines = allocate(depths, 6 * count + 1 + stored + ceil_div(stored, 2))
    values = lines + 6 * count + 1
    listed = Transposed(as_indices(lines + 5 * count), as_labels(values + stored), values)
    listed.starts[0] = 0
    for a in range(count):
        listed.starts[a + 1] = listed.starts[a] + X.starts[columns[a] + 1] - X.starts[columns[a]]
    model = ColumnModel(
        count, listed, lasso, lines, lines + count, lines + 2 * count, lines + 3 * count, lines + 4 * count,
        compliance,
    )  # fmt: skip
    _copy_columns(team, ceil_div(count, TASK_COLUMNS), model, X, columns, depths, fitting.l2, damping, jitter)
    return model
