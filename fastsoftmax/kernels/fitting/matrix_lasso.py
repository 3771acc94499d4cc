"""The minimum of a quadratic, whose Hessian is a matrix, plus the lengths of groups of its variables.

A group is one weight under L1, and a feature's weights under the grouped penalty (Yuan and Lin, 2006). Block
coordinate descent finds which groups are zero. Where it is slow, Newton's method solves for the rest.
"""

from typing import NamedTuple

from fastsoftmax.kernels.fitting.algebra import TINY, add_multiple
from fastsoftmax.kernels.fitting.cholesky import factorise_scaled, solve
from fastsoftmax.kernels.runtime.compiler import Floats, Indices, float64_entry, inlined, serial
from fastsoftmax.kernels.simd.elementary import soft_threshold
from fastsoftmax.kernels.simd.vectors import (
    allocate,
    clear,
    lanes,
    magnitude,
    maximum,
    minimum,
    release,
    round_up,
    sqrt,
)


class Lasso(NamedTuple):
    """A quadratic model over a support. Each line has the support's pitch.

    Group j has the variables j, j + groups, j + 2 groups and so on.
    """

    length: int
    groups: int
    pitch: int
    values: Floats  # of the parameters, which a solve moves
    slopes: Floats  # of the quadratic, at those values
    kinks: Floats  # the L1 penalty of each


class Matrices(NamedTuple):
    """A Hessian over the support, and the last factor of a part of it, which later solves may use again."""

    hessian: Floats
    factor: Floats  # with room for four more lines
    free: Indices  # how many parameters the factor has, and then which


class SolveRules(NamedTuple):
    """A solve ends when its slopes have shrunk by the root of the relative fall, within a range."""

    closest: float
    loosest: float
    most_sweeps: int
    least_sweeps: int  # between two factors, and one more for each so many parameters:
    parameters_per_sweep: int
    cut: float  # of a refused step along the factor's direction
    most_cuts: int
    jitter: float
    damping: float  # of sparse columns, by their largest value and the typical pseudo-gradient
    dropped: float  # their curvature that may be left out, as a share of the L1 penalty
    most_listed: int  # of their values, in memory at once
    most_values: float  # that the sweeps of one solve visit
    most_common: int  # such columns that are solved for together
    outward: float  # the over-relaxation of their last sweeps


@inlined
def enough(rules: SolveRules, first: float, objective: float) -> float:
    """The Σ curvature * move² of a last sweep, given that of the first."""
    closeness = minimum(maximum(sqrt(first / objective), rules.closest), rules.loosest)
    return first * closeness * closeness


@serial
def _group_dot(a: Floats, b: Floats, count: int, step: int) -> float:
    total = 0.0
    for c in range(count):
        total += a[c * step] * b[c * step]
    return total


@serial
def group_length(values: Floats, count: int, step: int) -> float:
    return sqrt(_group_dot(values, values, count, step))


@inlined
def group_size(lasso: Lasso) -> int:
    return lasso.length // maximum(lasso.groups, 1)


@inlined
def _set(lasso: Lasso, hessian: Floats, a: int, value: float) -> float:
    """Move one variable, and return its curvature times the move squared."""
    line, move = hessian + a * lasso.pitch, value - lasso.values[a]
    if move:
        lasso.values[a] = value
        add_multiple(lasso.slopes, move, line, 0, lasso.length)
    return move * move * line[a]


@inlined
def _step_variable(lasso: Lasso, hessian: Floats, a: int) -> float:
    """Move one variable to its minimum."""
    curvature, value = hessian[a * lasso.pitch + a], lasso.values[a]
    if not (curvature > TINY and (value or magnitude(lasso.slopes[a]) > lasso.kinks[a])):
        return 0.0
    return _set(
        lasso, hessian, a, soft_threshold(value * curvature - lasso.slopes[a], lasso.kinks[a]) / curvature
    )


@serial
def _step_group(lasso: Lasso, hessian: Floats, j: int, targets: Floats) -> float:
    """Move a group to zero if that is its minimum, or else take a proximal step under Gershgorin's bound."""
    size, step = group_size(lasso), lasso.groups
    values, slopes, kink = lasso.values + j, lasso.slopes + j, lasso.kinks[j]
    if not (group_length(values, size, step) or group_length(slopes, size, step) > kink):
        return 0.0
    bound, at_zero, energy = TINY, 0.0, 0.0
    for c in range(size):
        line, reach = hessian + (c * step + j) * lasso.pitch + j, 0.0
        for k in range(size):
            reach += magnitude(line[k * step])
        slope = slopes[c * step] - _group_dot(line, values, size, step)
        bound, at_zero = maximum(reach, bound), at_zero + slope * slope
    for c in range(size):
        targets[c] = values[c * step] * bound - slopes[c * step]
    length = group_length(targets, size, 1)
    shrink = (1 - kink / length) / bound if length > kink and at_zero > kink * kink else 0.0
    for c in range(size):
        energy += _set(lasso, hessian, c * step + j, targets[c] * shrink)
    return energy


@float64_entry
def run_sweep_matrix(lasso: Lasso, hessian: Floats) -> float:
    """Step each group in turn. Return Σ curvature * move²."""
    size, energy = group_size(lasso), 0.0
    room = allocate(hessian, size)
    for j in range(lasso.groups):
        if size > 1 and lasso.kinks[j]:
            energy += _step_group(lasso, hessian, j, room)
        else:
            for c in range(size):
                energy += _step_variable(lasso, hessian, c * lasso.groups + j)
    release(room)
    return energy


