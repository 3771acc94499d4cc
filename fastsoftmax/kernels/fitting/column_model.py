"""The loss's quadratic model in some weights of sparse X, for coordinate descent.

With p a row's probabilities and d the moves of its scores, its curvature is Σ p d² - (Σ p d)². So the state,
`moves`, has a line of √p d for each class and a last one of Σ p d, all times the root of the row's weight.
A sigmoid needs only the last line, with √(p (1 - p)) d, and its bias is always at its own minimum.
"""

from typing import NamedTuple

from fastsoftmax.kernels.fitting.algebra import TINY, add_multiple, run_combine
from fastsoftmax.kernels.fitting.matrix_lasso import JITTER, Lasso
from fastsoftmax.kernels.fitting.points import Fitting
from fastsoftmax.kernels.fitting.roots import Roots
from fastsoftmax.kernels.fitting.supports import Support
from fastsoftmax.kernels.runtime.compiler import Floats, Indices, Labels, inlined, outlined, serial
from fastsoftmax.kernels.runtime.pointers import as_indices, as_labels, null
from fastsoftmax.kernels.runtime.pool import ALONE, parallel
from fastsoftmax.kernels.simd.vectors import (
    STACK_LENGTH,
    allocate,
    ceil_div,
    clear,
    fma,
    magnitude,
    maximum,
    minimum,
    on_stack,
    release,
    sqrt,
)

TASK_WEIGHTS = 16
# Threads share a long column, in leaves of at least this many values. A short one would not repay a wait.
LEAF_VALUES = 1024

_combine = run_combine.function


class Transposed(NamedTuple):
    """A sparse matrix by columns, with no row twice in one. X's last column is the bias's."""

    starts: Indices
    positions: Labels
    values: Floats


class ColumnModel(NamedTuple):
    """Each line has a number for each listed weight."""

    length: int
    X: Transposed  # what each weight adds to the moves. A softmax's second half goes to the last line
    classes: int  # lines of moves before that one
    pitch: int  # of those lines
    lasso: Lasso  # whose slopes stay those at the origins
    origins: Floats
    previous: Floats  # the weights after the sweep before
    couplings: Floats  # with a sigmoid's bias
    curvatures: Floats
    ridges: Floats  # with the damping
    compliance: float  # the inverse of that bias's curvature, or 0


