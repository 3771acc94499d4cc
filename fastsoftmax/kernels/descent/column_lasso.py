"""The minimum of a sigmoid's quadratic model plus L1, by coordinate descent on sparse columns.

It is the inner loop of newGLMNET (Yuan, Ho and Lin, 2012), with the bias always at its own minimum.
"""

from typing import NamedTuple

from fastsoftmax.kernels.descent.matrix_lasso import Lasso, SolveRules, enough
from fastsoftmax.kernels.descent.pair_hessian import Support
from fastsoftmax.kernels.descent.pairs import Roots
from fastsoftmax.kernels.descent.sites import Fitting
from fastsoftmax.kernels.micro.sparse_products import column_at, entries_of, value_at
from fastsoftmax.kernels.operands.rows import Rows
from fastsoftmax.kernels.runtime.compiler import Floats, Indices, Labels, inlined, serial
from fastsoftmax.kernels.runtime.pointers import as_labels
from fastsoftmax.kernels.simd.elementary import soft_threshold
from fastsoftmax.kernels.simd.vectors import allocate, clear, maximum, release, sqrt
from fastsoftmax.kernels.solver.algebra import TINY


class Transposed(NamedTuple):
    """The listed weights' columns, with each row times the root of its curvature."""

    count: int
    starts: Indices
    ends: Indices
    positions: Labels
    values: Floats


@inlined
def _transpose(rows: Rows, support: Support, count: int, depths: Floats) -> Transposed:
    """Release its `starts` and `values` when done."""
    features = rows.layout.features
    starts = allocate(support.starts, 2 * count + 2 + features // 2 + 1)
    ends, numbers, total = starts + count + 1, as_labels(starts + 2 * count + 2), 0
    clear(starts, 2 * count + 2 + features // 2 + 1)
    for a in range(count):
        numbers[support.columns[a]] = a + 1
    for i in range(rows.order.length):
        first, end = entries_of(rows, i)
        for stored in range(first, end):
            ends[numbers[column_at(rows, stored)]] += 1
    for a in range(count):
        starts[a], ends[a], total = total, total, total + ends[a + 1]
    values = allocate(depths, 2 * total)
    positions = as_labels(values + total)
    for i in range(rows.order.length):
        first, end = entries_of(rows, i)
        for stored in range(first, end):
            column = column_at(rows, stored)
            a = numbers[column] - 1
            if a >= 0:
                value, last = value_at(rows, stored, column) * depths[i], ends[a] - 1
                if last >= starts[a] and positions[last] == i:  # a column that the row stores twice
                    values[last] += value
                else:
                    values[last + 1], positions[last + 1], ends[a] = value, i, last + 2
    return Transposed(count, starts, ends, positions, values)


@inlined
def _dot(columns: Transposed, a: int, by_row: Floats) -> float:
    first, end, even, odd = columns.starts[a], columns.ends[a], 0.0, 0.0
    for pair in range((end - first) >> 1):
        e = first + 2 * pair
        even += columns.values[e] * by_row[columns.positions[e]]
        odd += columns.values[e + 1] * by_row[columns.positions[e + 1]]
    if (end - first) & 1:
        even += columns.values[end - 1] * by_row[columns.positions[end - 1]]
    return even + odd


@serial
def solve_on_columns(
    fitting: Fitting, roots: Roots, support: Support, lasso: Lasso, rules: SolveRules, objective: float
) -> None:
    """`roots` are those of every row. The slopes are left as they were."""
    count, rows, total = support.length - fitting.fit_bias, fitting.rows, 0.0
    depths, moves = roots.lines, roots.lines + roots.pitch  # the second follows the scores, times the first
    for i in range(rows.order.length):
        total += depths[i] * moves[i]
        depths[i], moves[i] = sqrt(depths[i] * moves[i]), 0.0
    columns, steps = _transpose(rows, support, count, depths), allocate(depths, 3 * count)
    couplings, curvatures = steps + count, steps + 2 * count
    inverse = 1 / maximum(total, TINY) if fitting.fit_bias else 0.0
    for a in range(count):
        squares = 0.0
        for e in range(columns.starts[a], columns.ends[a]):
            squares += columns.values[e] * columns.values[e]
        steps[a], couplings[a] = 0.0, _dot(columns, a, depths)
        curvatures[a] = squares * (1 + rules.jitter) - couplings[a] * couplings[a] * inverse + fitting.l2
    bias, last, everything = -lasso.slopes[count] * inverse if fitting.fit_bias else 0.0, 0.0, True
    for sweeps in range(rules.most_sweeps):
        energy = 0.0
        for a in range(count):
            value = lasso.values[a]
            if curvatures[a] > TINY and (value or everything):
                slope = (
                    lasso.slopes[a] + _dot(columns, a, moves) + couplings[a] * bias + fitting.l2 * steps[a]
                )
                lasso.values[a] = soft_threshold(value * curvatures[a] - slope, fitting.l1) / curvatures[a]
                move = lasso.values[a] - value
                steps[a] += move
                bias, energy = bias - move * couplings[a] * inverse, energy + move * move * curvatures[a]
                for e in range(columns.starts[a], columns.ends[a] if move else 0):
                    moves[columns.positions[e]] += move * columns.values[e]
        last = last if sweeps else enough(rules, energy, objective)
        if everything and not energy > last:
            break
        everything = not energy > last or sweeps % rules.least_sweeps == 0
    if fitting.fit_bias:
        lasso.values[count] += bias
    release(steps)
    release(columns.values)
    release(columns.starts)
