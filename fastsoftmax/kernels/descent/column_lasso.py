"""The minimum of a sigmoid's quadratic model plus L1, by coordinate descent on sparse columns.

It is the inner loop of newGLMNET (Yuan, Ho and Lin, 2012), with the bias always at its own minimum.
"""

from typing import NamedTuple

from fastsoftmax.kernels.descent.matrix_lasso import Lasso, SolveRules, enough, relaxation
from fastsoftmax.kernels.descent.pair_hessian import Support
from fastsoftmax.kernels.descent.pairs import Roots
from fastsoftmax.kernels.descent.sites import Fitting
from fastsoftmax.kernels.micro.sparse_products import entries_of, is_usual, stored_at
from fastsoftmax.kernels.operands.rows import Rows
from fastsoftmax.kernels.runtime.compiler import Floats, Indices, Labels, inlined, outlined, serial
from fastsoftmax.kernels.runtime.pointers import as_labels, present
from fastsoftmax.kernels.simd.elementary import soft_threshold
from fastsoftmax.kernels.simd.vectors import allocate, clear, fma, magnitude, maximum, rarely, release, sqrt
from fastsoftmax.kernels.solver.algebra import TINY


class Transposed(NamedTuple):
    """The listed weights' columns, with each row times the root of its curvature."""

    starts: Indices
    ends: Indices
    positions: Labels
    values: Floats


@outlined
def _list_values(rows: Rows, numbers: Labels, counts: Indices, found: Labels, values: Floats) -> int:
    """Copy the stored values of listed columns, each with its number and position, and count them."""
    total, usual = 0, is_usual(rows) and not present(rows.center)
    for i in range(rows.order.length):
        first, end = entries_of(rows, i)
        for stored in range(first, end):
            column, values[total] = stored_at(rows, usual, False, stored)
            found[2 * total], found[2 * total + 1] = numbers[column], i
            total += numbers[column] > 0
    for e in range(total):
        counts[found[2 * e]] += 1
    return total


@outlined
def _transpose(rows: Rows, support: Support, count: int) -> Transposed:
    """Release its `starts` and `values` when done."""
    size, stored = 2 * count + 2 + rows.layout.features // 2 + 1, rows.values.rows + 1
    starts, unsorted = allocate(support.starts, size), allocate(rows.center, 2 * stored)
    ends, numbers, found = starts + count + 1, as_labels(starts + 2 * count + 2), as_labels(unsorted + stored)
    clear(starts, size)
    for a in range(count):
        numbers[support.columns[a]] = a + 1
    total = _list_values(rows, numbers, ends, found, unsorted)
    for a in range(count):
        starts[a + 1], ends[a] = starts[a] + ends[a + 1], starts[a]
    values = allocate(unsorted, 2 * total)
    positions = as_labels(values + total)
    for e in range(total):
        a, i = found[2 * e] - 1, found[2 * e + 1]
        last = ends[a] - 1
        if (
            rarely(positions[maximum(last, 0)] == i) and last >= starts[a]
        ):  # a column that the row stores twice
            values[last] += unsorted[e]
        else:
            values[last + 1], positions[last + 1], ends[a] = unsorted[e], i, last + 2
    release(unsorted)
    return Transposed(starts, ends, positions, values)


@outlined
def _add_column(
    values: Floats, positions: Labels, first: int, end: int, factor: float, by_row: Floats
) -> None:
    for e in range(first, end):
        by_row[positions[e]] = fma(values[e], factor, by_row[positions[e]])


@outlined
def _dot_column(values: Floats, positions: Labels, first: int, end: int, by_row: Floats) -> float:
    even = odd = 0.0
    for pair in range((end - first) >> 1):
        e = first + 2 * pair
        even = fma(values[e], by_row[positions[e]], even)
        odd = fma(values[e + 1], by_row[positions[e + 1]], odd)
    return even + odd + (values[end - 1] * by_row[positions[end - 1]] if (end - first) & 1 else 0.0)


@inlined
def _dot(columns: Transposed, a: int, by_row: Floats) -> float:
    return _dot_column(columns.values, columns.positions, columns.starts[a], columns.ends[a], by_row)


@serial
def solve_on_columns(
    fitting: Fitting,
    roots: Roots,
    support: Support,
    lasso: Lasso,
    rules: SolveRules,
    objective: float,
    excess: float,
) -> int:
    """`roots` are those of every row. Return the number of sweeps.

    `excess` is a typical pseudo-gradient, by which steps are damped. The slopes are left as they were.
    """
    count, rows, total = support.length - fitting.fit_bias, fitting.rows, 0.0
    depths, moves = roots.lines, roots.lines + roots.pitch  # the second follows the scores, times the first
    for i in range(rows.order.length):
        total += depths[i] * moves[i]
        depths[i], moves[i] = sqrt(depths[i] * moves[i]), 0.0
    columns, steps = _transpose(rows, support, count), allocate(depths, 4 * count)
    couplings, curvatures, ridges = steps + count, steps + 2 * count, steps + 3 * count
    inverse = 1 / maximum(total, TINY) if fitting.fit_bias else 0.0
    for a in range(count):
        squares, reach = 0.0, 0.0
        for e in range(columns.starts[a], columns.ends[a]):
            reach, value = (
                maximum(magnitude(columns.values[e]), reach),
                columns.values[e] * depths[columns.positions[e]],
            )
            columns.values[e], squares = value, squares + value * value
        ridges[a] = fitting.l2 + rules.damping * reach * excess
        steps[a], couplings[a] = 0.0, _dot(columns, a, depths)
        curvatures[a] = squares * (1 + rules.jitter) - couplings[a] * couplings[a] * inverse + ridges[a]
    bias, last, everything = -lasso.slopes[count] * inverse if fitting.fit_bias else 0.0, 0.0, True
    sweeps = 0
    for sweeps in range(rules.most_sweeps):
        energy, over = 0.0, relaxation(rules, sweeps)
        for a in range(count):
            value = lasso.values[a]
            if curvatures[a] > TINY and (value or everything):
                slope = lasso.slopes[a] + _dot(columns, a, moves) + couplings[a] * bias + ridges[a] * steps[a]
                stiffness = curvatures[a] / over
                lasso.values[a] = soft_threshold(value * stiffness - slope, fitting.l1) / stiffness
                move = lasso.values[a] - value
                steps[a] += move
                bias, energy = bias - move * couplings[a] * inverse, energy + move * move * curvatures[a]
                if move:
                    _add_column(
                        columns.values, columns.positions, columns.starts[a], columns.ends[a], move, moves
                    )
        last = last if sweeps else enough(rules, energy, objective)
        if everything and not energy > last:
            break
        everything = not energy > last or sweeps % rules.least_sweeps == 0
    if fitting.fit_bias:
        lasso.values[count] += bias
    release(steps)
    release(columns.values)
    release(columns.starts)
    return sweeps + 1
