"""The minimum of a quadratic, whose Hessian is a matrix, plus the lengths of groups of its variables.

A group is one weight under L1, and a feature's weights under the grouped penalty (Yuan and Lin, 2006). Block
coordinate descent finds which groups are zero. Where it is slow, Newton's method solves for the rest.
"""

from typing import NamedTuple

from fastsoftmax.kernels.fitting.algebra import TINY, add_multiple
from fastsoftmax.kernels.fitting.cholesky import BAND, Factors, run_factorise
from fastsoftmax.kernels.fitting.substitution import run_solve
from fastsoftmax.kernels.runtime.compiler import Floats, Indices, inlined, serial
from fastsoftmax.kernels.runtime.pool import ALONE
from fastsoftmax.kernels.simd.elementary import soft_threshold
from fastsoftmax.kernels.simd.vectors import (
    allocate,
    ceil_div,
    clear,
    lanes,
    magnitude,
    maximum,
    minimum,
    release,
    round_up,
    sqrt,
)

_factorise, _solve = run_factorise.function, run_solve.function

# A solve ends once its slopes have shrunk by CLOSENESS, or after MOST_SWEEPS.
CLOSENESS, MOST_SWEEPS = 0.05, 300
# Between two factors come LEAST_SWEEPS, and one more for each PARAMETERS_PER_SWEEP.
LEAST_SWEEPS, PARAMETERS_PER_SWEEP = 4, 32
# A step along the factor's direction is cut to a quarter at most so many times.
MOST_CUTS = 12
# This share of the diagonal is added to it, to outweigh rounding.
JITTER = 1e-11


class Lasso(NamedTuple):
    """A quadratic model over a support. Its lines have the pitch of a matrix over that.

    Group j has the variables j, j + groups, j + 2 groups and so on.
    """

    length: int
    groups: int
    pitch: int
    values: Floats  # of the parameters, which a solve moves
    slopes: Floats  # of the quadratic, at those values
    kinks: Floats  # the L1 penalty of each
    ridges: Floats  # and its L2 penalty


class Matrices(NamedTuple):
    """A Hessian over the support, and the last factor of a part of it, which later solves may use again."""

    hessian: Floats
    factor: Floats  # with room for two more lines
    free: Indices  # how many parameters the factor has, and then which


@serial
def _group_dot(a: Floats, b: Floats, count: int, step: int) -> float:
    total = 0.0
    for c in range(count):
        total += a[c * step] * b[c * step]
    return total


@serial
def _group_length(values: Floats, count: int, step: int) -> float:
    return sqrt(_group_dot(values, values, count, step))


@inlined
def _group_size(lasso: Lasso) -> int:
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
    size, step = _group_size(lasso), lasso.groups
    values, slopes, kink = lasso.values + j, lasso.slopes + j, lasso.kinks[j]
    if not (_group_length(values, size, step) or _group_length(slopes, size, step) > kink):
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
    length = _group_length(targets, size, 1)
    shrink = (1 - kink / length) / bound if length > kink and at_zero > kink * kink else 0.0
    for c in range(size):
        energy += _set(lasso, hessian, c * step + j, targets[c] * shrink)
    return energy


@serial
def _sweep(lasso: Lasso, hessian: Floats) -> float:
    """Step each group in turn. Return Σ curvature * move²."""
    size, energy = _group_size(lasso), 0.0
    room = allocate(hessian, size)
    for j in range(lasso.groups):
        if size > 1 and lasso.kinks[j]:
            energy += _step_group(lasso, hessian, j, room)
        else:
            for c in range(size):
                energy += _step_variable(lasso, hessian, c * lasso.groups + j)
    release(room)
    return energy


@serial
def kink_change(lasso: Lasso, moves: Floats) -> float:
    """In the L1 part, after some moves. A difference of lengths would lose a short move's digits."""
    size, step, change = _group_size(lasso), lasso.groups, 0.0
    for j in range(lasso.groups):
        before, after, growth = 0.0, 0.0, 0.0
        for c in range(size):
            value, move = lasso.values[c * step + j], moves[c * step + j]
            before, after, growth = (
                before + value * value,
                after + (value + move) ** 2,
                growth + move * (2 * value + move),
            )
        change += lasso.kinks[j] * growth / maximum(sqrt(before) + sqrt(after), TINY)
    return change