@inlined
def _count_leaves(count: int) -> int:
    return minimum(count // LEAF_VALUES, STACK_LENGTH)


@inlined
def _leaf(first: int, end: int, leaves: int, number: int) -> tuple[int, int]:
    return first + (end - first) * number // leaves, first + (end - first) * (number + 1) // leaves


@outlined
def _add(X: Transposed, first: int, end: int, factor: float, moves: Floats) -> None:
    for e in range(first, end):
        place = moves + X.positions[e]
        place[0] = fma(X.values[e], factor, place[0])


@parallel
def _add_leaf(
    number: int, worker: int, X: Transposed, first: int, end: int, factor: float, moves: Floats
) -> None:
    start, stop = _leaf(first, end, _count_leaves(end - first), number)
    _add(X, start, stop, factor, moves)


@inlined
def add_column(team: int, X: Transposed, a: int, factor: float, moves: Floats) -> None:
    first, end = X.starts[a], X.starts[a + 1]
    if end - first < 2 * LEAF_VALUES:
        _add(X, first, end, factor, moves)
    else:
        _add_leaf(team, _count_leaves(end - first), X, first, end, factor, moves)


@outlined
def _dot(X: Transposed, first: int, end: int, moves: Floats) -> float:
    even = odd = 0.0
    for pair in range((end - first) >> 1):
        e = first + 2 * pair
        even = fma(X.values[e], moves[X.positions[e]], even)
        odd = fma(X.values[e + 1], moves[X.positions[e + 1]], odd)
    return even + odd + (X.values[end - 1] * moves[X.positions[end - 1]] if (end - first) & 1 else 0.0)


@parallel
def _dot_leaf(
    number: int, worker: int, X: Transposed, first: int, end: int, moves: Floats, sums: Floats
) -> None:
    start, stop = _leaf(first, end, _count_leaves(end - first), number)
    sums[number] = _dot(X, start, stop, moves)


@inlined
def _shared_dot(team: int, X: Transposed, first: int, end: int, moves: Floats) -> float:
    if end - first < 2 * LEAF_VALUES:
        return _dot(X, first, end, moves)
    sums, leaves, total = on_stack(moves), _count_leaves(end - first), 0.0
    _dot_leaf(team, leaves, X, first, end, moves, sums)
    for number in range(leaves):
        total += sums[number]
    return total


@inlined
def bias_move(model: ColumnModel) -> float:
    slope = model.lasso.slopes[model.length] if model.compliance else 0.0
    for a in range(model.length):
        slope = fma(model.couplings[a], model.lasso.values[a] - model.origins[a], slope)
    return -slope * model.compliance


@serial
def model_value(team: int, model: ColumnModel, moves: Floats) -> float:
    """The model and the L1 penalty at the present weights, up to a constant."""
    last, nothing = moves + model.classes * model.pitch, null(moves)
    value = _combine(team, model.classes * model.pitch, nothing, 0.5, moves, 0.0, nothing, moves)
    value += _combine(team, model.pitch, nothing, -0.5 if model.classes else 0.5, last, 0.0, nothing, last)
    for a in range(model.length):
        step = model.lasso.values[a] - model.origins[a]
        value += step * (model.lasso.slopes[a] + step * model.ridges[a] / 2)
        value += model.lasso.kinks[a] * (magnitude(model.lasso.values[a]) - magnitude(model.origins[a]))
    return value - bias_move(model) ** 2 / (2 * model.compliance) if model.compliance else value


@inlined
def slope_of(team: int, model: ColumnModel, a: int, bias: float, moves: Floats) -> float:
    first, end = model.X.starts[a], model.X.starts[a + 1]
    middle = (first + end) >> 1 if model.classes else end
    slope = model.lasso.slopes[a] + _shared_dot(team, model.X, first, middle, moves)
    slope -= _shared_dot(team, model.X, middle, end, moves)
    return slope + model.couplings[a] * bias + model.ridges[a] * (model.lasso.values[a] - model.origins[a])


@outlined
def _list_sigmoid(model: ColumnModel, a: int, X: Transposed, column: int, depths: Floats) -> None:
    squares, coupling, shift = 0.0, 0.0, X.starts[column] - model.X.starts[a]
    for e in range(model.X.starts[a], model.X.starts[a + 1]):
        row = X.positions[e + shift]
        value = X.values[e + shift] * depths[row]
        model.X.positions[e], model.X.values[e] = row, value
        squares, coupling = fma(value, value, squares), fma(value, depths[row], coupling)
    model.couplings[a], model.curvatures[a] = coupling, squares


@outlined
def _list_softmax(
    model: ColumnModel, a: int, X: Transposed, column: int, c: int, roots: Roots, totals: Floats
) -> None:
    own, squares, listed, first = roots.lines + c * roots.pitch, 0.0, model.X, model.X.starts[a]
    count = X.starts[column + 1] - X.starts[column]
    for i in range(count):
        row, value = X.positions[X.starts[column] + i], X.values[X.starts[column] + i]
        listed.positions[first + i] = c * roots.pitch + row
        listed.positions[first + count + i] = roots.classes * roots.pitch + row
        listed.values[first + i] = value * sqrt(own[row] * totals[row])
        listed.values[first + count + i] = value * own[row]
        squares = fma(value * value, own[row] * (totals[row] - own[row]), squares)
    model.couplings[a], model.curvatures[a] = 0.0, squares


@parallel
def _list_weights(
    task: int,
    worker: int,
    model: ColumnModel,
    X: Transposed,
    support: Support,
    roots: Roots,
    depths: Floats,
    damping: float,
) -> None:
    c = 0
    for a in range(task * TASK_WEIGHTS, minimum(task * TASK_WEIGHTS + TASK_WEIGHTS, model.length)):
        while support.starts[c + 1] <= a:
            c += 1
        column, reach = support.columns[a], 0.0
        if model.classes:
            _list_softmax(model, a, X, column, c, roots, depths)
        else:
            _list_sigmoid(model, a, X, column, depths)
        for e in range(X.starts[column], X.starts[column + 1]):
            reach = maximum(magnitude(X.values[e]), reach)
        model.ridges[a] = damping * reach + model.lasso.ridges[a]
        model.curvatures[a] *= 1 + JITTER
        model.curvatures[a] += model.ridges[a] - model.couplings[a] ** 2 * model.compliance
        model.origins[a] = model.previous[a] = model.lasso.values[a]


@inlined
def _find_depths(fitting: Fitting, roots: Roots) -> Floats:
    """For each row, the root of a sigmoid's curvature, or of a softmax's weight. Release it when done."""
    depths = allocate(roots.lines, roots.pitch)
    clear(depths, roots.pitch)
    if fitting.targets.sigmoid:
        for i in range(fitting.rows.order.length):
            depths[i] = sqrt(roots.lines[i] * roots.lines[roots.pitch + i])
    else:
        for c in range(roots.classes):
            add_multiple(depths, 1.0, roots.lines + c * roots.pitch, 0, roots.pitch)
    return depths


@inlined
def values_listed(X: Transposed, column: int, sigmoid: bool) -> int:
    """For one weight. A sigmoid's bias is not listed, and its column is empty."""
    return (X.starts[column + 1] - X.starts[column]) * (1 if sigmoid else 2)


@serial
def column_model(
    team: int, fitting: Fitting, X: Transposed, support: Support, lasso: Lasso, roots: Roots, damping: float
) -> ColumnModel:
    """Each weight is damped by its column's largest value. Release `origins` and `X.values` when done."""
    sigmoid, depths, count, compliance = (
        fitting.targets.sigmoid,
        _find_depths(fitting, roots),
        lasso.length,
        0.0,
    )
    if fitting.fit_bias and sigmoid:
        curvature = _combine(ALONE, roots.pitch, null(depths), 1.0, depths, 0.0, null(depths), depths)
        compliance, count = 1 / maximum(curvature, TINY), count - 1
    lines = allocate(depths, 6 * count + 1)
    starts = as_indices(lines + 5 * count)
    starts[0] = 0
    for a in range(count):
        starts[a + 1] = starts[a] + values_listed(X, support.columns[a], sigmoid)
    values = allocate(depths, starts[count] + ceil_div(starts[count], 2))
    model = ColumnModel(
        count,
        Transposed(starts, as_labels(values + starts[count]), values),
        0 if sigmoid else roots.classes,
        roots.pitch,
        lasso,
        lines,
        lines + count,
        lines + 2 * count,
        lines + 3 * count,
        lines + 4 * count,
        compliance,
    )
    _list_weights(team, ceil_div(count, TASK_WEIGHTS), model, X, support, roots, depths, damping)
    release(depths)
    return model