sweep_matrix = run_sweep_matrix.function


@serial
def _move_if_lower(lasso: Lasso, hessian: Floats, direction: Floats, length: float, room: Floats) -> bool:
    """Go along a direction if that lowers the model. A group that would turn about stops at zero."""
    size, step = group_size(lasso), lasso.groups
    moves, products, change = room, room + lasso.pitch, 0.0
    clear(products, lasso.pitch)
    for j in range(lasso.groups):
        values, own = lasso.values + j, moves + j
        squares = _group_dot(values, values, size, step)
        turns = lasso.kinks[j] > 0 and squares + length * _group_dot(values, direction + j, size, step) <= 0
        for c in range(size):
            a = c * step + j
            moves[a] = -lasso.values[a] if turns else length * direction[a]
            if moves[a]:
                add_multiple(products, moves[a], hessian + a * lasso.pitch, 0, lasso.length)
        growth = 2 * _group_dot(values, own, size, step) + _group_dot(own, own, size, step)
        after = 0.0 if turns else sqrt(maximum(squares + growth, 0.0))
        change += lasso.kinks[j] * growth / maximum(sqrt(squares) + after, TINY)
    for a in range(lasso.length):
        change += moves[a] * (lasso.slopes[a] + products[a] / 2)
    if not change < 0:
        return False
    for a in range(lasso.length):
        lasso.values[a] += moves[a]
        lasso.slopes[a] += products[a]
    return True


@inlined
def _factorise_face(team: int, lasso: Lasso, matrices: Matrices, jitter: float, lengths: Floats) -> None:
    """For the groups that are not at zero, with their lengths' curvature, unless they are last time's."""
    hessian, factor, free = matrices.hessian, matrices.factor, matrices.free + 1
    count, same, size = 0, True, group_size(lasso)
    for a in range(lasso.length):
        if lengths[a % lasso.groups] or not lasso.kinks[a]:
            same = same and count < matrices.free[0] and free[count] == a
            free[count] = a
            count += 1
    if same and count == matrices.free[0]:
        return
    matrices.free[0] = count
    pitch, moving = round_up(count, lanes(hessian)), count // maximum(size, 1)
    for i in range(count):
        a, line = free[i], factor + i * pitch
        for j in range(i - i % lanes(hessian), pitch):
            line[j] = hessian[a * lasso.pitch + free[j]] if j < count else 0.0
        if size > 1 and lasso.kinks[a]:
            length = lengths[a % lasso.groups]
            for c in range(size - i // moving):
                along = lasso.values[a] / length * (lasso.values[a + c * lasso.groups] / length)
                line[i + c * moving] += lasso.kinks[a] / length * ((c == 0) - along)
    factorise_scaled(team, factor, count, pitch, jitter, factor + (count + 1) * pitch)


@inlined
def _first_zero(lasso: Lasso, direction: Floats) -> float:
    """The length along a direction at which a penalised variable first reaches zero, or 1."""
    length = 1.0
    for a in range(lasso.length):
        if lasso.kinks[a] and lasso.values[a] * direction[a] < 0:
            length = minimum(length, -lasso.values[a] / direction[a])
    return length


@serial
def solve_face(team: int, lasso: Lasso, matrices: Matrices, rules: SolveRules) -> None:
    """Newton's step on the groups that are not at zero."""
    hessian, factor, free = matrices.hessian, matrices.factor, matrices.free + 1
    direction = allocate(hessian, 3 * lasso.pitch)
    room = lengths = direction + lasso.pitch
    for j in range(lasso.groups):
        lengths[j] = group_length(lasso.values + j, group_size(lasso), lasso.groups)
    _factorise_face(team, lasso, matrices, rules.jitter, lengths)
    count = matrices.free[0]
    pitch = round_up(count, lanes(hessian))
    scales = factor + (count + 1) * pitch
    given, result = scales + pitch, scales + 2 * pitch
    clear(given, pitch)
    clear(direction, lasso.pitch)
    for i in range(count):
        a = free[i]
        unit = lasso.values[a] / maximum(lengths[a % lasso.groups], TINY)
        given[i] = -(lasso.slopes[a] + lasso.kinks[a] * unit) * scales[i]
    solve(factor, count, pitch, given, result)
    for i in range(count):
        direction[free[i]] = result[i] * scales[i]
    # Up to the first zero, a lasso's model must fall. That of groups need not, for their lengths curve.
    is_grouped = group_size(lasso) > 1
    length, safe = 1.0, 0.0 if is_grouped else _first_zero(lasso, direction)
    for _ in range(rules.most_cuts):
        if _move_if_lower(lasso, hessian, direction, length, room) or length <= safe:
            break
        length = maximum(length * rules.cut, safe)
        if is_grouped:
            matrices.free[0] = 0  # the factor has the curvature of older lengths
    release(direction)


@serial
def solve_on_matrix(team: int, lasso: Lasso, matrices: Matrices, rules: SolveRules, objective: float) -> int:
    """Return the number of sweeps."""
    energy = sweep_matrix(lasso, matrices.hessian)
    last = enough(rules, energy, objective)
    period = rules.least_sweeps + lasso.length // rules.parameters_per_sweep
    since = period - rules.least_sweeps if matrices.free[0] else 1  # a factor from before may still fit
    for sweeps in range(1, rules.most_sweeps):
        if not energy > last:
            return sweeps
        if since >= period:
            solve_face(team, lasso, matrices, rules)
            since = 0
        energy = sweep_matrix(lasso, matrices.hessian)
        since += 1
    return rules.most_sweeps