@serial
def _move_if_lower(lasso: Lasso, hessian: Floats, direction: Floats, length: float, room: Floats) -> bool:
    """Go along a direction if that lowers the model. A group that would turn about stops at zero."""
    size, step, moves, products = _group_size(lasso), lasso.groups, room, room + lasso.pitch
    clear(products, lasso.pitch)
    for j in range(lasso.groups):
        values = lasso.values + j
        onward = _group_dot(values, values, size, step) + length * _group_dot(
            values, direction + j, size, step
        )
        for c in range(size):
            a = c * step + j
            moves[a] = -lasso.values[a] if lasso.kinks[j] > 0 and onward <= 0 else length * direction[a]
            if moves[a]:
                add_multiple(products, moves[a], hessian + a * lasso.pitch, 0, lasso.length)
    change = kink_change(lasso, moves)
    for a in range(lasso.length):
        change += moves[a] * (lasso.slopes[a] + products[a] / 2)
    if not change < 0:
        return False
    for a in range(lasso.length):
        lasso.values[a] += moves[a]
        lasso.slopes[a] += products[a]
    return True


@inlined
def _factorise_face(team: int, lasso: Lasso, matrices: Matrices, lengths: Floats) -> None:
    """For the groups that are not at zero, with their lengths' curvature, unless they are last time's."""
    hessian, factor, free = matrices.hessian, matrices.factor, matrices.free + 1
    count, same, size = 0, True, _group_size(lasso)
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
    scales = factor + (count + 1) * pitch
    clear(scales, pitch)
    for i in range(count):
        factor[i * pitch + i] *= 1 + JITTER
        scales[i] = 1 / sqrt(factor[i * pitch + i]) if factor[i * pitch + i] > TINY else 0.0
    _factorise(team, Factors(factor, 1, count, pitch), 0, ceil_div(count, BAND), JITTER / 4, 1.0)


@inlined
def _first_zero(lasso: Lasso, direction: Floats) -> float:
    """The length along a direction at which a penalised variable first reaches zero, or 1."""
    length = 1.0
    for a in range(lasso.length):
        if lasso.kinks[a] and lasso.values[a] * direction[a] < 0:
            length = minimum(length, -lasso.values[a] / direction[a])
    return length


@serial
def _solve_face(team: int, lasso: Lasso, matrices: Matrices) -> None:
    """Newton's step on the groups that are not at zero."""
    hessian, free = matrices.hessian, matrices.free + 1
    direction = allocate(hessian, 3 * lasso.pitch)
    room = lengths = direction + lasso.pitch
    for j in range(lasso.groups):
        lengths[j] = _group_length(lasso.values + j, _group_size(lasso), lasso.groups)
    _factorise_face(team, lasso, matrices, lengths)
    count = matrices.free[0]
    clear(direction, lasso.pitch)
    for i in range(count):
        a = free[i]
        direction[a] = -lasso.slopes[a] - lasso.kinks[a] * (
            lasso.values[a] / maximum(lengths[a % lasso.groups], TINY)
        )
    _solve(
        ALONE,
        Factors(matrices.factor, 1, count, round_up(count, lanes(hessian))),
        1,
        free,
        direction,
        direction,
    )
    # Up to the first zero, a lasso's model must fall. That of groups need not, for their lengths curve.
    is_grouped = _group_size(lasso) > 1
    length, safe = 1.0, 0.0 if is_grouped else _first_zero(lasso, direction)
    for _ in range(MOST_CUTS):
        if _move_if_lower(lasso, hessian, direction, length, room) or length <= safe:
            break
        length = maximum(length / 4, safe)
        if is_grouped:
            matrices.free[0] = 0  # the factor has the curvature of older lengths
    release(direction)


@serial
def solve_on_matrix(team: int, lasso: Lasso, matrices: Matrices) -> int:
    """Return the number of sweeps. The Hessian includes the ridges."""
    energy = _sweep(lasso, matrices.hessian)
    enough = energy * CLOSENESS * CLOSENESS
    period = LEAST_SWEEPS + lasso.length // PARAMETERS_PER_SWEEP
    since = period - LEAST_SWEEPS if matrices.free[0] else 1  # a factor from before may still fit
    for sweeps in range(1, MOST_SWEEPS):
        if not energy > enough:
            return sweeps
        if since >= period:
            _solve_face(team, lasso, matrices)
            since = 0
        energy = _sweep(lasso, matrices.hessian)
        since += 1
    return MOST_SWEEPS
